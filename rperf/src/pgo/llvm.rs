//! LLVM's sample profile, as text: what `clang -fprofile-sample-use` reads.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::Counts;
use super::blocks::{self, Executed};
use super::counts::{sum_by, total};
use crate::symbols::{FileSymbols, Scope};
use crate::unwind::Flow;

const REMEDY: &str = "build it with -g, or with -gline-tables-only -fdebug-info-for-profiling";

/// A line's distance from its function's first, and what tells apart the blocks on that line.
type Place = (u16, u32);

/// A function, or one inlined copy of it.
#[derive(Default)]
struct Body {
    /// As llvm-profgen counts it: for each byte of code.
    total: u64,
    /// How often it was called.
    head: u64,
    lines: BTreeMap<Place, Line>,
    inlined: BTreeMap<(Place, String), Body>,
}

#[derive(Default)]
struct Line {
    count: u64,
    calls: BTreeMap<String, u64>,
}

pub struct SampleProfile {
    functions: BTreeMap<String, Body>,
    /// Flow-sensitive discriminators are plain numbers. The others pack several fields.
    is_flow_sensitive: bool,
    /// Of the instructions that ran, those that the debug information says too little of.
    share_left_out: f64,
}

/// The first field of a packed discriminator, and the rest.
fn unpack(packed: u32) -> (u32, u32) {
    match (packed & 1, packed & 0x40) {
        (1, _) => (0, packed >> 1),
        (_, 0) => (packed >> 1 & 0x1f, packed >> 7),
        _ => (packed >> 2 & 0xfe0 | packed >> 1 & 0x1f, packed >> 14),
    }
}

/// Without the suffixes that link-time optimisation and splitting add.
fn canonical(name: &str) -> String {
    let bare = [".llvm.", ".part."].into_iter().fold(name, |name, suffix| {
        name.rsplit_once(suffix).filter(|(_, number)| !number.contains('.')).map_or(name, |it| it.0)
    });
    bare.replace(|it: char| it.is_whitespace() || it.is_control(), "_")
}

impl SampleProfile {
    pub fn new(file: &FileSymbols, counts: &Counts) -> Result<Self> {
        let dwarf = file.dwarf().with_context(|| {
            format!("the program has no line tables; give --symfs the folder of its debug file, or {REMEDY}")
        })?;
        let instructions = blocks::instructions(file, counts)?;
        let entries = entries(file, counts, &instructions);
        let sources = entries.keys().filter_map(|(from, _)| *from);
        let mut addresses =
            Vec::from_iter(instructions.iter().map(|it| it.addresses.start).chain(sources));
        addresses.extend(entries.keys().map(|(_, to)| to));
        addresses.sort_unstable();
        addresses.dedup();
        let mut scopes = dwarf.scopes(&addresses);
        name_as_linked(file, &addresses, &mut scopes);
        let scopes_at =
            |address| addresses.binary_search(&address).map_or(&[][..], |at| &scopes[at]);

        let is_flow_sensitive = file.has_symbol("__llvm_fs_discriminator__");
        let unknown = instructions.iter().filter(|it| scopes_at(it.addresses.start).is_empty());
        let share_left_out = total(unknown.map(|it| it.count)) as f64
            / total(instructions.iter().map(|it| it.count)) as f64;
        let mut profile = Self { functions: BTreeMap::new(), is_flow_sensitive, share_left_out };
        for Executed { addresses, count, .. } in instructions {
            let (scopes, bytes) = (scopes_at(addresses.start), addresses.end - addresses.start);
            // An unrolled loop has several copies of a line, each of which runs that much less often.
            let packed =
                scopes.last().filter(|_| !is_flow_sensitive).map_or(0, |it| it.discriminator);
            let copies = unpack(unpack(packed).1).0.max(1);
            if let Some(line) = profile.line(scopes, count.saturating_mul(bytes)) {
                line.count = line.count.max(count.saturating_mul(copies.into()));
            }
        }
        for ((from, to), count) in entries {
            let Some(callee) = scopes_at(to).first().map(|it| canonical(&it.function)) else {
                continue;
            };
            let caller = from.map_or(&[][..], scopes_at);
            if let Some(line) = profile.line(caller, 0) {
                let calls = line.calls.entry(callee.clone()).or_default();
                *calls = calls.saturating_add(count);
                // As in llvm-profgen, a line that is not inlined ran as often as it called.
                if caller.len() == 1 {
                    line.count = line.count.max(total(line.calls.values().copied()));
                }
            }
            let head = &mut profile.functions.entry(callee).or_default().head;
            *head = head.saturating_add(count);
        }
        // Each file has a function of such a name, and a compiler could not tell whose profile this is.
        let is_ambiguous = |name: &str| {
            name.starts_with("__cxx_global_var_init") || name.starts_with("__tls_init")
        };
        profile.functions.retain(|name, _| !is_ambiguous(name));
        ensure!(
            !profile.functions.is_empty(),
            "the debug information does not say where any sampled function begins; {REMEDY}"
        );
        Ok(profile)
    }

    pub fn warning(&self) -> Option<String> {
        let percent = 100.0 * self.share_left_out;
        (percent >= 5.0).then(|| {
            format!("left out: {percent:.0}% of the counts, in code without enough debug information; {REMEDY}")
        })
    }

    /// The line of an instruction in these scopes, each of which gains `total`.
    fn line(&mut self, scopes: &[Scope], total: u64) -> Option<&mut Line> {
        let is_flow_sensitive = self.is_flow_sensitive;
        let place = |scope: &Scope| {
            let block =
                if is_flow_sensitive { scope.discriminator } else { unpack(scope.discriminator).0 };
            (scope.line.wrapping_sub(scope.first_line) as u16, block)
        };
        let mut body = self.functions.entry(canonical(&scopes.first()?.function)).or_default();
        body.total = body.total.saturating_add(total);
        for [outer, inner] in scopes.array_windows() {
            body = body.inlined.entry((place(outer), canonical(&inner.function))).or_default();
            body.total = body.total.saturating_add(total);
        }
        Some(body.lines.entry(place(scopes.last()?)).or_default())
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut functions = Vec::from_iter(&self.functions);
        functions.sort_by_key(|(_, body)| Reverse(body.total));
        for (name, body) in functions {
            writeln!(out, "{name}:{}:{}", body.total, body.head)?;
            body.write(out, 1)?;
        }
        Ok(())
    }
}

/// A compiler finds a function by its mangled name, which the DWARF may leave out, and counts lines
/// from its first. Where the DWARF has no first line, the scopes are of no use.
fn name_as_linked(file: &FileSymbols, addresses: &[u64], all: &mut [Vec<Scope>]) {
    let is_mangled = |name: &str| name.starts_with("_Z") || name.starts_with("_R");
    let mut symbol: Option<(String, Range<u64>)> = None;
    for (address, scopes) in addresses.iter().zip(all) {
        match scopes.first_mut() {
            Some(outer) if outer.first_line == 0 => scopes.clear(),
            Some(outer) if !is_mangled(&outer.function) => {
                symbol.take_if(|(_, range)| !range.contains(address));
                symbol = symbol.or_else(|| blocks::function_at(file, *address));
                // A clone's suffix, such as `.isra.0`, is added after the profile is read.
                let name = symbol.iter().flat_map(|(name, _)| name.split('.')).next();
                name.filter(|it| is_mangled(it)).inspect(|it| outer.function = (*it).to_owned());
            }
            _ => {}
        }
    }
}

/// How often functions were entered, by the source if that is known, and the function's address.
fn entries(
    file: &FileSymbols,
    counts: &Counts,
    instructions: &[Executed],
) -> BTreeMap<(Option<u64>, u64), u64> {
    let mut entries = match counts {
        Counts::Traces(traces) => sum_by(traces, |trace| Some((trace.from, trace.to?))),
        // Samples show no calls, but a function's first block runs once for each.
        Counts::Samples { .. } => {
            let begins_block = |[last, next]: &[Executed; 2]| {
                last.addresses.end != next.addresses.start
                    || !matches!(last.flow, Flow::Next | Flow::Branch(_))
            };
            let later = instructions
                .array_windows()
                .filter(|pair| begins_block(pair))
                .map(|[_, next]| next);
            let firsts = instructions.first().into_iter().chain(later).filter(|it| it.count > 0);
            firsts.map(|it| ((None, it.addresses.start), it.count)).collect()
        }
    };
    // The cold part of a split function has a symbol too, but is no entry.
    let is_entry = |to| {
        blocks::function_at(file, to)
            .is_some_and(|(name, at)| at.start == to && !name.contains(".cold"))
    };
    let mut verdicts = foldhash::HashMap::default();
    entries.retain(|&(_, to), _| *verdicts.entry(to).or_insert_with(|| is_entry(to)));
    entries
}

impl Body {
    fn write(&self, out: &mut dyn Write, depth: usize) -> io::Result<()> {
        let label = |(offset, block): Place| match block {
            0 => format!("{:depth$}{offset}:", ""),
            _ => format!("{:depth$}{offset}.{block}:", ""),
        };
        for (&place, line) in &self.lines {
            let mut calls = Vec::from_iter(&line.calls);
            calls.sort_by_key(|(_, count)| Reverse(**count));
            write!(out, "{} {}", label(place), line.count)?;
            calls.iter().try_for_each(|(callee, count)| write!(out, " {callee}:{count}"))?;
            writeln!(out)?;
        }
        for ((place, name), body) in &self.inlined {
            writeln!(out, "{} {name}:{}", label(*place), body.total)?;
            body.write(out, depth + 1)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unpacks_the_block_and_the_copies() {
        let fields = |packed| (unpack(packed).0, unpack(unpack(packed).1).0);
        assert_eq!(
            [0, 4, 0x11, 0x404, 0xc2].map(fields),
            [(0, 0), (2, 0), (0, 4), (2, 4), (33, 0)]
        );
    }
}
