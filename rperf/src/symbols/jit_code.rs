//! The functions that a JIT has generated, by address. Runtimes reuse addresses, so a later
//! function replaces what it overlaps.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Symbol;

const MAX_FUNCTIONS: usize = 1 << 20;
pub const MAX_NAME_BYTES: usize = 4096;

/// By start: the end and the name. They are disjoint.
#[derive(Default)]
pub struct JitCode(BTreeMap<u64, (u64, Arc<str>)>);

impl JitCode {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_FUNCTIONS
    }

    /// A full table still forgets the code that was replaced, as its name would now be wrong.
    pub fn add(&mut self, start: u64, size: u64, name: &str) -> Option<()> {
        let end = start.checked_add(size).filter(|_| size > 0 && !name.is_empty())?;
        while let Some((&old_start, (old_end, old_name))) = self.0.range(..end).next_back()
            && *old_end > start
        {
            let (old_end, old_name) = (*old_end, Arc::clone(old_name));
            self.0.remove(&old_start);
            if old_start < start {
                self.0.insert(old_start, (start, Arc::clone(&old_name)));
            }
            if old_end > end && !self.is_full() {
                self.0.insert(end, (old_end, old_name));
            }
        }
        (!self.is_full()).then(|| drop(self.0.insert(start, (end, name.into()))))
    }

    pub fn find(&self, address: u64) -> Option<Symbol> {
        let (&start, (end, name)) = self.0.range(..=address).next_back()?;
        (address < *end).then(|| Symbol {
            name: name.to_string(),
            range: start..*end,
            module: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_last_function_over_an_address_names_it(
            functions in prop::collection::vec((0u64..64, 0u64..24), 0..12), address in 0u64..90,
        ) {
            let mut code = JitCode::default();
            for (index, &(start, size)) in functions.iter().enumerate() {
                code.add(start, size, &index.to_string());
            }
            let last = functions.iter().rposition(|&(start, size)| (start..start + size).contains(&address));
            prop_assert_eq!(code.find(address).map(|symbol| symbol.name), last.map(|index| index.to_string()));
        }
    }
}
