//! The state of the screen, and what each key does to it. No terminal is involved.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::annotator::Annotator;
use super::bindings::{self, Action, Screen};
use super::flame::FlameView;
use super::pane::{Folding, Pane, RowName};
use super::status::Status;
use super::timeline::Timeline;
use super::zoom::Outer;
use crate::output::flame_graph;
use crate::profile::{Profile, Unit};
use crate::sys::process;
use crate::view::{self, Filter, Key, Options, Order, Table, keys};

const NO_STACKS: &str = "these samples have no call stacks; sample with -g to see callers";

const NO_TIMELINE: &str = "there is a timeline only for several profiles: give report a folder";

/// What takes the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Table,
    Search,
    /// With the position of the cursor.
    SortMenu(usize),
    /// With the lines scrolled.
    Help(u16),
    Details(u16),
    Notes(u16),
}

pub struct App {
    pub options: Options,
    pub status: Status,
    pub mode: Mode,
    pub search: String,
    pub event: usize,
    /// The current event's tables.
    pub panes: Vec<Pane>,
    pub focus: usize,
    /// With branches, the mispredicted ones of each pane.
    pub mispredicted: Vec<Table>,
    /// The sort keys of the unit that `b` goes to.
    pub(super) other_keys: Option<Vec<Key>>,
    /// Shown in place of the tables.
    pub flame: Option<FlameView>,
    /// While it has a function open, that is shown in place of both.
    pub annotator: Annotator,
    pub timeline: Option<Timeline>,
    /// Shown until the next key.
    pub message: Option<String>,
    /// The row that the cursor follows. Until the user picks one, it stays at the top.
    pub(super) selection: Option<RowName>,
    /// Whether the tables lack the rows that only a key could bring to the screen.
    has_only_first_rows: bool,
    pub(super) folding: Folding,
    pub(super) outer: Vec<Outer>,
}

impl App {
    pub fn new(options: Options, status: Status, annotator: Annotator) -> Self {
        Self {
            options: Options { loose_ties: true, ..options },
            status,
            mode: Mode::Table,
            search: String::new(),
            event: 0,
            panes: Vec::new(),
            focus: 0,
            mispredicted: Vec::new(),
            other_keys: None,
            flame: None,
            annotator,
            timeline: None,
            message: None,
            selection: None,
            has_only_first_rows: false,
            folding: Folding::default(),
            outer: Vec::new(),
        }
    }

    pub fn pane(&self) -> Option<&Pane> {
        self.panes.get(self.focus)
    }

    pub fn screen(&self) -> Screen {
        if self.annotator.view().is_some() { Screen::Code } else { Screen::Overview }
    }

    /// Call whenever the profile or the options have changed.
    pub fn rebuild(&mut self, profile: &Profile) {
        if let Some(view) = &mut self.flame {
            view.flame = flame_graph::of_event(profile, &self.options, self.event);
        }
        self.rebuild_tables(profile);
        self.annotator.recount(profile, &self.options, self.event);
    }

    /// [`rebuild`](Self::rebuild) for a live screen, on which most rows are never looked at.
    pub fn refresh(&mut self, profile: &Profile) {
        let is_at_top = self.selection.is_none() && self.panes.iter().all(|pane| pane.cursor == 0);
        let Options { hierarchy, percent_limit, max_rows, .. } = self.options;
        let lists_all = self.search.is_empty() && percent_limit == 0.0 && max_rows.is_none();
        self.has_only_first_rows = is_at_top && lists_all && !hierarchy;
        self.rebuild(profile);
    }

    fn rebuild_tables(&mut self, profile: &Profile) {
        const LARGE_TABLE: usize = 16 * 1024;
        // If the allocator keeps the old rows' memory, the new ones cause no page faults.
        if profile.functions.len() > LARGE_TABLE {
            process::keep_freed_memory();
        }
        let places: Vec<_> = self.panes.drain(..).map(|old| (old.cursor, old.top)).collect();
        let options = Options { only_first_rows: self.has_only_first_rows, ..self.options.clone() };
        let tables =
            view::tables(profile, &options).into_iter().filter(|table| table.event == self.event);
        self.panes.extend(tables.map(Pane::new));
        self.panes.iter_mut().zip(places).for_each(|(pane, place)| (pane.cursor, pane.top) = place);
        if self.options.unit == Unit::Branches {
            self.mispredicted =
                super::draw::branches::mispredicted_tables(profile, &self.options, self.event);
        }
        self.focus = self.focus.min(self.panes.len().saturating_sub(1));
        self.relist(profile);
    }

    fn complete_tables(&mut self, profile: &Profile) {
        if std::mem::take(&mut self.has_only_first_rows) {
            self.rebuild_tables(profile);
        }
    }

    pub fn is_searching(&self) -> bool {
        self.flame.is_none() && self.panes.iter().any(Pane::is_searching)
    }

    pub(super) fn relist(&mut self, profile: &Profile) {
        if self.flame.is_some() {
            return;
        }
        self.panes
            .iter_mut()
            .for_each(|pane| pane.list(profile, &self.options, &self.search, &self.folding));
        if let Some(name) = &self.selection {
            let mut nearest_first = (0..self.panes.len())
                .map(|step| (self.focus + step) % self.panes.len())
                .collect::<Vec<_>>()
                .into_iter();
            self.focus = nearest_first
                .find(|&index| self.panes[index].select(name, profile, &self.options))
                .unwrap_or(self.focus);
        }
    }

    /// Whether a key may lead to threads, CPUs or instructions. Those that only browse do not.
    pub fn needs_detail(&self, key: KeyEvent) -> bool {
        use Action::*;
        let is_typed =
            self.mode == Mode::Search && matches!(key.code, KeyCode::Char(_) | KeyCode::Enter);
        let only_browses = |action| {
            matches!(action, Move(_) | Page(_) | NextPane(_) | NextEvent(_) | Search | Back | Merge)
                || matches!(action, KernelOnly | HideKernel | HideIdle | Samples | Details | Notes)
                || matches!(action, Freeze | Zero | Help | Quit | Suspend | Redraw)
        };
        !is_typed && !bindings::action(key, self.screen()).is_none_or(only_browses)
    }

    /// Handles a key, or gives the action if it concerns more than the screen.
    pub fn press(&mut self, key: KeyEvent, profile: &Profile) -> Option<Action> {
        self.message = None;
        self.complete_tables(profile);
        let is_plain = !key.modifiers.contains(KeyModifiers::CONTROL);
        let is_annotating = self.screen() == Screen::Code;
        match (self.mode, key.code) {
            (Mode::Search, KeyCode::Char(typed)) if is_plain => {
                self.edit_search(profile, |search| search.push(typed))
            }
            (Mode::Search, KeyCode::Char('u')) => self.edit_search(profile, String::clear),
            (Mode::Search, KeyCode::Backspace | KeyCode::Char('h')) => {
                self.edit_search(profile, |search| _ = search.pop())
            }
            (Mode::Search, KeyCode::Enter) if is_annotating => self.mode = Mode::Table,
            (Mode::Search, KeyCode::Enter) => {
                self.mode = Mode::Table;
                self.flame.iter_mut().for_each(|view| view.next_match(&self.search));
            }
            (Mode::SortMenu(cursor), KeyCode::Char(' ')) => {
                self.toggle_key(self.menu_keys(profile)[cursor], profile)
            }
            _ => return self.act(bindings::action(key, self.screen())?, profile),
        }
        None
    }

    pub fn act(&mut self, action: Action, profile: &Profile) -> Option<Action> {
        self.complete_tables(profile);
        let menu_length = self.menu_keys(profile).len();
        match (&mut self.mode, action) {
            (_, Action::Suspend | Action::Redraw) | (Mode::Table | Mode::Search, Action::Quit) => {
                return Some(action);
            }
            (Mode::Table | Mode::Search, _) if self.annotator.view().is_some() => {
                return self.act_on_code(action, profile);
            }
            (Mode::Table | Mode::Search, _) if self.flame.is_some() => {
                return self.act_on_flame(action, profile);
            }
            (Mode::Table | Mode::Search, _) => return self.act_on_table(action, profile),
            (Mode::SortMenu(cursor), Action::Move(lines)) => {
                *cursor = cursor.saturating_add_signed(lines).min(menu_length - 1)
            }
            (
                Mode::Help(scroll) | Mode::Details(scroll) | Mode::Notes(scroll),
                Action::Move(lines),
            ) => *scroll = scroll.saturating_add_signed(lines.clamp(-99, 99) as i16),
            _ => self.mode = Mode::Table,
        }
        None
    }

    pub(super) fn act_on_flame(&mut self, action: Action, profile: &Profile) -> Option<Action> {
        let view = self.flame.as_mut()?;
        match action {
            _ if view.act(action) => {}
            Action::Samples => view.next_match(&self.search),
            Action::Back if self.mode == Mode::Search || !self.search.is_empty() => {
                (self.mode, self.search) = (Mode::Table, String::new())
            }
            Action::Back if view.zoom_out() => {}
            Action::Back | Action::Flame => {
                self.flame = None;
                self.relist(profile);
            }
            Action::Merge if profile.layout.can_merge() => {
                self.options.merge ^= true;
                let flame = flame_graph::of_event(profile, &self.options, self.event);
                view.replace_with_merge_toggled(flame, self.options.merge);
                self.rebuild_tables(profile);
            }
            Action::SortMenu
            | Action::Details
            | Action::Branches
            | Action::ZoomToFile
            | Action::ZoomToThread
            | Action::Hierarchy
            | Action::Reverse
            | Action::ExpandAll(_) => {
                self.message = Some("that key works on tables; F goes back to them".to_owned())
            }
            _ => return self.act_on_table(action, profile),
        }
        None
    }

    pub(super) fn act_on_table(&mut self, action: Action, profile: &Profile) -> Option<Action> {
        let step = |index: usize, by: isize, count: usize| {
            (index as isize + by).rem_euclid(count.max(1) as isize) as usize
        };
        match action {
            Action::Move(lines) => self.move_cursor(profile, |_| lines),
            Action::Page(pages) => self.move_cursor(profile, |pane| pages * pane.height as isize),
            Action::NextPane(by) => {
                self.focus = step(self.focus, by, self.panes.len());
                self.move_cursor(profile, |_| 0);
            }
            Action::NextEvent(by) => self.change(profile, |app| {
                app.event = step(app.event, by, profile.layout.events.len())
            }),
            Action::Search => self.mode = Mode::Search,
            Action::SortMenu => self.mode = Mode::SortMenu(0),
            Action::Help => self.mode = Mode::Help(0),
            Action::Details => self.mode = Mode::Details(0),
            Action::Notes => self.mode = Mode::Notes(0),
            Action::Enter if self.is_choosing() => self.annotate(profile),
            Action::Enter => self.enter(profile),
            Action::Back => self.back(profile),
            Action::ZoomToFile => self.toggle_zoom(&keys::DSO, profile),
            Action::ZoomToThread => self.toggle_zoom(&keys::THREAD, profile),
            Action::KernelOnly => self.refilter(profile, |filter| {
                (filter.hide_user, filter.hide_kernel) = (!filter.hide_user, false)
            }),
            Action::HideKernel => self.refilter(profile, |filter| {
                (filter.hide_kernel, filter.hide_user) = (!filter.hide_kernel, false)
            }),
            Action::HideIdle => self.refilter(profile, |filter| filter.hide_idle ^= true),
            Action::Hierarchy => self.change(profile, |app| app.options.hierarchy ^= true),
            Action::Merge if !profile.layout.can_merge() => {
                self.message = Some(view::NOTHING_TO_MERGE.to_owned())
            }
            Action::Merge => {
                self.selection = self.selected_name(profile);
                self.change(profile, |app| app.options.merge ^= true);
            }
            Action::ExpandAll(is_open_by_default) => {
                self.folding = Folding { is_open_by_default, ..Folding::default() };
                self.relist(profile);
            }
            Action::Reverse => self.reverse(profile),
            Action::Flame => {
                self.flame =
                    Some(FlameView::new(flame_graph::of_event(profile, &self.options, self.event)));
                self.message = (!profile.layout.has_stacks).then(|| NO_STACKS.to_owned());
            }
            Action::Branches if self.switch_unit(profile) => {
                self.outer.clear();
                self.change(profile, Self::deselect);
            }
            Action::Annotate => self.annotate(profile),
            Action::Timeline => self.message = Some(NO_TIMELINE.to_owned()),
            Action::CoreColours | Action::Branches | Action::Code(_) => {}
            Action::Samples => self.options.show_samples ^= true,
            Action::Freeze
            | Action::Zero
            | Action::Save
            | Action::Quit
            | Action::Suspend
            | Action::Redraw => {
                return Some(action);
            }
        }
        None
    }

    fn reverse(&mut self, profile: &Profile) {
        let order = self.options.order(profile);
        match &mut self.options.call_graph {
            _ if !profile.layout.has_stacks => self.message = Some(NO_STACKS.to_owned()),
            None => self.message = Some("-g none has turned call graphs off".to_owned()),
            Some(graph) => {
                graph.order =
                    Some(if order == Order::Caller { Order::Callee } else { Order::Caller });
                self.relist(profile);
            }
        }
    }

    pub(super) fn change(&mut self, profile: &Profile, change: impl FnOnce(&mut Self)) {
        change(self);
        self.rebuild(profile);
    }

    fn refilter(&mut self, profile: &Profile, change: impl FnOnce(&mut Filter)) {
        self.change(profile, |app| change(&mut app.options.filter));
    }

    pub(super) fn selected_name(&self, profile: &Profile) -> Option<RowName> {
        self.pane()?.selected_name(profile, &self.options)
    }

    fn move_cursor(&mut self, profile: &Profile, lines: impl FnOnce(&Pane) -> isize) {
        if let Some(pane) = self.panes.get_mut(self.focus) {
            pane.move_by(lines(pane));
        }
        self.selection = self.selected_name(profile);
    }

    pub(super) fn deselect(&mut self) {
        self.selection = None;
        self.panes.iter_mut().for_each(|pane| pane.cursor = 0);
    }

    fn edit_search(&mut self, profile: &Profile, edit: impl FnOnce(&mut String)) {
        if self.screen() == Screen::Code {
            return self.search_code(profile, edit);
        }
        edit(&mut self.search);
        self.deselect();
        self.relist(profile);
    }
}
