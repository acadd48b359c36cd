//! Turns a sample's addresses into locations of the profile.

use std::rc::Rc;

use perf_event_open_sys::bindings as abi;
use rperf_common::unwind::Cut;

use super::Attr;
use super::binaries::Binaries;
use super::features::Features;
use super::kernel::Kernel;
use super::record::Mode;
use super::sample::Sample;
use super::threads::Space;
use crate::normalise::{CallerChain, Code, CodeInfo};
use crate::profile::{Callers, Id, Location, Precision, Profile, UNKNOWN};
use crate::unwind;
use rperf_common::config::Arch;

const RECENT_BITS: u32 = 15;
const CHAINS: usize = 251;

/// An address with all that decides what code is there.
#[derive(Clone, Copy, Default, PartialEq)]
struct Site {
    address: u64,
    /// `None` where the stack is cut.
    mode: Option<Mode>,
    version: u64,
}

#[derive(Clone, Copy)]
struct Recent {
    address: u64,
    /// The version of the space that it was looked up in.
    version: u64,
    location: Id<Location>,
}

pub struct Locator<'a> {
    pub kernel: Kernel,
    pub binaries: Binaries<'a>,
    precision: Precision,
    unknown: Rc<Code>,
    /// Most addresses, and nearly all return addresses, were seen a moment ago.
    recent: Box<[Recent]>,
    /// The last stack's call sites, innermost first.
    sites: Vec<Site>,
    /// By thread id, as the samples of threads on different CPUs take turns.
    chains: Vec<CallerChain<Site>>,
}

/// What a sample's addresses are looked up in.
pub struct Scene<'a> {
    pub space: &'a Space,
    pub features: &'a Features,
    pub profile: &'a mut Profile,
}

impl<'a> Locator<'a> {
    pub fn new(binaries: Binaries<'a>, precision: Precision) -> Self {
        let vacant = Recent { address: 0, version: u64::MAX, location: Id::from_index(0) };
        Self {
            kernel: Kernel::default(),
            binaries,
            precision,
            unknown: Code::nameless(CodeInfo::named(UNKNOWN)),
            recent: vec![vacant; 1 << RECENT_BITS].into(),
            sites: Vec::new(),
            chains: vec![CallerChain::default(); CHAINS],
        }
    }

    #[inline]
    fn version(&self, mode: Mode, scene: &Scene) -> u64 {
        match mode {
            Mode::Kernel => self.kernel.space.version,
            Mode::User => scene.space.version,
            Mode::Guest | Mode::Other => 0,
        }
    }

    #[inline]
    pub fn locate(&mut self, address: u64, mode: Mode, scene: &mut Scene) -> Id<Location> {
        let version = self.version(mode, scene);
        let hash = (address ^ version.rotate_left(32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (u64::BITS - RECENT_BITS)) as usize;
        let recent = self.recent[slot];
        if (recent.address, recent.version) == (address, version) {
            return recent.location;
        }
        let location = self.look_up(address, mode, scene);
        self.recent[slot] = Recent { address, version, location };
        location
    }

    /// For an address that comes without its mode, as a branch's do.
    #[inline]
    pub fn locate_anywhere(&mut self, address: u64, scene: &mut Scene) -> Id<Location> {
        // A 32-bit kernel lies in the upper half of the first 4 GiB.
        let is_kernel =
            address >> 63 == 1 || (address >> 31 == 1 && scene.space.find(address).is_none());
        self.locate(address, if is_kernel { Mode::Kernel } else { Mode::User }, scene)
    }

    fn look_up(&mut self, address: u64, mode: Mode, scene: &mut Scene) -> Id<Location> {
        let (binaries, features) = (&mut self.binaries, scene.features);
        let found = match mode {
            Mode::Kernel => {
                self.kernel.code_at(address, binaries, features).map(|code| (code, address))
            }
            Mode::User => scene.space.find(address).map(|mapping| {
                let code = mapping.file.code.get_or_init(|| binaries.code(&mapping.file, features));
                (code, mapping.offset_of(address))
            }),
            Mode::Guest | Mode::Other => None,
        };
        let (code, offset) = found.unwrap_or((&self.unknown, 0));
        code.locate(offset, self.precision, scene.profile)
    }

    pub fn callers(
        &mut self,
        sample: &Sample,
        sampled_in: Mode,
        attr: &Attr,
        scene: &mut Scene,
    ) -> Callers {
        let (mut sites, slot) = (std::mem::take(&mut self.sites), sample.tid as usize % CHAINS);
        sites.clear();
        call_sites(sample, sampled_in, attr, |address, mode| {
            sites.push(Site { address, mode: Some(mode), version: self.version(mode, scene) });
        });
        self.unwind_dump(sample, sampled_in, scene, &mut sites);
        let (space, features) = (scene.space, scene.features);
        let mut chain = std::mem::take(&mut self.chains[slot]);
        let callers = chain.callers(&sites, scene.profile, |site, profile| {
            Some(self.locate(site.address, site.mode?, &mut Scene { space, features, profile }))
        });
        (self.sites, self.chains[slot]) = (sites, chain);
        callers
    }

    /// Appends the user frames of a sample that was recorded with a copy of its stack.
    fn unwind_dump(
        &mut self,
        sample: &Sample,
        sampled_in: Mode,
        scene: &mut Scene,
        sites: &mut Vec<Site>,
    ) {
        let arch = match &*scene.features.arch {
            _ if sample.user_stack.is_empty()
                || sample.user_registers.abi != u64::from(abi::PERF_SAMPLE_REGS_ABI_64) =>
            {
                return;
            }
            "x86_64" => Arch::X86_64,
            "aarch64" | "arm64" => Arch::Arm64,
            "ppc64le" => Arch::Ppc64,
            _ => return,
        };
        let Some(registers) =
            unwind::from_perf_registers(arch, |number| sample.user_registers.get(number))
        else {
            return;
        };
        let target = unwind::target(arch);
        let mut addresses = Vec::from_iter((sampled_in != Mode::User).then_some(registers.pc));
        unwind::walk(target, registers, sample.user_stack, &mut addresses, |address| {
            let mapping = scene.space.find(address)?;
            let code =
                mapping.file.code.get_or_init(|| self.binaries.code(&mapping.file, scene.features));
            Some(mapping.rule(code, address, target))
        });
        sites.extend(addresses.into_iter().map(|address| {
            let mode = Cut::from_mark(address).is_none().then_some(Mode::User);
            Site { address, mode, version: scene.space.version }
        }));
    }
}

/// Tells `found` an address inside each call instruction that led to a sample, innermost first.
#[inline]
fn call_sites(sample: &Sample, sampled_in: Mode, attr: &Attr, mut found: impl FnMut(u64, Mode)) {
    // With `--call-graph lbr`, the branch stack holds the open calls of user code.
    let has_calls = attr.branches(abi::PERF_SAMPLE_BRANCH_CALL_STACK);
    let calls = if has_calls { sample.branches.entries } else { &[] };
    // Each mode's part of the chain begins where it was interrupted, not at a return address.
    let (mut mode, mut is_interrupted, mut is_first) = (Mode::User, true, true);
    let mut has_user_frame = sampled_in == Mode::User;
    for address in sample.call_chain.iter().copied().map(u64::from_le_bytes) {
        if address >= abi::PERF_CONTEXT_MAX {
            mode = match address {
                abi::PERF_CONTEXT_KERNEL => Mode::Kernel,
                abi::PERF_CONTEXT_USER => Mode::User,
                abi::PERF_CONTEXT_HV => Mode::Other,
                _ => break,
            };
            is_interrupted = true;
            continue;
        }
        if mode == Mode::User && !is_interrupted && !calls.is_empty() {
            break;
        }
        // The sampled instruction is no caller of itself.
        if !(is_first && (mode == sampled_in || address == sample.ip)) {
            found(if is_interrupted { address } else { address.saturating_sub(1) }, mode);
        }
        has_user_frame |= mode == Mode::User;
        (is_interrupted, is_first) = (false, false);
    }
    if let Some([_, callee, _]) = calls.first().filter(|_| !has_user_frame) {
        found(u64::from_le_bytes(*callee), Mode::User);
    }
    calls.iter().for_each(|[call, ..]| found(u64::from_le_bytes(*call), Mode::User));
}
