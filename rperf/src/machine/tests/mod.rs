mod core_types;
mod cpu_sets;
mod events;
mod names;
mod vendor;

use std::fmt::Debug;

use proptest::test_runner::{Config, RngSeed};

use crate::error::Usage;

/// The message of an error that must be one line of wrong usage.
#[track_caller]
fn refusal(result: anyhow::Result<impl Debug>) -> String {
    let error = result.unwrap_err();
    let message = error.to_string();
    assert!(error.is::<Usage>() && !message.contains(char::is_control), "{message}");
    message
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
