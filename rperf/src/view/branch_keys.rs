//! The sort keys of branches.

use rperf_common::branch::Flags;

use super::keys::{COMM, DSO, Key, Needs, SOURCE_LINE, SYMBOL, SortKey, Value};
use crate::profile::{Branch, Extra, Profile, Sample, UNKNOWN, branch_type_name};

pub static ALL: [Key; 9] = [
    &DSO_FROM,
    &SYMBOL_FROM,
    &LINE_FROM,
    &DSO_TO,
    &SYMBOL_TO,
    &LINE_TO,
    &TYPE,
    &MISPREDICT,
    &CYCLES,
];
/// A narrow screen leaves out the last ones.
pub static REPORT_ORDER: [Key; 6] =
    [&LINE_FROM, &LINE_TO, &SYMBOL_FROM, &SYMBOL_TO, &DSO_FROM, &COMM];
pub static TOP_ORDER: [Key; 5] = [&TYPE, &LINE_FROM, &LINE_TO, &SYMBOL_FROM, &SYMBOL_TO];

fn branch(profile: &Profile, sample: Sample) -> Branch {
    match profile.extras[sample.extra] {
        Extra::Branch(branch) => branch,
        _ => Branch::new(sample.location, Default::default(), Flags(0)),
    }
}

/// The sample as if it were at the branch's source, whose callers it has.
pub fn at_source(profile: &Profile, sample: Sample) -> Sample {
    Sample { location: branch(profile, sample).source, ..sample }
}

pub fn is_mispredicted(profile: &Profile, sample: Sample) -> bool {
    branch(profile, sample).is_mispredicted == Some(true)
}

/// A function has many branches, so an instruction without a line goes by its offset.
pub static LINE_TO: SortKey = SortKey {
    name: "srcline_to",
    header: "To Source:Line",
    about: "the line that the branch went to",
    needs: Needs::BranchLines,
    code: |profile, sample| match profile.sources.lines.contains_key(&sample.location) {
        true => (SOURCE_LINE.code)(profile, sample),
        false => sample.location.index() as u64,
    },
    value: |profile, sample| {
        if profile.sources.lines.contains_key(&sample.location) {
            return (SOURCE_LINE.value)(profile, sample);
        }
        let function = profile.function_at(sample.location);
        let dso = &profile.dsos[function.dso];
        // The offset of code without a file is in its function.
        let is_in_file = !dso.is_kernel
            && (profile.names[dso.path].raw().starts_with('/')
                || profile.names[dso.name].raw() == "[vdso]");
        if !is_in_file && profile.names[function.name].raw() == UNKNOWN {
            return (DSO.value)(profile, sample);
        }
        let base = &profile.names[if is_in_file { dso.name } else { function.name }];
        Value::Offset(base.demangled(), profile.locations[sample.location].offset)
    },
};

pub static LINE_FROM: SortKey = SortKey {
    name: "srcline_from",
    header: "From Source:Line",
    about: "the line that the branch is in",
    needs: Needs::BranchLines,
    code: |profile, sample| (LINE_TO.code)(profile, at_source(profile, sample)),
    value: |profile, sample| (LINE_TO.value)(profile, at_source(profile, sample)),
};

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
