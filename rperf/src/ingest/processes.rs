//! Which program ran under which pid, and when.

use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use smallvec::{SmallVec, smallvec};

use super::{AddressSpace, Mapping, Module};
use crate::sources::Span;

/// One program's life in one process: from a fork or an exec to the next exec or the exit.
#[derive(Default)]
pub struct Image {
    pub since: u64,
    pub until: Option<u64>,
    /// A child shares its parent's until either maps something.
    pub space: Rc<AddressSpace>,
    /// A sample taken inside `execve` still has the old program's frames.
    pub before_exec: Option<Rc<AddressSpace>>,
    /// The module of all its anonymous mappings.
    pub generated: Rc<OnceCell<Rc<Module>>>,
    /// Whether `space` has all the mappings, or only those that records told of.
    pub is_complete: bool,
    /// The nearest ancestors, through which files can be reached after the process has gone.
    pub ancestors: [u32; 3],
    /// Whether it still runs its parent's program.
    pub is_fork: bool,
    /// What the kernel said of the image in its first user-mode sample.
    pub identity: Option<u64>,
    /// If it begins after lost records: the mappings and the identity of the image before them.
    pub before_gap: Option<(Rc<AddressSpace>, Option<u64>)>,
    /// When its mappings were last read from the running process.
    pub read_at: u64,
    /// Whether it has gained mappings since their files were last opened.
    pub has_new_mappings: bool,
}

#[derive(Default)]
pub struct Processes {
    /// Oldest first, and never empty.
    images: HashMap<u32, SmallVec<[Image; 1]>>,
    /// The pids that have something to forget.
    changed: HashSet<u32>,
    /// The pids with a mapping that has taken the place of another file's.
    replacing: HashSet<u32>,
    /// The mappings that forks have had to copy, and that new ones have had to move.
    pub copies: u64,
    pub moves: u64,
    /// The most mappings that any process has had.
    pub most_mappings: usize,
}

impl Processes {
    pub fn count(&self) -> usize {
        self.images.len()
    }

    /// The image at `time`. A process that no record has told of starts out incomplete.
    #[inline]
    pub(super) fn at(&mut self, pid: u32, time: u64) -> &mut Image {
        let images = self.images.entry(pid).or_insert_with(|| smallvec![Image::default()]);
        if images[0].since > time {
            images.insert(0, Image { until: Some(images[0].since), ..Image::default() });
            self.changed.insert(pid);
        }
        let index = images.iter().rposition(|image| image.since <= time).unwrap_or(0);
        &mut images[index]
    }

    pub(super) fn fork(&mut self, parent: u32, child: u32, inherits: bool, time: u64) {
        for earlier in self.images.get(&child).into_iter().flatten() {
            if let Some(replaced_at) =
                earlier.generated.get().and_then(|it| it.replaced_at.as_ref())
            {
                replaced_at.get_or_init(|| time);
            }
        }
        let known = self.images.get(&parent).and_then(|images| images.last());
        let known = known.filter(|_| inherits && parent != child);
        let [grandparent, elder, _] = known.map_or([0; 3], |image| image.ancestors);
        let image = Image {
            since: time,
            space: known.map(|image| Rc::clone(&image.space)).unwrap_or_default(),
            is_complete: known.is_some_and(|image| image.is_complete),
            ancestors: [parent, grandparent, elder],
            is_fork: true,
            ..Image::default()
        };
        if self.replacing.contains(&parent) {
            self.replacing.insert(child);
        }
        self.begin(child, image);
    }

    pub(super) fn exec(&mut self, pid: u32, time: u64) {
        let before = self.at(pid, time);
        let (ancestors, before_exec) = (before.ancestors, Some(Rc::clone(&before.space)));
        let image =
            Image { since: time, is_complete: true, ancestors, before_exec, ..Image::default() };
        self.begin(pid, image);
    }

    /// Starts an image, which ends the one before it.
    pub(super) fn begin(&mut self, pid: u32, mut image: Image) {
        let images = self.images.entry(pid).or_default();
        let index = images.partition_point(|earlier| earlier.since <= image.since);
        if let Some(earlier) = images[..index].last_mut() {
            earlier.until.get_or_insert(image.since);
            self.changed.insert(pid);
        }
        image.until = images.get(index).map(|later| later.since);
        images.insert(index, image);
    }

    /// Tells whether the mapping took the place of other code.
    pub(super) fn map(&mut self, pid: u32, mapping: Mapping) -> bool {
        let image = self.at(pid, mapping.since);
        if image.space.is_unchanged_by(&mapping) {
            return false;
        }
        image.has_new_mappings = true;
        let count = image.space.mappings().len();
        let copies = if Rc::strong_count(&image.space) > 1 { count } else { 0 };
        let moves = image.space.mappings_above(mapping.start);
        let has_replaced = Rc::make_mut(&mut image.space).map(mapping);
        (self.copies, self.moves) = (self.copies + copies as u64, self.moves + moves as u64);
        self.most_mappings = self.most_mappings.max(count + 1);
        if has_replaced {
            self.changed.insert(pid);
            self.replacing.insert(pid);
        }
        has_replaced
    }

    pub(super) fn exit(&mut self, pid: u32, time: u64) {
        if let Some(image) = self.images.get_mut(&pid).and_then(|images| images.last_mut()) {
            image.until.get_or_insert(time);
            self.changed.insert(pid);
        }
    }

    /// What is known of a process says nothing about the time from `time` on.
    pub(super) fn doubt(&mut self, pid: u32, time: u64) {
        let image = self.at(pid, time);
        if image.until.is_none() {
            let known = || (Rc::clone(&image.space), image.identity);
            let before_gap = image.is_complete.then(known).or(image.before_gap.clone());
            let ancestors = image.ancestors;
            self.begin(pid, Image { since: time, ancestors, before_gap, ..Image::default() });
        }
    }

    pub(super) fn doubt_all(&mut self, gap: Span) {
        let pids: Vec<u32> = self.images.keys().copied().collect();
        pids.into_iter().for_each(|pid| self.doubt(pid, gap.last));
    }

    /// A recording cannot be asked what its lost records held. Where libraries have taken turns
    /// at an address, another one may be there by now.
    pub(super) fn drop_replacements(&mut self) {
        for pid in self.replacing.drain() {
            if let Some(image) = self.images.get_mut(&pid).and_then(|images| images.last_mut()) {
                self.copies += image.space.mappings().len() as u64;
                image.space = Rc::new(image.space.only(|mapping| !mapping.is_replacement));
            }
        }
    }

    /// Call when no unread sample is older than `time`.
    pub(super) fn forget_before(&mut self, time: u64) {
        self.changed.retain(|pid| {
            let Some(images) = self.images.get_mut(pid) else { return false };
            images.retain(|image| image.until.is_none_or(|until| until >= time));
            let mut has_more = false;
            for image in images.iter_mut() {
                if image.space.has_history() {
                    Rc::make_mut(&mut image.space).forget_before(time);
                }
                has_more |= image.until.is_some() || image.space.has_history();
            }
            if images.is_empty() {
                self.images.remove(pid);
                self.replacing.remove(pid);
            }
            has_more
        });
    }

    pub(super) fn end_unless(&mut self, is_alive: impl Fn(u32) -> bool, now: u64) {
        let dead: Vec<u32> = self.images.keys().copied().filter(|&pid| !is_alive(pid)).collect();
        dead.into_iter().for_each(|pid| self.exit(pid, now));
    }
}
