//! The sort keys of branches.

use super::keys::{DSO, Key, Needs, SYMBOL, SortKey, Value};
use crate::profile::{Branch, Extra, Profile, Sample, branch_type_name};

pub static ALL: [Key; 7] =
    [&DSO_FROM, &SYMBOL_FROM, &DSO_TO, &SYMBOL_TO, &TYPE, &MISPREDICT, &CYCLES];
/// perf's, after the command.
pub static REPORT_ORDER: [Key; 5] =
    [&super::keys::COMM, &DSO_FROM, &SYMBOL_FROM, &SYMBOL_TO, &CYCLES];
pub static TOP_ORDER: [Key; 3] = [&TYPE, &SYMBOL_FROM, &SYMBOL_TO];

fn branch(profile: &Profile, sample: Sample) -> Branch {
    match profile.extras[sample.extra] {
        Extra::Branch(branch) => branch,
        _ => Branch {
            source: sample.location,
            branch_type: Default::default(),
            is_mispredicted: None,
            cycles: 0,
        },
    }
}

fn at_source(profile: &Profile, sample: Sample) -> Sample {
    Sample { location: branch(profile, sample).source, ..sample }
}

static DSO_FROM: SortKey = SortKey {
    name: "dso_from",
    header: "Source Shared Object",
    about: "the file that the branch is in",
    needs: Needs::Branches,
    code: |profile, sample| (DSO.code)(profile, at_source(profile, sample)),
    value: |profile, sample| (DSO.value)(profile, at_source(profile, sample)),
};

pub static SYMBOL_FROM: SortKey = SortKey {
    name: "symbol_from",
    header: "Source Symbol",
    about: "the function that the branch is in",
    needs: Needs::BranchFunctions,
    code: |profile, sample| (SYMBOL.code)(profile, at_source(profile, sample)),
    value: |profile, sample| (SYMBOL.value)(profile, at_source(profile, sample)),
};

static DSO_TO: SortKey = SortKey {
    name: "dso_to",
    header: "Target Shared Object",
    about: "the file that the branch went to",
    needs: Needs::Branches,
    ..DSO
};

pub static SYMBOL_TO: SortKey = SortKey {
    name: "symbol_to",
    header: "Target Symbol",
    about: "the function that the branch went to",
    needs: Needs::BranchFunctions,
    ..SYMBOL
};

static TYPE: SortKey = SortKey {
    name: "branch_type",
    header: "Type",
    about: "conditional, call, return and so on",
    needs: Needs::Branches,
    code: |profile, sample| branch(profile, sample).branch_type.0.into(),
    value: |profile, sample| Value::Text(branch_type_name(branch(profile, sample).branch_type)),
};

pub static MISPREDICT: SortKey = SortKey {
    name: "mispredict",
    header: "Branch Mispredicted",
    about: "whether the branch was mispredicted",
    needs: Needs::Branches,
    code: |profile, sample| branch(profile, sample).is_mispredicted.map_or(2, u64::from),
    value: |profile, sample| {
        Value::Text(match branch(profile, sample).is_mispredicted {
            Some(true) => "Y",
            Some(false) => "N",
            None => "N/A",
        })
    },
};

static CYCLES: SortKey = SortKey {
    name: "cycles",
    header: "Basic Block Cycles",
    about: "the cycles since the branch before",
    needs: Needs::BranchCycles,
    code: |profile, sample| branch(profile, sample).cycles.into(),
    value: |profile, sample| Value::Number(branch(profile, sample).cycles.into()),
};
