//! The very files whose instructions were sampled, kept open for what is looked up in them later.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use crate::profile::{Dso, Id, Profile};
use crate::symbols::{Binary, DwarfFile};

/// A file's path and its build id or stamp. Unlike an `Id`, they mean the same in every profile.
type Key = (String, String);

fn key(profile: &Profile, dso: Id<Dso>) -> Key {
    let Dso { path, build_id, .. } = profile.dsos[dso];
    (profile.names[path].raw().to_owned(), profile.names[build_id].raw().to_owned())
}

#[derive(Default)]
struct Files {
    binaries: RefCell<HashMap<Key, Binary>>,
    dwarf: RefCell<HashMap<Key, Arc<DwarfFile>>>,
    spare: Cell<usize>,
}

/// Clones share the files.
#[derive(Clone, Default)]
pub struct HeldFiles(Rc<Files>);

impl HeldFiles {
    /// For disassembly.
    pub fn hold_binary(&self, profile: &Profile, dso: Id<Dso>, binary: Binary) {
        self.0.binaries.borrow_mut().insert(key(profile, dso), binary);
    }

    /// For source lines and inlined functions.
    pub fn hold_dwarf(&self, profile: &Profile, dso: Id<Dso>, file: &Arc<DwarfFile>) {
        self.0.dwarf.borrow_mut().insert(key(profile, dso), Arc::clone(file));
    }

    pub fn binary(&self, profile: &Profile, dso: Id<Dso>) -> Option<Binary> {
        self.0.binaries.borrow().get(&key(profile, dso)).cloned()
    }

    pub fn dwarf(&self, profile: &Profile, dso: Id<Dso>) -> Option<Arc<DwarfFile>> {
        self.0.dwarf.borrow().get(&key(profile, dso)).cloned()
    }

    /// Lets so many binaries stay open for their samples' sake, once no process maps them.
    pub fn keep_spare(&self, count: usize) {
        self.0.spare.set(count);
    }

    /// Of the files that nothing else has open, lets go of all but the spare ones, which are the hottest.
    pub fn release(&self, profile: &Profile) {
        self.0.dwarf.borrow_mut().retain(|_, file| Arc::strong_count(file) > 1);
        let mut binaries = self.0.binaries.borrow_mut();
        let mut closed: HashMap<Key, Binary> =
            binaries.extract_if(|_, it| !it.is_in_use()).collect();
        if self.0.spare.get() == 0 || closed.is_empty() {
            return;
        }
        let mut samples = vec![0u64; profile.dsos.len()];
        for (_, frame) in profile.frames.iter() {
            samples[profile.function_at(frame.location).dso.index()] = 1;
        }
        for (sample, count) in profile.samples() {
            samples[profile.function_at(sample.location).dso.index()] += count.samples;
        }
        let mut sampled = Vec::from_iter(profile.dsos.iter().map(|(dso, _)| dso));
        sampled.retain(|dso| samples[dso.index()] > 0);
        sampled.sort_by_key(|dso| std::cmp::Reverse(samples[dso.index()]));
        let hottest = sampled.into_iter().filter_map(|dso| closed.remove_entry(&key(profile, dso)));
        binaries.extend(hottest.take(self.0.spare.get()));
    }
}
