//! The sort keys of memory accesses.

use std::cell::RefCell;
use std::hash::BuildHasher;

use foldhash::HashSet;

use super::data_source::DataSource;
use super::keys::{DSO, Key, Needs, SYMBOL, SortKey, Value};
use crate::profile::{Access, Data, Extra, Id, Name, Profile, Sample, UNKNOWN};

#[rustfmt::skip]
pub static ALL: [Key; 13] = [
    &MEMORY, &LOCAL_WEIGHT, &WEIGHT, &LOCAL_SECOND, &SECOND, &LOCAL_THIRD, &THIRD, &SNOOP, &TLB,
    &LOCKED, &BLOCKED, &DATA_SYMBOL, &DATA_OBJECT,
];
/// perf's.
#[rustfmt::skip]
pub static REPORT_ORDER: [Key; 12] = [
    &LOCAL_WEIGHT, &MEMORY, &SYMBOL, &DSO, &DATA_SYMBOL, &DATA_OBJECT, &SNOOP, &TLB, &LOCKED,
    &BLOCKED, &LOCAL_SECOND, &LOCAL_THIRD,
];

impl SortKey {
    /// The key's header for a profile of this architecture, or `None` if it means nothing there.
    pub fn header_on(&self, arch: &str) -> Option<&'static str> {
        let Needs::Weight { field, is_sum } = self.needs else { return Some(self.header) };
        let is_power = arch.starts_with("ppc") || arch.starts_with("powerpc");
        let is_x86 = arch.starts_with("x86") || arch.ends_with("86");
        Some(match (field, is_sum) {
            (1, false) if is_power => "Finish Cyc",
            (1, true) if is_power => "Global Finish_cyc",
            (2, false) if is_power => "Dispatch Cyc",
            (2, true) if is_power => "Global Dispatch_cyc",
            (2, _) if !is_x86 => return None,
            _ => self.header,
        })
    }
}

pub fn access(profile: &Profile, sample: Sample) -> Access {
    match profile.extras[sample.extra] {
        Extra::Access(access) => access,
        _ => Access { source: 0, weights: [0; 3], data: None },
    }
}

/// Values borrow their text, so each of the few wordings is kept for good.
fn kept(words: String) -> &'static str {
    thread_local!(static KEPT: RefCell<HashSet<&'static str>> = RefCell::default());
    KEPT.with_borrow_mut(|kept| {
        kept.get(words.as_str()).copied().unwrap_or_else(|| {
            let words: &str = words.leak();
            kept.insert(words);
            words
        })
    })
}

macro_rules! source_key {
    ($key:ident, $name:literal, $header:literal, $about:literal, $words:ident) => {
        static $key: SortKey = SortKey {
            name: $name,
            header: $header,
            about: $about,
            needs: Needs::Loads,
            // Data sources that are worded the same share a row.
            code: |profile, sample| {
                let words = DataSource(access(profile, sample).source).$words();
                foldhash::quality::FixedState::default().hash_one(words)
            },
            value: |profile, sample| {
                Value::Text(kept(DataSource(access(profile, sample).source).$words()))
            },
        };
    };
}

source_key!(MEMORY, "mem", "Memory access", "where the data was found", memory);
source_key!(SNOOP, "snoop", "Snoop", "what other caches answered", snoop);
source_key!(TLB, "tlb", "TLB access", "where the translation was found", tlb);
source_key!(LOCKED, "locked", "Locked", "whether the access was locked", locked);
source_key!(BLOCKED, "blocked", "Blocked", "why an earlier store held it up", blocked);

macro_rules! weight_keys {
    ($local:ident, $sum:ident, $field:literal, $name:literal, $header:literal, $about:literal) => {
        pub static $local: SortKey = SortKey {
            name: concat!("local_", $name),
            header: concat!("Local ", $header),
            about: $about,
            needs: Needs::Weight { field: $field, is_sum: false },
            code: |profile, sample| access(profile, sample).weights[$field].into(),
            value: |profile, sample| Value::Number(access(profile, sample).weights[$field].into()),
        };
        static $sum: SortKey = SortKey {
            name: $name,
            header: $header,
            about: "the same, added up over the row",
            needs: Needs::Weight { field: $field, is_sum: true },
            ..$local
        };
    };
}

weight_keys!(LOCAL_WEIGHT, WEIGHT, 0, "weight", "Weight", "the latency of one access");
weight_keys!(LOCAL_SECOND, SECOND, 1, "ins_lat", "INSTR Latency", "its instruction's latency");
weight_keys!(LOCAL_THIRD, THIRD, 2, "p_stage_cyc", "Retire Latency", "its cycles in one stage");

fn data_code(profile: &Profile, sample: Sample, part: fn(Data) -> Id<Name>) -> u64 {
    access(profile, sample).data.map_or(u64::MAX, |data| part(data).index() as u64)
}

fn data_value(profile: &Profile, sample: Sample, part: fn(Data) -> Id<Name>) -> Value<'_> {
    let data = access(profile, sample).data;
    Value::Text(data.map_or(UNKNOWN, |data| profile.names[part(data)].raw()))
}

static DATA_SYMBOL: SortKey = SortKey {
    name: "symbol_daddr",
    header: "Data Symbol",
    about: "the variable or address that was accessed",
    needs: Needs::DataAddresses,
    code: |profile, sample| data_code(profile, sample, |data| data.symbol),
    value: |profile, sample| data_value(profile, sample, |data| data.symbol),
};

static DATA_OBJECT: SortKey = SortKey {
    name: "dso_daddr",
    header: "Data Object",
    about: "the mapping that was accessed",
    needs: Needs::DataAddresses,
    code: |profile, sample| data_code(profile, sample, |data| data.object),
    value: |profile, sample| data_value(profile, sample, |data| data.object),
};
