//! A kernel's functions, from the text of `/proc/kallsyms` or a copy of it.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Symbol, Symbols};

/// Ten times the list of a large kernel.
const MAX_BYTES: u64 = 256 << 20;
/// The list has no sizes, so the last function is taken to be this long.
const LAST_FUNCTION_BYTES: u64 = 4096;

/// The functions of the kernel's image or of one module.
#[derive(Default)]
struct Functions {
    /// Each one's address and its name's place in `names`, by address.
    starts: Vec<(u64, Range<u32>)>,
    names: String,
}

pub struct Kallsyms {
    /// By the module's name in brackets; the image's is empty.
    parts: HashMap<String, Arc<Functions>>,
}

/// Functions at the addresses that they had in some boot.
pub struct KernelSymbols {
    functions: Arc<Functions>,
    /// The difference in KASLR offset: a recorded address plus this is an address of the list.
    shift: u64,
}

impl Kallsyms {
    /// Gives nothing if the addresses are hidden from this user.
    pub fn read(list: impl Read) -> Option<Self> {
        let mut list = BufReader::with_capacity(64 * 1024, list.take(MAX_BYTES));
        let (mut parts, mut line) = (HashMap::<String, Functions>::default(), String::new());
        while list.read_line(&mut line).ok()? > 0 {
            if let Some((address, name, module)) = parse_function(&line) {
                let part = match parts.get_mut(module) {
                    Some(part) => part,
                    None => parts.entry(module.to_owned()).or_default(),
                };
                let start = part.names.len() as u32;
                part.names.push_str(name);
                part.starts.push((address, start..part.names.len() as u32));
            }
            line.clear();
        }
        let sorted = |(module, mut part): (String, Functions)| {
            part.starts.sort_by_key(|(address, _)| *address);
            (module, Arc::new(part))
        };
        (!parts.is_empty()).then(|| Self { parts: parts.into_iter().map(sorted).collect() })
    }

    /// The image, in a boot that put the symbol `anchor` at `address`.
    pub fn image(&self, anchor: &str, address: u64) -> Option<KernelSymbols> {
        let functions = Arc::clone(self.parts.get("")?);
        Some(KernelSymbols { functions, shift: self.address_of(anchor)?.wrapping_sub(address) })
    }

    /// The address of a function of the image.
    pub fn address_of(&self, function: &str) -> Option<u64> {
        let image = self.parts.get("")?;
        Some(image.starts.iter().find(|(_, name)| image.name(name) == function)?.0)
    }

    /// A module, if it still begins at `start`.
    pub fn module(&self, name: &str, start: u64) -> Option<KernelSymbols> {
        let functions = Arc::clone(self.parts.get(name)?);
        let first = functions.starts.first()?.0;
        (first == start).then_some(KernelSymbols { functions, shift: 0 })
    }
}

/// Reads `ADDRESS KIND NAME [MODULE]`.
fn parse_function(line: &str) -> Option<(u64, &str, &str)> {
    let (address, rest) = line.trim_ascii_end().split_once(' ')?;
    let (kind, rest) = rest.split_at_checked(2)?;
    let (name, module) = rest.split_once('\t').unwrap_or((rest, ""));
    // Arm marks the starts of code and data with names such as `$x`.
    let is_function = matches!(kind, "T " | "t " | "W " | "w ") && !name.starts_with('$');
    let address = u64::from_str_radix(address, 16).ok()?;
    (is_function && address != 0).then_some((address, name, module))
}

impl Functions {
    fn name(&self, place: &Range<u32>) -> &str {
        &self.names[place.start as usize..place.end as usize]
    }
}

impl Symbols for KernelSymbols {
    fn function_at(&self, address: u64) -> Option<Symbol> {
        let (starts, listed) = (&self.functions.starts, address.wrapping_add(self.shift));
        let (before, after) = starts.split_at(starts.partition_point(|(at, _)| *at <= listed));
        // Of several names for one address, perf too takes the last.
        let (start, name) = before.last()?;
        let end = after.first().map_or(start.saturating_add(LAST_FUNCTION_BYTES), |(at, _)| *at);
        let symbol =
            Symbol { name: self.functions.name(name).to_owned(), range: *start..end, module: None };
        symbol.moved(listed, address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "\
        0000000000000000 A fixed_percpu_data\n\
        ffffffff81000000 T _text\n\
        ffffffff81000100 t alias\n\
        ffffffff81000100 T schedule\n\
        ffffffff81000180 t $x\n\
        ffffffff81000200 T _etext\n\
        ffffffff82000000 D jiffies\n\
        ffffffffc0001040 t ext4_write\t[ext4]\n\
        ffffffffc0001000 t ext4_read\t[ext4]\n";

    #[test]
    fn names_follow_a_kernel_that_another_boot_placed_elsewhere() {
        let list = Kallsyms::read(LIST.as_bytes()).unwrap();
        let image = list.image("_text", 0xffff_ffff_9a00_0000).unwrap();
        let found = image.function_at(0xffff_ffff_9a00_0190).unwrap();
        assert_eq!(found.name, "schedule");
        assert_eq!(found.range, 0xffff_ffff_9a00_0100..0xffff_ffff_9a00_0200);
        assert_eq!(image.function_at(0xffff_ffff_8100_0190), None);
        assert_eq!(image.function_at(0xffff_ffff_9b00_0000), None);
        assert!(list.image("_missing", 1).is_none());
    }

    #[test]
    fn a_module_is_named_only_where_it_was() {
        let list = Kallsyms::read(LIST.as_bytes()).unwrap();
        let module = list.module("[ext4]", 0xffff_ffff_c000_1000).unwrap();
        assert_eq!(module.function_at(0xffff_ffff_c000_1050).unwrap().name, "ext4_write");
        assert!(list.module("[ext4]", 0xffff_ffff_c000_0000).is_none());
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        assert!(Kallsyms::read(&b"0000000000000000 T _text\n0000000000000000 t f\n"[..]).is_none());
    }
}
