//! Which program ran under which pid, and when.

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use super::AddressSpace;

/// One program's life in one process: from a fork or an exec to the next exec or the exit.
#[derive(Clone, Default)]
pub struct Image {
    pub since: u64,
    pub until: Option<u64>,
    pub space: AddressSpace,
    /// Whether `space` has all the mappings, or only those that records told of.
    pub is_complete: bool,
    /// The nearest ancestors, through which files can be reached after the process has gone.
    pub ancestors: [u32; 3],
    /// Whether it still runs its parent's program.
    pub is_fork: bool,
    /// What the kernel said of the image in its first user-mode sample.
    pub identity: Option<u64>,
    /// When its mappings were last looked up.
    pub looked_at: u64,
    /// Whether records have told of mappings since the source last cleared this.
    pub has_new_mappings: bool,
}

#[derive(Default)]
pub struct Processes {
    /// Oldest first, and never empty.
    images: HashMap<u32, SmallVec<[Image; 1]>>,
    /// The pids that have something to forget.
    changed: Vec<u32>,
}

impl Processes {
    pub fn len(&self) -> usize {
        self.images.len()
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty()
    }

    /// The image at `time`. A process that no record has told of starts out incomplete.
    pub fn at(&mut self, pid: u32, time: u64) -> &mut Image {
        let images = self.images.entry(pid).or_insert_with(|| smallvec![Image::default()]);
        if images[0].since > time {
            images.insert(0, Image { until: Some(images[0].since), ..Image::default() });
            self.changed.push(pid);
        }
        images
            .iter_mut()
            .rfind(|image| image.since <= time)
            .expect("the first image is early enough")
    }

    pub fn fork(&mut self, parent: u32, child: u32, time: u64) {
        let known = self
            .images
            .get(&parent)
            .and_then(|images| images.last())
            .filter(|image| image.until.is_none());
        let [grandparent, elder, _] = known.map_or([0; 3], |image| image.ancestors);
        let image = Image {
            since: time,
            space: known.map(|image| image.space.forked()).unwrap_or_default(),
            is_complete: known.is_some_and(|image| image.is_complete),
            ancestors: [parent, grandparent, elder],
            is_fork: true,
            ..Image::default()
        };
        self.begin(child, image);
    }

    pub fn exec(&mut self, pid: u32, time: u64) {
        let ancestors = self.at(pid, time).ancestors;
        self.begin(pid, Image { since: time, is_complete: true, ancestors, ..Image::default() });
    }

    /// Starts an image, which ends the one before it.
    pub fn begin(&mut self, pid: u32, mut image: Image) {
        let images = self.images.entry(pid).or_default();
        let index = images.partition_point(|earlier| earlier.since <= image.since);
        if let Some(earlier) = images[..index].last_mut() {
            earlier.until.get_or_insert(image.since);
            self.changed.push(pid);
        }
        image.until = images.get(index).map(|later| later.since);
        images.insert(index, image);
    }

    pub fn map(&mut self, pid: u32, mapping: super::Mapping) {
        let image = self.at(pid, mapping.since);
        image.has_new_mappings = true;
        image.space.map(mapping);
        if self.changed.last() != Some(&pid) {
            self.changed.push(pid);
        }
    }

    pub fn exit(&mut self, pid: u32, time: u64) {
        if let Some(image) = self.images.get_mut(&pid).and_then(|images| images.last_mut()) {
            image.until.get_or_insert(time);
            self.changed.push(pid);
        }
    }

    /// Records have been lost since `time`, so any image of that time may have missed an exec.
    pub fn doubt_since(&mut self, time: u64) {
        for image in self
            .images
            .values_mut()
            .flatten()
            .filter(|image| image.until.is_none_or(|until| until >= time))
        {
            image.is_complete = false;
            image.is_fork = false;
            // One whose identity is known would show an exec in its next sample.
            if image.identity.is_none() || image.until.is_none() {
                image.space = AddressSpace::default();
            }
        }
    }

    /// Call when no unread sample is older than `time`.
    pub fn forget_before(&mut self, time: u64) {
        let mut changed = std::mem::take(&mut self.changed);
        changed.sort_unstable();
        changed.dedup();
        changed.retain(|pid| {
            let Some(images) = self.images.get_mut(pid) else { return false };
            images.retain(|image| image.until.is_none_or(|until| until >= time));
            images.iter_mut().for_each(|image| image.space.forget_before(time));
            let has_ended_image = images.iter().any(|image| image.until.is_some());
            if images.is_empty() {
                self.images.remove(pid);
            }
            has_ended_image
        });
        self.changed = changed;
    }

    /// Drops processes whose exit went unseen.
    pub fn retain(&mut self, mut is_alive: impl FnMut(u32) -> bool, now: u64) {
        let dead: Vec<u32> = self.images.keys().copied().filter(|&pid| !is_alive(pid)).collect();
        dead.into_iter().for_each(|pid| self.exit(pid, now));
    }
}
