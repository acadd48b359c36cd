//! The memory shared with user space. The loader sets the sizes.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};
use rperf_common::config::ANSWER_BYTES;
use rperf_common::seen::SeenImages;

/// For each possible CPU, its index in [`REGIONS`]; out of range if it has none.
#[map]
pub static SLOTS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// For each CPU in use, a `CpuState` and the two halves of its log.
#[map]
pub static REGIONS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Wakes user space. What is written to it means nothing.
#[map]
pub static DOORBELL: RingBuf = RingBuf::with_byte_size(4096, 0);

/// For each CPU in use, a `Scratch` or a branch stack.
#[map]
pub static SCRATCH: Array<u64> = Array::with_max_entries(1, 0);

/// The `Members`.
#[map]
pub static MEMBERS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The `SeenImages`.
#[map]
pub static SEEN: Array<SeenImages> = Array::with_max_entries(1, 0);

/// The `RuleCache`.
#[map]
pub static RULES: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The answers of the queries, which different threads ask.
#[map]
pub static WORD: Array<[u8; ANSWER_BYTES]> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static CODE: Array<[u8; ANSWER_BYTES]> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static NAME: Array<[u8; ANSWER_BYTES]> = Array::with_max_entries(1, BPF_F_MMAPABLE);
