//! The lines above the tables: the event, the losses, the target and rperf's own cost.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::annotate::by_origin;
use crate::output::columns::Sheet;
use crate::output::units::Measure;
use crate::output::{summary, units};
use crate::profile::{Count, Profile};
use crate::tui::app::App;
use crate::tui::{calls, theme};
use crate::view::names::{clip, fit, printable, wrapped};
use crate::view::{Filter, Table};

pub fn lines(app: &App, profile: &Profile, area: Rect) -> Vec<Line<'static>> {
    let width = usize::from(area.width);
    let mut lines = vec![run_line(app, width), event_line(app, profile)];
    let sheet = app.pane().map(|pane| Sheet { profile, options: &app.options, table: &pane.table });
    let is_narrowed = app.annotator.view().is_none() || !by_origin(&app.options.filter).is_empty();
    if let Some(share) = sheet.and_then(|sheet| sheet.filtered()).filter(|_| is_narrowed) {
        let share = format!("  ({share}; Esc goes back)");
        let words =
            fit(&describe(&app.options.filter), width.saturating_sub(share.len() + 7)).into_owned();
        lines.push(Line::from(vec![
            Span::styled(" Zoom: ", theme::accent()),
            words.into(),
            Span::styled(share, theme::FAINT),
        ]));
    }
    let tables = || app.panes.iter().map(|pane| &pane.table);
    let samples = tables().map(|table| table.total).sum::<Count>().samples;
    let cuts = summary::cut_stacks(&tables().map(|table| &table.cut_stacks).sum(), samples);
    let indented = |text: &String, style| {
        let lines = wrapped(&printable(text), width.saturating_sub(2));
        lines.into_iter().map(move |line| Line::styled(format!(" {line}"), style))
    };
    lines.extend(cuts.iter().flat_map(|cuts| indented(cuts, theme::FAINT)));
    // Notes leave half of the screen to the tables. One that does not fit is left out whole.
    let notes = notes(app, profile);
    let room = usize::from(area.height / 2);
    for (index, note) in notes.iter().enumerate() {
        let (note, left) = (indented(note, theme::caution()), notes.len() - index);
        if lines.len() + note.len() + usize::from(left > 1) > room {
            let more =
                format!(" {left} more {}: ! shows all", if left > 1 { "notes" } else { "note" });
            lines.push(Line::styled(more, theme::caution()));
            break;
        }
        lines.extend(note);
    }
    lines
}

/// The profile's notes, and the cautions about the current table.
pub fn notes(app: &App, profile: &Profile) -> Vec<String> {
    let sheet = app.pane().map(|pane| Sheet { profile, options: &app.options, table: &pane.table });
    profile.notes.iter().cloned().chain(sheet.into_iter().flat_map(|it| it.cautions())).collect()
}

fn run_line(app: &App, width: usize) -> Line<'static> {
    let status = &app.status;
    let mut right = Line::default();
    if let Some(ending) = &status.ending {
        right.push_span(Span::styled(
            format!("{}  ", clip(&printable(ending), width / 2)),
            theme::alarm(),
        ));
    }
    if status.is_frozen {
        right.push_span(Span::styled("frozen  ", theme::alarm()));
    }
    if let Some((percent, bytes)) = status.cost {
        right.push_span(Span::styled("rperf ", theme::FAINT));
        right.push_span(format!("{percent:.2}% CPU, {} ", units::bytes(bytes)));
    }
    let title = if status.is_live { " rperf top " } else { " rperf report " };
    let room = width.saturating_sub(title.len() + right.width() + 2);
    let mut line = Line::from(vec![
        Span::styled(title, theme::accent().reversed()),
        format!(" {}", clip(&printable(&status.subject), room)).into(),
    ]);
    line.push_span(" ".repeat(width.saturating_sub(line.width() + right.width())));
    line.extend(right);
    line
}

fn event_line(app: &App, profile: &Profile) -> Line<'static> {
    let events = &profile.layout.events;
    let Some(event) = events.get(app.event) else { return Line::default() };
    let sum = |field: fn(&Table) -> u64| {
        app.panes.iter().map(|pane| field(&pane.table)).fold(0, u64::saturating_add)
    };
    let (lost, unsampled) = (sum(|table| table.lost), sum(|table| table.unsampled));
    let plain = |text: String| Span::styled(text, Style::new());
    let facts = [
        Some(Span::styled(printable(&event.name).into_owned(), theme::BOLD)),
        summary::rate(event).map(plain),
        Some(plain(format!("{} samples", units::count(sum(|table| table.total.samples))))),
        Some(Span::styled(
            format!(
                "{} lost{}",
                units::count(lost),
                summary::lost_period(sum(|table| table.lost_period), event)
            ),
            if lost > 0 { theme::alarm() } else { Style::new() },
        )),
        (unsampled > 0).then(|| {
            Span::styled(
                format!("{} unsampled", units::period(unsampled, Measure::of(event))),
                theme::caution(),
            )
        }),
        summary::whole_stacks(
            sum(|table| table.whole_stacks.unwrap_or(0)),
            sum(|table| table.total.samples),
        )
        .filter(|_| app.pane().is_some_and(|pane| pane.table.whole_stacks.is_some()))
        .map(plain),
        calls::direction(&app.options, profile)
            .filter(|_| app.flame.is_none() && app.annotator.view().is_none())
            .map(|word| Span::styled(format!("Enter: {word}"), theme::FAINT)),
        (events.len() > 1).then(|| {
            Span::styled(
                format!("Tab: {}", printable(&events[(app.event + 1) % events.len()].name)),
                theme::FAINT,
            )
        }),
    ];
    let mut line = Line::default();
    for (index, fact) in facts.into_iter().flatten().enumerate() {
        line.extend([Span::styled(if index == 0 { " " } else { " · " }, theme::FAINT), fact]);
    }
    line
}

fn describe(filter: &Filter) -> String {
    let conditions = filter.conditions.iter().map(|condition| {
        format!("{} {}", condition.key.name, printable(&condition.values.join(", ")))
    });
    let switches = [
        (filter.hide_user, "kernel only"),
        (filter.hide_kernel, "user code only"),
        (filter.hide_idle, "not idle"),
    ];
    let switches =
        switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, words)| words.to_owned());
    conditions.chain(switches).collect::<Vec<_>>().join(" › ")
}
