//! The functions that have been opened one from another, and what each key does to the last.

use std::time::Duration;

use super::app::{App, Mode};
use super::bindings::{Action, CodeAction};
use super::code::{self, CodeView};
use super::pick;
use crate::annotate::{Counts, Finder, Listing, Subject, Syntax};
use crate::output::annotation::{Page, Style};
use crate::profile::Profile;
use crate::view::{Options, keys};

/// Source that is read this quickly is there at first sight. Later, it moves the lines about.
const SOURCE_PATIENCE: Duration = Duration::from_millis(60);

const ONLY_FUNCTIONS: &str =
    "this profile keeps only functions; to annotate, use `rperf record` or `top`";

pub struct Annotator {
    pub(super) finder: Finder,
    pub style: Style,
    /// Each was opened from the one before.
    views: Vec<CodeView>,
    /// The screen's first message.
    pub greeting: Option<String>,
    /// The first table holds the functions that a typed name can mean.
    pub offers_choice: bool,
}

impl Annotator {
    pub fn new(finder: Finder, style: Style) -> Self {
        Self { finder, style, views: Vec::new(), greeting: None, offers_choice: false }
    }

    pub fn view(&self) -> Option<&CodeView> {
        self.views.last()
    }

    pub fn view_mut(&mut self) -> Option<&mut CodeView> {
        self.views.last_mut()
    }

    /// Starts at the instruction that holds `offset`, or else at the hottest.
    pub fn show(&mut self, mut listing: Listing, counts: Counts, offset: Option<u64>) {
        self.read_source(&mut listing);
        self.views.push(CodeView::new(listing, counts, offset));
    }

    fn read_source(&self, listing: &mut Listing) {
        if !self.style.hide_source {
            listing.read_source(&self.finder);
            listing.await_source(SOURCE_PATIENCE);
        }
    }

    fn list(&self, subject: Subject, profile: &Profile) -> Listing {
        Listing::new(subject, profile, &self.finder, self.view().map(|view| &view.listing))
    }

    pub fn is_reading_source(&self) -> bool {
        self.view().is_some_and(|view| view.listing.is_reading_source())
    }

    pub fn recount(&mut self, profile: &Profile, options: &Options, event: usize) {
        // The timeline can bring such a profile while a function is open.
        if profile.layout.lacks_instructions {
            self.views.clear();
        }
        let Some(view) = self.views.last_mut() else { return };
        view.counts = Counts::new(&view.listing, profile, options, event);
        if view.counts.has_strays || view.listing.syntax != self.finder.syntax {
            // Naming the cursor's instruction keeps its code listed after its samples have decayed.
            let seed = view.selected().filter(|it| !it.bytes.is_empty()).map(|it| it.offset);
            let subject = Subject { seed, ..view.listing.subject.clone() };
            let mut listing = self.list(subject, profile);
            self.read_source(&mut listing);
            let Some(view) = self.views.last_mut() else { return };
            view.counts = Counts::new(&listing, profile, options, event);
            view.replace_listing(listing);
        }
    }
}

impl App {
    pub fn page<'a>(&'a self, profile: &'a Profile) -> Option<Page<'a>> {
        let CodeView { listing, counts, .. } = self.annotator.view()?;
        Some(Page { profile, options: &self.options, listing, counts, style: self.annotator.style })
    }

    /// Takes source lines that have arrived, and searches them too.
    pub fn take_source(&mut self, profile: &Profile) {
        if let Some(view) = self.annotator.view_mut()
            && view.listing.await_source(Duration::ZERO)
        {
            view.top = None;
            self.search_code(profile, |_| {});
        }
    }

    /// Whether the table still is the choice that `rperf annotate` opened with.
    pub fn is_choosing(&self) -> bool {
        self.annotator.offers_choice
            && self.flame.is_none()
            && self.outer.is_empty()
            && self.options.filter.conditions.iter().any(|it| it.key == &keys::SYMBOL)
    }

    /// Opens the function that the cursor of a table or of the flame graph is at.
    pub(super) fn annotate(&mut self, profile: &Profile) {
        if profile.layout.lacks_instructions {
            self.message = Some(ONLY_FUNCTIONS.to_owned());
            return;
        }
        match pick::selected(self, profile) {
            Some(picked) => {
                self.message = picked.remark;
                self.open(picked.subject, picked.offset, profile);
            }
            None => self.message = Some("there is no function here to annotate".to_owned()),
        }
    }

    fn open(&mut self, subject: Subject, offset: Option<u64>, profile: &Profile) {
        let listing = self.annotator.list(subject, profile);
        let counts = Counts::new(&listing, profile, &self.options, self.event);
        self.annotator.show(listing, counts, offset);
        self.mode = Mode::Table;
    }

    pub(super) fn search_code(&mut self, profile: &Profile, edit: impl FnOnce(&mut String)) {
        if let Some(view) = self.annotator.view_mut() {
            edit(&mut view.search);
        }
        let found = self.page(profile).zip(self.annotator.view());
        let matches = found.map(|(page, view)| code::find(page, &view.search));
        if let Some((view, matches)) = self.annotator.view_mut().zip(matches) {
            view.matches = matches;
            view.next_match(0);
        }
    }

    pub(super) fn act_on_code(&mut self, action: Action, profile: &Profile) -> Option<Action> {
        let Annotator { views, style, finder, .. } = &mut self.annotator;
        let view = views.last_mut()?;
        match action {
            Action::Move(lines) => view.move_by(lines),
            Action::Page(pages) => view.move_by(pages * view.height as isize),
            Action::Code(CodeAction::Hottest) => view.next_hot(0),
            Action::Code(CodeAction::NextHot(by)) => view.next_hot(by),
            Action::Code(CodeAction::NextMatch(_)) if view.search.is_empty() => {
                self.mode = Mode::Search
            }
            Action::Code(CodeAction::NextMatch(by)) => view.next_match(by),
            Action::Code(CodeAction::Source) => {
                style.hide_source ^= true;
                view.listing.read_source(finder);
                view.top = None;
                if view.listing.source.is_empty() && !view.listing.is_reading_source() {
                    style.hide_source = false;
                    self.message =
                        Some("this function has no source lines; build it with -g".into());
                }
            }
            Action::Code(CodeAction::Syntax) => {
                finder.syntax =
                    if finder.syntax == Syntax::Att { Syntax::Intel } else { Syntax::Att };
                self.annotator.recount(profile, &self.options, self.event);
            }
            Action::Enter if view.follow_jump() => {}
            Action::Enter => match pick::callee(view, profile) {
                Ok(subject) => {
                    // A jump into the middle of a function lands there, and a call at what is hot.
                    let within =
                        view.selected()?.reference.as_ref().and_then(|it| it.name.as_ref());
                    let offset =
                        subject.seed.filter(|_| within.is_some_and(|(_, within)| *within > 0));
                    self.open(subject, offset, profile);
                }
                Err(why) => self.message = Some(why),
            },
            Action::Back if self.mode == Mode::Search || !view.search.is_empty() => {
                self.mode = Mode::Table;
                (view.search, view.matches) = Default::default();
            }
            Action::Back if view.undo_jump() => {}
            Action::Back => {
                views.pop();
                self.annotator.recount(profile, &self.options, self.event);
            }
            Action::Annotate => views.clear(),
            Action::Merge if self.flame.is_some() => return self.act_on_flame(action, profile),
            _ => return self.act_on_table(action, profile),
        }
        None
    }
}
