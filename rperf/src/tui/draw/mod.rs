//! Draws the screen from the app's state: a file for each panel.

mod flame;
mod footer;
mod header;
mod popup;
mod table;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Text;

use super::app::{App, Mode};
use crate::profile::Profile;

/// Below this, tables of core types are stacked and not put side by side.
const PANE_WIDTH: u16 = 76;

pub fn screen(frame: &mut Frame, app: &mut App, profile: &Profile) {
    let header = header::lines(app, profile, frame.area().width.into());
    let rows =
        [Constraint::Length(header.len() as u16), Constraint::Fill(1), Constraint::Length(1)];
    let [top, body, bottom] = Layout::vertical(rows).areas(frame.area());
    frame.render_widget(Text::from(header), top);

    match &mut app.flame {
        Some(view) => flame::render(frame, body, view, profile, app.event, &app.search),
        None => tables(frame, body, app, profile),
    }
    footer::render(frame, bottom, app, profile);
    match app.mode {
        Mode::Help(scroll) => app.mode = Mode::Help(popup::help(frame, scroll)),
        Mode::Details(scroll) => {
            app.mode = Mode::Details(popup::details(frame, app, profile, scroll))
        }
        Mode::SortMenu(cursor) => popup::sort_menu(frame, app, cursor),
        Mode::Table | Mode::Search => {}
    }
}

fn tables(frame: &mut Frame, body: Rect, app: &mut App, profile: &Profile) {
    let shares = vec![Constraint::Fill(1); app.panes.len()];
    let is_wide = body.width / PANE_WIDTH >= shares.len() as u16;
    let areas =
        if is_wide { Layout::horizontal(shares).spacing(2) } else { Layout::vertical(shares) }
            .split(body);
    for (index, (pane, area)) in app.panes.iter_mut().zip(areas.iter()).enumerate() {
        table::render(frame, *area, pane, profile, &app.options, index == app.focus);
    }
}
