//! The one table of keys, which drives input, the footer and the help screen.

use crossterm::event::KeyCode::{
    self, BackTab, Char, Down, End, Enter, Esc, F, Home, Left, PageDown, PageUp, Right, Tab, Up,
};
use crossterm::event::{KeyEvent, KeyModifiers};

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
    Branches,
    CoreColours,
    Samples,
    Details,
    Freeze,
    Zero,
    Save,
    Help,
    Quit,
    Suspend,
    Redraw,
}

pub struct Binding {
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
    Binding { keys, label, help, hint }
}

const FAR: isize = isize::MAX / 2;

/// The footer drops hints from the end.
#[rustfmt::skip]
pub const BINDINGS: &[Binding] = &[
    bind("? h", &[(Char('?'), Action::Help), (Char('h'), Action::Help), (F(1), Action::Help)], "this help", Some("help")),
    bind("q", &[(Char('q'), Action::Quit)], "quit", Some("quit")),
    bind("/", &[(Char('/'), Action::Search)], "search as you type", Some("search")),
    bind("m", &[(Char('m'), Action::Merge)], "merge core types, and back", Some("merge")),
    bind("Enter", &[(Enter, Action::Enter)], "expand, or zoom into the row", Some("zoom")),
    bind("Esc", &[(Esc, Action::Back)], "back: undo a search or zoom", None),
    bind("F", &[(Char('F'), Action::Flame)], "flame graph, and back", Some("flame")),
    bind("b", &[(Char('b'), Action::Branches)], "branches or loads, and back", Some("branches")),
    bind("r", &[(Char('r'), Action::Reverse)], "expand to callers or callees", Some("reverse")),
    bind("c", &[(Char('c'), Action::CoreColours)], "colour flames by core type", Some("core colours")),
    bind("s", &[(Char('s'), Action::SortMenu)], "choose the sort keys", Some("sort")),
    bind("H", &[(Char('H'), Action::Hierarchy)], "hierarchy, and back", Some("tree")),
    bind("f", &[(Char('f'), Action::Freeze)], "freeze the screen, and back", Some("freeze")),
    bind("d", &[(Char('d'), Action::ZoomToFile)], "zoom to the row's file", Some("file")),
    bind("t", &[(Char('t'), Action::ZoomToThread)], "zoom to the row's thread", Some("thread")),
    bind("k", &[(Char('k'), Action::KernelOnly), (Char('U'), Action::KernelOnly)], "kernel only", Some("kernel")),
    bind("K", &[(Char('K'), Action::HideKernel)], "user code only", None),
    bind("i", &[(Char('i'), Action::HideIdle)], "hide the idle task", None),
    bind("v", &[(Char('v'), Action::Details)], "the row's full name and path", Some("full name")),
    bind("n", &[(Char('n'), Action::Samples)], "samples; in flames, next match", None),
    bind("z", &[(Char('z'), Action::Zero)], "zero the counts", Some("zero")),
    bind("P", &[(Char('P'), Action::Save)], "save the profile", None),
    bind("E C", &[(Char('E'), Action::ExpandAll(true)), (Char('C'), Action::ExpandAll(false))], "expand all, collapse all", None),
    bind("Tab", &[(Tab, Action::NextEvent(1)), (BackTab, Action::NextEvent(-1))], "next event", None),
    bind("← →", &[(Left, Action::NextPane(-1)), (Right, Action::NextPane(1))], "another core type's table", None),
    bind("↑ ↓", &[(Up, Action::Move(-1)), (Down, Action::Move(1))], "move; so does the wheel", None),
    bind("PgUp PgDn", &[(PageUp, Action::Page(-1)), (PageDown, Action::Page(1)), (Char(' '), Action::Page(1))], "move a page", None),
    bind("Home End", &[(Home, Action::Move(-FAR)), (End, Action::Move(FAR))], "first row, last row", None),
];

pub fn action(key: KeyEvent) -> Option<Action> {
    match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (Char('c'), true) => Some(Action::Quit),
        (Char('z'), true) => Some(Action::Suspend),
        (Char('l'), true) => Some(Action::Redraw),
        (_, true) => None,
        _ => BINDINGS
            .iter()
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
        for (code, meaning) in BINDINGS.iter().flat_map(|binding| binding.keys) {
            assert_eq!(action((*code).into()), Some(*meaning));
        }
    }
}
