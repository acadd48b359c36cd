//! The events that the kernel numbers alike on every machine.

use std::sync::LazyLock;

pub const HARDWARE: u32 = 0;
pub const SOFTWARE: u32 = 1;
pub const TRACEPOINT: u32 = 2;
pub const CACHE: u32 = 3;
pub const RAW: u32 = 4;

#[derive(Debug)]
pub struct Generic {
    /// The usual name, then its aliases.
    pub names: Vec<String>,
    pub kind: u32,
    pub config: u64,
    /// What the Arm architecture calls it, best match first.
    pub arm_names: &'static [&'static str],
}

type Names = &'static [&'static str];

/// In the order of `enum perf_hw_id`, each with its Arm names.
const HARDWARE_EVENTS: [(Names, Names); 10] = [
    (&["cycles", "cpu-cycles"], &["cpu_cycles"]),
    (&["instructions"], &["inst_retired"]),
    (&["cache-references"], &["l1d_cache"]),
    (&["cache-misses"], &["l1d_cache_refill"]),
    (&["branches", "branch-instructions"], &["br_retired", "pc_write_retired"]),
    (&["branch-misses"], &["br_mis_pred"]),
    (&["bus-cycles"], &["bus_cycles"]),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], &["stall_frontend"]),
    (&["stalled-cycles-backend", "idle-cycles-backend"], &["stall_backend"]),
    (&["ref-cycles"], &[]),
];

/// In the order of `enum perf_sw_ids`.
const SOFTWARE_EVENTS: [Names; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

/// In the order of `enum perf_hw_cache_id`: the spellings, the operations that make sense, and
/// the Arm names for its loads and its load misses.
const CACHES: [(Names, &[usize], [Names; 2]); 7] = [
    (&["L1-dcache", "l1-d", "l1d", "L1-data"], &[0, 1, 2], [&["l1d_cache"], &["l1d_cache_refill"]]),
    (
        &["L1-icache", "l1-i", "l1i", "L1-instruction"],
        &[0, 2],
        [&["l1i_cache"], &["l1i_cache_refill"]],
    ),
    (&["LLC", "L2"], &[0, 1, 2], [&["ll_cache_rd"], &["ll_cache_miss_rd"]]),
    (&["dTLB", "d-tlb", "Data-TLB"], &[0, 1, 2], [&["l1d_tlb"], &["l1d_tlb_refill"]]),
    (&["iTLB", "i-tlb", "Instruction-TLB"], &[0], [&["l1i_tlb"], &["l1i_tlb_refill"]]),
    (&["branch", "bpu", "btb", "bpc"], &[0], [&["br_pred"], &["br_mis_pred"]]),
    (&["node"], &[0, 1, 2], [&[], &[]]),
];

/// In the order of `enum perf_hw_cache_op_id`: the singular, the plural, then other spellings.
const OPERATIONS: [Names; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];

/// In the order of `enum perf_hw_cache_op_result_id`.
const RESULTS: [Names; 2] = [&["refs", "reference", "ops", "access"], &["misses", "miss"]];

pub static ALL: LazyLock<Vec<Generic>> = LazyLock::new(|| {
    let owned = |names: Names| names.iter().map(|&name| name.to_owned()).collect();
    let mut all = Vec::new();
    for (config, (names, arm_names)) in (0..).zip(HARDWARE_EVENTS) {
        all.push(Generic { names: owned(names), kind: HARDWARE, config, arm_names });
    }
    for (config, names) in (0..).zip(SOFTWARE_EVENTS) {
        all.push(Generic { names: owned(names), kind: SOFTWARE, config, arm_names: &[] });
    }
    for (cache, (spellings, operations, arm_loads)) in CACHES.into_iter().enumerate() {
        for &operation in operations {
            let words = OPERATIONS[operation];
            let endings = [words[1].to_owned(), format!("{}-misses", words[0])];
            for (result, ending) in endings.into_iter().enumerate() {
                all.push(Generic {
                    names: vec![format!("{}-{ending}", spellings[0])],
                    kind: CACHE,
                    config: cache_config(cache, operation, result),
                    arm_names: if operation == 0 { arm_loads[result] } else { &[] },
                });
            }
        }
    }
    all
});

/// The event of this name, in any letter case, and the name's proper spelling.
pub fn find(typed: &str) -> Option<(&'static Generic, &'static str)> {
    let listed = ALL.iter().find_map(|event| {
        Some((event, event.names.iter().find(|name| name.eq_ignore_ascii_case(typed))?.as_str()))
    });
    listed.or_else(|| {
        let config = parse_cache_name(typed)?;
        let event = ALL.iter().find(|event| (event.kind, event.config) == (CACHE, config))?;
        Some((event, event.names[0].as_str()))
    })
}

/// Reads `CACHE[-OPERATION][-RESULT]`, where loads and accesses are the defaults.
fn parse_cache_name(typed: &str) -> Option<u64> {
    let mut rest = typed;
    let cache = take_word(&mut rest, CACHES.map(|cache| cache.0))?;
    let operation = take_word(&mut rest, OPERATIONS);
    let result = take_word(&mut rest, RESULTS);
    let is_whole = rest.is_empty() && !typed.ends_with('-') && operation.or(result).is_some();
    is_whole.then(|| cache_config(cache, operation.unwrap_or(0), result.unwrap_or(0)))
}

/// Removes a leading word and its hyphen, and tells which of the choices it spells.
fn take_word(text: &mut &str, choices: impl IntoIterator<Item = Names>) -> Option<usize> {
    let (choice, rest) = choices.into_iter().enumerate().find_map(|(choice, spellings)| {
        spellings.iter().find_map(|spelling| {
            let (word, rest) = text.split_at_checked(spelling.len())?;
            let rest = if rest.is_empty() { rest } else { rest.strip_prefix('-')? };
            word.eq_ignore_ascii_case(spelling).then_some((choice, rest))
        })
    })?;
    *text = rest;
    Some(choice)
}

fn cache_config(cache: usize, operation: usize, result: usize) -> u64 {
    (cache | operation << 8 | result << 16) as u64
}
