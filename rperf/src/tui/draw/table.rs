//! One table: its title, its column headers and the rows that fit.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span, Text};
use unicode_width::UnicodeWidthStr;

use crate::output::columns::{Column, Sheet};
use crate::output::units;
use crate::profile::{Profile, Unit};
use crate::tui::calls::CallLine;
use crate::tui::pane::Pane;
use crate::tui::theme;
use crate::view::names::{fit, printable};
use crate::view::{Options, Row};

const GAP: usize = 2;
/// The room that names keep, for which other columns give way.
const NAME_WIDTH: usize = 22;
const SHORTEST_NAME: usize = 4;
/// Up to this many keys shrink to [`SHORTEST_NAME`] before one is left out.
const FITTED_KEYS: usize = 4;

/// A column and its width. The bar is `None`.
type Slot = (Option<Column>, usize);

pub fn render(
    frame: &mut Frame,
    area: Rect,
    pane: &mut Pane,
    profile: &Profile,
    options: &Options,
    has_focus: bool,
) {
    let mut lines =
        Vec::from_iter(title(Sheet { profile, options, table: &pane.table }, has_focus));
    pane.scroll_into(usize::from(area.height).saturating_sub(lines.len() + 1));
    let sheet = Sheet { profile, options, table: &pane.table };
    let listed = || pane.lines.iter().enumerate().skip(pane.top).take(pane.height);
    let slots = lay_out(
        sheet,
        &listed().map(|(_, line)| pane.row(line)).collect::<Vec<_>>(),
        area.width.into(),
    );

    let header = |&(column, width): &Slot| match column {
        Some(column @ (Column::Split(core_type) | Column::Ipc(core_type)))
            if pane.table.is_merged() =>
        {
            vec![cell(&sheet.header(column), column, width, theme::core_type(core_type).0)]
        }
        Some(column) => vec![cell(&sheet.header(column), column, width, Style::new())],
        None => vec![" ".repeat(width).into()],
    };
    lines.push(join(slots.iter().map(header)).style(theme::BOLD.underlined()));
    // The first row is the heaviest, unless branches are ranked by their mispredictions.
    let candidates = pane.lines.first().into_iter().chain(listed().map(|(_, line)| line));
    let heaviest = candidates.map(|line| pane.row(line).weight()).max().unwrap_or(0);
    let (call_slots, outline) = with_outline(&slots, options);
    for (index, line) in listed() {
        let (row, slots) =
            (pane.row(line), if line.call().is_some() { &call_slots } else { &slots });
        let mut text = join(slots.iter().map(|&(column, width)| {
            let is_open = line.is_open.filter(|_| column == outline);
            match (column, line.call()) {
                (Some(column), None) => vec![row_cell(sheet, column, row, is_open, width)],
                (None, None) => bar(sheet, row, heaviest, width),
                (_, Some(call)) if column == outline => {
                    vec![call_name(sheet, call, is_open, width)]
                }
                (_, Some(call)) => vec![call_share(sheet, column, call, width)],
            }
        }));
        if has_focus && index == pane.cursor {
            // In reverse video a bar would look like empty space, so it keeps its colours.
            let is_bar = |span: &Span| span.content.starts_with(|c| ('▀'..='▓').contains(&c));
            text.spans
                .iter_mut()
                .filter(|span| !is_bar(span))
                .for_each(|span| span.style = theme::SELECTED);
        } else if let Some(last) = text.spans.last_mut() {
            // Half of a wide screen is this padding, and drawing costs the same for every cell.
            let length = last.content.trim_end().len();
            last.content.to_mut().truncate(length);
        }
        lines.push(text);
    }
    if pane.lines.is_empty() {
        let words =
            if pane.table.total.samples == 0 { " No samples yet." } else { " No row matches." };
        lines.push(Line::styled(words, theme::FAINT));
    }
    frame.render_widget(Text::from(lines), area);
}

/// Names the core types, and so is the legend of their colours.
fn title(sheet: Sheet, has_focus: bool) -> Option<Line<'static>> {
    let (table, coverage) = (sheet.table, sheet.coverage()?);
    let mut line = Line::from(" ");
    line.extend(
        table
            .by_core_type
            .iter()
            .map(|&(core_type, _)| theme::core_type(core_type))
            .map(|(style, texture)| Span::styled(texture, style)),
    );
    line.push_span(Span::styled(
        format!(" {coverage}"),
        if has_focus { theme::BOLD } else { Style::new() },
    ));
    if table.core_type.is_some() {
        let period = units::period(table.total.period, sheet.measure());
        line.push_span(Span::styled(
            format!(
                "  {} · {period} in {} samples",
                printable(&table.name),
                units::count(table.total.samples)
            ),
            theme::FAINT,
        ));
    }
    Some(line)
}

fn lay_out(sheet: Sheet, rows: &[&Row], width: usize) -> Vec<Slot> {
    let natural = |column: Column| {
        rows.iter()
            .map(|row| {
                rough_share(sheet, column, row).unwrap_or_else(|| sheet.cell(column, row)).width()
            })
            .fold(sheet.header(column).width(), usize::max)
    };
    let mut slots: Vec<Slot> =
        sheet.columns().into_iter().map(|column| (Some(column), natural(column))).collect();
    let first_name = |slots: &[Slot]| {
        slots.iter().position(|(column, _)| column.is_some_and(Column::is_name)).unwrap_or(0)
    };
    let after_share = slots
        .iter()
        .position(|(column, _)| *column == Some(Column::Overhead))
        .map_or(0, |index| index + 1);
    slots.insert(after_share, (None, (width / 10).clamp(6, 20)));
    let used = |slots: &[Slot]| 1 + slots.iter().map(|(_, width)| width + GAP).sum::<usize>();

    let names = &slots[first_name(&slots)..];
    let inner_names: usize =
        names[..names.len() - 1].iter().map(|(_, width)| *width.min(&10) + GAP).sum();
    let room = width.saturating_sub(inner_names + NAME_WIDTH);
    // From the most to the least telling; each kind is shown whole, if there is still room for it.
    let optional: [fn(Option<Column>) -> bool; 6] = [
        |column| column.is_none(),
        |column| matches!(column, Some(Column::Samples | Column::Period)),
        |column| matches!(column, Some(Column::Ipc(_))),
        |column| matches!(column, Some(Column::Amount | Column::Net)),
        |column| matches!(column, Some(Column::Split(_))),
        |column| column == Some(Column::Instructions),
    ];
    for (rank, is_of_kind) in optional.iter().enumerate() {
        let is_undecided =
            |column| optional[rank + 1..].iter().any(|is_of_kind| is_of_kind(column));
        let so_far: Vec<Slot> = slots[..first_name(&slots)]
            .iter()
            .copied()
            .filter(|(column, _)| !is_undecided(*column))
            .collect();
        if used(&so_far) > room {
            slots.retain(|(column, _)| !is_of_kind(*column));
        }
    }
    // The names before the last shrink towards half of the room for names, and the last takes the
    // rest. Many keys would each shrink to nothing, so the last ones give way; `v` shows them all.
    let first = first_name(&slots);
    let least = if slots.len() - first > FITTED_KEYS { NAME_WIDTH } else { SHORTEST_NAME };
    let (mut last, half) = (slots.len() - 1, width.saturating_sub(used(&slots[..first])) / 2);
    while used(&slots[first..last]) > half + 1
        && let Some((_, widest)) = slots[first..last].iter_mut().max_by_key(|(_, width)| *width)
        && *widest > least
    {
        *widest = (*widest - 1).min(half).max(least);
    }
    while last > first && used(&slots[..last]) + slots[last].1.min(least) > width {
        slots.pop();
        last -= 1;
    }
    slots[last].1 = width.saturating_sub(used(&slots[..last]));
    slots
}

fn join(cells: impl Iterator<Item = Vec<Span<'static>>>) -> Line<'static> {
    let gaps =
        [1].into_iter().chain(std::iter::repeat(GAP)).map(|width| Span::raw(" ".repeat(width)));
    gaps.zip(cells).flat_map(|(gap, cell)| [gap].into_iter().chain(cell)).collect()
}

fn cell(text: &str, column: Column, width: usize, style: Style) -> Span<'static> {
    let text = fit(text, width);
    let pad = width.saturating_sub(text.width());
    Span::styled(
        if column.is_name() { format!("{text}{:pad$}", "") } else { format!("{:pad$}{text}", "") },
        style,
    )
}

fn row_cell(
    sheet: Sheet,
    column: Column,
    row: &Row,
    is_open: Option<bool>,
    width: usize,
) -> Span<'static> {
    let code = || theme::code(sheet.profile.is_kernel(row.example.location));
    let style_of = |key| {
        if key == &crate::view::keys::SYMBOL || key == &crate::view::keys::DSO {
            code()
        } else {
            Style::new()
        }
    };
    let style = match column {
        Column::Overhead => theme::share(sheet.table.share(row.own.period)),
        Column::Children => theme::share(sheet.table.share(row.children.period)),
        Column::Split(core_type) | Column::Ipc(core_type) if sheet.table.is_merged() => {
            theme::core_type(core_type).0
        }
        Column::Key(key) => style_of(key),
        Column::Hierarchy => style_of(sheet.options.keys[row.depth()]),
        _ => Style::new(),
    };
    if let Some(text) = rough_share(sheet, column, row) {
        return cell(&text, column, width, theme::FAINT);
    }
    let mut text = sheet.cell(column, row);
    if column == Column::Hierarchy {
        text = outlined(&text, row.depth(), is_open, width);
    } else if is_open.is_some() {
        text = outlined(&text, 0, is_open, width);
    }
    cell(&text, column, width, style)
}

/// A share that rests on few samples gets a tilde, and only the digit that means something.
fn rough_share(sheet: Sheet, column: Column, row: &Row) -> Option<String> {
    let count = match column {
        Column::Overhead if sheet.options.unit == Unit::Samples => row.own,
        Column::Children => row.children,
        _ => return None,
    };
    let share = sheet.table.estimate(count, sheet.profile).filter(|it| it.is_rough)?.share;
    let decimals = [0.95, 0.095].iter().filter(|&&least| share < least).count();
    Some(format!("~ {share:.decimals$}%"))
}

/// The slots of a call's line, and the column that has its name and the marks of the outline. That is
/// the last one, or for branches and loads, whose many columns are narrow, all the names' together.
fn with_outline(slots: &[Slot], options: &Options) -> (Vec<Slot>, Option<Column>) {
    let first_name = slots.iter().position(|(column, _)| column.is_some_and(Column::is_name));
    let start = first_name.filter(|_| options.unit != Unit::Samples).unwrap_or(slots.len() - 1);
    let width = slots[start..].iter().map(|(_, width)| width + GAP).sum::<usize>() - GAP;
    ([&slots[..start], &[(slots[start].0, width)]].concat(), slots[start].0)
}

/// A call has its share in the first column.
fn call_share(sheet: Sheet, column: Option<Column>, line: CallLine, width: usize) -> Span<'static> {
    let has_children = sheet.options.has_children(sheet.profile);
    let first = if has_children { Column::Children } else { Column::Overhead };
    match column == Some(first) {
        true => cell(
            &format!("{:.2}%", sheet.table.share(line.call.period)),
            first,
            width,
            theme::FAINT,
        ),
        false => " ".repeat(width).into(),
    }
}

fn call_name(sheet: Sheet, line: CallLine, is_open: Option<bool>, width: usize) -> Span<'static> {
    let (Sheet { profile, options, .. }, at) = (sheet, line.call.location);
    let function = profile.function_at(at);
    let name = printable(profile.names[function.name].demangled())
        + crate::view::names::inlined_mark(function.is_inlined);
    let outer = if options.hierarchy { options.keys.len() } else { 1 };
    let text = outlined(&name, outer + line.indent, is_open, width);
    cell(&text, Column::Hierarchy, width, theme::code(profile.is_kernel(at)))
}

/// Indents a name, which keeps a third of the room, and marks whether it is expanded.
fn outlined(name: &str, level: usize, is_open: Option<bool>, width: usize) -> String {
    let indent = (2 * level).min(2 * width / 3);
    let mark = is_open.map_or(' ', |is_open| if is_open { '-' } else { '+' });
    format!("{:indent$}{mark} {}", "", fit(name, width.saturating_sub(indent + 2)))
}

/// The heaviest row fills the bar. A merged row's bar is split by core type.
fn bar(sheet: Sheet, row: &Row, heaviest: u64, width: usize) -> Vec<Span<'static>> {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let cells = |period: u64| (period as f64 / heaviest.max(1) as f64).min(1.0) * width as f64;
    let mut spans = Vec::new();
    if sheet.table.is_merged() && cells(row.weight()) >= 1.0 {
        let (mut period, mut drawn) = (0u64, 0);
        for (core_type, part) in row.parts.iter().enumerate() {
            period = period.saturating_add(part.weight());
            let (style, texture) = theme::core_type(core_type);
            let length = cells(period).round() as usize - drawn;
            spans.push(Span::styled(texture.repeat(length), style));
            drawn += length;
        }
    } else {
        let eighths = ((cells(row.weight()) * 8.0).round() as usize).max(1);
        let main_core_type = (0..row.parts.len())
            .max_by_key(|&core_type| row.parts[core_type].weight())
            .filter(|_| row.parts.len() > 1);
        let style = main_core_type.map_or_else(
            || theme::code(sheet.profile.is_kernel(row.example.location)),
            |index| theme::core_type(index).0,
        );
        spans.push(Span::styled("█".repeat(eighths / 8) + EIGHTHS[eighths % 8], style));
    }
    spans.push(" ".repeat(width.saturating_sub(spans.iter().map(Span::width).sum())).into());
    spans
}
