//! The flags that say which files to read, and the reading of them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::record::DEFAULT_FILE;
use super::symbol_args::SymbolArgs;
use super::warn;
use crate::history::{self, Activity, Moment, Span, Window};
use crate::pprof::Limits;
use crate::profile::{Detail, Profile};
use crate::symbols::open_regular;
use crate::view::events;
use crate::{pipeline, pprof};

const STANDARD_INPUT: &str = "-";
/// The files of a folder that are read, each also with `.gz`.
const SUFFIXES: [&str; 6] = [".pb", ".pprof", ".prof", ".data", ".folded", ".collapsed"];
/// The words by which a reader's warning says that it left samples out.
const DAMAGE: [&str; 2] = ["showing the samples that are intact", "damaged samples left out"];
/// Enough to tell the kinds of file apart.
const MAGIC_BYTES: u64 = 8;
/// A read that is quicker than this shows no progress bar.
const PATIENCE: Duration = Duration::from_millis(300);
/// Each thread holds a sum of its own, so threads only pay for many files.
const FILES_PER_THREAD: usize = 64;
const MAX_THREADS: usize = 8;

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputArgs {
    #[command(flatten)]
    pub symbols: SymbolArgs,
    /// Only profiles that end after this time, such as 10m (ago), 03:12 or '2026-05-01 03:12'
    #[arg(long, value_name = "TIME", value_parser = history::parse_time, allow_hyphen_values = true)]
    since: Option<Moment>,
    /// Only profiles that begin before this time
    #[arg(long, value_name = "TIME", value_parser = history::parse_time, allow_hyphen_values = true)]
    until: Option<Moment>,
    /// Only this event, or this kind of value of another tool's profile, such as alloc_space
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Let a pprof file or folded stacks take any memory and time. Only for files that you trust
    #[arg(long)]
    no_limits: bool,
    /// A file that can only be read in part, or not at all, is then an error even in a folder.
    #[arg(skip)]
    pub needs_every_sample: bool,
}

/// The files that were named, or else the default one.
pub fn or_default(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    if !paths.is_empty() {
        return Ok(paths);
    }
    let found =
        [DEFAULT_FILE, "perf.data"].into_iter().map(PathBuf::from).find(|path| path.exists());
    Ok(vec![found.with_context(|| format!("there is no {DEFAULT_FILE} or perf.data here; name a file, or make one with `rperf record`"))?])
}

pub fn describe(paths: &[PathBuf]) -> String {
    match paths {
        [only] => name(only),
        [first, second] => format!("{} + {}", name(first), name(second)),
        _ => format!("{} + {} more", name(&paths[0]), paths.len() - 1),
    }
}

fn name(path: &Path) -> String {
    if path == Path::new(STANDARD_INPUT) {
        "standard input".to_owned()
    } else {
        path.display().to_string()
    }
}

impl InputArgs {
    pub fn window(&self) -> Result<Window> {
        Window::between(self.since, self.until)
    }

    /// The sum of these files and of the profiles in these folders, and when each was taken.
    pub fn load_window(
        &self,
        paths: &[PathBuf],
        detail: Detail,
        window: Window,
    ) -> Result<(Profile, Vec<Activity>)> {
        self.symbols.check()?;
        let mut files = Vec::new();
        for path in paths {
            let is_in_folder = path.is_dir();
            let found = if is_in_folder { profiles_in(path)? } else { vec![path.clone()] };
            files.extend(found.into_iter().map(|path| Input {
                span: Span::of_file(&path),
                path,
                is_in_folder,
                bytes: 0,
            }));
        }
        let spans = || files.iter().filter_map(|file| file.span);
        let covered = spans().map(|span| span.start).min().zip(spans().map(|span| span.end).max());
        files.retain(|file| file.span.is_none() || window.overlaps(file.span));
        files
            .iter_mut()
            .for_each(|file| file.bytes = file.path.metadata().map_or(0, |it| it.len()));
        let loader = Loader::new(self, detail, files.iter().map(|file| file.bytes).sum());
        let cpus = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let mut shares = files.chunks(files.len().div_ceil(cpus).max(FILES_PER_THREAD));
        let sum = thread::scope(|scope| {
            let (loader, own) = (&loader, shares.next().unwrap_or_default());
            let others: Vec<_> =
                shares.map(|share| scope.spawn(move || loader.add_up(share, window))).collect();
            let mut sum = loader.add_up(own, window)?;
            for other in others {
                let other =
                    other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                other.profile.into_iter().try_for_each(|profile| sum.add(profile))?;
                sum.activities.extend(other.activities);
            }
            anyhow::Ok(sum)
        })?;
        let mut profile = sum.profile.with_context(|| {
            if window == Window::default() {
                return format!("no profile in {} can be read", describe(paths));
            }
            let since = window.since.map_or("the beginning".to_owned(), history::clock);
            let until = window.until.map_or("now".to_owned(), history::clock);
            let remedy = covered.map_or("widen --since or --until".to_owned(), |(start, end)| {
                format!("it has some from {} to {}", history::clock(start), history::clock(end))
            });
            format!("{} has no profile between {since} and {until}; {remedy}", describe(paths))
        })?;
        self.symbols.complete_sum(&mut profile, detail)?;
        Ok((profile, sum.activities))
    }
}

struct Input {
    path: PathBuf,
    /// What the name of one of the agent's files tells.
    span: Option<Span>,
    is_in_folder: bool,
    bytes: u64,
}

#[derive(Default)]
struct Sum {
    profile: Option<Profile>,
    activities: Vec<Activity>,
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

/// Only of a regular file: reading a pipe would use it up.
pub fn first_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    open_regular(path)?.take(MAGIC_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

/// Whether it is a file that starts like a profile, or a folder that has some.
pub fn holds_profiles(path: &Path) -> bool {
    match first_bytes(path) {
        Ok(start) => pipeline::is_perf_data(&start) || pprof::looks_like_pprof(&start),
        Err(_) => profiles_in(path).is_ok(),
    }
}

/// Hidden files and the `.old` copies of others are not counted.
fn profiles_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_profile = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let lower = name.to_lowercase();
        let has_suffix = SUFFIXES.iter().any(|it| lower.trim_end_matches(".gz").ends_with(it));
        (has_suffix || name.starts_with("perf.data"))
            && !name.starts_with('.')
            && !name.ends_with(".old")
            && path.is_file()
    };
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut files: Vec<PathBuf> =
        entries.flatten().map(|entry| entry.path()).filter(is_profile).collect();
    if files.is_empty() && folder.join("data").is_file() {
        bail!(
            "{} was recorded with perf's --threads, which rperf cannot read; record without it",
            folder.display()
        );
    }
    ensure!(
        !files.is_empty(),
        "{} holds no profiles (*.pb.gz, *.pprof, *.folded or perf.data)",
        folder.display()
    );
    files.sort();
    Ok(files)
}

struct Loader<'a> {
    args: &'a InputArgs,
    detail: Detail,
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
        Self { args, detail, bar, warned: Mutex::default(), done_bytes: AtomicU64::new(0) }
    }

    fn add_up(&self, files: &[Input], window: Window) -> Result<Sum> {
        let mut sum = Sum::default();
        for input @ Input { path, .. } in files {
            let done = self.done_bytes.fetch_add(input.bytes, Ordering::Relaxed);
            match self.read(input, done).with_context(|| format!("cannot read {}", name(path))) {
                Ok(profile) => {
                    let span = input.span.or(Span::of(&profile));
                    if window.overlaps(span) {
                        // A pipe cannot be read again for a part of the timeline.
                        let span = span.filter(|_| path.is_file());
                        sum.activities.extend(span.map(|span| Activity::of(&profile, span)));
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
            self.read_samples(&input.path, done, &|warning| match self.args.needs_every_sample
                && DAMAGE.iter().any(|it| warning.contains(it))
            {
                true => is_damaged.store(true, Ordering::Relaxed),
                false => self.warn(warning),
            })?;
        ensure!(!is_damaged.into_inner(), "it is cut off or damaged, so its totals are too low");
        self.args.event.iter().try_for_each(|name| events::keep_only(&mut profile, name))?;
        // The files of the first release's agent do not say so themselves.
        profile.layout.lacks_instructions |= input.span.is_some();
        self.args.symbols.complete_file(&mut profile, self.detail)?;
        Ok(profile)
    }

    fn read_samples(
        &self,
        path: &Path,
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
        pprof::read(&start, self.detail, limits, &|it| warn(&format!("{}: {it}", name(path))))
    }
}
