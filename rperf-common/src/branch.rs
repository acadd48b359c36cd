//! Classifies the entries of a branch stack, in the kernel and in recordings alike.

/// The most entries that any processor records.
pub const MAX_ENTRIES: usize = 64;

/// Source, target and flags, as in `perf_branch_entry`.
pub type Entry = [u64; 3];

/// The kernel's number for a type of branch. Its extended types follow the others, from 15.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BranchType(pub u8);

impl BranchType {
    pub const UNKNOWN: Self = Self(0);
    pub const COND: Self = Self(1);
    pub const UNCOND: Self = Self(2);
    pub const IND: Self = Self(3);
    pub const CALL: Self = Self(4);
    pub const IND_CALL: Self = Self(5);
    pub const RET: Self = Self(6);
    pub const SYSCALL: Self = Self(7);
    pub const SYSRET: Self = Self(8);
    pub const COND_CALL: Self = Self(9);
    pub const COND_RET: Self = Self(10);
    pub const ERET: Self = Self(11);
    pub const FIRST_EXTENDED: Self = Self(15);
}

/// There is a counter for each type, and then these.
pub const TYPES: usize = 23;
pub const FORWARD: usize = TYPES;
pub const BACKWARD: usize = TYPES + 1;
pub const CROSS_4K: usize = TYPES + 2;
pub const CROSS_2M: usize = TYPES + 3;
pub const MISPREDICTED: usize = TYPES + 4;
pub const COUNTERS: usize = TYPES + 5;

/// The third word of an [`Entry`]. rperf keeps the [range](Self::range) in its upper half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flags(pub u64);

impl Flags {
    const PREDICTION: u64 = 3;
    const CYCLES: u64 = 0xffff << 4;
    const TYPES: u64 = 0xf << 20 | 0xf << 26;

    const RANGE: u64 = 0xffff_ffff << 32;

    /// The bits that tell branches apart.
    pub const fn mask(keeps_cycles: bool, keeps_ranges: bool) -> u64 {
        let cycles = if keeps_cycles { Self::CYCLES } else { 0 };
        Self::PREDICTION | Self::TYPES | cycles | if keeps_ranges { Self::RANGE } else { 0 }
    }

    /// The bytes from the target to the next branch that was taken. `None` for the newest entry of a
    /// stack, and where an interrupt or a filter hides what came between.
    pub fn range(self) -> Option<u32> {
        ((self.0 >> 32) as u32).checked_sub(1)
    }

    #[inline(always)]
    pub fn branch_type(self) -> BranchType {
        let (plain, extended) = (self.0 >> 20 & 0xf, self.0 >> 26 & 0xf);
        let number = if plain == 15 { 15 + extended } else { plain };
        BranchType(if number < TYPES as u64 { number as u8 } else { 0 })
    }

    /// `None` if the processor does not say.
    #[inline(always)]
    pub fn is_mispredicted(self) -> Option<bool> {
        (self.0 & Self::PREDICTION != 0).then_some(self.0 & 1 != 0)
    }

    /// Since the branch before; 0 if the processor does not say.
    pub fn cycles(self) -> u16 {
        (self.0 >> 4) as u16
    }
}

/// An entry with the range that follows it, which ends at `next_from`, and only the flags in `mask`.
#[inline(always)]
pub fn with_range([from, to, flags]: Entry, next_from: u64, mask: u64) -> Entry {
    let bytes = next_from.wrapping_sub(to);
    // All ones unless the range is short enough. A branch here would slow the verifier down.
    let is_too_long = crate::verifier::opaque(((bytes >> 30).wrapping_neg() as i64 >> 63) as usize);
    let range = bytes.wrapping_add(1) & !(is_too_long as u64);
    [from, to, (flags & !Flags::RANGE | range << 32) & mask]
}

/// [`with_range`] for each entry of a stack, newest first.
#[inline]
pub fn with_ranges(entries: &[Entry], mask: u64) -> impl Iterator<Item = Entry> {
    let next_froms = [0].into_iter().chain(entries.iter().map(|[from, ..]| *from));
    entries.iter().zip(next_froms).map(move |(&entry, next)| with_range(entry, next, mask))
}

/// Tells `count` each counter that an entry adds to. An entry without a source is an empty slot.
#[inline(always)]
pub fn classify([from, to, flags]: Entry, mut count: impl FnMut(usize)) {
    if from != 0 {
        if flags & 1 != 0 {
            count(MISPREDICTED);
        }
        classify_as(Flags(flags).branch_type(), from, to, count);
    }
}

/// The counters that depend on the type. As in perf, only typed branches count as crossings.
#[inline(always)]
pub fn classify_as(branch_type: BranchType, from: u64, to: u64, mut count: impl FnMut(usize)) {
    count(branch_type.0.into());
    if branch_type == BranchType::UNKNOWN {
        return;
    }
    if branch_type == BranchType::COND {
        count(if to > from { FORWARD } else { BACKWARD });
    }
    if (from ^ to) >> 12 != 0 {
        count(if (from ^ to) >> 21 != 0 { CROSS_2M } else { CROSS_4K });
    }
}
