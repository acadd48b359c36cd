//! Finds where the running kernel keeps the fields of its structures.
//!
//! A full parse of the kernel's BTF takes 45 ms and tens of megabytes. This only skips from type
//! to type, and stops at the last one that is asked for.

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;

use crate::sys::regions::map_kernel_file;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const TYPE_WORDS: usize = 3;
const MEMBER_WORDS: usize = 3;

pub struct Btf {
    bytes: Mmap,
    types_end: usize,
    strings_start: usize,
    /// The position of each type seen so far; type 1 is first.
    positions: Vec<u32>,
    structs: Vec<u32>,
    next: usize,
}

fn words(bytes: &Mmap) -> &[u32] {
    bytemuck::cast_slice(&bytes[..bytes.len() / 4 * 4])
}

impl Btf {
    pub fn of_kernel() -> Result<Self> {
        let bytes = map_kernel_file(PATH).with_context(|| {
            format!("rperf needs a kernel built with CONFIG_DEBUG_INFO_BTF: cannot read {PATH}")
        })?;
        let [magic, header, types, types_length, strings] =
            *words(&bytes).first_chunk().unwrap_or(&[0; 5]);
        ensure!(magic as u16 == MAGIC, "{PATH} is not BTF");
        let next = (header + types) as usize / 4;
        let (types_end, strings_start) =
            (next + types_length as usize / 4, (header + strings) as usize);
        Ok(Self {
            bytes,
            types_end,
            strings_start,
            positions: Vec::new(),
            structs: Vec::new(),
            next,
        })
    }

    /// The offset in bytes of a field such as `task_struct.se.nr_migrations`.
    pub fn offset(&mut self, path: &str) -> Result<u64> {
        let mut names = path.split('.');
        let structure = names.next().and_then(|name| self.find_struct(name));
        let field = structure.and_then(|structure| {
            names.try_fold((structure, 0), |(outer, offset), name| {
                self.member(outer, name).map(|(inner, within)| (inner, offset + within))
            })
        });
        Ok(field
            .with_context(|| {
                format!("this kernel has no `{path}`; rperf supports Linux 6.1 and later")
            })?
            .1
            .into())
    }

    fn find_struct(&mut self, name: &str) -> Option<usize> {
        let mut checked = 0;
        loop {
            while let Some(&position) = self.structs.get(checked) {
                if self.is_named(position as usize, name) {
                    return Some(position as usize);
                }
                checked += 1;
            }
            self.step()?;
        }
    }

    /// The type and offset of a member, which may lie in an anonymous struct or union.
    fn member(&mut self, outer: usize, name: &str) -> Option<(usize, u32)> {
        let (kind, count) = self.kind_and_count(outer)?;
        (0..if matches!(kind, 4 | 5) { count } else { 0 }).find_map(|index| {
            let member = outer + TYPE_WORDS + index * MEMBER_WORDS;
            let [name_offset, type_id, bits] = *words(&self.bytes).get(member..)?.first_chunk()?;
            let offset = (bits & 0xff_ffff) / 8;
            if name_offset == 0 {
                let anonymous = self.position_of(type_id)?;
                return self
                    .member(anonymous, name)
                    .map(|(inner, within)| (inner, offset + within));
            }
            self.is_named(member, name).then(|| Some((self.position_of(type_id)?, offset)))?
        })
    }

    fn position_of(&mut self, type_id: u32) -> Option<usize> {
        while self.positions.len() < type_id as usize {
            self.step()?;
        }
        Some(*self.positions.get((type_id as usize).checked_sub(1)?)? as usize)
    }

    fn step(&mut self) -> Option<()> {
        let (kind, count) =
            self.kind_and_count(self.next).filter(|_| self.next < self.types_end)?;
        self.positions.push(self.next as u32);
        if kind == STRUCT {
            self.structs.push(self.next as u32);
        }
        // The words that follow each kind of type, from the kernel's BTF documentation.
        self.next += TYPE_WORDS
            + match kind {
                1 | 14 | 17 => 1,
                3 => 3,
                4 | 5 | 15 | 19 => 3 * count,
                6 | 13 => 2 * count,
                2 | 7..=12 | 16 | 18 => 0,
                _ => return None,
            };
        Some(())
    }

    fn kind_and_count(&self, position: usize) -> Option<(u32, usize)> {
        words(&self.bytes)
            .get(position + 1)
            .map(|info| (info >> 24 & 0x1f, (info & 0xffff) as usize))
    }

    fn is_named(&self, position: usize, name: &str) -> bool {
        let stored = self.bytes.get(self.strings_start + words(&self.bytes)[position] as usize..);
        stored
            .and_then(|stored| stored.strip_prefix(name.as_bytes()))
            .is_some_and(|rest| rest.first() == Some(&0))
    }
}
