//! Names from debug files that are split up, or that turn up after the run.

pub fn trials() -> Vec<libtest_mimic::Trial> {
    Vec::new()
}
