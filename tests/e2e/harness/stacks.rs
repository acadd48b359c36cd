//! rperf's folded stacks, and questions about them.

use super::{Output, rperf};

pub struct Stacks(pub Output);

impl Stacks {
    /// Profiles a command line from start to end.
    #[track_caller]
    pub fn of(flags: &str, line: &str) -> Self {
        Self(rperf(&format!("top --folded {flags} -- {line}")).success())
    }

    /// The period of the stacks, each outermost first, that pass the test.
    pub fn period(&self, passes: impl Fn(&[&str]) -> bool) -> u64 {
        let lines = self.0.stdout.lines().map(|line| line.rsplit_once(' ').unwrap());
        let passing = lines.filter(|(stack, _)| passes(&stack.split(';').collect::<Vec<_>>()));
        passing.map(|(_, period)| period.parse::<u64>().unwrap()).sum()
    }

    /// Of the stacks with a frame that contains `inner`, 99% are right, and the others are cut.
    #[track_caller]
    pub fn assert_right(&self, inner: &str, is_right: impl Fn(&[&str]) -> bool) {
        let has_inner = |stack: &[&str]| stack.iter().any(|frame| frame.contains(inner));
        let right = self.period(|stack| has_inner(stack) && is_right(stack));
        let cut = self.period(|stack| has_inner(stack) && !is_right(stack) && stack[1] == "[cut]");
        let all = self.period(has_inner);
        assert!(all > 0, "no stack has {inner}: {}", self.0);
        assert_eq!(right + cut, all, "a wrong caller of {inner}: {}", self.0);
        assert!(right * 100 >= all * 99, "{cut} of {all} in {inner} are cut: {}", self.0);
    }
}

/// Whether frames that contain these parts occur in this order.
pub fn has_in_order(stack: &[&str], parts: &[&str]) -> bool {
    let mut frames = stack.iter();
    parts.iter().all(|part| frames.any(|frame| frame.contains(part)))
}
