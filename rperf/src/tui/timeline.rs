//! CPU use over the time that several profiles cover, and the picking of a range in it.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use anyhow::Result;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::{Sparkline, SparklineBar};

use super::bindings::{self, Action, Screen};
use super::theme;
use crate::history::{Activity, Span, Window, clock};
use crate::output::units;
use crate::profile::Profile;

pub const HEIGHT: u16 = 4;

/// Adds up the profiles in a window.
pub type Load = Box<dyn Fn(Window) -> Result<Profile>>;

/// Time is divided into slots, each of one or more columns.
pub struct Timeline {
    activities: Vec<Activity>,
    whole: Span,
    is_clock: bool,
    pub load: Load,
    /// What the tables show.
    pub shown: Window,
    slots: usize,
    picking: Option<Picking>,
}

#[derive(Clone, Copy)]
struct Picking {
    cursor: usize,
    mark: Option<usize>,
}

impl Picking {
    fn slots(self) -> RangeInclusive<usize> {
        let mark = self.mark.unwrap_or(self.cursor);
        mark.min(self.cursor)..=mark.max(self.cursor)
    }
}

#[derive(Debug, PartialEq)]
pub enum Reaction {
    Ignored,
    Handled,
    Show(Window),
}

fn middle(span: Span) -> SystemTime {
    span.start + span.length() / 2
}

impl Timeline {
    /// `None` unless there are several times to choose from.
    pub fn new(mut activities: Vec<Activity>, sum: &Profile, load: Load) -> Option<Self> {
        activities.sort_by_key(|activity| middle(activity.span));
        let spans = || activities.iter().map(|activity| activity.span);
        let whole = Span {
            start: spans().map(|span| span.start).min()?,
            end: spans().map(|span| span.end).max()?,
        };
        let is_clock = sum.layout.events.first()?.is_clock;
        (activities.len() > 1 && !whole.length().is_zero()).then(|| Self {
            slots: activities.len(),
            activities,
            whole,
            is_clock,
            load,
            shown: Window::default(),
            picking: None,
        })
    }

    /// The profiles whose middles lie in these slots.
    fn within(&self, slots: RangeInclusive<usize>) -> &[Activity] {
        let before = |slot: usize| {
            let share = slot as f64 / self.slots as f64;
            let edge = self.whole.start + self.whole.length().mul_f64(share);
            self.activities
                .partition_point(|activity| slot == self.slots || middle(activity.span) < edge)
        };
        &self.activities[before(*slots.start())..before(slots.end() + 1)]
    }

    pub fn press(&mut self, key: KeyEvent) -> Reaction {
        let last = self.slots - 1;
        let Some(mut picking) = self.picking else {
            if bindings::action(key, Screen::Overview) != Some(Action::Timeline) {
                return Reaction::Ignored;
            }
            self.picking = Some(Picking { cursor: last, mark: None });
            return Reaction::Handled;
        };
        let mut reaction = Reaction::Handled;
        match key.code {
            _ if key.modifiers.contains(KeyModifiers::CONTROL) => return Reaction::Ignored,
            KeyCode::Left => picking.cursor = picking.cursor.saturating_sub(1),
            KeyCode::Right => picking.cursor += 1,
            KeyCode::PageUp => picking.cursor = picking.cursor.saturating_sub(10),
            KeyCode::PageDown => picking.cursor += 10,
            KeyCode::Home => picking.cursor = 0,
            KeyCode::End => picking.cursor = last,
            KeyCode::Char(' ') => picking.mark = picking.mark.xor(Some(picking.cursor)),
            KeyCode::Char('a') => reaction = Reaction::Show(Window::default()),
            KeyCode::Enter => {
                // Neighbouring profiles can overlap at their ends, so the range runs between middles.
                let picked = self.within(picking.slots());
                if let Some((first, last)) = picked.first().zip(picked.last()) {
                    let (since, until) = (Some(middle(first.span)), Some(middle(last.span)));
                    reaction = Reaction::Show(Window { since, until });
                }
            }
            KeyCode::Esc | KeyCode::Char('T') => {
                self.picking = None;
                return reaction;
            }
            _ => {
                self.picking = None;
                return Reaction::Ignored;
            }
        }
        picking.cursor = picking.cursor.min(last);
        self.picking = (reaction == Reaction::Handled).then_some(picking);
        reaction
    }

    pub fn render(&mut self, frame: &mut Frame, area: Rect) {
        let slots = self.activities.len().min(area.width.into()).max(1);
        if std::mem::replace(&mut self.slots, slots) != slots {
            self.picking = self.picking.map(|_| Picking { cursor: slots - 1, mark: None });
        }
        let is_shown = |activity: &&Activity| self.shown.overlaps(Some(activity.span));
        let peak = (0..slots).map(|slot| pace(self.within(slot..=slot))).max().unwrap_or(0);
        let bar = |column: usize| {
            let slot = column * slots / usize::from(area.width);
            let inside = self.within(slot..=slot);
            let style = match self.picking {
                Some(picking) if picking.slots().contains(&slot) => theme::SELECTED,
                _ if inside.iter().any(|activity| is_shown(&activity)) => theme::accent(),
                _ => theme::FAINT,
            };
            SparklineBar::from(pace(inside)).style(style)
        };
        let [bars, caption] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(area);
        frame.render_widget(
            Sparkline::default().data((0..area.width.into()).map(bar)).max(peak),
            bars,
        );
        let (chosen, keys) = match self.picking {
            Some(picking) => {
                (self.within(picking.slots()).to_vec(), "Space marks, Enter shows, a all")
            }
            None => (self.activities.iter().filter(is_shown).copied().collect(), "T picks a time"),
        };
        frame.render_widget(Line::from(format!("{}  {keys}", self.describe(&chosen))), caption);
    }

    fn describe(&self, chosen: &[Activity]) -> String {
        let Some((first, last)) = chosen.first().zip(chosen.last()) else {
            return "no profiles here".to_owned();
        };
        let (start, end) = (clock(first.span.start), clock(last.span.end));
        let day = start.split_inclusive(' ').next().unwrap_or_default();
        let amount = match pace(chosen) {
            pace if self.is_clock => format!("{:.2} CPUs", pace as f64 / 1e9),
            pace => format!("{} events/s", units::count(pace)),
        };
        format!("{start} to {}  {amount}", end.trim_start_matches(day))
    }
}

/// The mean period in a second.
fn pace(activities: &[Activity]) -> u64 {
    let period: f64 = activities.iter().map(|activity| activity.period as f64).sum();
    let seconds: f64 = activities.iter().map(|activity| activity.span.length().as_secs_f64()).sum();
    if seconds > 0.0 { (period / seconds) as u64 } else { 0 }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::profile::example;

    #[test]
    fn shows_cpu_use_and_picks_exactly_the_marked_profiles() {
        let minute = |number: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(60 * number);
        let activity = |number| Activity {
            span: Span { start: minute(number), end: minute(number + 1) },
            period: number * 60_000_000_000,
        };
        let activities: Vec<_> = (0..5).map(activity).collect();
        let sum = example::empty(&["cpu-clock"], &["cpu"]);
        let load = Box::new(|_| anyhow::bail!("not asked for"));
        let mut timeline = Timeline::new(activities.clone(), &sum, load).unwrap();
        for code in [KeyCode::Char('T'), KeyCode::Left, KeyCode::Char(' '), KeyCode::Left] {
            assert_eq!(timeline.press(code.into()), Reaction::Handled);
        }
        let mut terminal = Terminal::new(TestBackend::new(100, HEIGHT)).unwrap();
        terminal.draw(|frame| timeline.render(frame, frame.area())).unwrap();
        let screen = terminal.backend().to_string();
        assert!(screen.contains("2.50 CPUs") && screen.contains(&"█".repeat(20)), "{screen}");
        let Reaction::Show(window) = timeline.press(KeyCode::Enter.into()) else { panic!() };
        let picked: Vec<_> = activities.iter().map(|one| window.overlaps(Some(one.span))).collect();
        assert_eq!(picked, [false, false, true, true, false]);
    }
}
