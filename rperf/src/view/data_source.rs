//! Reads a `perf_mem_data_src`, and words it as perf's tables do.

/// Where a load was served, coarsely.
pub const LEVELS: [&str; 7] = ["L1", "LFB", "L2", "L3", "DRAM", "remote", "other"];

const NOT_AVAILABLE: &str = "N/A";
/// Bits of the fields for the level and the TLB.
const HIT: u64 = 2;
const MISS: u64 = 4;

#[derive(Clone, Copy)]
pub struct DataSource(pub u64);

impl DataSource {
    fn field(self, shift: u32, bits: u32) -> u64 {
        self.0 >> shift & ((1 << bits) - 1)
    }

    /// The level as a set of bits, which newer kernels replace by a number.
    fn level_bits(self) -> u64 {
        self.field(5, 14)
    }

    fn level_number(self) -> Option<u64> {
        Some(self.field(33, 4)).filter(|number| (1..15).contains(number))
    }

    fn is_remote(self) -> bool {
        self.field(37, 1) == 1
    }

    /// An index into [`LEVELS`].
    pub fn level(self) -> usize {
        let bits = self.level_bits();
        let name = match (self.level_number(), (bits >> 3).trailing_zeros()) {
            _ if self.is_remote() => "remote",
            _ if bits & (HIT | MISS) == MISS => "other",
            (Some(1), _) | (None, 0) => "L1",
            (Some(12), _) | (None, 1) => "LFB",
            (Some(2 | 5), _) | (None, 2) => "L2",
            (Some(3), _) | (None, 3) => "L3",
            (Some(13), _) | (None, 4) => "DRAM",
            (None, 5..=8) => "remote",
            _ => "other",
        };
        LEVELS.iter().position(|level| *level == name).unwrap_or(0)
    }

    pub fn memory(self) -> String {
        #[rustfmt::skip]
        const NUMBERED: [&str; 15] = [
            "", "L1", "L2", "L3", "L4", "L2 MHB", "Memory-side Cache", "L0", "Uncached", "CXL",
            "I/O", "Any cache", "LFB/MAB", "RAM", "PMEM",
        ];
        #[rustfmt::skip]
        const BITS: [&str; 11] = [
            "L1", "LFB/MAB", "L2", "L3", "Local RAM", "Remote RAM (1 hop)", "Remote RAM (2 hops)",
            "Remote Cache (1 hop)", "Remote Cache (2 hops)", "I/O", "Uncached",
        ];
        const HOPS: [&str; 5] =
            ["", "core, same node ", "node, same socket ", "socket, same board ", "board "];
        let bits = self.level_bits();
        let place = match self.level_number() {
            Some(number) => {
                let remote = if self.is_remote() { "Remote " } else { "" };
                let hops = HOPS.get(self.field(43, 3) as usize).unwrap_or(&"");
                format!("{remote}{hops}{}", NUMBERED[number as usize])
            }
            None if bits >> 3 == 0 => return NOT_AVAILABLE.to_owned(),
            None => any_of(bits >> 3, &BITS, " or "),
        };
        place + outcome(bits)
    }

    pub fn snoop(self) -> String {
        let names = [NOT_AVAILABLE, "None", "Hit", "Miss", "HitM", "Fwd", "Peer"];
        any_of(self.field(19, 5) | self.field(38, 2) << 5, &names, " or ")
    }

    pub fn tlb(self) -> String {
        let bits = self.field(26, 7);
        any_of(bits >> 3, &["L1", "L2", "Walker", "Fault"], " or ") + outcome(bits)
    }

    pub fn locked(self) -> String {
        match self.field(24, 2) {
            0 if self.0 != 0 => "No",
            2 => "Yes",
            _ => NOT_AVAILABLE,
        }
        .to_owned()
    }

    pub fn blocked(self) -> String {
        let bits = self.field(40, 3);
        any_of(if bits & 1 == 1 { 0 } else { bits >> 1 }, &["Data", "Addr"], " ")
    }
}

fn any_of(bits: u64, names: &[&str], separator: &str) -> String {
    let set = names.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
    let set: Vec<&str> = set.map(|(_, name)| *name).collect();
    if set.is_empty() { NOT_AVAILABLE.to_owned() } else { set.join(separator) }
}

fn outcome(bits: u64) -> &'static str {
    match (bits & HIT, bits & MISS) {
        (HIT, _) => " hit",
        (_, MISS) => " miss",
        _ => "",
    }
}
