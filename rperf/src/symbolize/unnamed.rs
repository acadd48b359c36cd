//! Addresses of generated code that were sampled before their map named them.
//!
//! Each waits in the profile under a number of its own. That tells nothing of the address, and
//! cannot be confused with one of another process that has the same pid.

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

/// Further addresses share the number 0, and stay without a name.
const MAX_ADDRESSES: usize = 256 * 1024;

#[derive(Default)]
pub struct Unnamed(HashMap<u64, u64>);

impl Unnamed {
    pub fn number(&mut self, address: u64) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let numbers = &mut self.0;
        if numbers.len() >= MAX_ADDRESSES {
            return numbers.get(&address).copied().unwrap_or(0);
        }
        *numbers.entry(address).or_insert_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes the addresses that have a name by now, and gives each with its number.
    pub fn take(&mut self, is_named: impl Fn(u64) -> bool) -> Vec<(u64, u64)> {
        self.0.extract_if(|&address, _| is_named(address)).collect()
    }
}
