//! The optional sections that describe the recorded machine.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use foldhash::HashMap;
use rperf_common::config::Arch;

use super::events::Events;
use crate::machine::CpuSet;
use crate::perf::fields::Fields;
use crate::perf::record::{self, Front, Mode, Record};
use crate::profile::CoreTypeInfo;

const BUILD_ID: u64 = 2;
const HOSTNAME: u64 = 3;
const OS_RELEASE: u64 = 4;
const ARCH: u64 = 6;
const EVENT_DESC: u64 = 12;
const PMU_MAPPINGS: u64 = 16;
const STAT: u64 = 19;
const DIR_FORMAT: u64 = 24;
const COMPRESSED: u64 = 27;
const CLOCK_DATA: u64 = 29;
const HYBRID_TOPOLOGY: u64 = 30;

/// The sections that are read at all.
pub const USED: [u64; 11] = [
    BUILD_ID,
    HOSTNAME,
    OS_RELEASE,
    ARCH,
    EVENT_DESC,
    PMU_MAPPINGS,
    STAT,
    DIR_FORMAT,
    COMPRESSED,
    CLOCK_DATA,
    HYBRID_TOPOLOGY,
];

pub const MAX_CORE_TYPES: usize = 64;

#[derive(Default)]
pub struct Features {
    pub arch: String,
    pub hostname: String,
    /// As `uname -r` prints it.
    pub release: String,
    /// By path.
    pub build_ids: HashMap<Box<[u8]>, Box<[u8]>>,
    /// The path under which the kernel's own build id is listed.
    pub kernel_path: Option<Box<[u8]>>,
    /// Each PMU's number and name.
    pub pmus: Vec<(u32, String)>,
    pub core_types: Vec<CoreTypeInfo>,
    /// One moment in nanoseconds, by the calendar and by the samples' clock.
    clock: Option<(u64, u64)>,
}

impl Features {
    /// Of a damaged section, the part before the damage is kept.
    pub(super) fn read(
        &mut self,
        feature: u64,
        mut fields: Fields,
        events: &mut Events,
    ) -> Result<()> {
        const ZSTD: u32 = 1;
        match feature {
            STAT => bail!("it holds the counts of `perf stat record`; use `perf stat report`"),
            DIR_FORMAT => bail!(
                "it is part of a `perf record --threads` folder, which rperf cannot read; \
                 record without --threads"
            ),
            COMPRESSED => match (fields.u32(), fields.u32()) {
                (_, Some(method)) if method > ZSTD => {
                    bail!("it uses compression method {method}, and rperf reads only zstd")
                }
                _ => {}
            },
            _ => _ = self.describe(feature, fields, events),
        }
        Ok(())
    }

    fn describe(&mut self, feature: u64, mut fields: Fields, events: &mut Events) -> Option<()> {
        match feature {
            BUILD_ID => {
                while let Front::Whole(entry) = Record::at_front(fields.0) {
                    self.add_build_id(entry);
                    fields.take(entry.size() as u64)?;
                }
            }
            HOSTNAME => self.hostname = fields.string()?,
            OS_RELEASE => self.release = fields.string()?,
            ARCH => self.arch = fields.string()?,
            EVENT_DESC => {
                let (count, attr_size) = (fields.u32()?, fields.u32()?);
                for event in events.all.iter_mut().take(count as usize) {
                    fields.take(attr_size.into())?;
                    let ids = fields.u32()?;
                    event.name = Some(fields.string()?).filter(|name| !name.is_empty());
                    fields.words(ids.into())?;
                }
            }
            PMU_MAPPINGS => {
                self.pmus.clear();
                for _ in 0..fields.u32()?.min(u16::MAX.into()) {
                    self.pmus.push((fields.u32()?, fields.string()?));
                }
            }
            CLOCK_DATA => {
                let _version_and_clock = fields.u64()?;
                self.clock = Some((fields.u64()?, fields.u64()?));
            }
            // A list of CPUs is far more work than its bytes, so a pipe cannot repeat them.
            HYBRID_TOPOLOGY if self.core_types.is_empty() => {
                for _ in 0..fields.u32()?.min(MAX_CORE_TYPES as u32) {
                    let name = fields.string()?;
                    let cpus = fields.string()?.parse::<CpuSet>().unwrap_or_default();
                    self.core_types.push(CoreTypeInfo { name, cpus: cpus.to_string() });
                }
            }
            _ => {}
        }
        Some(())
    }

    pub fn add_build_id(&mut self, entry: Record) {
        let Some((path, id)) = record::build_id(entry).filter(|_| entry.mode() != Mode::Guest)
        else {
            return;
        };
        if entry.mode() == Mode::Kernel && module_name(path).is_none() {
            self.kernel_path.get_or_insert_with(|| path.into());
        }
        self.build_ids.insert(path.into(), id.into());
    }

    /// The architecture, if rperf can walk its stacks.
    pub fn walkable_arch(&self) -> Option<Arch> {
        match &*self.arch {
            "x86_64" => Some(Arch::X86_64),
            "aarch64" | "arm64" => Some(Arch::Arm64),
            "ppc64le" => Some(Arch::Ppc64),
            _ => None,
        }
    }

    /// The date of a sample's time, if the recording relates the two.
    pub fn date_of(&self, time: u64) -> Option<SystemTime> {
        let (calendar, clock) = self.clock?;
        let since_epoch = calendar.checked_add(time)?.checked_sub(clock)?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(since_epoch))
    }
}

/// `[snd_hda]` for `/lib/modules/6.1/snd-hda.ko.xz`. Nothing if the path is not a module's.
pub fn module_name(path: &[u8]) -> Option<String> {
    let path = String::from_utf8_lossy(path);
    let file = path.rsplit('/').next()?;
    if file.starts_with('[') {
        let others = ["[kernel.", "[guest.kernel", "[vdso", "[vsyscall]"];
        return (!others.iter().any(|other| file.starts_with(other))).then(|| file.to_owned());
    }
    let unpacked = [".gz", ".xz", ".zst"].iter().find_map(|packing| file.strip_suffix(packing));
    Some(format!("[{}]", unpacked.unwrap_or(file).strip_suffix(".ko")?.replace('-', "_")))
}
