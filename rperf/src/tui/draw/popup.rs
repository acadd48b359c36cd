//! Boxes over the table: help, the sort keys, and a row's details.

use ratatui::Frame;
use ratatui::layout::Constraint;
use ratatui::style::Style;
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Paragraph};

use crate::annotate::File;
use crate::output::columns::label;
use crate::profile::{Profile, Unit};
use crate::tui::app::App;
use crate::tui::bindings::{self, Binding, Screen};
use crate::tui::pane::Pane;
use crate::tui::theme;
use crate::view::keys;
use crate::view::names::{columns, printable, wrapped};

/// The border and padding on both sides.
const MARGIN: u16 = 4;
/// A box scrolls by a 16-bit number.
const MAX_LINES: usize = 60_000;

/// Gives `scroll`, limited to what the text needs.
fn show(frame: &mut Frame, title: &str, hint: &str, text: Text, scroll: u16) -> u16 {
    let (width, height) =
        (text.width().max(hint.len() + 2) as u16 + MARGIN, text.height().min(MAX_LINES) as u16 + 2);
    let area = frame.area().centered(Constraint::Length(width), Constraint::Length(height));
    let scroll = scroll.min(height.saturating_sub(area.height));
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .padding(Padding::horizontal(1))
        .title(Span::styled(format!(" {title} "), theme::accent()))
        .title_bottom(Span::styled(format!(" {hint} "), theme::FAINT));
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(text).block(block).scroll((scroll, 0)), area);
    scroll
}

pub fn notes(frame: &mut Frame, notes: &[String], scroll: u16) -> u16 {
    let width = frame.area().width.saturating_sub(MARGIN).into();
    let paragraphs: Vec<_> = notes.iter().map(|note| wrapped(&printable(note), width)).collect();
    let lines =
        if notes.is_empty() { vec!["None.".into()] } else { paragraphs.join(&String::new()) };
    // As wide as the screen, or the ends of the same notes in the header would show beside it.
    let padded =
        lines.iter().map(|line| format!("{line}{:1$}", "", width.saturating_sub(columns(line))));
    show(frame, "Notes", "Esc closes", padded.collect(), scroll)
}

pub fn help(frame: &mut Frame, screen: Screen, scroll: u16) -> u16 {
    let bindings: Vec<&Binding> = bindings::at(screen).collect();
    let columns = if frame.area().width >= 80 { 2 } else { 1 };
    let rows = bindings.len().div_ceil(columns);
    let mut lines = vec![Line::default(); rows];
    for column in bindings.chunks(rows) {
        let widest = |text: fn(&Binding) -> &str| {
            column.iter().map(|binding| text(binding).chars().count()).max().unwrap_or(0)
        };
        let (keys, words) = (widest(|binding| binding.label), widest(|binding| binding.help) + 1);
        for (line, binding) in lines.iter_mut().zip(column) {
            line.extend([
                Span::styled(format!("{:keys$} ", binding.label), theme::accent()),
                format!("{:words$}", binding.help).into(),
            ]);
        }
    }
    show(frame, "Help: keys", "Esc closes", lines.into(), scroll)
}

pub fn sort_menu(frame: &mut Frame, app: &App, profile: &Profile, cursor: usize) {
    let lines = app.menu_keys(profile).into_iter().enumerate().map(|(index, key)| {
        let place = app
            .options
            .keys
            .iter()
            .position(|chosen| *chosen == key)
            .map_or(" ".to_owned(), |place| (place + 1).to_string());
        Line::styled(
            format!("[{place}] {:<17} {}", key.name, key.about),
            if index == cursor { theme::SELECTED } else { Style::new() },
        )
    });
    let scroll = (cursor as u16 + 3).saturating_sub(frame.area().height);
    show(frame, "Sort keys", "Space adds or removes; Enter closes", lines.collect(), scroll);
}

pub fn details(frame: &mut Frame, app: &App, profile: &Profile, scroll: u16) -> u16 {
    let mut facts = Vec::new();
    if let Some((view, page)) = app.annotator.view().zip(app.page(profile)) {
        facts = super::code::facts(page, view.cursor);
    } else if let Some(row) = app.pane().and_then(Pane::selected) {
        let shown_keys = &app.options.keys[..=row.depth()];
        facts.extend(shown_keys.iter().map(|key| (key.header, label(key.of_row(profile, row)))));
        if shown_keys.contains(&&keys::SYMBOL) || shown_keys.contains(&&keys::DSO) {
            let file = File::of(profile, profile.function_at(row.example.location).dso);
            let text = |text: &str| printable(text).into_owned();
            facts.extend([("Path", text(&file.path)), ("Build id", text(file.gnu_build_id()))]);
        }
        facts.push(("Counts", format!("{} samples, period {}", row.own.samples, row.own.period)));
        let sampled = app.pane().filter(|_| app.options.unit == Unit::Samples);
        if let Some(estimate) = sampled.and_then(|pane| pane.table.estimate(row.own, profile)) {
            let (share, [low, high]) = (estimate.share, estimate.range);
            facts.push((
                "Share",
                format!("{share:.2}%; {low:.2}% to {high:.2}%, with 95% confidence"),
            ));
        }
    }
    let width = usize::from(frame.area().width.saturating_sub(MARGIN)).max(1);
    let mut text = Text::default();
    for (name, value) in facts.into_iter().filter(|(_, value)| !value.is_empty()) {
        text.push_line(Line::styled(name, theme::accent()));
        text.extend(value.lines().flat_map(|line| wrapped(line, width)));
    }
    show(frame, "Row", "Esc closes", text, scroll)
}
