//! Turns a sample's callchain into call sites, and finishes the walks that its source could not.

use rperf_common::unwind::Cut;

use super::locate::Thread;
use super::{CallSite, Frame, Host, Ingest};
use crate::sources::{Address, Sample, UserStack};
use crate::unwind;

/// The samples of threads on different CPUs take turns, so each has a slot by its id.
const SLOTS: usize = 251;

/// A thread's last stack. Its next one shares most of the outer frames.
#[derive(Default)]
struct LastStack {
    /// What decides the meaning of its addresses: the process, the version of its mappings, and
    /// for samples that are older than that version, their time.
    meaning: (u32, u64, u64),
    /// Outermost first, each with the index of its call site.
    frames: Vec<(Address, u32)>,
}

pub struct Callchains {
    last: Box<[LastStack]>,
    /// The slots that hold a stack.
    used: Vec<usize>,
    /// Room for the sample at hand.
    addresses: Vec<Address>,
    walked: Vec<u64>,
}

impl Default for Callchains {
    fn default() -> Self {
        let last = std::iter::repeat_with(LastStack::default).take(SLOTS).collect();
        Self { last, used: Vec::new(), addresses: Vec::new(), walked: Vec::new() }
    }
}

impl Callchains {
    /// Call when a batch ends, or when the kernel's addresses change their meaning.
    pub fn forget(&mut self) {
        self.used.drain(..).for_each(|slot| self.last[slot].frames.clear());
    }
}

impl<H: Host> Ingest<H> {
    /// The index of the sample's innermost call site.
    #[inline]
    pub(super) fn callers(&mut self, thread: &mut Thread, sample: &Sample) -> Option<u32> {
        if sample.callchain.is_empty() && sample.user_stack.is_none() {
            return None;
        }
        let last_true = self.last_true_frame(thread, sample);
        if last_true.is_none() && sample.user_stack.is_none() {
            return self.add_call_sites(thread, sample.callchain);
        }
        let mut addresses = std::mem::take(&mut self.callchains.addresses);
        addresses.clear();
        addresses.extend(&sample.callchain[..last_true.unwrap_or(sample.callchain.len())]);
        match sample.user_stack.filter(|_| last_true.is_none()) {
            Some(stack) => self.finish_walk(thread, stack, &mut addresses),
            None => addresses.push(Address::Cut(Cut::ReplacedCode)),
        }
        let callers = self.add_call_sites(thread, &addresses);
        self.callchains.addresses = addresses;
        callers
    }

    /// The BPF program walks by a table of mappings that may be out of date. This is the depth of
    /// the first frame in code that was mapped later: those beyond came from another file's rules.
    #[inline]
    fn last_true_frame(&mut self, thread: &mut Thread, sample: &Sample) -> Option<usize> {
        let walked_at = sample.walked_at;
        if walked_at == 0 || self.view(thread).space.changed_at() <= walked_at {
            return None;
        }
        let stepped_from = 1 + sample.callchain.len() - usize::from(sample.user_stack.is_some());
        let mut frames = [&sample.ip].into_iter().chain(sample.callchain).take(stepped_from);
        frames.position(|frame| {
            let &Address::User(address) = frame else { return false };
            self.mapping(thread, address).is_some_and(|(mapping, _)| mapping.since > walked_at)
        })
    }

    fn finish_walk(&mut self, thread: &mut Thread, stack: UserStack, addresses: &mut Vec<Address>) {
        let UserStack { target, registers, bytes } = stack;
        // The walker counts the frames so far against its limit.
        let (mut walked, known) =
            (std::mem::take(&mut self.callchains.walked), addresses.len() + 1);
        walked.clear();
        walked.resize(known, registers.pc);
        unwind::walk(target, registers, bytes, &mut walked, |address| {
            let (mapping, module) = self.mapping(thread, address)?;
            if mapping.is_generated() {
                return Some(target.chain_rule());
            }
            let (rules, offset) = (module.rules(), mapping.offset_of(address));
            self.rule_feed.iter_mut().for_each(|feed| feed.share_page(rules, offset));
            Some(rules.rule(offset))
        });
        // The walk may have corrected the address of the frame that it began in.
        if let Some(last) = addresses.last_mut().filter(|_| walked[known - 1] != registers.pc) {
            *last = Address::User(walked[known - 1]);
        }
        addresses.extend(walked[known..].iter().map(|&address| Address::walked(address)));
        let (pid, image, time) = (thread.id.pid, thread.image, thread.span.last);
        let view = self.view(thread);
        if let Some((feed, image)) = self.rule_feed.as_mut().zip(image)
            && !view.is_in_gap
            && self.processes.at(pid, time).until.is_none()
        {
            feed.share_process(pid, image, &view.space, &walked[known - 1..]);
        }
        self.callchains.walked = walked;
    }

    /// `callchain` is innermost first.
    #[inline]
    fn add_call_sites(&mut self, thread: &mut Thread, callchain: &[Address]) -> Option<u32> {
        let (pid, span, slot) = (thread.id.pid, thread.span, thread.id.tid as usize % SLOTS);
        // The outermost frame tells whether there is any user code to look up.
        let meaning = match callchain.last()? {
            Address::Kernel(_) => (0, 0, 0),
            _ => {
                let space = &self.view(thread).space;
                (pid, space.version(), if space.changed_at() > span.first { span.first } else { 0 })
            }
        };
        let mut last = std::mem::take(&mut self.callchains.last[slot]);
        if last.frames.is_empty() {
            self.callchains.used.push(slot);
        }
        let pairs = callchain.iter().rev().zip(&last.frames);
        let shared = pairs.take_while(|(address, (known, _))| *address == known).count();
        last.frames.truncate(if last.meaning == meaning { shared } else { 0 });
        last.meaning = meaning;

        let mut callers = last.frames.last().map(|(_, index)| *index);
        for &address in callchain.iter().rev().skip(last.frames.len()) {
            let site = match H::IS_LIVE {
                // A walk that leaves all known code has gone astray, so what lies beyond is void.
                true => self.locate(thread, address).map_or(
                    CallSite { frame: Frame::Cut(Cut::UnknownCode), callers: None },
                    |frame| CallSite { frame, callers },
                ),
                false => CallSite { frame: self.locate_or_unknown(thread, address), callers },
            };
            let index = self.batch.call_sites.len() as u32;
            self.batch.call_sites.push(site);
            last.frames.push((address, index));
            callers = Some(index);
        }
        self.callchains.last[slot] = last;
        callers
    }
}
