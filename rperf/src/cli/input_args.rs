//! The flags that say which files to read, and the finding of those files.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::loader::{self, Input, Visit};
use super::record::DEFAULT_FILE;
use super::symbol_args::SymbolArgs;
use crate::history::{self, Activity, Moment, Span, Window};
use crate::profile::{Detail, Profile};
use crate::symbols::open_regular;
use crate::{pipeline, pprof};

pub const STANDARD_INPUT: &str = "-";
/// The files of a folder that are read, each also with `.gz`.
const SUFFIXES: [&str; 6] = [".pb", ".pprof", ".prof", ".data", ".folded", ".collapsed"];
/// Enough to tell the kinds of file apart.
pub const MAGIC_BYTES: u64 = 8;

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
    pub event: Option<String>,
    /// Let a pprof file or folded stacks take any memory and time. Only for files that you trust
    #[arg(long)]
    pub no_limits: bool,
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

pub fn name(path: &Path) -> String {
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
        let (mut profile, activities) = self.add_up(paths, (detail, None), window)?;
        self.symbols.complete_sum(&mut profile, detail)?;
        Ok((profile, activities))
    }

    /// Shows `visit` each profile in turn, from any thread, and keeps none.
    pub fn visit(&self, paths: &[PathBuf], detail: Detail, visit: Visit) -> Result<()> {
        self.add_up(paths, (detail, Some(visit)), self.window()?).map(drop)
    }

    fn add_up(
        &self,
        paths: &[PathBuf],
        (detail, visit): (Detail, Option<Visit>),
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
        let sum = loader::add_up(self, &files, (detail, visit), window)?;
        let profile = sum.profile.with_context(|| {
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
        Ok((profile, sum.activities))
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
