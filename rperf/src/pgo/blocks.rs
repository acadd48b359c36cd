//! How often each instruction of the sampled functions ran, in proportion.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, bail};
use foldhash::HashSet;
use object::elf::{EM_AARCH64, EM_X86_64};
use rperf_common::config::Arch;

use super::Counts;
use super::counts::sum_by;
use crate::symbols::{FileSymbols, Symbols};
use crate::unwind::{Code, Flow};

/// A block's samples are spread over its instructions. This keeps a few samples in a long block from
/// rounding to nothing.
const SAMPLE_WEIGHT: u64 = 64;

pub struct Executed {
    pub addresses: Range<u64>,
    pub flow: Flow,
    pub count: u64,
}

/// The name and the addresses of the function at an address.
pub fn function_at(file: &FileSymbols, address: u64) -> Option<(String, Range<u64>)> {
    let offset = file.elf().code_offset_of(address)?;
    let symbol = file.function_at(offset)?;
    let start = address.checked_sub(offset - symbol.range.start)?;
    Some((symbol.name, start..start.checked_add(symbol.range.end - symbol.range.start)?))
}

/// In the order of their addresses. Those that did not run are there too, which tells a compiler
/// that they are cold.
pub fn instructions(file: &FileSymbols, counts: &Counts) -> Result<Vec<Executed>> {
    Ok(match counts {
        Counts::Traces(traces) => {
            let ranges = sum_by(traces, |trace| trace.to.zip(trace.end));
            let mut all = decode(file, ranges.keys().map(|(start, _)| *start))?;
            count_ranges(&mut all, &ranges);
            all
        }
        Counts::Samples { by_address, .. } => {
            let mut all = decode(file, by_address.keys().copied())?;
            spread_samples(&mut all, by_address);
            all
        }
    })
}

/// All instructions of the functions that hold these addresses, which rise.
fn decode(file: &FileSymbols, addresses: impl Iterator<Item = u64>) -> Result<Vec<Executed>> {
    let arch = match file.elf().machine {
        EM_X86_64 => Arch::X86_64,
        EM_AARCH64 => Arch::Arm64,
        _ => bail!(
            "rperf makes LLVM's profiles only for x86-64 and arm64; use --format gcov, and create_llvm_prof"
        ),
    };
    let (mut all, mut done) = (Vec::new(), 0);
    for address in addresses {
        let function = (address >= done).then(|| function_at(file, address)).flatten();
        let Some((_, Range { start, end })) = function.filter(|(_, it)| it.start >= done) else {
            continue;
        };
        let bytes = file.elf().read_at_address(start, end - start).unwrap_or_default();
        let code = Code { arch, start, bytes: &bytes };
        all.extend(code.sweep().map(|it| Executed {
            addresses: it.address..it.end,
            flow: it.flow,
            count: 0,
        }));
        done = end;
    }
    Ok(all)
}

fn count_ranges(all: &mut [Executed], ranges: &BTreeMap<(u64, u64), u64>) {
    // For each instruction, how many before it always leave. A range that passes one never ran: an
    // interrupt has hidden some branches.
    let mut exits = vec![0];
    for (index, it) in all.iter().enumerate() {
        let leaves =
            matches!(it.flow, Flow::Call(_) | Flow::Jump(_) | Flow::IndirectJump | Flow::Return);
        exits.push(exits[index] + u32::from(leaves));
    }
    let mut steps = vec![0i128; all.len() + 1];
    let index = |address| all.binary_search_by_key(&address, |it| it.addresses.start).ok();
    for (&(start, end), &count) in ranges {
        if let Some((first, last)) =
            index(start).zip(index(end)).filter(|&(a, b)| exits[a] == exits[b])
        {
            steps[first] += i128::from(count);
            steps[last + 1] -= i128::from(count);
        }
    }
    let mut count = 0;
    for (instruction, step) in all.iter_mut().zip(steps) {
        count += step;
        instruction.count = count.try_into().unwrap_or(u64::MAX);
    }
}

/// Samples heap up behind a slow instruction, though all of its basic block ran as often.
fn spread_samples(all: &mut [Executed], samples: &BTreeMap<u64, u64>) {
    let target = |it: &Executed| match it.flow {
        Flow::Jump(target) | Flow::Branch(target) => Some(target),
        _ => None,
    };
    let targets: HashSet<u64> = all.iter().filter_map(target).collect();
    let is_one_block = |a: &Executed, b: &Executed| {
        matches!(a.flow, Flow::Next | Flow::Padding | Flow::Call(_))
            && a.addresses.end == b.addresses.start
            && !targets.contains(&b.addresses.start)
    };
    for block in all.chunk_by_mut(is_one_block) {
        let inside = samples.range(block[0].addresses.start..block[block.len() - 1].addresses.end);
        let sum = inside.fold(0, |sum: u64, (_, count)| sum.saturating_add(*count));
        let count = sum.saturating_mul(SAMPLE_WEIGHT).div_ceil(block.len() as u64);
        block.iter_mut().for_each(|instruction| instruction.count = count);
    }
}
