//! Stacks are whole only at a root that rperf can prove.

pub fn trials() -> Vec<libtest_mimic::Trial> {
    Vec::new()
}
