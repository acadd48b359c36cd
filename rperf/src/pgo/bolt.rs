//! BOLT's pre-aggregated text, which `perf2bolt --pa` and `llvm-bolt --pa` read.

use std::io::{self, Write};

use object::elf::PT_LOAD;
use rperf_common::branch::BranchType;

use super::Counts;
use super::counts::{Trace, sum_by};
use crate::ingest::branch_type;
use crate::symbols::Elf;

pub fn write(out: &mut dyn Write, elf: &Elf, counts: &Counts) -> io::Result<()> {
    let first_segment = elf.segments.iter().find(|segment| segment.kind == PT_LOAD);
    let base = first_segment.filter(|_| elf.is_position_independent).map_or(0, |it| it.address);
    let place = |address: Option<u64>| match address {
        Some(address) => format!("{:x}", address.wrapping_sub(base)),
        None => "X:0".to_owned(),
    };
    let traces = match counts {
        Counts::Traces(traces) => traces,
        Counts::Samples { event, by_address } => {
            writeln!(out, "E {}", event.replace(|it: char| !it.is_ascii_graphic(), "_"))?;
            let line = |(&address, count)| writeln!(out, "S {} {count}", place(Some(address)));
            return by_address.iter().try_for_each(line);
        }
    };
    let is_return = |from| {
        elf.code_offset_of(from).is_some_and(|offset| branch_type(elf, offset) == BranchType::RET)
    };
    // BOLT needs a `T` record to know a return, and ignores whether one was mispredicted.
    let merged = sum_by(traces, |it| {
        Some(Trace {
            is_mispredicted: it.is_mispredicted && !it.from.is_some_and(is_return),
            ..*it
        })
    });
    for (trace, count) in merged {
        let (from, to) = (place(trace.from), place(trace.to));
        let missed = if trace.is_mispredicted { count } else { 0 };
        match trace.end.map(|end| place(Some(end))) {
            Some(end) if missed == 0 => writeln!(out, "T {from} {to} {end} {count}")?,
            // Only the older records have a place for mispredictions.
            Some(end) => writeln!(out, "B {from} {to} {count} {missed}\nF {to} {end} {count}")?,
            None => writeln!(out, "B {from} {to} {count} {missed}")?,
        }
    }
    Ok(())
}
