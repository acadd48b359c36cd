//! The one table of keys, which drives input, the footer and the help screen.

use crossterm::event::KeyCode::{
    self, BackTab, Char, Down, End, Enter, Esc, F, Home, Left, PageDown, PageUp, Right, Tab, Up,
};
use crossterm::event::{KeyEvent, KeyModifiers};

use self::CodeAction::{Hottest, NextHot, NextMatch, Source, Syntax};
use self::Screen::{Code, Overview};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Move(isize),
    Page(isize),
    NextPane(isize),
    NextEvent(isize),
    Search,
    Enter,
    Back,
    ZoomToFile,
    ZoomToThread,
    KernelOnly,
    HideKernel,
    HideIdle,
    SortMenu,
    Hierarchy,
    Merge,
    ExpandAll(bool),
    Reverse,
    Flame,
    Annotate,
    Code(CodeAction),
    Timeline,
    Branches,
    CoreColours,
    Samples,
    Details,
    Notes,
    Freeze,
    Zero,
    Save,
    Help,
    Quit,
    Suspend,
    Redraw,
}

/// What only an annotated function can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeAction {
    Hottest,
    NextHot(isize),
    NextMatch(isize),
    Source,
    Syntax,
}

/// Where the user is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Screen {
    /// The tables or the flame graph.
    Overview,
    /// An annotated function.
    Code,
}

pub struct Binding {
    /// `None` if it works everywhere.
    screen: Option<Screen>,
    keys: &'static [(KeyCode, Action)],
    pub label: &'static str,
    pub help: &'static str,
    /// Its word in the footer, if it is there.
    pub hint: Option<&'static str>,
}

const fn bind(
    label: &'static str,
    keys: &'static [(KeyCode, Action)],
    help: &'static str,
    hint: Option<&'static str>,
) -> Binding {
    Binding { screen: None, keys, label, help, hint }
}

impl Binding {
    const fn only(self, screen: Screen) -> Self {
        Self { screen: Some(screen), ..self }
    }
}

const FAR: isize = isize::MAX / 2;

/// The footer drops hints from the end.
#[rustfmt::skip]
const BINDINGS: &[Binding] = &[
    bind("? h", &[(Char('?'), Action::Help), (Char('h'), Action::Help), (F(1), Action::Help)], "this help", Some("help")),
    bind("q", &[(Char('q'), Action::Quit)], "quit", Some("quit")),
    bind("/", &[(Char('/'), Action::Search)], "search as you type", Some("search")),
    bind("m", &[(Char('m'), Action::Merge)], "merge core types, and back", Some("merge")),
    bind("Enter", &[(Enter, Action::Enter)], "expand, or zoom into the row", Some("zoom")).only(Overview),
    bind("Esc", &[(Esc, Action::Back)], "back: undo a search or zoom", None).only(Overview),
    bind("a", &[(Char('a'), Action::Annotate)], "annotate the function", Some("annotate")).only(Overview),
    bind("Esc ← a", &[(Esc, Action::Back), (Left, Action::Back), (Char('a'), Action::Annotate)], "back; a goes to the table", Some("back")).only(Code),
    bind("Enter →", &[(Enter, Action::Enter), (Right, Action::Enter)], "follow the jump or call", Some("follow")).only(Code),
    bind("] [", &[(Char(']'), Action::Code(NextHot(1))), (Char('['), Action::Code(NextHot(-1)))], "next hottest, previous", Some("next hot")).only(Code),
    bind("s", &[(Char('s'), Action::Code(Source))], "source lines, and back", Some("source")).only(Code),
    bind("H", &[(Char('H'), Action::Code(Hottest))], "the hottest instruction", Some("hottest")).only(Code),
    bind("v", &[(Char('v'), Action::Details)], "names, bytes and inlining", Some("details")).only(Code),
    bind("n N", &[(Char('n'), Action::Code(NextMatch(1))), (Char('N'), Action::Code(NextMatch(-1)))], "next match, previous", None).only(Code),
    bind("t", &[(Char('t'), Action::Samples)], "numbers of samples", Some("samples")).only(Code),
    bind("M", &[(Char('M'), Action::Code(Syntax))], "Intel or AT&T syntax", None).only(Code),
    bind("F", &[(Char('F'), Action::Flame)], "flame graph, and back", Some("flame")).only(Overview),
    bind("b", &[(Char('b'), Action::Branches)], "branches or loads, and back", Some("branches")).only(Overview),
    bind("r", &[(Char('r'), Action::Reverse)], "expand to callers or callees", Some("reverse")).only(Overview),
    bind("c", &[(Char('c'), Action::CoreColours)], "colour flames by core type", Some("core colours")).only(Overview),
    bind("s", &[(Char('s'), Action::SortMenu)], "choose the sort keys", Some("sort")).only(Overview),
    bind("H", &[(Char('H'), Action::Hierarchy)], "hierarchy, and back", Some("tree")).only(Overview),
    bind("f", &[(Char('f'), Action::Freeze)], "freeze the screen, and back", Some("freeze")),
    bind("d", &[(Char('d'), Action::ZoomToFile)], "zoom to the row's file", Some("file")).only(Overview),
    bind("t", &[(Char('t'), Action::ZoomToThread)], "zoom to the row's thread", Some("thread")).only(Overview),
    bind("k", &[(Char('k'), Action::KernelOnly), (Char('U'), Action::KernelOnly)], "kernel only", Some("kernel")).only(Overview),
    bind("K", &[(Char('K'), Action::HideKernel)], "user code only", None).only(Overview),
    bind("i", &[(Char('i'), Action::HideIdle)], "hide the idle task", None).only(Overview),
    bind("v", &[(Char('v'), Action::Details)], "the row's full name and path", Some("full name")).only(Overview),
    bind("n", &[(Char('n'), Action::Samples)], "samples; in flames, next match", None).only(Overview),
    bind("!", &[(Char('!'), Action::Notes)], "all notes", None),
    bind("z", &[(Char('z'), Action::Zero)], "zero the counts", Some("zero")),
    bind("P", &[(Char('P'), Action::Save)], "save the profile", None),
    bind("T", &[(Char('T'), Action::Timeline)], "pick a range of time", None),
    bind("E C", &[(Char('E'), Action::ExpandAll(true)), (Char('C'), Action::ExpandAll(false))], "expand all, collapse all", None).only(Overview),
    bind("Tab", &[(Tab, Action::NextEvent(1)), (BackTab, Action::NextEvent(-1))], "next event", None),
    bind("← →", &[(Left, Action::NextPane(-1)), (Right, Action::NextPane(1))], "another core type's table", None).only(Overview),
    bind("↑ ↓", &[(Up, Action::Move(-1)), (Down, Action::Move(1))], "move; so does the wheel", None),
    bind("PgUp PgDn", &[(PageUp, Action::Page(-1)), (PageDown, Action::Page(1)), (Char(' '), Action::Page(1))], "move a page", None),
    bind("Home End", &[(Home, Action::Move(-FAR)), (End, Action::Move(FAR))], "first row, last row", None),
];

pub fn at(screen: Screen) -> impl Iterator<Item = &'static Binding> {
    BINDINGS.iter().filter(move |binding| binding.screen.is_none_or(|only| only == screen))
}

pub fn action(key: KeyEvent, screen: Screen) -> Option<Action> {
    match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (Char('c'), true) => Some(Action::Quit),
        (Char('z'), true) => Some(Action::Suspend),
        (Char('l'), true) => Some(Action::Redraw),
        (_, true) => None,
        _ => at(screen)
            .flat_map(|binding| binding.keys)
            .find(|(code, _)| *code == key.code)
            .map(|(_, action)| *action),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_has_two_meanings() {
        for screen in [Overview, Code] {
            for (code, meaning) in at(screen).flat_map(|binding| binding.keys) {
                assert_eq!(action((*code).into(), screen), Some(*meaning));
            }
        }
    }
}
