//! Finds the module at a thread's address.

use std::cell::OnceCell;
use std::rc::Rc;

use smallvec::SmallVec;

use super::processes::Image;
use super::{AddressSpace, Frame, Host, Ingest, Mapping, MappingOwner, Module, Modules};
use crate::perf::TaskId;
use crate::profile::Count;
use crate::sources::{Address, Span, Task};
use crate::symbols::is_jitdump;

/// With time to spare: Linux ticks at 100 Hz or more.
const LONGEST_TICK: u64 = 50_000_000;
/// How often a process's mappings are read again for samples that lie outside them.
const REREAD_NANOSECONDS: u64 = 1_000_000_000;

/// A thread, during the time in which it gave some samples.
pub struct Thread {
    pub(super) id: TaskId,
    pub(super) image: Option<u64>,
    pub(super) span: Span,
    pub(super) labels: u32,
    /// No other `Thread` of the run has the same, and none has 0.
    pub(super) serial: u64,
    /// Fetched with its first user address.
    view: Option<View>,
}

/// What a thread's addresses are looked up in.
pub(super) struct View {
    pub space: Rc<AddressSpace>,
    before_exec: Option<Rc<AddressSpace>>,
    generated: Rc<OnceCell<Rc<Module>>>,
    owner: MappingOwner,
    /// Whether records were lost, so that `space` has only what cannot have changed.
    pub is_in_gap: bool,
    /// The index of the last mapping that was found, which likely has the next address too.
    last_found: usize,
}

impl Thread {
    pub(super) fn new(task: &Task, labels: u32, serial: u64) -> Self {
        Self { id: task.id, image: task.image, span: task.span, labels, serial, view: None }
    }

    /// Whether one address can have held different code for different samples of the thread.
    #[inline]
    pub(super) fn has_replaced_code(&self) -> bool {
        self.view.as_ref().is_some_and(|view| view.space.has_replaced_since(self.span.first))
    }
}

impl View {
    fn of(image: &Image, id: TaskId, time: u64) -> Self {
        Self {
            space: Rc::clone(&image.space),
            before_exec: image.before_exec.clone(),
            generated: Rc::clone(&image.generated),
            owner: MappingOwner { id, time, ancestors: image.ancestors },
            is_in_gap: false,
            last_found: 0,
        }
    }

    #[inline]
    fn module<'a>(
        &'a self,
        mapping: &'a Mapping,
        host: &mut impl Host,
        modules: &Modules,
    ) -> &'a Rc<Module> {
        match mapping.file.is_anonymous {
            true => self.generated(host, modules),
            false => mapping.file.module.get_or_init(|| host.open(mapping, self.owner, modules)),
        }
    }

    fn generated(&self, host: &mut impl Host, modules: &Modules) -> &Rc<Module> {
        self.generated.get_or_init(|| host.open_generated(&self.space, self.owner, modules))
    }
}

impl<H: Host> Ingest<H> {
    /// Reads a process's mappings at once: one that sleeps now may wake, work and exit between drains.
    pub fn seed(&mut self, id: TaskId, now: u64) {
        self.read_mappings(id, now);
    }

    /// Opens all that may be needed of a sampled process, while it still exists.
    pub(super) fn open_new_files(&mut self, id: TaskId, layout: u64, span: Span) {
        let time = span.last;
        if id.pid == 0 || self.gaps.overlapping(span).is_some() {
            return;
        }
        let mut image = self.processes.at(id.pid, time);
        if !image.is_complete {
            if !self.share_mappings(id, layout, time) {
                self.read_mappings(id, time);
                self.relatives.add(layout, &self.processes.at(id.pid, time).space);
            }
            image = self.processes.at(id.pid, time);
        }
        if !std::mem::take(&mut image.has_new_mappings) || image.until.is_some() {
            return;
        }
        let (view, modules) = (View::of(image, id, time), &self.modules);
        for mapping in view.space.mappings().iter().filter(|it| it.file.module.get().is_none()) {
            if is_jitdump(&mapping.file.path) {
                mapping.file.module.get_or_init(|| Rc::clone(&modules.unknown));
                if let Some(file) = self.host.open_jitdump(mapping, view.owner) {
                    let generated = view.generated(&mut self.host, modules);
                    modules.add_jitdump(generated, file, &mut self.batch);
                }
            } else if mapping.since > 0 {
                view.module(mapping, &mut self.host, modules);
            }
        }
    }

    /// Adds the mappings that no record has told of to the image at `time`.
    fn read_mappings(&mut self, id: TaskId, time: u64) {
        let image = self.processes.at(id.pid, time);
        (image.is_complete, image.has_new_mappings, image.read_at) = (true, true, time);
        let owner = MappingOwner { id, time, ancestors: image.ancestors };
        let forked = (image.is_fork && image.ancestors[0] != 0).then_some(image.since);
        let mut found = match image.until {
            None => self.host.read_mappings(owner, &self.modules),
            Some(_) => Vec::new(),
        };
        // A child that has gone had what its parent had when it forked.
        if let Some(forked_at) = forked.filter(|_| found.is_empty()) {
            let parent = owner.ancestors[0];
            if !self.processes.at(parent, forked_at).is_complete {
                self.read_mappings(TaskId::main_thread(parent), forked_at);
            }
            let inherited = self.processes.at(parent, forked_at).space.mappings().iter();
            found.extend(inherited.filter(|mapping| mapping.since < forked_at).cloned());
        }
        let image = self.processes.at(id.pid, time);
        image.before_gap.take_if(|_| !found.is_empty());
        let space = Rc::make_mut(&mut image.space);
        found.into_iter().for_each(|mapping| space.fill(mapping));
    }

    #[inline]
    pub(super) fn view<'a>(&mut self, thread: &'a mut Thread) -> &'a mut View {
        let Thread { id, image, span, .. } = *thread;
        thread.view.get_or_insert_with(|| match self.gaps.overlapping(span) {
            None => self.current_view(id, image, span),
            Some(gap) => self.view_in_gap(id, image, gap),
        })
    }

    #[inline]
    fn current_view(&mut self, id: TaskId, identity: Option<u64>, span: Span) -> View {
        let image = self.processes.at(id.pid, span.last);
        if let Some((space, known)) = image.before_gap.clone() {
            // The process had gone before its mappings could be read again.
            let (view, is_same) =
                (View::of(image, id, span.last), known.is_some() && known == identity);
            return self.only_resident(View { space, ..view }, is_same);
        }
        if id.pid == 0 || identity.is_none_or(|it| *image.identity.get_or_insert(it) == it) {
            return View::of(image, id, span.last);
        }
        // The process has execed, or its pid has been reused, and no record said so.
        self.processes.begin(id.pid, Image { since: span.first, identity, ..Image::default() });
        self.read_mappings(id, span.last);
        View::of(self.processes.at(id.pid, span.last), id, span.last)
    }

    /// Only the program and the libraries that it links to stay where they are, and only if it is
    /// still the same program.
    #[cold]
    fn view_in_gap(&mut self, id: TaskId, identity: Option<u64>, gap: Span) -> View {
        let before = self.processes.at(id.pid, gap.first);
        let (view, known) = (View::of(before, id, gap.first), before.identity);
        let is_same = match known.zip(identity) {
            Some((known, sampled)) => known == sampled,
            None => {
                if id.pid != 0 && !self.processes.at(id.pid, gap.last).is_complete {
                    self.read_mappings(id, gap.last);
                }
                view.space.has_same_program(&self.processes.at(id.pid, gap.last).space)
            }
        };
        self.only_resident(view, is_same)
    }

    fn only_resident(&mut self, mut view: View, is_same: bool) -> View {
        let resident = is_same.then(|| self.resident_files(&view.space, view.owner));
        let resident = resident.unwrap_or_default();
        view.space = Rc::new(view.space.only(|mapping| resident.contains(&mapping.file.path)));
        View { before_exec: None, is_in_gap: view.owner.id.pid != 0, ..view }
    }

    /// The mapping that was at a user address for most of the thread's time, and its module.
    #[inline]
    pub(super) fn mapping<'a>(
        &mut self,
        thread: &'a mut Thread,
        address: u64,
    ) -> Option<(&'a Mapping, &'a Rc<Module>)> {
        let (id, span) = (thread.id, thread.span);
        let view = self.view(thread);
        let mut latest = view.space.index_near(address, view.last_found);
        // `mremap` has no record.
        if H::IS_LIVE
            && latest.is_none()
            && id.pid != 0
            && !view.is_in_gap
            && self.processes.at(id.pid, span.last).read_at + REREAD_NANOSECONDS < span.last
        {
            self.read_mappings(id, span.last);
            self.open_new_files(id, 0, span);
            view.space = Rc::clone(&self.processes.at(id.pid, span.last).space);
            latest = view.space.index_near(address, 0);
        }
        view.last_found = latest.unwrap_or(0);
        let view = &*view;
        let mapping = match latest.map(|index| &view.space.mappings()[index]) {
            Some(mapping) if mapping.since <= span.first => mapping,
            None if !H::IS_LIVE => view.before_exec.as_ref()?.find(address)?,
            latest => match view.space.find_during(address, span).into_iter().max_by_key(|it| it.1)
            {
                Some((mapping, _)) => mapping,
                // Another thread may have mapped it within the span's last tick.
                None => latest.filter(|mapping| mapping.since <= span.last + LONGEST_TICK)?,
            },
        };
        Some((mapping, view.module(mapping, &mut self.host, &self.modules)))
    }

    /// `None` if no code is known to have been there.
    #[inline]
    pub(super) fn locate(&mut self, thread: &mut Thread, address: Address) -> Option<Frame> {
        let (module, offset) = match address {
            Address::User(address) => {
                let (mapping, module) = self.mapping(thread, address)?;
                (&**module, mapping.offset_of(address))
            }
            Address::Kernel(address) => (self.host.kernel_module(address, &self.modules)?, address),
            Address::Other => return None,
            Address::Cut(reason) => return Some(Frame::Cut(reason)),
        };
        Some(Frame::Code { module: self.modules.id_in(module, &mut self.batch), offset })
    }

    #[inline]
    pub(super) fn locate_or_unknown(&mut self, thread: &mut Thread, address: Address) -> Frame {
        self.locate(thread, address).unwrap_or_else(|| {
            let is_in_gap = thread.view.as_ref().is_some_and(|view| view.is_in_gap);
            self.batch.has_unplaced |= is_in_gap;
            let module = if is_in_gap { &self.modules.unplaced } else { &self.modules.unknown };
            Frame::Code { module: self.modules.id_in(module, &mut self.batch), offset: 0 }
        })
    }

    /// A thread on another CPU may have replaced the mapping at `address` while these samples were
    /// taken. Then each mapping but the main one gets the part of `count` that its time gives it.
    pub(super) fn shares_of_others(
        &mut self,
        thread: &mut Thread,
        address: u64,
        count: Count,
    ) -> SmallVec<[(Frame, Count); 2]> {
        let span = thread.span;
        let view = &*self.view(thread);
        let mut mappings = view.space.find_during(address, span);
        let whole: u64 = mappings.iter().map(|(_, time)| time).sum();
        mappings.sort_by_key(|(_, time)| *time);
        mappings.pop();
        let share = |(mapping, time): (&Mapping, u64)| {
            let samples = u128::from(count.samples) * u128::from(time) / u128::from(whole);
            let part = Some(count.part(samples as u64)).filter(|part| part.samples > 0)?;
            let module = view.module(mapping, &mut self.host, &self.modules);
            let module = self.modules.id_in(module, &mut self.batch);
            Some((Frame::Code { module, offset: mapping.offset_of(address) }, part))
        };
        mappings.into_iter().filter_map(share).collect()
    }
}
