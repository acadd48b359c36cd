//! The state of a function's stack frame at one instruction.

use rperf_common::config::Arch;
use rperf_common::unwind::{Register, Rule, RuleKind, SavedRegisters, Slot};

use super::instruction::Effect;

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    arch: Arch,
    /// The CFA less the stack pointer. `alloca` and realignment make it unknown.
    pub height: Option<i64>,
    /// A register that holds an earlier stack pointer, and the CFA less that register.
    base: Option<(Register, i64)>,
    /// Whether `base` is the frame pointer, and was set to the slot of the caller's.
    pub has_frame_pointer: bool,
    saved: SavedRegisters,
    /// Whether an epilogue has restored a register from the slot in which it was saved.
    pub has_restored: bool,
}

impl Frame {
    pub fn at_entry(arch: Arch) -> Self {
        Self {
            arch,
            height: Some(if arch == Arch::X86_64 { 8 } else { 0 }),
            base: None,
            has_frame_pointer: false,
            saved: SavedRegisters::default(),
            has_restored: false,
        }
    }

    /// Whether the stack pointer is where it was at the function's entry.
    pub fn is_empty(&self) -> bool {
        self.height == Self::at_entry(self.arch).height
    }

    /// Whether it has popped more than it pushed.
    pub fn is_impossible(&self) -> bool {
        self.height.is_some() && self.height < Self::at_entry(self.arch).height
    }

    /// Whether two paths to an instruction have the same CFA.
    pub fn agrees_with(&self, other: &Self) -> bool {
        if self.height.is_none() || (self.has_frame_pointer && other.has_frame_pointer) {
            self.base == other.base
        } else {
            self.height == other.height
        }
    }

    pub fn apply(&mut self, effect: Effect) {
        let height = self.height;
        let slot = |offset: i64| Some(Slot::Below(u32::try_from(height? - offset).ok()?));
        match effect {
            Effect::Grow(bytes) => self.height = height.map(|height| height + bytes),
            Effect::Store(register, offset) => {
                if let Some(saved @ Slot::Unchanged) = self.saved(register) {
                    *saved = slot(offset).unwrap_or(Slot::Unchanged);
                }
            }
            Effect::Load(register, offset) => {
                self.overwrite(register);
                if let Some(saved) = self.saved(register).filter(|it| Some(**it) == slot(offset)) {
                    *saved = Slot::Unchanged;
                    self.has_restored = true;
                }
            }
            Effect::CopySp(register, offset) => {
                self.overwrite(register);
                let Some(height) = height else { return };
                // On x86 a frame pointer is set before anything else is pushed.
                let is_frame_pointer = register == Register::FP
                    && Some(self.saved[0]) == slot(offset)
                    && (self.arch != Arch::X86_64 || height - offset == 16);
                if is_frame_pointer || self.base.is_none() {
                    self.base = Some((register, height - offset));
                    self.has_frame_pointer = is_frame_pointer;
                }
            }
            Effect::SetSp(register, offset) => {
                let base = self.base.filter(|(base, _)| *base == register);
                self.height = base.map(|(_, distance)| distance - offset);
            }
            Effect::Write(register) => self.overwrite(register),
        }
    }

    /// A callee may change every register that it need not save.
    pub fn after_call(mut self) -> Self {
        self.base.take_if(|(register, _)| register.saved_index(self.arch).is_none());
        self
    }

    fn saved(&mut self, register: Register) -> Option<&mut Slot> {
        Some(&mut self.saved[register.saved_index(self.arch)?])
    }

    fn overwrite(&mut self, register: Register) {
        if register == Register::SP {
            self.height = None;
        }
        if self.base.take_if(|(base, _)| *base == register).is_some() {
            self.has_frame_pointer = false;
        }
        if let Some(saved @ Slot::Unchanged) = self.saved(register) {
            *saved = Slot::Lost;
        }
    }

    pub fn rule(&self) -> Rule {
        let from_sp = self.height.filter(|_| !self.has_frame_pointer).map(|it| (Register::SP, it));
        let rule = from_sp.or(self.base).and_then(|(register, offset)| {
            Some(Rule::new(RuleKind::Offset, register, offset.try_into().ok()?))
        });
        rule.unwrap_or(Rule::UNKNOWN).saving(self.arch, &self.saved)
    }
}
