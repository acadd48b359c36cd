//! Goes from one frame's registers to its caller's. It does no I/O.

use super::registers::KEPT_SAVES;
use super::rule::{FP_BIAS, LOST_FP, LOST_SLOT, Rule, RuleKind};
use super::{Cut, Register, Registers, go};
use crate::config::Arch;
use crate::verifier::opaque;

/// A frame pointer that is further than this above the stack pointer is taken for other data.
const MAX_GUESSED_FRAME_BYTES: u64 = 1 << 20;
/// An entry of [`Registers::saves`] has a rule's slots in these bits, and the CFA above them.
const SLOT_BITS: u32 = 15;

/// What a walk must know about the machine that ran the code.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// An [`Arch`].
    pub arch: u64,
    /// The bits of a user address. Arm signs return addresses in those above.
    pub address_mask: u64,
}

/// The memory of the sampled process.
pub trait Memory {
    /// A word of the stack. These are mostly asked for in rising order.
    fn stack(&mut self, address: u64) -> Option<u64>;
    /// A single word anywhere.
    fn word(&mut self, address: u64) -> Option<u64>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The registers are now the caller's.
    Caller,
    /// The frame is the same, and its address has been corrected.
    Moved,
    Root,
    Cut(Cut),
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
            _ if self.is(Arch::Ppc64) => Rule::of(RuleKind::BackChain),
            _ if self.is(Arch::Arm64) => {
                const { Rule::frame_record(RuleKind::FrameChain, Arch::Arm64) }
            }
            _ => const { Rule::frame_record(RuleKind::FrameChain, Arch::X86_64) },
        }
    }

    /// The register in which Go code keeps its `runtime.g`: `r14` or `x28`.
    #[inline(always)]
    pub fn goroutine_register(self) -> Register {
        if self.is(Arch::X86_64) {
            const { Register::from_dwarf(Arch::X86_64, 14).unwrap() }
        } else {
            const { Register::from_dwarf(Arch::Arm64, 28).unwrap() }
        }
    }

    /// After a cut or at a root, `registers` mean nothing.
    #[inline(always)]
    pub fn step(self, registers: &mut Registers, rule: Rule, memory: &mut impl Memory) -> Step {
        let step = self.try_step(registers, rule, memory);
        let is_guess = rule.has(RuleKind::FrameChain);
        step.unwrap_or(Step::Cut(if is_guess { Cut::NoUnwindData } else { Cut::UnreadableStack }))
    }

    /// `None` if memory could not be read.
    #[inline(always)]
    fn try_step(
        self,
        registers: &mut Registers,
        rule: Rule,
        memory: &mut impl Memory,
    ) -> Option<Step> {
        let sp = registers.sp;
        let cfa = match rule {
            _ if rule.is_plain() => registers.general(rule.register()).wrapping_add(rule.offset()),
            _ if rule.has(RuleKind::FrameChain) => {
                if registers.fp.wrapping_sub(sp) > MAX_GUESSED_FRAME_BYTES {
                    return None;
                }
                registers.fp.wrapping_add(16)
            }
            _ if rule.has(RuleKind::Root) => return Some(Step::Root),
            _ if rule.has(RuleKind::Unknown) => return Some(Step::Cut(Cut::NoUnwindData)),
            _ if rule.has(RuleKind::Signal) => return self.leave_signal_frame(registers, memory),
            _ if rule.has(RuleKind::BeforeEntry) => {
                registers.pc = registers.pc.wrapping_add(1);
                return Some(Step::Moved);
            }
            _ if rule.has(RuleKind::BackChain) && self.is(Arch::Ppc64) => {
                // POWER's ABI makes every frame keep the chain, and ends it with a null.
                let cfa = memory.stack(sp)?;
                if cfa == 0 {
                    return Some(Step::Root);
                }
                cfa
            }
            _ if rule.has(RuleKind::LargeFrame) => sp.wrapping_add(rule.large_offset()),
            _ if rule.has(RuleKind::GoCgoCall) => self.cgo_call_cfa(sp, rule, memory)?,
            _ => {
                let value = self.value(registers, rule.register(), memory)?;
                if rule.has(RuleKind::ReturnInRegister) {
                    return Some(self.enter(registers, sp.wrapping_add(rule.offset()), value));
                } else if rule.has(RuleKind::Offset) || rule.has(RuleKind::GoInjected) {
                    value.wrapping_add(rule.offset())
                } else if rule.has(RuleKind::GoSystemStack) || rule.has(RuleKind::GoMoreStack) {
                    let thread = memory.word(value.wrapping_add(go::THREAD))?;
                    let Some(goroutine) = go::running_on(thread, memory) else {
                        // A preempted goroutine has been put aside, and the scheduler runs.
                        memory.word(thread.wrapping_add(go::CURRENT))?;
                        return rule.has(RuleKind::GoMoreStack).then_some(Step::Root);
                    };
                    registers.sp = memory.word(goroutine.address.wrapping_add(go::SAVED_SP))?;
                    if rule.has(RuleKind::GoMoreStack) {
                        // The caller is in its prologue, so the link register still counts.
                        let pc = memory.word(goroutine.address.wrapping_add(go::SAVED_PC))?;
                        registers.extra = memory.word(goroutine.saved_link)?;
                        (registers.pc, registers.has_called) = (pc.checked_sub(1)?, 0);
                        return Some(Step::Caller);
                    }
                    registers.sp.wrapping_add(rule.offset())
                } else {
                    let is_indexed = rule.has(RuleKind::Indexed);
                    let base = if is_indexed { sp.wrapping_add(value << 3) } else { value };
                    memory.word(base.wrapping_add(rule.displacement()))?.wrapping_add(rule.addend())
                }
            }
        };
        self.leave_frame(registers, rule, cfa, memory)
    }

    /// Restores the caller's registers from the frame that ends at `cfa`.
    #[inline(always)]
    fn leave_frame(
        self,
        registers: &mut Registers,
        rule: Rule,
        cfa: u64,
        memory: &mut impl Memory,
    ) -> Option<Step> {
        let sp = registers.sp;
        // Only an interrupted function can have no frame. A CFA below `sp` is on another stack.
        if !cfa.is_multiple_of(8) || (cfa == sp && registers.has_called != 0) {
            return None;
        }
        let top = if rule.has(RuleKind::Realigned) { registers.fp.wrapping_add(16) } else { cfa };
        // An epilogue's rule still names the slots that it has popped; those registers are restored.
        let is_saved = |words: u64| words != 0 && words.wrapping_mul(8) <= top.wrapping_sub(sp);
        let (mut fp_words, slots) = (rule.fp_slot(), rule.other_slots());
        if fp_words == LOST_FP {
            registers.fp = 0;
        } else if fp_words != 0 {
            if !self.is(Arch::X86_64) {
                fp_words = (fp_words + slots).wrapping_sub(FP_BIAS);
            }
            if is_saved(fp_words) {
                registers.fp = memory.stack(top.wrapping_sub(fp_words.wrapping_mul(8)))?;
            }
        }
        let return_address = if self.is(Arch::X86_64) {
            if slots != 0 {
                let index = opaque(registers.save_count as usize) % KEPT_SAVES;
                registers.saves[index] = top << SLOT_BITS | slots;
                registers.save_count = registers.save_count.wrapping_add(1);
            }
            memory.stack(cfa.wrapping_sub(8))?
        } else if rule.has(RuleKind::BackChain) {
            memory.stack(cfa.wrapping_add(16))?
        } else if is_saved(slots) {
            memory.stack(cfa.wrapping_sub(8 * slots))?
        } else if registers.has_called == 0 {
            // The link register is the return address only until the function calls another.
            registers.extra
        } else {
            return Some(Step::Cut(Cut::NoUnwindData));
        };
        if rule.has(RuleKind::GoInjected) {
            (registers.pc, registers.sp, registers.has_called) = (return_address, cfa, 0);
            if !self.is(Arch::X86_64) {
                // The handler has pushed the link register of the interrupted code.
                (registers.extra, registers.sp) = (memory.word(cfa)?, cfa.wrapping_add(16));
            }
            return Some(Step::Caller);
        }
        Some(self.enter(registers, cfa, return_address))
    }

    #[inline(always)]
    fn enter(self, registers: &mut Registers, cfa: u64, return_address: u64) -> Step {
        // A return address can belong to the next function, so step back into the call.
        let Some(pc) = (return_address & self.address_mask).checked_sub(1) else {
            // Only POWER's ABI marks a root so. Elsewhere a wrong rule finds a zero just as well.
            return if self.is(Arch::Ppc64) { Step::Root } else { Step::Cut(Cut::NoUnwindData) };
        };
        (registers.pc, registers.sp, registers.has_called) = (pc, cfa, 1);
        Step::Caller
    }

    /// The value that `register` has in the current frame.
    #[inline(always)]
    fn value(
        self,
        registers: &mut Registers,
        register: Register,
        memory: &mut impl Memory,
    ) -> Option<u64> {
        let field = u64::from(register.0).wrapping_sub(Register::EXTRA.0.into());
        if self.is(Arch::X86_64) && field < 5 {
            // The outermost callee that saved the register has this frame's value.
            for age in 1..=KEPT_SAVES as u64 {
                let Some(index) = registers.save_count.checked_sub(age) else { break };
                let save = registers.saves[opaque(index as usize) % KEPT_SAVES];
                match save >> (3 * field) & 7 {
                    0 => {}
                    LOST_SLOT => return None,
                    slot => return memory.word((save >> SLOT_BITS).wrapping_sub(8 * slot + 8)),
                }
            }
            if registers.save_count > KEPT_SAVES as u64 {
                return None;
            }
        }
        Some(*registers.general(register))
    }

    /// A callback can move the goroutine's stack, so `asmcgocall` keeps its depth in that stack.
    /// Without a goroutine it keeps the stack pointer itself.
    #[inline(always)]
    fn cgo_call_cfa(self, sp: u64, rule: Rule, memory: &mut impl Memory) -> Option<u64> {
        let slot = sp.wrapping_add(rule.displacement());
        let next = if self.is(Arch::X86_64) { slot.wrapping_sub(8) } else { slot.wrapping_add(8) };
        let (goroutine, depth) = (memory.word(slot)?, memory.word(next)?);
        let old_sp = match goroutine {
            0 => depth,
            _ => memory.word(goroutine.wrapping_add(go::STACK_HIGH))?.wrapping_sub(depth),
        };
        Some(old_sp.wrapping_add(rule.addend()))
    }

    /// Takes the registers from the kernel's signal frame.
    #[inline(always)]
    fn leave_signal_frame(
        self,
        registers: &mut Registers,
        memory: &mut impl Memory,
    ) -> Option<Step> {
        // The offsets of fp, extra, sp and pc: in x86's `ucontext`, and behind Arm's `siginfo`.
        let [fp, extra, sp, pc] =
            if self.is(Arch::X86_64) { [120, 128, 160, 168] } else { [544, 552, 560, 568] };
        let frame = registers.sp;
        registers.fp = memory.word(frame.wrapping_add(fp))?;
        registers.extra = memory.word(frame.wrapping_add(extra))?;
        registers.sp = memory.word(frame.wrapping_add(sp))?;
        registers.pc = memory.word(frame.wrapping_add(pc))?;
        // The other registers were the handler's. A rule that needs one now finds no stack there.
        for other in &mut registers.others {
            *other = opaque(0) as u64;
        }
        (registers.has_called, registers.save_count) = (0, 0);
        Some(Step::Caller)
    }
}
