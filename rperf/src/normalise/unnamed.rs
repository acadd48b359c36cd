//! Addresses of generated code that were sampled before their map named them.
//!
//! Each waits in the profile under a number of its own. That tells nothing of the address, and
//! cannot be confused with one of another process that has the same pid.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

/// Further addresses share the number 0, and stay without a name.
const MAX_ADDRESSES: usize = 256 * 1024;

#[derive(Default)]
pub struct Unnamed(RefCell<HashMap<u64, u64>>);

impl Unnamed {
    pub fn number(&self, address: u64) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let mut numbers = self.0.borrow_mut();
        if numbers.len() >= MAX_ADDRESSES {
            return numbers.get(&address).copied().unwrap_or(0);
        }
        *numbers.entry(address).or_insert_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Removes the addresses that have a name by now, and gives each with its number.
    pub fn take(&self, is_named: impl Fn(u64) -> bool) -> Vec<(u64, u64)> {
        self.0.borrow_mut().extract_if(|&address, _| is_named(address)).collect()
    }
}
