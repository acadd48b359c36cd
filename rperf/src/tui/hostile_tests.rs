//! Every screen, with hostile names and at hostile sizes.

use super::tests::screen_after;
use crate::profile::example::{add, empty};
use crate::view::names::is_active;

const NAME: &str = "zq\x1b[2J\r\n\u{9b}\u{202e}\u{61c}界\u{301}";

#[test]
fn names_stay_text_on_every_screen_of_any_size() {
    let mut profile = empty(&[NAME], &[NAME, "small"]);
    for core_type in 0..2 {
        add(&mut profile, (0, core_type), &format!("{NAME};{NAME}!main;{NAME}!{NAME}"), 1, 1);
    }
    profile.note(NAME);
    for typed in
        ["", "m", "E", "mrE", "mHE", "v", "d", "t", "s", "?", "/zq", "F", "Fmc↓↓⏎v", "F/zq⏎"]
    {
        for size in [(160, 30), (20, 24), (20, 1), (160, 1), (2, 30)] {
            let screen = screen_after(&profile, typed, size);
            assert_eq!(screen.lines().count(), usize::from(size.1), "{typed}: {screen:?}");
            assert!(!screen.contains(|c| is_active(c) && c != '\n'), "{typed}: {screen:?}");
            assert!(size != (160, 30) || screen.contains("zq\\u{1b}[2J"), "{typed}: {screen}");
        }
    }
}
