use super::tests::{screen_after, screen_after_refresh};
use crate::annotate::example::{add, flat, stacks};
use crate::profile::Profile;
use crate::profile::example::hybrid;

/// The function and the instruction that the cursor is at, as `v` gives them.
fn cursor_in(screen: &str) -> String {
    let words = |line: &str| line.split('│').rev().nth(1).unwrap_or_default().trim().to_owned();
    let lines: Vec<String> = screen.lines().map(words).collect();
    let after = |label| lines.iter().skip_while(|line| *line != label).nth(1).expect(screen);
    format!("{} {}", after("Function"), &after("Instruction")[4..6])
}

fn cursor(profile: &Profile, typed: &str) -> String {
    cursor_in(&screen_after(profile, &format!("{typed}v"), (80, 40)))
}

#[test]
fn a_function_looks_as_it_should() {
    for (name, typed, size) in [
        ("split", "a", (80, 18)),
        ("merged_wide", "ma↓", (170, 12)),
        ("narrow", "ma", (20, 14)),
        ("help", "a?", (80, 24)),
    ] {
        insta::assert_snapshot!(name, screen_after(&flat(), typed, size));
    }
}

#[test]
fn a_function_without_its_file_says_why() {
    insta::assert_snapshot!("no_file", screen_after(&hybrid(), "ma", (80, 12)));
}

#[test]
fn keys_visit_hot_instructions_matches_jumps_and_calls() {
    for (typed, expected) in [
        ("ma", "sum 0a"),
        ("ma]", "sum 02"),
        ("ma]][", "sum 02"),
        ("ma↓↓H", "sum 0a"),
        ("ma/%RDI⏎", "sum 0a"),
        ("ma/%RDI⏎n", "sum 02"),
        ("ma/sum.c:4⏎", "sum 02"),
        ("ma↓⏎", "sum 02"),
        ("ma↓⏎⎋", "sum 0d"),
        ("ma↑⏎", "step 11"),
        ("ma↑⏎⎋", "sum 05"),
        ("ma↓M", "sum 0d"),
    ] {
        assert_eq!(cursor(&flat(), typed), expected, "{typed}");
    }
    let screen = |typed| screen_after(&flat(), typed, (80, 20));
    assert!(screen("maM").contains("add    rax,rdi") && !screen("mas").contains("sum.c"));
    assert_eq!(screen("m/su⏎a/dec⏎⎋↑⏎⎋⎋"), screen("m/su⏎"));
    assert_eq!(screen("ma↑⏎a"), screen("m"));
}

#[test]
fn every_kind_of_row_leads_to_its_function() {
    for (typed, expected) in [
        // Rows, the last of an inlined function
        ("a", "main 15"),
        ("/sum⏎a", "sum 05"),
        ("/twice⏎a", "step 11"),
        // Calls: main, sum, and then its `twice` below `step` and that one's
        ("⏎↓a", "sum 05"),
        ("E↓↓↓a", "step 11"),
        ("E↓↓↓↓a", "sum 0a"),
        // Frames: all, app, main, sum, step and its neighbour
        ("F↓↓↓a", "sum 05"),
        ("F↓↓↓↓→a", "sum 0a"),
        ("Fa", "step 11"),
        // A file, and a call through a pointer
        ("Ha", "step 11"),
        ("a↓⏎", "step 11"),
    ] {
        assert_eq!(cursor(&stacks(), typed), expected, "{typed}");
    }
    assert_eq!([cursor(&flat(), "mba"), cursor(&flat(), "mb↓a")], ["sum 05", "sum 0d"]);
}

#[test]
fn counts_change_under_a_cursor_that_stays() {
    let profile = flat();
    let mut later = profile.compacted();
    add(&mut later, 0, &[("sum", 0)], 940);
    // Another function of the same name, which the listing does not include yet.
    add(&mut later, 0, &[("sum", 0x14)], 1000);
    let screen = |typed| screen_after_refresh(&profile, typed, &later, (80, 40));
    assert!(screen("ma↓").contains("47.00") && screen("ma↓").contains("shl"), "{}", screen("ma↓"));
    assert_eq!(cursor_in(&screen("ma↓v")), "sum 0d");
}

#[test]
fn a_profile_of_whole_functions_gets_no_shares_invented() {
    let mut whole = flat();
    whole.layout.lacks_instructions = true;
    for typed in ["a", "Fa"] {
        let screen = screen_after(&whole, typed, (80, 20));
        assert!(screen.ends_with("use `rperf record` or `top`\n"), "{screen}");
    }
    assert!(!screen_after_refresh(&flat(), "a", &whole, (80, 20)).contains("Instruction"));
}

#[test]
fn no_size_of_terminal_is_too_small() {
    for typed in ["a", "ma↓↓↓t", "a?", "av", "a/x", "Fa", "a↑⏎"] {
        for size in [(0, 0), (1, 1), (5, 3), (20, 5), (40, 6), (300, 90)] {
            for profile in [flat(), stacks(), hybrid()] {
                assert_eq!(
                    screen_after(&profile, typed, size).lines().count(),
                    usize::from(size.1)
                );
            }
        }
    }
}
