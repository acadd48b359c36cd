//! Draws the screen from the app's state: a file for each panel.

pub mod branches;
mod code;
mod flame;
mod footer;
mod header;
mod latency;
mod popup;
mod table;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span, Text};

use super::app::{App, Mode};
use super::theme;
use super::timeline;
use crate::profile::{Profile, Unit};

/// Below this, tables of core types are stacked and not put side by side.
const PANE_WIDTH: u16 = 76;

pub fn screen(frame: &mut Frame, app: &mut App, profile: &Profile) {
    let header = header::lines(app, profile, frame.area());
    let message = footer::message(app, frame.area().width.into());
    let footer_height = message.len().clamp(1, usize::from(frame.area().height / 4).max(1));
    let [header_height, footer_height] =
        [header.len(), footer_height].map(|it| Constraint::Length(it as u16));
    let rows = [header_height, Constraint::Fill(1), footer_height];
    let [top, mut body, bottom] = Layout::vertical(rows).areas(frame.area());
    frame.render_widget(Text::from(header), top);
    if let Some(timeline) = &mut app.timeline {
        let strip;
        [strip, body] =
            Layout::vertical([Constraint::Length(timeline::HEIGHT), Constraint::Fill(1)])
                .areas(body);
        timeline.render(frame, strip);
    }

    match &mut app.flame {
        _ if app.annotator.view().is_some() => code::render(frame, body, app, profile),
        Some(view) => flame::render(frame, body, view, profile, app.event, &app.search),
        None => tables(frame, body, app, profile),
    }
    match message.is_empty() {
        true => footer::render(frame, bottom, app, profile),
        false => frame.render_widget(Text::from(message), bottom),
    }
    match app.mode {
        Mode::Help(scroll) => app.mode = Mode::Help(popup::help(frame, app.screen(), scroll)),
        Mode::Details(scroll) => {
            app.mode = Mode::Details(popup::details(frame, app, profile, scroll))
        }
        Mode::Notes(scroll) => {
            app.mode = Mode::Notes(popup::notes(frame, &header::notes(app, profile), scroll))
        }
        Mode::SortMenu(cursor) => popup::sort_menu(frame, app, profile, cursor),
        Mode::Table | Mode::Search => {}
    }
}

/// Names with their shares of `total`, on as many lines as they need.
fn shares(
    counts: impl Iterator<Item = (&'static str, u64)>,
    total: u64,
    width: usize,
) -> Vec<Line<'static>> {
    let mut lines: Vec<Line> = Vec::new();
    for (name, count) in counts {
        let share = format!(" {:.1}%", 100.0 * count as f64 / total.max(1) as f64);
        let item =
            Line::from(vec![Span::styled(format!("  {name}"), theme::accent()), share.into()]);
        match lines.last_mut().filter(|line| line.width() + item.width() <= width) {
            Some(line) => line.extend(item),
            None => lines.push(item),
        }
    }
    lines
}

/// Draws the panels of branches or memory accesses, and gives the room that is left for the tables.
fn panels(frame: &mut Frame, body: Rect, app: &App, profile: &Profile) -> Rect {
    let width = body.width.into();
    let (above, below) = match (app.options.unit, app.pane()) {
        (Unit::Branches, _) => {
            (branches::mix(&app.panes, width), branches::most_mispredicted(app, profile, width))
        }
        (Unit::Loads, Some(pane)) => (Vec::new(), latency::lines(pane, width)),
        _ => return body,
    };
    let height = |lines: &[Line]| Constraint::Length(lines.len() as u16);
    let [top, rest, bottom] =
        Layout::vertical([height(&above), Constraint::Min(body.height / 2), height(&below)])
            .areas(body);
    frame.render_widget(Text::from(above), top);
    frame.render_widget(Text::from(below), bottom);
    rest
}

fn tables(frame: &mut Frame, body: Rect, app: &mut App, profile: &Profile) {
    let body = panels(frame, body, app, profile);
    let shares = vec![Constraint::Fill(1); app.panes.len()];
    let is_wide = body.width / PANE_WIDTH >= shares.len() as u16;
    let areas =
        if is_wide { Layout::horizontal(shares).spacing(2) } else { Layout::vertical(shares) }
            .split(body);
    for (index, (pane, area)) in app.panes.iter_mut().zip(areas.iter()).enumerate() {
        table::render(frame, *area, pane, profile, &app.options, index == app.focus);
    }
}
