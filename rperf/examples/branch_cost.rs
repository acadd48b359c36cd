//! Feeds a recording's branch stacks to the BPF code at 4 kHz, for `cargo xtask bench branches`.

#[path = "../tests/perfdata/raw.rs"]
mod raw;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rperf::profile::Detail;
use rperf::sources::bpf::TestRun;

const INTERVAL: Duration = Duration::from_micros(250);
const SAMPLES: u32 = 12_000;
/// How late user space is taken to be once it has been woken: 20 ms.
const LATE_SAMPLES: u32 = 80;
const STACK_ENTRIES: usize = 32;

fn main() -> Result<()> {
    let file = std::fs::read(std::env::args_os().nth(1).context("name a recording")?)?;
    let entries: Vec<_> = raw::samples(&file).iter().flat_map(raw::entries).collect();
    let mut stacks = entries.chunks_exact(STACK_ENTRIES).cycle();
    let mut program = TestRun::load(Detail::EVERYTHING.extras)?;
    let (start, mut late, mut nanoseconds, mut lost) = (Instant::now(), 0, 0, 0);
    for sample in 1..=SAMPLES {
        while start.elapsed() < INTERVAL * sample {}
        program.sample_branches(stacks.next().context("it has no branch stacks")?)?;
        late += u32::from(program.is_half_full());
        if late > LATE_SAMPLES || sample == SAMPLES {
            program.drain(|log| {
                nanoseconds += log.head.run_nanoseconds;
                lost += log.head.tallies[0].lost;
            });
            late = 0;
        }
    }
    let each = nanoseconds / u64::from(SAMPLES);
    println!("{}", serde_json::json!({"nanoseconds": each, "lost": lost, "samples": SAMPLES}));
    Ok(())
}
