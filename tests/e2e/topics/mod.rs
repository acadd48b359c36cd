//! The tests, a module for each topic.

macro_rules! topics {
    ($($topic:ident)*) => {
        pub fn all() -> Vec<libtest_mimic::Trial> {
            [$($topic::trials()),*].into_iter().flatten().collect()
        }
    };
}

mod agent;
mod annotate;
mod branches;
mod core_types;
mod counting;
mod diff;
mod errors;
mod events;
mod files;
mod flamegraph;
mod hybrid;
mod kernel;
mod like_perf;
mod loads;
mod machine;
mod naming;
mod output;
mod privileges;
mod processes;
mod recording;
mod stacks;
mod stat;
mod symbols;
mod tui;

topics!(counting events processes files symbols naming stacks kernel output recording annotate agent flamegraph diff errors privileges tui core_types hybrid branches loads stat like_perf machine);
