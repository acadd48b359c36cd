use crossterm::event::KeyCode;
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::app::App;
use super::draw;
use super::status::Status;
use crate::profile::Profile;
use crate::profile::example::hybrid;
use crate::view::{Options, keys};

/// The screen after these keys. `↓`, `→`, `⏎` and `⎋` stand for theirs.
pub fn screen_after(profile: &Profile, typed: &str, (width, height): (u16, u16)) -> String {
    let options =
        Options { keys: vec![&keys::DSO, &keys::SYMBOL], children: true, ..Options::default() };
    let mut app = App::new(options, Status::new("./app".to_owned(), true));
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    app.rebuild(profile);
    for key in typed.chars().map(Some).chain([None]) {
        terminal.draw(|frame| draw::screen(frame, &mut app, profile)).unwrap();
        let code = match key {
            Some('↓') => KeyCode::Down,
            Some('→') => KeyCode::Right,
            Some('⏎') => KeyCode::Enter,
            Some('⎋') => KeyCode::Esc,
            Some(key) => KeyCode::Char(key),
            None => break,
        };
        app.press(code.into(), profile);
    }
    let lines = terminal.backend().buffer().content.chunks(usize::from(width).max(1));
    lines
        .map(|line| {
            line.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
        })
        .collect()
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
    for typed in ["", "m", "mHE", "?", "s", "v", "/x"] {
        for size in [(0, 0), (1, 1), (5, 3), (20, 5), (40, 2), (300, 90)] {
            assert_eq!(screen_after(&hybrid(), typed, size).lines().count(), usize::from(size.1));
        }
    }
}
