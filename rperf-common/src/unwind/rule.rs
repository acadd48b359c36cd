//! One step of a walk, packed into a word.
//!
//! A rule says how to find a frame's CFA (canonical frame address: the stack pointer before the
//! call), and where below it the frame has saved its caller's registers.

use bytemuck::{Pod, Zeroable};

use super::{PAGE_BYTES, Register};
use crate::config::Arch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleKind {
    /// There is no way to the caller.
    Unknown,
    /// There is no caller.
    Root,
    /// The CFA is the register plus the offset.
    Offset,
    /// As `Offset` from the stack pointer, for a frame of 2 MiB or more.
    LargeFrame,
    /// As `Offset` from the stack pointer, and the register holds the return address.
    ReturnInRegister,
    /// A guess, for code without unwind data: the frame pointer leads to a frame record.
    FrameChain,
    /// POWER: the stack pointer points to the CFA.
    BackChain,
    /// The CFA is the word at the register plus a displacement, plus an addend.
    Stored,
    /// As `Stored` from the stack pointer, and the register counts further words.
    Indexed,
    /// As `Stored`, where GCC has realigned the stack. Slots count from the frame record's end.
    Realigned,
    /// The caller is interrupted code, whose registers the kernel saved.
    Signal,
    /// The byte before a function that is returned to though it made no call. The frame is that
    /// function's.
    BeforeEntry,
    /// As `Offset`, in a call that Go's signal handler made up. The caller was interrupted.
    GoInjected,
    /// Go's `systemstack`: the CFA is the goroutine's saved stack pointer plus the offset.
    GoSystemStack,
    /// Go's `morestack`: the caller's registers are those that the goroutine has saved.
    GoMoreStack,
    /// Go's `asmcgocall`: at a displacement from the stack pointer are the goroutine and its depth.
    GoCgoCall,
}

/// Where a frame keeps one of its caller's registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Slot {
    /// In the register itself.
    #[default]
    Unchanged,
    /// So many bytes below the CFA.
    Below(u32),
    Lost,
}

/// The frame pointer, [`Register::EXTRA`], and on x86 `r12` to `r15`.
pub type SavedRegisters = [Slot; 6];

/// From the lowest bit: the kind (4 bits), the register (5), the offset in words (18), the frame
/// pointer's slot (7), and the other slots (18).
///
/// On x86 the others are five of 3 bits each. Elsewhere there is only the link register's, which
/// can be at the far end of a large frame, and the frame pointer's slot counts from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub(super) u64);

pub(super) const RULE_BITS: u32 = 52;
pub(super) const RULE_MASK: u64 = (1 << RULE_BITS) - 1;
const REGISTER_SHIFT: u32 = 4;
const OFFSET_SHIFT: u32 = 9;
const OFFSET_BITS: u32 = 18;
/// Rules with a displacement split the offset's bits between it and the addend.
const DISPLACEMENT_BITS: u32 = 12;
const FP_SHIFT: u32 = 27;
const SLOTS_SHIFT: u32 = 34;
pub(super) const LOST_FP: u64 = 127;
pub(super) const FP_BIAS: u64 = 64;
pub(super) const LOST_SLOT: u64 = 7;

impl Rule {
    pub const UNKNOWN: Self = Self::of(RuleKind::Unknown);
    pub const ROOT: Self = Self::of(RuleKind::Root);

    pub const fn of(kind: RuleKind) -> Self {
        Self(kind as u64)
    }

    /// An offset that does not fit makes the rule unknown.
    pub const fn new(kind: RuleKind, register: Register, offset: u64) -> Self {
        let (words, high) = (offset / 8 % (1 << OFFSET_BITS), (offset / 8) >> OFFSET_BITS);
        let (kind, register) = match (kind, register, high) {
            _ if !offset.is_multiple_of(8) => return Self::UNKNOWN,
            (_, _, 0) => (kind, register.0 as u64),
            (RuleKind::Offset, Register::SP, ..32) => (RuleKind::LargeFrame, high),
            _ => return Self::UNKNOWN,
        };
        Self(kind as u64 | register << REGISTER_SHIFT | words << OFFSET_SHIFT)
    }

    /// For the kinds that read the CFA from memory.
    pub const fn stored(
        kind: RuleKind,
        register: Register,
        displacement: i64,
        addend: u64,
    ) -> Self {
        let reach = 8 << (DISPLACEMENT_BITS - 1);
        if displacement < -reach || displacement >= reach || !addend.is_multiple_of(8) {
            return Self::UNKNOWN;
        }
        let low = displacement as u64 % (8 << DISPLACEMENT_BITS);
        Self::new(kind, register, addend.saturating_mul(1 << DISPLACEMENT_BITS) | low)
    }

    /// Adds where registers are saved. One whose slot does not fit is lost.
    pub const fn saving(self, arch: Arch, saved: &SavedRegisters) -> Self {
        const fn pack(slot: Slot, first_word: i64, lost: u64) -> u64 {
            match slot {
                Slot::Unchanged => 0,
                Slot::Below(bytes) if bytes.is_multiple_of(8) => {
                    let code = bytes as i64 / 8 - first_word + 1;
                    if code >= 1 && code < lost as i64 { code as u64 } else { lost }
                }
                _ => lost,
            }
        }
        if self.has(RuleKind::Unknown) {
            return self;
        }
        let (mut slots, mut index) = (0, 1);
        let fp = if matches!(arch, Arch::X86_64) {
            while index < saved.len() {
                // The first word below the CFA is the return address.
                slots |= pack(saved[index], 2, LOST_SLOT) << (3 * (index - 1));
                index += 1;
            }
            pack(saved[0], 1, LOST_FP)
        } else {
            const LOST_LINK: u64 = (1 << (RULE_BITS - SLOTS_SHIFT)) - 1;
            slots = pack(saved[1], 1, LOST_LINK);
            if slots == LOST_LINK {
                return Self::UNKNOWN;
            }
            pack(saved[0], slots as i64 + 1 - FP_BIAS as i64, LOST_FP)
        };
        Self(self.0 | fp << FP_SHIFT | slots << SLOTS_SHIFT)
    }

    /// The rule for a frame record: the caller's frame pointer, then the return address.
    pub const fn frame_record(kind: RuleKind, arch: Arch) -> Self {
        let mut saved = [Slot::Unchanged; 6];
        saved[0] = Slot::Below(16);
        if !matches!(arch, Arch::X86_64) {
            saved[1] = Slot::Below(8);
        }
        Self::new(kind, Register::FP, 16).saving(arch, &saved)
    }

    #[inline(always)]
    pub const fn has(self, kind: RuleKind) -> bool {
        self.0 & 15 == kind as u64
    }

    /// Whether the CFA is at an offset from the stack pointer or the frame pointer, as most are.
    #[inline(always)]
    pub(super) fn is_plain(self) -> bool {
        self.0 & ((1 << OFFSET_SHIFT) - 1) & !(1 << REGISTER_SHIFT) == RuleKind::Offset as u64
    }

    #[inline(always)]
    pub(super) fn register(self) -> Register {
        Register((self.0 >> REGISTER_SHIFT & 31) as u8)
    }

    #[inline(always)]
    pub(super) fn offset(self) -> u64 {
        (self.0 >> OFFSET_SHIFT) % (1 << OFFSET_BITS) * 8
    }

    #[inline(always)]
    pub(super) fn large_offset(self) -> u64 {
        u64::from(self.register().0) << (OFFSET_BITS + 3) | self.offset()
    }

    /// In two's complement.
    #[inline(always)]
    pub(super) fn displacement(self) -> u64 {
        const SPARE_BITS: u32 = 64 - DISPLACEMENT_BITS - 3;
        ((self.offset() << SPARE_BITS) as i64 >> SPARE_BITS) as u64
    }

    #[inline(always)]
    pub(super) fn addend(self) -> u64 {
        self.offset() >> DISPLACEMENT_BITS & !7
    }

    #[inline(always)]
    pub(super) fn fp_slot(self) -> u64 {
        self.0 >> FP_SHIFT & LOST_FP
    }

    #[inline(always)]
    pub(super) fn other_slots(self) -> u64 {
        self.0 >> SLOTS_SHIFT
    }
}

/// A rule, and the offset in its page from which it holds. Rows sort by that offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Row(pub(super) u64);

impl Row {
    pub fn new(offset: u64, rule: Rule) -> Self {
        Self((offset % PAGE_BYTES) << RULE_BITS | rule.0)
    }

    #[inline(always)]
    pub fn offset(self) -> u64 {
        self.0 >> RULE_BITS
    }

    #[inline(always)]
    pub fn rule(self) -> Rule {
        Rule(self.0 & RULE_MASK)
    }
}
