//! The text that AutoFDO's `create_gcov --profiler=text` turns into a profile for GCC.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::Counts;
use super::counts::sum_by;
use crate::symbols::Elf;

/// Ranges, addresses and branches, each after their number. create_gcov wants offsets in the file.
pub fn write(out: &mut dyn Write, elf: &Elf, counts: &Counts) -> io::Result<()> {
    let offset = |address: Option<u64>| elf.code_offset_of(address?);
    let (mut ranges, mut addresses, mut branches) =
        (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    match counts {
        Counts::Traces(traces) => {
            ranges = sum_by(traces, |it| offset(it.to).zip(offset(it.end)));
            branches = sum_by(traces, |it| offset(it.from).zip(offset(it.to)));
        }
        Counts::Samples { by_address, .. } => addresses
            .extend(by_address.iter().filter_map(|(&at, count)| Some((offset(Some(at))?, count)))),
    }
    writeln!(out, "{}", ranges.len())?;
    ranges
        .iter()
        .try_for_each(|((start, end), count)| writeln!(out, "{start:x}-{end:x}:{count}"))?;
    writeln!(out, "{}", addresses.len())?;
    addresses.iter().try_for_each(|(address, count)| writeln!(out, "{address:x}:{count}"))?;
    writeln!(out, "{}", branches.len())?;
    branches.iter().try_for_each(|((from, to), count)| writeln!(out, "{from:x}->{to:x}:{count}"))
}
