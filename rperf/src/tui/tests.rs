use crossterm::event::KeyCode;
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::annotator::Annotator;
use super::app::App;
use super::draw;
use super::status::Status;
use crate::annotate::example::finder;
use crate::profile::Profile;
use crate::profile::example::{add, empty, hybrid, stacks};
use crate::view::{Options, keys};

/// The screen after these keys. `↑`, `↓`, `→`, `⏎` and `⎋` stand for theirs.
pub fn screen_after(profile: &Profile, typed: &str, size: (u16, u16)) -> String {
    screen_after_refresh(profile, typed, profile, size)
}

/// The same, once a refresh has then brought `later`.
pub fn screen_after_refresh(
    profile: &Profile,
    typed: &str,
    later: &Profile,
    (width, height): (u16, u16),
) -> String {
    let options = Options {
        keys: vec![&keys::DSO, &keys::SYMBOL],
        children: true,
        call_graph: Some(Default::default()),
        ..Options::default()
    };
    let annotator = Annotator::new(finder(), Default::default());
    let mut app = App::new(options, Status::new("./app".to_owned(), true), annotator);
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    app.rebuild(profile);
    for key in typed.chars().map(Some).chain([None]) {
        terminal.draw(|frame| draw::screen(frame, &mut app, profile)).unwrap();
        let code = match key {
            Some('↓') => KeyCode::Down,
            Some('↑') => KeyCode::Up,
            Some('→') => KeyCode::Right,
            Some('⏎') => KeyCode::Enter,
            Some('⎋') => KeyCode::Esc,
            Some(key) => KeyCode::Char(key),
            None => break,
        };
        app.press(code.into(), profile);
        settle(&mut app, profile);
    }
    app.rebuild(later);
    settle(&mut app, later);
    terminal.draw(|frame| draw::screen(frame, &mut app, later)).unwrap();
    let lines = terminal.backend().buffer().content.chunks(usize::from(width).max(1));
    lines
        .map(|line| {
            line.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
        })
        .collect()
}

/// Finishes what the screen does between keys.
fn settle(app: &mut App, profile: &Profile) {
    while app.is_searching() {
        app.relist(profile);
    }
    while app.annotator.is_reading_source() {
        app.take_source(profile);
    }
}

#[test]
fn panels_look_as_they_should() {
    for (name, typed, size) in [
        ("split", "", (80, 14)),
        ("merged", "m", (120, 10)),
        ("merged_narrow", "m", (80, 10)),
        ("merged_hierarchy", "mHE", (100, 14)),
        ("search", "m/MEM", (80, 8)),
        ("help", "?", (80, 24)),
    ] {
        insta::assert_snapshot!(name, screen_after(&hybrid(), typed, size));
    }
}

#[test]
fn merging_keeps_the_selection_and_the_search() {
    let details = screen_after(&hybrid(), "/c⏎→↓mmmv", (80, 24));
    assert!(details.contains("│ [k] clear_page") && details.contains(" /c "), "{details}");
}

#[test]
fn escape_undoes_each_zoom() {
    let screen = |typed| screen_after(&hybrid(), typed, (100, 12));
    assert!(screen("m⏎").contains("7:helper1") && !screen("md").contains("memcpy"));
    assert_eq!(screen("m⏎⏎⎋⎋"), screen("m"));
    assert_eq!(screen("mdd"), screen("m"));
}

#[test]
fn no_size_of_terminal_is_too_small() {
    for typed in ["", "m", "mHE", "?", "s", "v", "/x", "E", "F", "Fmc↓↓⏎/a⏎"] {
        for size in [(0, 0), (1, 1), (5, 3), (20, 5), (40, 2), (300, 90)] {
            for profile in [hybrid(), stacks()] {
                assert_eq!(
                    screen_after(&profile, typed, size).lines().count(),
                    usize::from(size.1)
                );
            }
        }
    }
}

#[test]
fn stacks_look_as_they_should() {
    for (name, typed, size) in [
        ("callees", "m↑↑⏎↓⏎", (90, 18)),
        ("callers", "mr/cpy⏎E", (90, 14)),
        ("flame_split", "F", (80, 13)),
        ("flame_zoomed", "mF/parse⏎⏎", (80, 12)),
    ] {
        insta::assert_snapshot!(name, screen_after(&stacks(), typed, size));
    }
}

#[test]
fn zooms_and_expansions_outlive_a_refresh_that_renumbers_everything() {
    let mut later = crate::profile::example::empty(&["cycles"], &["cpu_core", "cpu_atom"]);
    crate::profile::example::add(&mut later, (0, 0), "app;app!main;app!arrived", 1, 100);
    later.merge(&stacks());
    for (typed, shown) in [("mF/parse⏎⏎⎋", "▶parse"), ("m↑↑⏎↓⏎", "- parse")] {
        let screen = screen_after_refresh(&stacks(), typed, &later, (90, 18));
        assert!(
            screen.contains(shown) && screen.contains("arrived") != typed.contains('F'),
            "{screen}"
        );
    }
}

#[test]
fn the_flame_graph_follows_keys_filters_and_merging() {
    let screen = |typed| screen_after(&stacks(), typed, (100, 14));
    assert!(screen("mF↓↓↓").contains("▶parse") && screen("mF↓↓↓→").contains("▶render"));
    assert!(!screen("mF↓↓↓⏎").contains("render") && !screen("mFK").contains("page_fault"));
    assert!(screen("mF↓↓↓⏎m").contains("▶parse") && screen("mF↓↓↓⏎m").contains("▏cpu_core"));
    assert_eq!(screen("mF↓↓↓⏎mm"), screen("mF↓↓↓⏎"));
    assert_eq!(screen("mF↓↓↓⏎⎋⎋"), screen("m"));
}

#[test]
fn a_search_reaches_the_end_of_a_large_table() {
    let mut profile = empty(&["cycles"], &["cpu"]);
    for index in 1..=30_000 {
        add(&mut profile, (0, 0), &format!("app;app!_ZN4shop6f{index:05}Ev"), 1, index);
    }
    let screen = screen_after(&profile, "/P::F0000", (80, 24));
    assert!(screen.contains("shop::f00001()") && screen.contains(" 9 rows; "), "{screen}");
}

#[test]
fn notes_wrap_and_those_without_room_are_a_key_away() {
    let mut profile = hybrid();
    let note = |index| format!("note{index} {}so do this{index}", "is rather long, ".repeat(7));
    (0..9).for_each(|index| profile.note(&note(index)));
    let words = |typed, height| {
        let screen = screen_after(&profile, typed, (80, height)).replace('│', " ");
        screen.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let first = words("", 24);
    assert!((0..4).all(|index| first.contains(&note(index))), "{first}");
    assert!(first.contains("5 more notes: ! shows all") && first.contains("checksum"), "{first}");
    assert!((0..9).all(|index| words("!", 30).contains(&note(index))));
}

#[test]
fn rows_that_a_refresh_leaves_out_are_counted_and_come_with_a_key() {
    let mut profile = empty(&["cycles"], &["cpu"]);
    (1..=2000)
        .for_each(|weight| add(&mut profile, (0, 0), &format!("app;app!f{weight}"), 1, weight));
    let options = Options { keys: vec![&keys::SYMBOL], ..Options::default() };
    let annotator = Annotator::new(finder(), Default::default());
    let mut app = App::new(options, Status::new(String::new(), true), annotator);
    app.refresh(&profile);
    let table = &app.panes[0].table;
    assert!(table.dropped_rows > 0 && table.rows.len() + table.dropped_rows == 2000);
    assert_eq!(table.rows[0].own.period, 2000);
    app.press(KeyCode::End.into(), &profile);
    app.refresh(&profile);
    assert_eq!(app.panes[0].selected().unwrap().own.period, 1);
}
