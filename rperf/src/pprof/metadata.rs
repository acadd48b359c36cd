//! What pprof has no place for, kept as one comment. pprof's tools hide a comment that starts with `#`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::profile::Layout;

pub const VERSION: u32 = 1;
const PREFIX: &str = "#rperf ";
/// As many as a perf.data may have.
const MAX_EVENTS: usize = 16 << 10;
const MAX_CORE_TYPES: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct Metadata {
    pub version: u32,
    #[serde(flatten)]
    pub layout: Layout,
    pub notes: Vec<String>,
    /// The ids of the mappings that hold kernel code.
    pub kernel_mappings: Vec<u64>,
    /// Functions from this id on are inlined into the next frame.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_inlined_function: Option<u64>,
    /// Whether samples list how they are [spread](super::spread), which other writers drop.
    #[serde(default)]
    pub is_spread: bool,
    /// By id, the mappings whose short name is not their path's last part.
    pub mapping_names: BTreeMap<String, String>,
    /// By id, what stands in for a missing build id. pprof's tools would take it for a wrong one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mapping_stamps: BTreeMap<String, String>,
}

impl Metadata {
    pub fn to_comment(&self) -> String {
        PREFIX.to_owned() + &serde_json::to_string(self).expect("the metadata is plain data")
    }

    /// `None` if some other program wrote the comment.
    pub fn from_comment(comment: &str) -> Option<Result<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let parse = |json: &str| {
            let Versioned { version } =
                serde_json::from_str(json).context("its metadata is damaged")?;
            ensure!(
                version <= VERSION,
                "it has format version {version}, and this rperf reads up to {VERSION}; upgrade rperf"
            );
            let metadata: Self = serde_json::from_str(json).context("its metadata is damaged")?;
            let Layout { core_types, events, .. } = &metadata.layout;
            let is_sound = (1..=MAX_CORE_TYPES).contains(&core_types.len())
                && events.len() <= MAX_EVENTS
                && events.iter().all(|event| event.parts.len() == core_types.len());
            ensure!(is_sound, "its metadata is damaged: the events and core types do not match");
            Ok(metadata)
        };
        comment.strip_prefix(PREFIX).map(parse)
    }
}
