//! Each parser as a function of any bytes, which panics if something that must hold does not.
//!
//! `cargo xtask fuzz` searches for such bytes. The test below tries seeded changes in every run of CI.

mod elf;
mod events;
mod fold_log;
mod folded;
mod jit_map;
mod names;
mod outputs;
mod perf_data;
mod pprof;

pub struct Target {
    pub name: &'static str,
    /// Tells whether the parser got anything out of the bytes.
    pub run: fn(&[u8]) -> bool,
    /// Small inputs that it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($name:ident)*) => {
        pub const TARGETS: &[Target] =
            &[$(Target { name: stringify!($name), run: $name::run, seeds: $name::seeds }),*];

        #[cfg(test)]
        mod seeded {
            $(
                #[test]
                fn $name() {
                    super::tests::change_seeds(super::$name::run, super::$name::seeds());
                }
            )*
        }
    };
}

// `cargo xtask fuzz` reads this line for the names.
targets!(elf events fold_log folded jit_map names perf_data pprof);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    /// Asserts that the seeds are accepted, and runs the target on a few changes to each.
    pub fn change_seeds(run: fn(&[u8]) -> bool, seeds: Vec<Vec<u8>>) {
        assert!(seeds.iter().all(|seed| run(seed)));
        let extremes = select(vec![0, 1, u32::MAX.into(), 1 << 63, u64::MAX]);
        let edit =
            (any::<Index>(), prop_oneof![extremes, any::<u64>()], select(vec![1, 1, 2, 4, 8]));
        let cases = (any::<Index>(), prop::collection::vec(edit, 1..6));
        let config = Config {
            cases: 500,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let result = TestRunner::new(config).run(&cases, |(seed, edits)| {
            let mut bytes = seed.get(&seeds).clone();
            for (place, value, length) in edits {
                let start = place.index(bytes.len()) / length * length;
                let replaced = bytes[start..].iter_mut().take(length);
                replaced.zip(value.to_le_bytes()).for_each(|(byte, new)| *byte = new);
            }
            run(&bytes);
            Ok(())
        });
        result.unwrap();
    }
}
