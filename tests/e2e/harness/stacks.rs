//! rperf's folded stacks, and questions about them.

use super::{FAULTS, Output, Scratch, rperf};

pub struct Stacks(pub Output);

impl Stacks {
    /// Profiles a command line from start to end.
    #[track_caller]
    pub fn of(flags: &str, line: &str) -> Self {
        Self(rperf(&format!("top --folded {flags} -- {line}")).success())
    }

    /// Counts every page fault, so that the answers are exact.
    #[track_caller]
    pub fn of_faults(line: &str) -> Self {
        Self::of(&format!("{FAULTS} -g --no-inline"), line)
    }

    /// At least `least` samples have a frame named `inner`, and every one of their stacks is right.
    #[track_caller]
    pub fn assert_exactly(&self, inner: &str, least: u64, is_right: impl Fn(&[&str]) -> bool) {
        let all = self.period(|stack| stack.contains(&inner));
        assert!(all >= least, "only {all} stacks have {inner}: {}", self.0);
        let right = self.period(|stack| stack.contains(&inner) && is_right(stack));
        assert_eq!(right, all, "a wrong stack of {inner}: {}", self.0);
    }

    /// At least 99% of all stacks are whole.
    #[track_caller]
    pub fn assert_whole(&self) {
        let (all, cut) = (self.period(|_| true), self.period(Self::is_cut));
        assert!(all > 0 && cut * 100 <= all, "{cut} of {all} are cut: {}", self.0);
    }

    pub fn is_cut(stack: &[&str]) -> bool {
        stack.get(1).is_some_and(|root| root.starts_with("[cut"))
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
        let cut = self.period(|stack| has_inner(stack) && !is_right(stack) && Self::is_cut(stack));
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

impl Scratch {
    /// Writes out a source file, and gives its path.
    pub fn source(&self, name: &str, text: &str) -> String {
        std::fs::write(self.path(name), text).unwrap();
        self.path(name)
    }
}
