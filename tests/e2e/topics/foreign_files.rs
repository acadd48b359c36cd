//! Profiles that other tools wrote.

pub fn trials() -> Vec<libtest_mimic::Trial> {
    Vec::new()
}
