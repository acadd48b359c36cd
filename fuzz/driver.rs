//! The program that cargo-fuzz runs. `RPERF_FUZZ_TARGET` names a target, whose seeds it first
//! writes to the folder `RPERF_FUZZ_CORPUS`.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use rperf_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("RPERF_FUZZ_TARGET").expect("RPERF_FUZZ_TARGET is set");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target")
});

libfuzzer_sys::fuzz_target!(
    init: if let Ok(corpus) = env::var("RPERF_FUZZ_CORPUS") {
        for (index, seed) in (TARGET.seeds)().iter().enumerate() {
            fs::write(format!("{corpus}/seed-{index}"), seed).expect("the corpus can be written");
        }
    },
    |bytes: &[u8]| {
        (TARGET.run)(bytes);
    }
);
