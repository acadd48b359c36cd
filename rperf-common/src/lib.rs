//! What rperf's BPF program and its user-space half must agree on.
//!
//! This crate is compiled twice: into the BPF object, and for the host, where it is tested.
//! Functions that run in the kernel are `#[inline(always)]` so that the verifier sees their
//! arguments as constants.
#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

pub mod branch;
pub mod config;
pub mod context;
pub mod cpu_state;
pub mod fold_log;
pub mod load;
pub mod members;
pub mod seen;
pub mod shared_word;
pub mod unwind;
pub mod verifier;
