//! Turns the log's stacks into frames of the profile, and finishes the walks that the kernel could not.

use rperf_common::config::Arch;
use rperf_common::fold_log::Stack;
use rperf_common::unwind::{Cut, Method, Registers, Target};

use super::locator::{Locator, Thread, is_kernel};
use super::rule_feed::RuleFeed;
use crate::normalise::CallerChain;
use crate::profile::{Callers, Profile};
use crate::unwind;

/// The walker's target on this machine.
pub fn own_target(arch: Arch) -> Target {
    // Arm signs the bits above its addresses, whose width is the kernel's choice. The stack is at their top.
    let on_stack = std::ptr::from_ref(&arch) as u64;
    let mask = if arch == Arch::Arm64 { on_stack.next_power_of_two() - 1 } else { u64::MAX };
    Target { address_mask: mask, ..unwind::target(arch) }
}

/// On some kernels, reading user memory from an interrupt can hang the machine.
pub fn can_read_user_memory() -> bool {
    let system = rustix::system::uname();
    is_safe_kernel(&system.release().to_string_lossy(), &system.version().to_string_lossy())
}

fn is_safe_kernel(release: &str, version: &str) -> bool {
    // Debian's release says 6.1.0 whatever it is; the true number is in its version.
    let release = version.split_once("Debian ").map_or(release, |(_, number)| number);
    let numbers: Vec<u32> =
        release.split(['.', '-', '+', ' ']).map_while(|number| number.parse().ok()).collect();
    !matches!(numbers[..], [5, 19, ..] | [6, 0 | 2, ..] | [6, 1, ..=35, ..] | [6, 3, ..=9, ..])
}

pub struct Stacks {
    target: Target,
    method: Method,
    /// Only with [`Method::Rules`].
    pub feed: Option<RuleFeed>,
    addresses: Vec<u64>,
    chain: CallerChain,
}

impl Stacks {
    pub fn new(target: Target, method: Method, feed: Option<RuleFeed>) -> Self {
        Self { target, method, feed, addresses: Vec::new(), chain: CallerChain::default() }
    }

    /// Call before the stacks of another context.
    pub fn switch_thread(&mut self) {
        self.chain.forget();
    }

    pub fn callers(
        &mut self,
        stack: Stack,
        thread: &mut Thread,
        locator: &mut Locator,
        profile: &mut Profile,
    ) -> Callers {
        self.addresses.clear();
        self.addresses.extend(stack.addresses);
        let kernel_frames =
            self.addresses.iter().take_while(|&&address| is_kernel(address)).count();
        // The kernel's own walks give return addresses, except where the code was interrupted.
        let from_helper =
            if self.method == Method::KernelHelper { self.addresses.len() } else { kernel_frames };
        (1..from_helper)
            .filter(|&index| index != kernel_frames)
            .for_each(|index| self.addresses[index] = self.addresses[index].saturating_sub(1));

        if let Some(last_true) = first_stale(&stack, kernel_frames, thread, locator) {
            self.addresses.splice(last_true + 1.., [Cut::ReplacedCode.mark()]);
        } else if let Some((registers, words)) = stack.unfinished {
            self.finish(*registers, words, thread, locator);
        }
        let call_sites = self.addresses.get(1..).unwrap_or_default();
        self.chain.callers(call_sites, profile, |address, profile| {
            if Cut::from_mark(address).is_some() {
                None
            } else {
                locator.locate(thread, address, profile)
            }
        })
    }

    fn finish(
        &mut self,
        registers: Registers,
        words: &[u64],
        thread: &mut Thread,
        locator: &mut Locator,
    ) {
        let (target, seen, walked) = (self.target, thread.seen, self.addresses.len());
        let Some(feed) = &mut self.feed else { return };
        let bytes =
            bytemuck::cast_slice(words).get(registers.sp as usize % 8..).unwrap_or_default();
        unwind::walk(target, registers, bytes, &mut self.addresses, |address| {
            let (mapping, code) = locator.mapping(thread, address)?;
            if !mapping.is_generated() {
                feed.share_page(code.rules(), mapping.offset_of(address));
            }
            Some(mapping.rule(code, address, target))
        });
        let space = &locator.space(thread).0;
        let missed = [registers.pc].into_iter().chain(self.addresses[walked..].iter().copied());
        if !feed.covers(seen, missed.filter(|&address| space.find(address).is_some()))
            && locator.tracker.is_current(seen)
        {
            feed.share_process(seen, space);
        }
    }
}

/// The first frame in code that was mapped after the walk's table was made. The kernel notices
/// that itself unless it was done on another CPU; the frames beyond came from another file's rules.
fn first_stale(
    stack: &Stack,
    kernel_frames: usize,
    thread: &mut Thread,
    locator: &mut Locator,
) -> Option<usize> {
    if stack.table_time == 0 || locator.space(thread).0.changed_at() <= stack.table_time {
        return None;
    }
    let stepped_from = stack.addresses.len().saturating_sub(stack.unfinished.is_some().into());
    (kernel_frames..stepped_from).find(|&index| {
        let mapping = locator.mapping(thread, stack.addresses[index]);
        mapping
            .is_some_and(|(mapping, _)| mapping.since > stack.table_time && !mapping.is_generated())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_the_kernels_that_can_hang() {
        assert!(!is_safe_kernel(
            "6.1.0-9-amd64",
            "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)"
        ));
        assert!(is_safe_kernel(
            "6.1.0-37-amd64",
            "#1 SMP PREEMPT_DYNAMIC Debian 6.1.140-1 (2025-05-22)"
        ));
        assert_eq!(
            ["6.2.0-39", "6.3.9", "6.3.10", "6.12.3+"].map(|release| is_safe_kernel(release, "#1")),
            [false, false, true, true]
        );
    }
}
