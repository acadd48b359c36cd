//! Reads files of any kind and adds them up, on several threads if there are many.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::input_args::{InputArgs, MAGIC_BYTES, STANDARD_INPUT, name};
use super::warn;
use crate::history::{Activity, Span, Window};
use crate::pprof::Limits;
use crate::profile::{Detail, Profile};
use crate::view::events;
use crate::{pipeline, pprof};

/// The words by which a reader's warning says that it left samples out.
const DAMAGE: [&str; 2] = ["showing the samples that are intact", "damaged samples left out"];
/// A read that is quicker than this shows no progress bar.
const PATIENCE: Duration = Duration::from_millis(300);
/// Each thread holds a sum of its own, so threads only pay for many files.
const FILES_PER_THREAD: usize = 64;
const MAX_THREADS: usize = 8;

pub struct Input {
    pub path: PathBuf,
    /// What the name of one of the agent's files tells.
    pub span: Option<Span>,
    pub is_in_folder: bool,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Sum {
    pub profile: Option<Profile>,
    pub activities: Vec<Activity>,
}

impl Sum {
    fn add(&mut self, profile: Profile) -> Result<()> {
        let Some(sum) = &mut self.profile else {
            self.profile = Some(profile);
            return Ok(());
        };
        for new in &profile.layout.events {
            let old = sum.layout.events.iter().find(|old| old.name == new.name).unwrap_or(new);
            let (name, old, new) = (&new.name, old.unit(), new.unit());
            ensure!(
                old == new,
                "{name} is in {old} in one file and in {new} in another; read them apart"
            );
        }
        sum.merge(&profile);
        Ok(())
    }
}

pub type Visit<'a> = &'a (dyn Fn(&Profile) + Sync);

/// With `visit`, that is shown each profile, and the sum stays empty.
pub fn add_up(
    args: &InputArgs,
    files: &[Input],
    (detail, visit): (Detail, Option<Visit>),
    window: Window,
) -> Result<Sum> {
    let loader =
        Loader { visit, ..Loader::new(args, detail, files.iter().map(|file| file.bytes).sum()) };
    let cpus = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut shares = files.chunks(files.len().div_ceil(cpus).max(FILES_PER_THREAD));
    thread::scope(|scope| {
        let (loader, own) = (&loader, shares.next().unwrap_or_default());
        let others: Vec<_> =
            shares.map(|share| scope.spawn(move || loader.add_up(share, window))).collect();
        let mut sum = loader.add_up(own, window)?;
        for other in others {
            let other = other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            other.profile.into_iter().try_for_each(|profile| sum.add(profile))?;
            sum.activities.extend(other.activities);
        }
        Ok(sum)
    })
}

struct Loader<'a> {
    args: &'a InputArgs,
    detail: Detail,
    visit: Option<Visit<'a>>,
    bar: ProgressBar,
    warned: Mutex<HashSet<String>>,
    done_bytes: AtomicU64,
}

impl<'a> Loader<'a> {
    fn new(args: &'a InputArgs, detail: Detail, bytes: u64) -> Self {
        let template = if bytes > 0 {
            "Reading {bar:30} {bytes} of {total_bytes}, {eta} left"
        } else {
            "Reading {spinner} {bytes}"
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(bytes)
            .with_style(style)
            .with_finish(indicatif::ProgressFinish::AndClear);
        Self {
            args,
            detail,
            visit: None,
            bar,
            warned: Mutex::default(),
            done_bytes: AtomicU64::new(0),
        }
    }

    fn add_up(&self, files: &[Input], window: Window) -> Result<Sum> {
        let mut sum = Sum::default();
        for input @ Input { path, .. } in files {
            let done = self.done_bytes.fetch_add(input.bytes, Ordering::Relaxed);
            match self.read(input, done).with_context(|| format!("cannot read {}", name(path))) {
                Ok(mut profile) => {
                    let span = input.span.or(Span::of(&profile));
                    if window.overlaps(span) {
                        // A pipe cannot be read again for a part of the timeline.
                        let span = span.filter(|_| path.is_file());
                        sum.activities.extend(span.map(|span| Activity::of(&profile, span)));
                        if let Some(visit) = self.visit {
                            visit(&std::mem::replace(
                                &mut profile,
                                Profile::new(Default::default()),
                            ));
                        }
                        sum.add(profile)?;
                    }
                }
                // One bad file must not hide the rest of a folder.
                Err(error) if input.is_in_folder && !self.args.needs_every_sample => {
                    self.warn(&format!("{error:#}; left out"))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(sum)
    }

    fn progress(&self, bytes: u64) {
        if self.bar.elapsed() > PATIENCE {
            self.bar.set_position(bytes);
        }
    }

    fn warn(&self, message: &str) {
        if self.warned.lock().is_ok_and(|mut warned| warned.insert(message.to_owned())) {
            if self.bar.position() > 0 { self.bar.suspend(|| warn(message)) } else { warn(message) }
        }
    }

    fn read(&self, input: &Input, done: u64) -> Result<Profile> {
        let is_damaged = AtomicBool::new(false);
        let mut profile =
            self.read_samples(input, done, &|warning| match self.args.needs_every_sample
                && DAMAGE.iter().any(|it| warning.contains(it))
            {
                true => is_damaged.store(true, Ordering::Relaxed),
                false => self.warn(warning),
            })?;
        ensure!(!is_damaged.into_inner(), "it is cut off or damaged, so its totals are too low");
        self.args.event.iter().try_for_each(|name| events::keep_only(&mut profile, name))?;
        Ok(profile)
    }

    fn read_samples(
        &self,
        Input { path, span, .. }: &Input,
        done: u64,
        warn: &(dyn Fn(&str) + Sync),
    ) -> Result<Profile> {
        self.progress(done);
        let file = if path == Path::new(STANDARD_INPUT) {
            ensure!(!io::stdin().is_terminal(), "it is a terminal; pipe a profile in");
            File::from(std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?)
        } else {
            File::open(path)?
        };
        let mut start = Vec::new();
        (&file).take(MAGIC_BYTES).read_to_end(&mut start)?;
        ensure!(!start.is_empty(), "it is empty");
        if pipeline::is_perf_data(&start) {
            let progress = |bytes| self.progress(done + bytes);
            let request = pipeline::Request {
                detail: self.detail,
                symfs: self.args.symbols.symfs(),
                debuginfod: self.args.symbols.debuginfod()?,
                progress: &progress,
                warn,
            };
            let mut stream = start.as_slice().chain(&file);
            let input = if file.metadata()?.is_file() {
                pipeline::Input::File(&file)
            } else {
                pipeline::Input::Stream(&mut stream)
            };
            return pipeline::read_perf_data(input, &request);
        }
        ensure!(pprof::may_read(&start), pprof::NOT_A_PROFILE);
        let (limits, most) = match self.args.no_limits {
            true => (Limits::Lifted, u64::MAX),
            false => (Limits::Usual, pprof::MAX_FILE_BYTES),
        };
        let check = |bytes: u64| {
            ensure!(bytes <= most, "it is over 1 GiB, the limit for a profile; {}", pprof::REMEDY);
            Ok(())
        };
        check(file.metadata()?.len())?;
        (&file).take(most).read_to_end(&mut start)?;
        check(start.len() as u64)?;
        let warn = |warning: &str| warn(&format!("{}: {warning}", name(path)));
        let mut profile = pprof::read(&start, self.detail, limits, &warn)?;
        // The files of the first release's agent do not say so themselves.
        profile.layout.lacks_instructions |= span.is_some() && !profile.layout.has_instructions;
        self.args.symbols.complete_file(&mut profile, self.detail)?;
        Ok(profile)
    }
}
