//! A function's instructions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use smallvec::SmallVec;

use super::counts::SubjectOffsets;
use super::decode::{self, Decoded, Decoder};
use super::{Finder, Flow, Reference, Source, Subject, Syntax, references, source};
use crate::binaries::Found;
use crate::profile::{Profile, UNKNOWN};
use crate::symbols::{Elf, FileSymbols, Symbols};

/// Far more than the largest real functions have.
const MAX_CODE_BYTES: u64 = 2 << 20;
const LONGEST_INSTRUCTION: u64 = 15;

/// Why a listing has offsets and no instructions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    /// The file that ran is not at hand.
    Missing(String),
    /// Such code has no file, or none that is usually installed or that rperf can decode.
    Inherent(String),
}

#[derive(Clone, Debug, Default)]
pub struct Instruction {
    /// As the profile's locations have it.
    pub offset: u64,
    /// As the file's own tables and objdump have it. Without the file, the offset.
    pub address: u64,
    /// Empty if it has not been decoded.
    pub bytes: SmallVec<[u8; 16]>,
    pub text: String,
    pub flow: Flow,
    pub reference: Option<Rc<Reference>>,
    /// The index of the instruction that it jumps to, if that is in the listing.
    pub jump: Option<usize>,
    pub is_jumped_to: bool,
    pub(super) target: Option<u64>,
    pub(super) operand: Option<u64>,
}

impl Instruction {
    pub fn offsets(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.bytes.len().max(1) as u64)
    }
}

pub struct Listing {
    pub subject: Subject,
    /// In the order of their offsets.
    pub instructions: Vec<Instruction>,
    pub gap: Option<Gap>,
    pub syntax: Syntax,
    pub source: Source,
    /// The offsets at which functions start, in order.
    entries: Vec<u64>,
    notes: Vec<String>,
    found: Option<Found>,
    unread_source: Option<Receiver<Source>>,
}

/// A stretch of the function: its offsets, and the address of the first.
struct Part {
    offsets: Range<u64>,
    address: u64,
}

impl Listing {
    /// If `earlier` is a listing from the same file, that file is not opened again.
    pub fn new(
        subject: Subject,
        profile: &Profile,
        finder: &Finder,
        earlier: Option<&Self>,
    ) -> Self {
        let earlier = earlier.filter(|earlier| earlier.subject.file == subject.file);
        let found = earlier.and_then(|earlier| earlier.found.clone());
        let found = found.map_or_else(|| finder.find(&subject.file, profile), Ok);
        let mut sampled = SubjectOffsets::new(&subject, profile).sampled();
        sampled.extend(subject.seed.map(|seed| (seed, true)));
        let mut listing = Self {
            subject,
            instructions: Vec::new(),
            gap: None,
            syntax: finder.syntax,
            source: Source::default(),
            entries: Vec::new(),
            notes: Vec::new(),
            found: None,
            unread_source: None,
        };
        listing.gap = found.and_then(|found| listing.disassemble(found, &sampled)).err();
        listing.add_undecoded(&sampled);
        listing.link_jumps();
        if listing.found.as_ref().is_none_or(|found| found.symbols.dwarf().is_none()) {
            listing.source = source::recorded(&listing, profile);
        }
        listing
    }

    fn disassemble(&mut self, found: Found, sampled: &BTreeMap<u64, bool>) -> Result<(), Gap> {
        let symbols = Rc::clone(&found.symbols);
        let (elf, path) = (symbols.elf(), self.subject.file.path.clone());
        let parts = match self.subject.file.is_kernel {
            true => vec![self.kernel_part(&symbols).map_err(Gap::Inherent)?],
            false => self.parts(&found, sampled)?,
        };
        if found.is_unproven {
            self.notes
                .push(format!("{path} has no build id: only --symfs says that this file ran"));
        }
        self.found = Some(found);
        let mut decoder = decode::decoder(elf.machine, self.syntax).ok_or_else(|| {
            let machine = decode::machine_name(elf.machine);
            Gap::Inherent(format!("rperf disassembles x86 and arm64, and this is {machine}"))
        })?;
        if parts.is_empty() {
            return Err(Gap::Inherent(format!(
                "the profile does not place it in the code of {path}"
            )));
        }
        let decoded = parts.iter().try_for_each(|part| self.decode(part, elf, &mut decoder));
        if decoded.is_none() {
            self.instructions.clear();
            return Err(Gap::Missing(format!(
                "{path} has been overwritten or cut short; give --symfs a folder that has the build that ran"
            )));
        }
        references::name(&mut self.instructions, &symbols);
        Ok(())
    }

    /// A part for each function of this name, or for each sampled instruction if bounds are unknown.
    fn parts(&mut self, found: &Found, sampled: &BTreeMap<u64, bool>) -> Result<Vec<Part>, Gap> {
        let (elf, mut parts) = (found.symbols.elf(), Vec::<Part>::new());
        let (mut room, mut is_patchy) = (MAX_CODE_BYTES, false);
        for (&offset, &is_start) in sampled {
            let end = parts.last().map_or(0, |part| part.offsets.end);
            let address =
                elf.address_of(offset).filter(|&it| elf.code_offset_of(it) == Some(offset));
            if offset < end {
                continue;
            }
            let symbol = address.and_then(|_| found.symbols.function_at(offset));
            let is_named = |name: &str| self.subject.names.iter().any(|it| it.raw() == name);
            if found.is_unproven && !is_named(symbol.as_ref().map_or(UNKNOWN, |it| &it.name)) {
                return Err(Gap::Missing(format!(
                    "the {} under --symfs is not the build that ran: its functions lie elsewhere",
                    self.subject.file.name
                )));
            }
            let Some(address) = address else { continue };
            let whole = symbol.map(|symbol| symbol.range.start.max(end)..symbol.range.end);
            let whole = whole.filter(|it| it.end - it.start <= room && !self.subject.is_unknown());
            is_patchy |= whole.is_none();
            self.entries.extend(whole.as_ref().map(|offsets| offsets.start));
            if let Some(offsets) = whole.or(is_start.then(|| offset..offset.saturating_add(1))) {
                room = room.saturating_sub(offsets.end - offsets.start);
                parts.push(Part { address: address.wrapping_sub(offset - offsets.start), offsets });
            }
        }
        if is_patchy {
            self.notes.push(
                "the function's bounds are unknown: only sampled instructions are shown".into(),
            );
        }
        Ok(parts)
    }

    /// The kernel's offsets count from the start of the function.
    fn kernel_part(&mut self, symbols: &FileSymbols) -> Result<Part, String> {
        let address = match symbols.addresses_of(self.subject.names[0].raw())[..] {
            [address] => address,
            [] => return Err("vmlinux has no function of this name".into()),
            _ => return Err("the kernel has several functions of this name".into()),
        };
        let start = symbols.elf().code_offset_of(address);
        let size = start.and_then(|start| Some(symbols.function_at(start)?.range.end - start));
        self.notes.push(
            "the kernel patches its code as it boots: some instructions ran otherwise".into(),
        );
        let size = size.ok_or("vmlinux does not hold this function's code")?;
        Ok(Part { offsets: 0..size.min(MAX_CODE_BYTES), address })
    }

    fn decode(&mut self, part: &Part, elf: &Elf, decoder: &mut Decoder) -> Option<()> {
        let length = part.offsets.end - part.offsets.start;
        let bytes = elf.read_at_address(part.address, length + LONGEST_INSTRUCTION)?;
        let decoded_end = self.instructions.last().map_or(0, |last| last.offsets().end);
        let mut at = decoded_end.saturating_sub(part.offsets.start) as usize;
        while at < bytes.len().min(length as usize) {
            let address = part.address.wrapping_add(at as u64);
            let Decoded { size, text, flow, target, operand } = decoder(&bytes[at..], address);
            self.instructions.push(Instruction {
                offset: part.offsets.start + at as u64,
                address,
                bytes: bytes[at..bytes.len().min(at + size)].into(),
                text,
                flow,
                target,
                operand,
                ..Instruction::default()
            });
            at += size;
        }
        Some(())
    }

    /// Gives every sampled offset a line, so that no count goes unseen.
    fn add_undecoded(&mut self, sampled: &BTreeMap<u64, bool>) {
        let first = self.instructions.first().filter(|_| self.subject.file.is_kernel);
        let address = |offset| match (first, &self.found) {
            (Some(first), _) => first.address.wrapping_add(offset),
            (_, Some(found)) if !self.subject.file.is_kernel => {
                found.symbols.elf().address_of(offset).unwrap_or(offset)
            }
            _ => offset,
        };
        let unlisted = sampled.keys().filter(|&&offset| self.index_of(offset).is_none());
        let lines = unlisted.map(|&offset| Instruction {
            offset,
            address: address(offset),
            ..Instruction::default()
        });
        let lines: Vec<_> = lines.collect();
        self.instructions.extend(lines);
        self.instructions.sort_by_key(|instruction| instruction.offset);
    }

    fn link_jumps(&mut self) {
        for index in 0..self.instructions.len() {
            let Instruction { offset, address, target, flow, .. } = self.instructions[index];
            let jump = target.filter(|_| flow == Flow::Jump).and_then(|target| {
                let to = self.index_of(offset.wrapping_add(target.wrapping_sub(address)))?;
                (self.instructions[to].address == target).then_some(to)
            });
            self.instructions[index].jump = jump;
            jump.into_iter().for_each(|to| self.instructions[to].is_jumped_to = true);
        }
    }

    /// The instruction that holds an offset.
    pub fn index_of(&self, offset: u64) -> Option<usize> {
        let index = self.instructions.partition_point(|it| it.offset <= offset).checked_sub(1)?;
        let offsets = self.instructions[index].offsets();
        (offset == offsets.start || offsets.contains(&offset)).then_some(index)
    }

    /// Of several functions that read alike, the one that holds the instruction, counted from 1,
    /// and how many there are.
    pub fn instance(&self, index: usize) -> Option<(usize, usize)> {
        let offset = self.instructions[index].offset;
        let number = self.entries.partition_point(|&entry| entry <= offset);
        (self.gap.is_none() && self.entries.len() > 1).then(|| (number.max(1), self.entries.len()))
    }

    pub fn starts_instance(&self, index: usize) -> bool {
        self.instance(index) != index.checked_sub(1).and_then(|before| self.instance(before))
    }

    /// Whether it starts an instance, or other code lies between it and the instruction before.
    pub fn starts_part(&self, index: usize) -> bool {
        let is_apart =
            |before: &Instruction| before.offsets().end < self.instructions[index].offset;
        self.starts_instance(index)
            || self.gap.is_none() && index > 0 && is_apart(&self.instructions[index - 1])
    }

    /// Starts to look the lines up. DWARF can be slow and endless, so another thread reads it.
    pub fn read_source(&mut self, finder: &Finder) {
        let found = self.found.as_ref().filter(|_| self.unread_source.is_none());
        if let Some(found) = found.filter(|_| self.source.is_empty()) {
            self.unread_source = source::start(found, &self.instructions, &finder.sources);
        }
    }

    /// Tells whether the lines have just arrived.
    pub fn await_source(&mut self, patience: Duration) -> bool {
        match self.unread_source.as_ref().map(|source| source.recv_timeout(patience)) {
            None | Some(Err(RecvTimeoutError::Timeout)) => return false,
            Some(source) => (self.source, self.unread_source) = (source.unwrap_or_default(), None),
        }
        true
    }

    pub fn is_reading_source(&self) -> bool {
        self.unread_source.is_some()
    }

    /// What a reader should know to judge the listing.
    pub fn notes(&self) -> impl Iterator<Item = String> + '_ {
        let gap = self
            .gap
            .iter()
            .map(|(Gap::Missing(why) | Gap::Inherent(why))| format!("no instructions: {why}"));
        gap.chain(self.notes.iter().chain(&self.source.notes).cloned())
    }
}
