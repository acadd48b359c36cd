//! Goes from one frame's registers to its caller's. It does no I/O.

use bytemuck::{Pod, Zeroable};

use super::rule::{Base, Rule};
use crate::config::Arch;

/// What a walk must know about the machine that ran the code.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// An [`Arch`].
    pub arch: u64,
    /// The bits of a user address. Arm signs return addresses in those above.
    pub address_mask: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    /// An address inside the instruction that is running, or that made the call.
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register; on x86 `rbx`, by which the dynamic linker finds its frame.
    pub extra: u64,
    /// Nonzero if the frame made a call, and so has not been interrupted at any instruction.
    pub has_called: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The registers are now the caller's.
    Caller,
    Root,
    Cut,
}

impl Target {
    #[inline(always)]
    fn is(self, arch: Arch) -> bool {
        self.arch == arch as u64
    }

    /// The rule for code that is known only to keep frames as its ABI suggests.
    #[inline(always)]
    pub fn chain_rule(self) -> Rule {
        match self {
            _ if self.is(Arch::Ppc64) => Rule::of(Base::BackChain),
            _ if self.is(Arch::Arm64) => Rule::FRAME_CHAIN,
            _ => const { Rule::new(Base::FrameChain, 16, 16, 0) },
        }
    }

    /// `read` gives the word of the stack at an address. Addresses are mostly asked for in rising order.
    #[inline(always)]
    pub fn step(
        self,
        registers: &mut Registers,
        rule: Rule,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Step {
        let ends_chain =
            rule.has(Base::FrameChain) && registers.fp == 0 && registers.has_called != 0;
        if rule.has(Base::Root) || ends_chain {
            return Step::Root;
        }
        let caller = if rule.has(Base::Signal) {
            self.interrupted(registers.sp, &mut read)
        } else {
            self.caller(registers, rule, &mut read)
        };
        match caller {
            None => Step::Cut,
            Some(Registers { pc: 0, .. }) => Step::Root,
            Some(caller) => {
                // A return address can belong to the next function, so step back into the call.
                *registers = Registers { pc: caller.pc - caller.has_called, ..caller };
                Step::Caller
            }
        }
    }

    #[inline(always)]
    fn caller(
        self,
        callee: &Registers,
        rule: Rule,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<Registers> {
        let Registers { sp, mut fp, mut extra, .. } = *callee;
        let end = match rule {
            _ if rule.has(Base::StackPointer) => sp.wrapping_add(rule.distance()),
            _ if rule.has(Base::FramePointer) || rule.has(Base::FrameChain) => {
                fp.wrapping_add(rule.distance())
            }
            _ if rule.has(Base::Extra) => extra.wrapping_add(rule.distance()),
            _ if rule.has(Base::Unknown) => return None,
            _ if rule.has(Base::BelowFramePointer) => {
                let end = read(fp.wrapping_sub(rule.distance()))?;
                fp = read(fp)?;
                end
            }
            _ => read(sp.wrapping_add(rule.distance()))?
                .wrapping_add(if rule.has(Base::BackChain) { 0 } else { 8 }),
        };
        if rule.has(Base::BackChain) && end == 0 {
            return Some(Registers::default());
        }
        // Only an interrupted function can have no frame, and only a chain can lead to another stack.
        let moves_up = end > sp || (end == sp && callee.has_called == 0);
        if !end.is_multiple_of(8)
            || !(moves_up || (rule.has(Base::FrameChain) && callee.has_called != 0 && end != sp))
        {
            return None;
        }
        // An epilogue's rule still names the slots that it has popped; those registers are restored.
        let is_saved = |distance: u64| {
            distance != 0 && (end.wrapping_sub(distance) >= sp || rule.has(Base::FrameChain))
        };
        if is_saved(rule.saved_extra()) && self.is(Arch::X86_64) {
            extra = read(end.wrapping_sub(rule.saved_extra()))?;
        }
        if is_saved(rule.saved_frame_pointer()) {
            fp = read(end.wrapping_sub(rule.saved_frame_pointer()))?;
        }
        let return_address = match rule {
            _ if self.is(Arch::X86_64) => end.wrapping_sub(8),
            _ if rule.has(Base::BackChain) => end.wrapping_add(16),
            _ if is_saved(rule.saved_extra()) => end.wrapping_sub(rule.saved_extra()),
            // The link register is the return address only until the function calls another.
            _ if callee.has_called == 0 => 0,
            _ => return None,
        };
        let pc =
            if return_address == 0 { extra } else { read(return_address)? } & self.address_mask;
        Some(Registers { pc, sp: end, fp, extra, has_called: 1 })
    }

    /// The registers in the kernel's signal frame at `sp`.
    #[inline(always)]
    fn interrupted(self, sp: u64, read: &mut impl FnMut(u64) -> Option<u64>) -> Option<Registers> {
        // The offsets of fp, extra, sp and pc: in x86's `ucontext`, and behind Arm's `siginfo`.
        let [fp, extra, stack, pc] =
            if self.is(Arch::X86_64) { [120, 128, 160, 168] } else { [544, 552, 560, 568] };
        Some(Registers {
            fp: read(sp.wrapping_add(fp))?,
            extra: read(sp.wrapping_add(extra))?,
            sp: read(sp.wrapping_add(stack))?,
            pc: read(sp.wrapping_add(pc))?,
            has_called: 0,
        })
    }
}
