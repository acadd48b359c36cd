//! Reads recordings that the tests write themselves, and those in the folder `RPERF_CORPUS`.

mod annotate;
mod branch_rows;
mod corpus;
mod damage;
mod format;
mod hardware;
mod pgo;
mod raw;
mod reading;
mod stepping;
mod symbols;
mod writer;

use libtest_mimic::{Arguments, Trial};

/// Makes a trial of each function, named after it.
#[macro_export]
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().rsplit("::").next().unwrap();
            vec![$(libtest_mimic::Trial::test(format!("{module}::{}", stringify!($test)), || {
                $test();
                Ok(())
            })),*]
        }
    };
}

fn main() {
    let topics = [
        annotate::trials,
        branch_rows::trials,
        corpus::trials,
        damage::trials,
        format::trials,
        hardware::trials,
        pgo::trials,
        symbols::trials,
    ];
    let trials: Vec<Trial> = topics.iter().flat_map(|trials| trials()).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
