//! The last line: the search, a message, or the keys.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::output::names::printable;
use crate::profile::Profile;
use crate::tui::app::{App, Mode};
use crate::tui::bindings::BINDINGS;
use crate::tui::theme;

pub fn render(frame: &mut Frame, area: Rect, app: &App, profile: &Profile) {
    let mut line = Line::default();
    if let Some(message) = &app.message {
        line.push_span(Span::styled(format!(" {}", printable(message)), theme::caution()));
    } else if app.mode == Mode::Search || !app.search.is_empty() {
        line.extend([
            Span::styled(" /", theme::accent()),
            printable(&app.search).into_owned().into(),
        ]);
        if app.mode == Mode::Search {
            frame.set_cursor_position((
                area.x + (line.width() as u16).min(area.width.saturating_sub(1)),
                area.y,
            ));
        }
        let found: usize = app.panes.iter().map(|pane| pane.lines.len()).sum();
        line.push_span(Span::styled(
            format!("   {found} {}; Esc clears", if found == 1 { "row" } else { "rows" }),
            theme::FAINT,
        ));
    } else {
        let applies = |hint: &str| match hint {
            "merge" => profile.layout.can_merge(),
            "freeze" | "zero" => app.status.is_live,
            _ => true,
        };
        for (binding, hint) in BINDINGS
            .iter()
            .filter_map(|binding| Some((binding, binding.hint.filter(|hint| applies(hint))?)))
        {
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
