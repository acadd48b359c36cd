//! Places the two ends of a branch, and finds who had called its source when it was taken.

use rperf_common::branch::{self, BranchType, COUNTERS, Entry, Flags};
use rperf_common::fold_log::MIX;
use rperf_common::unwind::Cut;

use super::locate::Thread;
use super::{CallSite, ExtraKey, Frame, Host, Ingest, Payload};
use crate::profile::{BranchStats, Count, Extras};
use crate::sources::{Address, BranchFilter, Sample};

/// A call site lies inside its instruction, which is at most so long.
const LONGEST_CALL: u64 = 15;

#[derive(Clone, Copy)]
pub(super) struct Located {
    from: Address,
    source: Frame,
    target: Frame,
    branch_type: BranchType,
    flags: Flags,
}

/// The callers at some moment, as an index into the batch's call sites. `None` if they are not known.
type Known = Option<Option<u32>>;

/// Where a thread's branch is among the batch's extras. A [`Thread`] does not outlive its batch.
#[derive(Clone, Copy, Default)]
struct Counted {
    thread: u64,
    entry: Entry,
    branch_type: BranchType,
    index: usize,
}

/// The branches that were counted last. It takes no memory until there is one.
#[derive(Default)]
pub(super) struct Recent(Vec<Counted>);

impl Recent {
    #[inline]
    fn slot(&mut self, [from, to, flags]: Entry) -> &mut Counted {
        const BITS: u32 = 12;
        self.0.resize(1 << BITS, Counted::default());
        let hash = (from ^ to.rotate_left(21) ^ flags.rotate_left(9)).wrapping_mul(MIX);
        &mut self.0[(hash >> (64 - BITS)) as usize]
    }
}

impl<H: Host> Ingest<H> {
    pub(super) fn branch_stats(&mut self, thread: &Thread) -> &mut BranchStats {
        let labels = &self.batch.labels[thread.labels as usize];
        self.batch.branch_stats.entry((labels.event, labels.core_type)).or_default()
    }

    /// A branch's addresses come without their modes. A 32-bit kernel lies in the upper half of
    /// the first 4 GiB.
    #[inline]
    fn guess_mode(&mut self, thread: &mut Thread, address: u64) -> Address {
        match address >> 31 == 1 && self.mapping(thread, address).is_none() {
            true => Address::Kernel(address),
            false => Address::by_half(address),
        }
    }

    /// Also gives a type to `samples` such branches that were counted without one.
    #[inline]
    pub(super) fn locate_branch(
        &mut self,
        thread: &mut Thread,
        [from, to, flags]: Entry,
        samples: u64,
    ) -> Located {
        let ends = [from, to].map(|address| self.guess_mode(thread, address));
        let [source, target] = ends.map(|address| self.locate_or_unknown(thread, address));
        let mut branch_type = Flags(flags).branch_type();
        if branch_type == BranchType::UNKNOWN {
            branch_type = self.decode_type(thread, ends[0]).unwrap_or_default();
            if branch_type != BranchType::UNKNOWN {
                self.branch_stats(thread).retype(branch_type, from, to, samples);
            }
        }
        Located { from: ends[0], source, target, branch_type, flags: Flags(flags) }
    }

    #[inline]
    fn decode_type(&mut self, thread: &mut Thread, address: Address) -> Option<BranchType> {
        match address {
            Address::User(address) => {
                let (mapping, module) = self.mapping(thread, address)?;
                Some(module.branch_type_at(mapping.offset_of(address)))
            }
            Address::Kernel(address) => {
                let decode = || self.host.kernel_branch_type(address).unwrap_or_default();
                Some(*self.kernel_branch_types.entry(address).or_insert_with(decode))
            }
            _ => None,
        }
    }

    /// Gives its index among the batch's extras.
    #[inline]
    pub(super) fn add_branch(
        &mut self,
        thread: &Thread,
        Located { source, target, branch_type, flags, .. }: Located,
        callers: Option<u32>,
        samples: u64,
    ) -> usize {
        let payload = Payload::Branch { source, branch_type, flags };
        let key = ExtraKey { labels: thread.labels, callers, leaf: target, payload };
        let entry = self.batch.extras.entry(key);
        let index = entry.index();
        *entry.or_default() += Count { samples, period: samples };
        index
    }

    /// Counts one branch without callers. A loop takes the same few again and again.
    #[inline]
    fn add_plain_branch(&mut self, thread: &mut Thread, entry @ [from, to, flags]: Entry) {
        let known = self.recent_branches.slot(entry);
        if (known.thread, known.entry) == (thread.serial, entry) {
            let branch_type = known.branch_type;
            self.batch.extras[known.index] += Count { samples: 1, period: 1 };
            if branch_type != Flags(flags).branch_type() {
                self.branch_stats(thread).retype(branch_type, from, to, 1);
            }
            return;
        }
        let branch = self.locate_branch(thread, entry, 1);
        let index = self.add_branch(thread, branch, None, 1);
        *self.recent_branches.slot(entry) =
            Counted { thread: thread.serial, entry, branch_type: branch.branch_type, index };
    }

    /// `callers` are the sample's. They hold for the newest branch's target, and undoing each call
    /// and return from there gives those of the older branches.
    pub(super) fn add_branch_stack(
        &mut self,
        thread: &mut Thread,
        (sample, callers): (&Sample, Option<u32>),
        entries: &[Entry],
        filter: BranchFilter,
    ) {
        let mut counts = [0; COUNTERS];
        entries.iter().for_each(|&entry| branch::classify(entry, |counter| counts[counter] += 1));
        self.branch_stats(thread).add(counts);

        let (mut user, mut kernel) = match sample.ip {
            _ if !filter.has_all_calls() => (None, None),
            Address::Kernel(_) => (self.user_callers(sample, callers), Some(callers)),
            _ => (Some(callers), None),
        };
        let mut cut = None;
        let Extras { cycles, ranges, .. } = self.detail.extras;
        let mask = Flags::mask(cycles, ranges && filter.has_all_branches());
        for entry in branch::with_ranges(entries, mask) {
            if callers.is_none() {
                self.add_plain_branch(thread, entry);
                continue;
            }
            let branch = self.locate_branch(thread, entry, 1);
            let known = match branch.from {
                Address::User(_) => {
                    // An earlier visit to the kernel had other callers.
                    kernel = None;
                    &mut user
                }
                _ => &mut kernel,
            };
            let is_across_modes = (entry[0] ^ entry[1]) >> 63 != 0;
            if !is_across_modes {
                *known = known.and_then(|after| self.callers_before(branch, after));
            }
            let unknown = CallSite { frame: Frame::Cut(Cut::UnknownCalls), callers: None };
            let callers =
                known.unwrap_or_else(|| Some(*cut.get_or_insert_with(|| self.add_site(unknown))));
            self.add_branch(thread, branch, callers, 1);
        }
    }

    /// The callers of the user code that the kernel had interrupted.
    fn user_callers(&self, sample: &Sample, mut callers: Option<u32>) -> Known {
        let in_kernel = sample.callchain.iter().take_while(|it| matches!(it, Address::Kernel(_)));
        for _ in 0..=in_kernel.count() {
            let site = &self.batch.call_sites[callers? as usize];
            callers = matches!(site.frame, Frame::Code { .. }).then_some(site.callers)?;
        }
        Some(callers)
    }

    fn callers_before(&mut self, branch: Located, after: Option<u32>) -> Known {
        match (branch.branch_type, branch.source, branch.target) {
            (BranchType::CALL | BranchType::IND_CALL | BranchType::COND_CALL, source, _) => {
                let site = &self.batch.call_sites[after? as usize];
                is_within_call(site.frame, source).then_some(site.callers)
            }
            (BranchType::RET | BranchType::COND_RET, _, Frame::Code { module, offset }) => {
                let frame = Frame::Code { module, offset: offset.saturating_sub(1) };
                Some(Some(self.add_site(CallSite { frame, callers: after })))
            }
            (BranchType::UNKNOWN, ..) => None,
            _ => Some(after),
        }
    }

    fn add_site(&mut self, site: CallSite) -> u32 {
        self.batch.call_sites.push(site);
        self.batch.call_sites.len() as u32 - 1
    }
}

fn is_within_call(site: Frame, call: Frame) -> bool {
    let (Frame::Code { module, offset }, Frame::Code { module: same, offset: start }) =
        (site, call)
    else {
        return false;
    };
    module == same && offset.wrapping_sub(start) < LONGEST_CALL
}
