//! The sampler that counts whole call stacks.

mod unfinished;
mod user_memory;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_USER_STACK;
use aya_ebpf::helpers::generated::bpf_get_stack;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use rperf_common::config::Arch;
use rperf_common::fold_log::{Log, MAX_FRAMES, StackDraft};
use rperf_common::unwind::cache::{GeneratedRule, RuleCache};
use rperf_common::unwind::{Cut, Method, Register, Rule, RuleKind, Scratch, Step, Target};
use rperf_common::verifier::{bpf_loop, opaque};

use self::user_memory::{UserMemory, read_word};
use crate::maps::{RULES, SCRATCH};
use crate::sample_data::sampled_address;
use crate::sampler::{Sample, sample};
use crate::task::Task;
use crate::{branches, loads, registers};

const KERNEL_FRAMES: usize = 96;
/// The kernel's own walk gives no more by default.
const HELPER_USER_FRAMES: usize = 127;

/// [`Scratch::ending`] is one of these, or the mark of a [`Cut`].
const WHOLE: u64 = 0;
const MISSED: u64 = u64::MAX;

#[perf_event]
fn rperf_stack(context: PerfEventContext) -> u32 {
    sample(&context, count)
}

#[inline(always)]
fn uses(method: Method) -> bool {
    config!(unwind_method) == method as u64
}

#[inline(always)]
fn count(sample: &Sample, log: &mut Log) -> Option<()> {
    // SAFETY: the loader sized the map's values for a `Scratch`, and this one is this CPU's alone.
    let scratch = unsafe { &mut *SCRATCH.get_ptr_mut(sample.slot)?.cast::<Scratch>() };
    let ids = log.task_of(sample.thread)?;
    if config!(attaches_branches) != 0 {
        branches::attach(sample, log)?;
    } else if config!(attaches_loads) != 0 {
        loads::attach(sample, log)?;
    }
    let draft = log.draft_stack()?;
    let interrupted = registers::instruction_pointer(sample.context);
    let (sampled, is_in_kernel) = (sampled_address(sample.context), interrupted >> 63 != 0);
    // The stack tells nothing of an instruction on the other side of a system call.
    let leaf = if (sampled ^ interrupted) >> 63 == 0 { sampled } else { interrupted };
    draft.table_time = 0;
    (scratch.depth, scratch.hash, scratch.ending) = (0, leaf, WHOLE);
    if is_in_kernel {
        scratch.depth =
            helper_stack(sample.context, &mut draft.addresses[..KERNEL_FRAMES], 0).max(1);
    }

    let task = Task::current();
    if task.has_user_code() {
        if uses(Method::KernelHelper) {
            let start = opaque(scratch.depth as usize).min(KERNEL_FRAMES);
            // SAFETY: `start` is at most `KERNEL_FRAMES`.
            let rest =
                unsafe { draft.addresses.get_unchecked_mut(start..start + HELPER_USER_FRAMES) };
            scratch.depth += helper_stack(sample.context, rest, BPF_F_USER_STACK.into());
            scratch.ending = Cut::FramePointers.mark();
        } else if registers::are_unsaved(sample.context, task) {
            scratch.ending = Cut::UnreadableStack.mark();
        } else {
            registers::of_user(task, &mut scratch.registers);
            // SAFETY: with rules in use, the loader sized the map's value for a `RuleCache`.
            let cache = RULES
                .get_ptr(0)
                .filter(|_| uses(Method::Rules))
                .map(|cache| unsafe { &*cache.cast::<RuleCache>() });
            // The table may be out of date. User space knows, and cuts the stack at replaced code.
            let table = cache.and_then(|cache| cache.process(ids.pid, ids.image));
            match table {
                None if uses(Method::Rules) => {
                    push(scratch, draft, scratch.registers.pc);
                    scratch.ending = MISSED;
                }
                _ => {
                    if let Some(table) = table {
                        (scratch.table, draft.table_time) = (table, table.time);
                    }
                    walk(scratch, draft);
                }
            }
        }
    }
    // With precise events, the sampled instruction is not the interrupted one.
    draft.addresses[0] = leaf;
    scratch.depth = scratch.depth.max(1);

    observe!(
        sample.context,
        "a walk ended with {} (0 whole, -1 no rule yet)",
        scratch.ending as i64
    );
    if scratch.ending == MISSED {
        // A task outside rperf's PID namespace has no mappings that rperf could know.
        if ids.pid != 0 && unfinished::send(sample, log, scratch, task).is_some() {
            return Some(());
        }
        scratch.ending = if ids.pid == 0 { Cut::UnknownCode } else { Cut::NoRoom }.mark();
    }
    if scratch.ending != WHOLE {
        push(scratch, log.draft_stack()?, scratch.ending);
    }
    if config!(attaches_branches) | config!(attaches_loads) != 0 {
        return log.append_stack(sample.thread, scratch.depth as usize, 0, sample.period);
    }
    log.fold_stack(sample.thread, scratch.depth as usize, scratch.hash, sample.period)
}

/// Gives the number of addresses.
#[inline(always)]
fn helper_stack(context: &PerfEventContext, addresses: &mut [u64], flags: u64) -> u64 {
    /// Numbers from here up are `PERF_CONTEXT_*` marks.
    const FIRST_MARK: u64 = -4095_i64 as u64;
    const SKIP_ONE: u64 = 1;
    let (buffer, size) = (addresses.as_mut_ptr(), size_of_val(addresses) as u32);
    // SAFETY: the size is that of the buffer, which is not empty.
    let bytes = unsafe {
        let get = |flags| bpf_get_stack(context.as_ptr(), buffer.cast(), size, flags);
        let bytes = get(flags);
        // A precise event's chain was made for perf's ring, and begins with a mark.
        if buffer.read_volatile() >= FIRST_MARK { get(flags | SKIP_ONE) } else { bytes }
    };
    observe!(context, "bpf_get_stack returned {} (1 for any frames)", bytes.min(1));
    bytes.max(0) as u64 / 8
}

#[inline(always)]
fn push(scratch: &mut Scratch, draft: &mut StackDraft, address: u64) {
    draft.addresses[opaque(scratch.depth as usize) % MAX_FRAMES] = address;
    scratch.depth += 1;
    scratch.hash = scratch.hash.rotate_left(7).wrapping_add(address);
}

#[inline(always)]
fn target() -> Target {
    Target { arch: config!(arch), address_mask: config!(address_mask) }
}

#[inline(always)]
fn walk(scratch: &mut Scratch, draft: &mut StackDraft) {
    (scratch.window.bytes, scratch.ending) = (0, Cut::TooDeep.mark());
    bpf_loop((MAX_FRAMES - 1).saturating_sub(scratch.depth as usize), move |_| {
        let address = scratch.registers.pc;
        push(scratch, draft, address);
        let mut rule = Some(target().chain_rule());
        if uses(Method::Rules) {
            rule = scratch.recent.get_or(&scratch.table, address, || {
                // SAFETY: with rules in use, the loader sized the map's value for a `RuleCache`.
                let cache = unsafe { &*RULES.get_ptr(0)?.cast::<RuleCache>() };
                cache.rule(&scratch.table, address, GeneratedCode)
            });
        }
        let Some(rule) = rule else {
            scratch.ending = MISSED;
            return false;
        };
        match target().step(&mut scratch.registers, rule, &mut UserMemory(&mut scratch.window)) {
            Step::Caller => return true,
            Step::Moved => {
                scratch.depth -= 1;
                return true;
            }
            Step::Root => scratch.ending = WHOLE,
            Step::Cut(_) if !uses(Method::Rules) => scratch.ending = Cut::FramePointers.mark(),
            Step::Cut(reason) => scratch.ending = reason.mark(),
        }
        false
    });
}

struct GeneratedCode;

impl GeneratedRule for GeneratedCode {
    /// Generated code is taken to keep frame pointers, unless the instructions after its call show
    /// that it does not, as in the trampolines of `python -X perf`.
    #[inline(always)]
    fn at(self, address: u64) -> Rule {
        // The last byte of `call *%rcx`, then `add $8, %rsp` and `ret`.
        const TRAMPOLINE: u64 = u64::from_le_bytes([0xd1, 0x48, 0x83, 0xc4, 8, 0xc3, 0, 0]);
        let is_trampoline = config!(arch) == Arch::X86_64 as u64
            && read_word(address).is_some_and(|code| code << 16 == TRAMPOLINE << 16);
        if is_trampoline {
            const { Rule::new(RuleKind::Offset, Register::SP, 16) }
        } else {
            target().chain_rule()
        }
    }
}
