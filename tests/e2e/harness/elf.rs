//! Rewrites the sections of a 64-bit little-endian program. The loader ignores them, so it still runs.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::Process;

const HEADER_BYTES: u64 = 64;
pub const COMPRESSED: u64 = 0x800;

pub struct Sections {
    path: String,
}

impl Sections {
    pub fn of(path: &str) -> Self {
        Self { path: path.to_owned() }
    }

    fn field(&self, at: u64, length: usize) -> u64 {
        let mut bytes = [0; 8];
        File::open(&self.path).unwrap().read_exact_at(&mut bytes[..length], at).unwrap();
        u64::from_le_bytes(bytes)
    }

    fn write(&self, at: u64, bytes: &[u8]) {
        File::options().write(true).open(&self.path).unwrap().write_all_at(bytes, at).unwrap();
    }

    /// Where the section's header is.
    fn find(&self, name: &str) -> Option<u64> {
        let mut headers =
            (0..self.field(60, 2)).map(|index| self.field(40, 8) + index * HEADER_BYTES);
        let names = self.field(headers.clone().nth(self.field(62, 2) as usize)? + 24, 8);
        let is_named = |at: u64| {
            name.bytes().chain([0]).zip(at..).all(|(byte, at)| self.field(at, 1) == u64::from(byte))
        };
        headers.find(|&header| is_named(names + self.field(header, 4)))
    }

    /// Gives the section new bytes at the file's end, and then zeros up to `size` that take no room.
    pub fn replace_sparsely(&self, name: &str, bytes: &[u8], size: u64) -> &Self {
        if self.find(name).is_none() {
            Process::run(&format!("objcopy --add-section {name}=/dev/null {}", self.path));
        }
        let header = self.find(name).unwrap();
        let offset = fs::metadata(&self.path).unwrap().len().next_multiple_of(4096);
        self.write(offset, bytes);
        File::options().write(true).open(&self.path).unwrap().set_len(offset + size).unwrap();
        self.write(header + 24, &[offset, size].map(u64::to_le_bytes).concat());
        self
    }

    pub fn replace(&self, name: &str, bytes: &[u8]) -> &Self {
        self.replace_sparsely(name, bytes, bytes.len() as u64)
    }

    pub fn set_flags(&self, name: &str, flags: u64) -> &Self {
        self.write(self.find(name).unwrap() + 8, &flags.to_le_bytes());
        self
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        let header = self.find(name).unwrap();
        let mut bytes = vec![0; self.field(header + 32, 8) as usize];
        File::open(&self.path)
            .unwrap()
            .read_exact_at(&mut bytes, self.field(header + 24, 8))
            .unwrap();
        bytes
    }

    /// The addresses of a section.
    pub fn addresses(&self, name: &str) -> [u64; 2] {
        let header = self.find(name).unwrap();
        let start = self.field(header + 16, 8);
        [start, start + self.field(header + 32, 8)]
    }

    /// Makes the segment that indexes the unwind data `size` bytes long, or 0 to take it away.
    pub fn resize_unwind_index(&self, size: u64) -> &Self {
        const PT_GNU_EH_FRAME: u64 = 0x6474_e550;
        let mut headers = (0..self.field(56, 2)).map(|index| self.field(32, 8) + index * 56);
        let header = headers.find(|&header| self.field(header, 4) == PT_GNU_EH_FRAME).unwrap();
        self.write(if size == 0 { header } else { header + 32 }, &size.to_le_bytes());
        self
    }
}
