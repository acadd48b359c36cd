//! Which design of core a CPU is.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::sysfs;

#[derive(Clone, Debug, PartialEq)]
pub enum CpuId {
    X86 {
        vendor: String,
        family: u32,
        model: u32,
        stepping: u32,
    },
    /// Its main id register.
    Arm {
        midr: u64,
    },
    /// Its processor version register.
    Power {
        pvr: u32,
    },
}

/// The bits of a MIDR that tell the revisions of one design apart.
pub const MIDR_REVISION: u64 = 0xf << 20 | 0xf;

impl CpuId {
    pub fn read(root: &Path, cpu: u32) -> Option<Self> {
        let midr = root.join(sysfs::CPUS).join(format!("cpu{cpu}/regs/identification/midr_el1"));
        if let Some(text) = sysfs::value::<String>(&midr) {
            return Some(Self::Arm {
                midr: u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()?,
            });
        }
        // All CPUs of an x86 or a POWER have one id, and the rest of this file is slow to make.
        let lines = BufReader::new(File::open(root.join("proc/cpuinfo")).ok()?).lines();
        let first: Vec<String> =
            lines.map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let field = |name: &str| {
            let mut pairs = first.iter().filter_map(|line| line.split_once(':'));
            pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
        };
        if let Some((_, pvr)) = field("revision").and_then(|text| text.split_once("(pvr ")) {
            return Some(Self::Power {
                pvr: u32::from_str_radix(&pvr.replace([' ', ')'], ""), 16).ok()?,
            });
        }
        let number = |name| field(name)?.parse().ok();
        Some(Self::X86 {
            vendor: field("vendor_id")?.to_owned(),
            family: number("cpu family")?,
            model: number("model")?,
            stepping: number("stepping").unwrap_or(0),
        })
    }
}

/// As perf's tables of events spell it.
impl fmt::Display for CpuId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::X86 { vendor, family, model, stepping } => {
                write!(out, "{vendor}-{family}-{model:X}-{stepping:X}")
            }
            Self::Arm { midr } => write!(out, "{midr:#018x}"),
            Self::Power { pvr } => write!(out, "{pvr:#010x}"),
        }
    }
}
