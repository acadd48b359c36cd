//! The last line: the search, a message, or the keys.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::profile::Profile;
use crate::tui::app::{App, Mode};
use crate::tui::bindings;
use crate::tui::flame::FlameView;
use crate::tui::theme;
use crate::view::call_tree::ROOT;
use crate::view::names::{printable, wrapped};

/// The lines of the app's message, which takes the place of all else.
pub fn message(app: &App, width: usize) -> Vec<Line<'static>> {
    let lines = app.message.iter().flat_map(|it| wrapped(&printable(it), width.saturating_sub(1)));
    lines.map(|line| Line::styled(format!(" {line}"), theme::caution())).collect()
}

pub fn render(frame: &mut Frame, area: Rect, app: &App, profile: &Profile) {
    let mut line = Line::default();
    let search = app.annotator.view().map_or(&app.search, |view| &view.search);
    if app.mode == Mode::Search || !search.is_empty() {
        line.extend([Span::styled(" /", theme::accent()), printable(search).into_owned().into()]);
        if app.mode == Mode::Search {
            frame.set_cursor_position((
                area.x + (line.width() as u16).min(area.width.saturating_sub(1)),
                area.y,
            ));
        }
        line.push_span(Span::styled(format!("   {}; Esc clears", found(app)), theme::FAINT));
    } else {
        let applies = |hint: &str| match hint {
            "merge" => profile.layout.can_merge(),
            "freeze" | "zero" => app.status.is_live,
            "flame" => profile.layout.has_stacks || app.flame.is_some(),
            "branches" => profile.layout.has_branches && app.flame.is_none(),
            "reverse" => profile.layout.has_stacks && app.flame.is_none(),
            "core colours" => profile.layout.is_hybrid() && app.flame.is_some(),
            "sort" | "tree" | "file" | "thread" | "full name" => app.flame.is_none(),
            _ => true,
        };
        for (binding, hint) in bindings::at(app.screen())
            .filter_map(|binding| Some((binding, binding.hint.filter(|hint| applies(hint))?)))
        {
            let expands = app.flame.is_none() && app.options.shown_call_graph(profile).is_some();
            let hint = match hint {
                "zoom" if app.is_choosing() => "choose",
                "zoom" if expands => "expand",
                _ => hint,
            };
            let key = binding.label.split(' ').next().unwrap_or_default();
            let hint = Line::from(vec![
                Span::styled(format!(" {key}"), theme::accent()),
                format!(" {hint} ").into(),
            ]);
            if line.width() + hint.width() > area.width.into() {
                break;
            }
            line.extend(hint);
        }
    }
    frame.render_widget(line, area);
}

fn found(app: &App) -> String {
    if let Some(view) = app.annotator.view() {
        let next = if app.mode == Mode::Search { "" } else { "; n goes to the next" };
        return format!("{} found{next}", view.matches.len());
    }
    if let Some(FlameView { flame, .. }) = &app.flame {
        let matches = flame.outermost_matches(&app.search);
        let weight =
            matches.iter().map(|&node| flame.tree.weight(node)).fold(0, u64::saturating_add);
        let share = 100.0 * weight as f64 / flame.tree.weight(ROOT).max(1) as f64;
        let key = if app.mode == Mode::Search { "Enter" } else { "n" };
        return format!("{share:.2}% match; {key} goes to the next");
    }
    let listed = app.panes.iter().flat_map(|pane| &pane.lines).filter(|line| line.call().is_none());
    match listed.count() + app.panes.iter().map(|pane| pane.table.dropped_rows).sum::<usize>() {
        rows if app.is_searching() => format!("{rows} rows so far"),
        1 => "1 row".to_owned(),
        rows => format!("{rows} rows"),
    }
}
