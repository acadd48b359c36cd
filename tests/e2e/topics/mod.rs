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
mod debug_files;
mod diff;
mod doctor;
mod errors;
mod events;
mod files;
mod flamegraph;
mod foreign_files;
mod generated;
mod hostile_names;
mod hostile_programs;
mod hybrid;
mod interruptions;
mod kernel;
mod like_perf;
mod loads;
mod lockdown;
mod machine;
mod naming;
mod output;
mod privileges;
mod processes;
mod recording;
mod roots;
mod service;
mod shared_folders;
mod stacks;
mod stalls;
mod stat;
mod symbols;
mod totals;
mod tui;
mod unprivileged;
mod wide;

topics!(counting events processes files totals symbols debug_files naming stacks roots foreign_files kernel output recording annotate agent flamegraph diff errors privileges unprivileged stalls tui core_types hybrid branches loads doctor stat like_perf generated hostile_programs hostile_names shared_folders interruptions machine service wide lockdown);
