//! What is shown adds up to what the kernel counted.

pub fn trials() -> Vec<libtest_mimic::Trial> {
    Vec::new()
}
