//! The interactive screen, for a live run or a finished profile.

#[cfg(test)]
mod annotation_tests;
mod annotator;
mod app;
mod bindings;
mod calls;
mod code;
mod draw;
mod flame;
#[cfg(test)]
mod hostile_tests;
mod pane;
mod pick;
mod search;
mod status;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod timeline;
#[cfg(test)]
mod unit_tests;
mod units;
mod zoom;

use std::time::Duration;

use anyhow::{Context, Result};
use crossterm::event::{Event, EventStream, MouseEventKind};
use futures_util::StreamExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until};

pub use self::annotator::Annotator;
use self::app::{App, Mode};
use self::bindings::Action;
use self::search::Demangler;
use self::status::Status;
use self::terminal::Screen;
use self::timeline::Reaction;
pub use self::timeline::Timeline;
use crate::annotate::Finder;
use crate::binaries::HeldFiles;
use crate::output::annotation::Style;
use crate::profile::{Detail, Overhead, Profile};
use crate::symbolize::Resolver;
use crate::sys::process;
use crate::view::Options;

/// The first refreshes come sooner, and double from this up to the usual delay.
const FIRST_DELAY: Duration = Duration::from_millis(100);
const WHEEL_LINES: isize = 3;
/// How often to look whether an annotated function's source has been read.
const SOURCE_POLL: Duration = Duration::from_millis(30);
/// So many files stay open to be annotated, once no process has them mapped.
const SPARE_BINARIES: u64 = 64;

/// A source that goes on adding to the profile.
pub trait Feed {
    /// Keeps the profile fed until the run ends, and says how it did. Safe to cancel.
    fn run(&mut self, profile: &mut Profile) -> impl Future<Output = Result<String>>;

    /// Brings the profile up to date. Gives the cost so far, and rperf's resident bytes.
    fn update(&mut self, profile: &mut Profile) -> Result<(Overhead, u64)>;

    fn held_files(&self) -> HeldFiles;
}

/// What happens to the counts at each refresh.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aging {
    Decay,
    Zero,
    None,
}

pub struct Live<'a, F> {
    pub feed: &'a mut F,
    pub delay: Duration,
    pub aging: Aging,
}

/// Saves a profile, and says where.
pub type Save<'a> = &'a dyn Fn(&Profile) -> Result<String>;

struct Session<'a, F> {
    save: Save<'a>,
    app: App,
    screen: Screen,
    profile: &'a mut Profile,
    /// Shown in place of `profile`, which goes on changing: while frozen, and with [`Aging::Zero`].
    snapshot: Option<Profile>,
    /// `None` once the run has ended.
    live: Option<Live<'a, F>>,
    /// For when the user turns to source lines that the profile lacks.
    resolver: Resolver,
    has_lines: bool,
    delay: Duration,
    next_refresh: Instant,
}

/// The feed of a finished profile.
enum NoFeed {}

impl Feed for NoFeed {
    async fn run(&mut self, _: &mut Profile) -> Result<String> {
        match *self {}
    }

    fn update(&mut self, _: &mut Profile) -> Result<(Overhead, u64)> {
        match *self {}
    }

    fn held_files(&self) -> HeldFiles {
        match *self {}
    }
}

/// [`run`] for a finished profile.
pub async fn browse(
    profile: &mut Profile,
    options: Options,
    subject: String,
    timeline: Option<Timeline>,
    annotator: Annotator,
    save: Save<'_>,
    interrupt: impl Future<Output = ()>,
) -> Result<()> {
    let mut app = App::new(options, Status::new(subject, false), annotator);
    app.event = app.annotator.view().map_or(0, |view| view.counts.event);
    app.message = app.annotator.greeting.take();
    app.timeline = timeline;
    run_app::<NoFeed>(profile, app, None, save, interrupt).await
}

/// Shows `profile` until the user quits or `interrupt` completes.
pub async fn run<'a, F: Feed>(
    profile: &'a mut Profile,
    options: Options,
    subject: String,
    live: Live<'a, F>,
    save: Save<'a>,
    interrupt: impl Future<Output = ()>,
) -> Result<()> {
    let held = live.feed.held_files();
    held.keep_spare(SPARE_BINARIES.min(process::file_limit() / 16) as usize);
    let annotator = Annotator::new(Finder::with_held(&held)?, Style::default());
    let app = App::new(options, Status::new(subject, true), annotator);
    run_app(profile, app, Some(live), save, interrupt).await
}

async fn run_app<'a, F: Feed>(
    profile: &'a mut Profile,
    app: App,
    live: Option<Live<'a, F>>,
    save: Save<'a>,
    interrupt: impl Future<Output = ()>,
) -> Result<()> {
    let mut session = Session {
        resolver: Resolver::new(
            Detail { lines: true, ..app.options.detail() },
            &app.annotator.finder.store.held,
        ),
        has_lines: app.options.detail().lines,
        app,
        screen: Screen::take().context("cannot use the terminal; try --stdio")?,
        profile,
        save,
        snapshot: None,
        live,
        delay: FIRST_DELAY / 2,
        next_refresh: Instant::now(),
    };
    session.refresh()?;
    let mut input = EventStream::new();
    let mut continued = signal(SignalKind::from_raw(libc::SIGCONT))?;
    let mut interrupt = std::pin::pin!(interrupt);
    let (mut demangler, mut has_changed) = (Demangler::default(), true);
    loop {
        let Session { app, screen, profile, snapshot, live, next_refresh, .. } = &mut session;
        let shown = snapshot.as_ref().unwrap_or(profile);
        app.take_source(shown);
        // The terminal has been closed, if drawing or reading fails.
        if std::mem::replace(&mut has_changed, true)
            && screen.draw(|frame| draw::screen(frame, app, shown)).is_err()
        {
            return Ok(());
        }
        let (is_live, is_reading) = (live.is_some(), app.annotator.is_reading_source());
        let has_chores = app.is_searching() || demangler.is_behind(profile);
        tokio::select! {
            () = &mut interrupt => return Ok(()),
            // If the terminal has gone, the next frame says so.
            _ = continued.recv() => drop(session.screen.resume()),
            Some(ending) = async { Some(live.as_mut()?.feed.run(profile).await) } => {
                session.app.status.ending = Some(ending?);
                session.live = None;
                session.refresh()?;
            }
            () = sleep_until(*next_refresh), if is_live => session.refresh()?,
            () = sleep(SOURCE_POLL), if is_reading => {}
            event = input.next() => match event {
                Some(Ok(event)) if session.handle(&event)? => {}
                _ => return Ok(()),
            },
            () = tokio::task::yield_now(), if has_chores => {
                has_changed = session.app.is_searching();
                match has_changed {
                    true => session.app.relist(session.snapshot.as_ref().unwrap_or(session.profile)),
                    false => demangler.advance(session.profile),
                }
            }
        }
    }
}

impl<F: Feed> Session<'_, F> {
    fn refresh(&mut self) -> Result<()> {
        // The first, quicker refreshes age nothing.
        let aging = self
            .live
            .as_ref()
            .filter(|live| self.delay == live.delay)
            .map_or(Aging::None, |live| live.aging);
        if aging == Aging::Decay {
            self.profile.decay();
        }
        if let Some(live) = &mut self.live {
            let (overhead, resident_bytes) = live.feed.update(self.profile)?;
            self.app.status.measure(&overhead, resident_bytes);
            self.delay = (2 * self.delay).min(live.delay);
            self.next_refresh = Instant::now() + self.delay;
        }
        self.look_up_lines();
        if !self.app.status.is_frozen {
            self.show(aging == Aging::Zero);
        }
        if aging == Aging::Zero {
            self.profile.zero();
        }
        Ok(())
    }

    /// Tells whether it has just finished, which only a profile that has stopped growing waits for.
    fn look_up_lines(&mut self) -> bool {
        if self.has_lines || !self.app.options.detail().lines {
            return false;
        }
        self.has_lines = self.live.is_none();
        match self.has_lines {
            true => {
                self.app.annotator.finder.store.open_dwarf(self.profile);
                self.resolver.finish(self.profile);
            }
            false => self.resolver.refresh(self.profile),
        }
        self.has_lines
    }

    fn show(&mut self, as_snapshot: bool) {
        self.snapshot = as_snapshot.then(|| self.profile.clone());
        let shown = self.snapshot.as_ref().unwrap_or(self.profile);
        if self.live.is_some() { self.app.refresh(shown) } else { self.app.rebuild(shown) }
    }

    /// Tells whether the event was the timeline's.
    fn offer_to_timeline(&mut self, event: &Event) -> Result<bool> {
        let (Some(timeline), Event::Key(key), Mode::Table) =
            (&mut self.app.timeline, event, self.app.mode)
        else {
            return Ok(false);
        };
        let window = match timeline.press(*key) {
            Reaction::Show(window) => window,
            reaction => return Ok(reaction == Reaction::Handled),
        };
        match (timeline.load)(window) {
            Ok(profile) => {
                timeline.shown = window;
                self.app.event = self.app.event.min(profile.layout.events.len().saturating_sub(1));
                (*self.profile, self.has_lines) = (profile, false);
                self.look_up_lines();
                self.show(false);
            }
            Err(error) => self.app.message = Some(format!("{error:#}")),
        }
        // Reading may have drawn a progress bar.
        self.screen.invalidate()?;
        Ok(true)
    }

    /// Tells whether to go on.
    fn handle(&mut self, event: &Event) -> Result<bool> {
        if self.offer_to_timeline(event)? {
            return Ok(true);
        }
        if matches!(event, Event::Key(key) if self.app.needs_detail(*key)) {
            let snapshot = self.snapshot.as_mut().is_some_and(Profile::restore_detail);
            if self.profile.restore_detail() || snapshot {
                self.app.rebuild(self.snapshot.as_ref().unwrap_or(self.profile));
            }
        }
        let shown = self.snapshot.as_ref().unwrap_or(self.profile);
        let action = match event {
            Event::Key(key) => self.app.press(*key, shown),
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollUp => {
                self.app.act(Action::Move(-WHEEL_LINES), shown)
            }
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollDown => {
                self.app.act(Action::Move(WHEEL_LINES), shown)
            }
            _ => None,
        };
        match action {
            Some(Action::Quit) => return Ok(false),
            Some(Action::Save) => {
                self.app.message =
                    Some((self.save)(shown).unwrap_or_else(|error| format!("{error:#}")))
            }
            Some(Action::Suspend) => self.screen.suspend()?,
            Some(Action::Redraw) => self.screen.invalidate()?,
            Some(Action::Freeze) if self.app.status.is_live => {
                self.app.status.is_frozen ^= true;
                if self.snapshot.is_none() || !self.app.status.is_frozen {
                    self.show(self.app.status.is_frozen);
                }
            }
            Some(Action::Zero) if self.live.is_some() => {
                self.refresh()?;
                self.profile.zero();
                self.show(self.app.status.is_frozen);
            }
            _ => {}
        }
        if self.look_up_lines() {
            self.show(false);
        }
        Ok(true)
    }
}
