//! What tells samples of memory accesses apart, in the kernel and in recordings alike.

use bytemuck::{Pod, Zeroable};

/// One sampled access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Load {
    pub code_address: u64,
    /// A `perf_mem_data_src`.
    pub source: u64,
    /// A `perf_sample_weight`: the latency in 32 bits, then two fields of 16.
    pub weights: u64,
    pub data_address: u64,
}

impl Load {
    /// Whether the data source says that the operation was a load.
    #[inline(always)]
    pub fn is_load(&self) -> bool {
        const OP_LOAD: u64 = 2;
        self.source & OP_LOAD != 0
    }

    /// What the access adds to its row. As in perf, one without a latency counts 1.
    #[inline(always)]
    pub fn cost(&self) -> u64 {
        (self.weights & 0xffff_ffff).max(1)
    }

    /// Without what nobody asks for, so that more accesses are alike.
    #[inline(always)]
    pub fn reduced(self, keeps_weights: bool, keeps_data_address: bool) -> Self {
        Self {
            weights: if keeps_weights { self.weights } else { bucket(self.weights & 0xffff_ffff) },
            data_address: if keeps_data_address { self.data_address } else { 0 },
            ..self
        }
    }
}

/// Rounds a 32-bit latency down to its first three binary digits: by less than a fifth.
#[inline(always)]
pub fn bucket(latency: u64) -> u64 {
    let mut dropped = latency >> 3;
    dropped |= dropped >> 1;
    dropped |= dropped >> 2;
    dropped |= dropped >> 4;
    dropped |= dropped >> 8;
    dropped |= dropped >> 16;
    latency & !dropped
}
