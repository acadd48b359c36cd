//! An annotated function: counts, instructions, the arrow of a jump, and source lines.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span, Text};
use unicode_width::UnicodeWidthStr;

use crate::output::annotation::{Column, Measure, Page};
use crate::profile::Profile;
use crate::tui::app::App;
use crate::tui::code::CodeView;
use crate::tui::theme;
use crate::view::names::wrapped;
use crate::view::names::{fit, printable};

/// The room that an instruction needs. Columns of counts give way to it.
const CODE_WIDTH: usize = 30;
/// With room for both, source lines go beside their instructions and not above them.
const BESIDE: (usize, usize) = (54, 56);
/// Those of the arrow, the jump's mark, and the spaces around the address.
const GUTTER_WIDTH: usize = 7;

pub fn render(frame: &mut Frame, area: Rect, app: &mut App, profile: &Profile) {
    let Some((view, page)) = app.annotator.view().zip(app.page(profile)) else { return };
    let sheet = Sheet::new(page, view, area.width.into());
    let mut heading = heading(page, area.width.into());
    heading.truncate(usize::from(area.height / 2).max(1));
    heading.push(sheet.headers());
    let heights = [Constraint::Length(heading.len() as u16), Constraint::Fill(1)];
    let [above, body] = Layout::vertical(heights).areas(area);
    frame.render_widget(Text::from(heading), above);

    let (top, height) = (sheet.top(body.height.into()), usize::from(body.height));
    let (mut lines, mut shown) = (Vec::new(), 0);
    for index in top..page.listing.instructions.len() {
        if lines.len() >= height {
            break;
        }
        lines.extend(sheet.lines(index));
        shown += usize::from(lines.len() <= height);
    }
    // On the lowest screens, the instruction comes before its source line.
    let excess = if top == view.cursor { sheet.height(top).saturating_sub(height) } else { 0 };
    frame.render_widget(Text::from_iter(lines.into_iter().skip(excess)), body);
    if let Some(view) = app.annotator.view_mut() {
        (view.top, view.height) = (Some(top), shown.max(1));
    }
}

fn heading(page: Page, width: usize) -> Vec<Line<'static>> {
    let subject = &page.listing.subject;
    let file = format!("  {}", printable(&subject.file.name));
    let title = printable(subject.title());
    let title = fit(&title, width.saturating_sub(file.width() + 1).max(width * 2 / 3));
    let mut lines = vec![Line::from(vec![
        Span::styled(format!(" {title}"), theme::code(subject.file.is_kernel).bold()),
        file.into(),
    ])];
    for summary in page.summaries() {
        match lines.last_mut().filter(|line| line.width() + summary.width() + 3 <= width) {
            Some(line) => line.push_span(Span::styled(format!(" · {summary}"), theme::FAINT)),
            None => lines.push(Line::styled(format!(" {summary}"), theme::FAINT)),
        }
    }
    let reading = page.listing.is_reading_source().then(|| "reading source lines…".to_owned());
    let notes = page.listing.notes().chain(reading);
    let notes = notes.flat_map(|note| wrapped(&printable(&note), width.saturating_sub(1)));
    lines.extend(notes.map(|note| Line::styled(format!(" {note}"), theme::caution())));
    lines
}

struct Sheet<'a> {
    page: Page<'a>,
    view: &'a CodeView,
    columns: Vec<Column>,
    arrow: Option<(usize, usize)>,
    width: usize,
    /// 0 if there is no room for addresses.
    digits: usize,
    code_width: usize,
    is_source_beside: bool,
}

impl<'a> Sheet<'a> {
    fn new(page: Page<'a>, view: &'a CodeView, width: usize) -> Self {
        let (mut columns, mut digits) = (page.columns(), page.address_width());
        let used = |columns: &[Column], digits| {
            columns.iter().map(|it| it.width + 1).sum::<usize>() + digits + GUTTER_WIDTH
        };
        let code_width = if page.listing.gap.is_some() { 0 } else { CODE_WIDTH };
        while columns.len() > 1 && used(&columns, digits) + code_width > width {
            columns.remove(columns.iter().rposition(|it| it.is_minor).unwrap_or(columns.len() - 1));
        }
        if used(&columns, digits) + code_width / 2 > width && code_width > 0 {
            digits = 0;
        }
        let room = width.saturating_sub(used(&columns, digits));
        let has_source = !page.style.hide_source && !page.listing.source.is_empty();
        let is_source_beside = has_source && room >= BESIDE.0 + BESIDE.1;
        let code_width = if is_source_beside { BESIDE.0.max(room * 2 / 5) } else { room };
        Self {
            page,
            view,
            columns,
            arrow: view.arrow(),
            width,
            digits,
            code_width,
            is_source_beside,
        }
    }

    fn headers(&self) -> Line<'static> {
        let counts = self.columns.iter().map(|it| format!(" {:>1$}", it.header, it.width));
        let (address, has_code) = (self.page.address_header(), self.page.listing.gap.is_none());
        let code = if has_code { "Instruction" } else { "" };
        let rest = match self.digits {
            0 => format!("   {code}"),
            digits => {
                format!(" {address:<0$}{code:1$}", digits + GUTTER_WIDTH - 1, self.code_width)
            }
        };
        let source = if self.is_source_beside { "Source" } else { "" };
        Line::styled(format!("{}{rest}{source}", counts.collect::<String>()), theme::BOLD)
    }

    fn has_source_above(&self, index: usize) -> bool {
        !self.is_source_beside
            && !self.page.style.hide_source
            && self.page.listing.source.starts_line(index)
    }

    fn height(&self, index: usize) -> usize {
        1 + usize::from(self.has_source_above(index))
            + usize::from(self.page.listing.starts_part(index))
    }

    /// The earliest instruction from which all up to `last` fit in so many lines.
    fn first_fitting(&self, last: usize, lines: usize) -> usize {
        let mut used = 0;
        let fitting = (0..=last).rev().take_while(|&index| {
            used += self.height(index);
            used <= lines
        });
        fitting.last().unwrap_or(last)
    }

    /// Scrolls as little as it takes to show the cursor.
    fn top(&self, lines: usize) -> usize {
        let Some(last) = self.page.listing.instructions.len().checked_sub(1) else { return 0 };
        let cursor = self.view.cursor;
        let top = self.view.top.unwrap_or_else(|| self.first_fitting(cursor, lines.div_ceil(2)));
        top.min(self.first_fitting(last, lines)).clamp(self.first_fitting(cursor, lines), cursor)
    }

    /// The arrow's part beside an instruction, or in the lines above it.
    fn gutter(&self, index: usize, is_above: bool) -> Span<'static> {
        let Some((from, to)) = self.arrow else { return "  ".into() };
        let (first, last) = (from.min(to), from.max(to));
        let shape = match () {
            _ if !(first..=last).contains(&index) || is_above && index == first => "  ",
            _ if is_above || first < index && index < last => "│ ",
            _ if from == to => "─▶",
            _ if index == to => {
                if to < from {
                    "╭▶"
                } else {
                    "╰▶"
                }
            }
            _ => {
                if to < from {
                    "╰─"
                } else {
                    "╭─"
                }
            }
        };
        Span::styled(shape, if from == self.view.cursor { theme::accent() } else { theme::FAINT })
    }

    fn source(&self, index: usize) -> impl Iterator<Item = Span<'static>> {
        let styles = [theme::FAINT, theme::source(), theme::FAINT];
        let words = self.page.source(index).into_iter().flatten().zip(styles);
        words
            .filter(|(text, _)| !text.is_empty())
            .map(|(text, style)| Span::styled(text + "  ", style))
    }

    fn lines(&self, index: usize) -> Vec<Line<'static>> {
        let (page, instruction) = (self.page, &self.page.listing.instructions[index]);
        let margin = " ".repeat(self.columns.iter().map(|it| it.width + 1).sum::<usize>() + 1);
        let above = || match self.digits {
            0 => Line::from(" "),
            _ => Line::from(vec![margin.clone().into(), self.gutter(index, true)]),
        };
        let mut lines = Vec::new();
        let parting = || format!("⋯ {}", page.instance(index).unwrap_or_default());
        lines.extend(page.listing.starts_part(index).then(|| above() + Span::raw(parting())));
        if self.has_source_above(index) {
            let mut line = above();
            line.extend(self.source(index));
            lines.push(line);
        }
        let mut line = Line::from_iter(self.columns.iter().map(|column| {
            let style = match column.measure {
                Measure::Mispredicted => theme::caution(),
                _ => theme::share(page.share(column, index)),
            };
            Span::styled(format!(" {}", page.cell(column, index)), style)
        }));
        if self.digits > 0 {
            let style = if instruction.is_jumped_to { theme::BOLD } else { theme::FAINT };
            let address = format!("{:>1$x} ", instruction.address, self.digits);
            line.extend([" ".into(), self.gutter(index, false), Span::styled(address, style)]);
        }
        let heat = page.heat(&self.columns, index);
        let style = if heat >= 5.0 { theme::share(heat).bold() } else { theme::share(heat) };
        let is_match = self.view.matches.binary_search(&index).is_ok();
        let style = if is_match { style.underlined() } else { style };
        let mut text = instruction.text.clone();
        if self.digits == 0 {
            text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        } else if page.style.show_bytes {
            text = format!("{:21} {text}", page.bytes(index));
        }
        let reference = page.reference(index, self.code_width.saturating_sub(text.width() + 1));
        let padding = self.code_width.saturating_sub(text.width() + reference.width()).max(1);
        line.extend([
            Span::styled(format!(" {} ", page.arrow(index)), theme::accent()),
            Span::styled(text, style),
            Span::styled(reference, theme::code(page.listing.subject.file.is_kernel)),
        ]);
        let is_selected = index == self.view.cursor;
        if self.is_source_beside && (is_selected || page.listing.source.starts_line(index)) {
            line.push_span(" ".repeat(padding));
            line.extend(self.source(index));
        }
        if is_selected {
            line.push_span(" ".repeat(self.width.saturating_sub(line.width())));
            line.iter_mut().for_each(|span| span.style = Style::new());
            line = line.style(theme::SELECTED);
        }
        lines.push(line);
        lines
    }
}

/// All that is known of an instruction, by name.
pub fn facts(page: Page, index: usize) -> Vec<(&'static str, String)> {
    let (listing, text) = (page.listing, |text: &str| printable(text).into_owned());
    let mut facts = vec![
        ("Function", text(listing.subject.title())),
        ("Path", text(&listing.subject.file.path)),
        ("Build id", text(listing.subject.file.gnu_build_id())),
    ];
    if let Some(it) = listing.instructions.get(index) {
        let lines = listing.source.lines(index).rev().map(|line| {
            let inlined = line.inlined.map(|name| format!(" in {}", name.demangled()));
            text(&format!("{}:{}{}", line.path, line.number, inlined.unwrap_or_default()))
        });
        facts.extend([
            (
                "Instruction",
                format!("{:x}: {}{}", it.address, it.text, page.reference(index, usize::MAX)),
            ),
            ("Bytes", page.bytes(index)),
            ("Source", lines.collect::<Vec<_>>().join("\n")),
        ]);
    }
    facts.push(("Notes", listing.notes().map(|note| text(&note)).collect::<Vec<_>>().join("\n")));
    facts
}
