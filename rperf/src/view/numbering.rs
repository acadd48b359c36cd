//! Numbers the distinct keys of a list that its owner keeps, so that no key is stored twice.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

#[derive(Default)]
pub struct Numbering {
    numbers: HashTable<u32>,
    hasher: RandomState,
}

impl Numbering {
    pub fn with_capacity(keys: usize) -> Self {
        Self { numbers: HashTable::with_capacity(keys), hasher: RandomState::default() }
    }

    /// The place of `key` in `list`. For a new key it is the list's length, and the caller appends it.
    #[inline]
    pub fn place<T, K: Hash + Eq>(
        &mut self,
        key: &K,
        list: &[T],
        key_of: impl Fn(&T) -> &K,
    ) -> u32 {
        let (hasher, known) = (&self.hasher, |&at: &u32| key_of(&list[at as usize]));
        let entry = self.numbers.entry(
            hasher.hash_one(key),
            |at| known(at) == key,
            |at| hasher.hash_one(known(at)),
        );
        *entry.or_insert(list.len() as u32).get()
    }
}
