//! Fetches programs and debug files by build id, into the cache that gdb and elfutils use too.
//!
//! The `debuginfod` crate cannot fetch programs, drops the path of a server's URL, and caches
//! whatever arrives. Here a file enters the cache only once it has shown the right build id.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::store::{is_build_id, parse};
use super::{http, is_same_build};
use crate::symbols::{Elf, open_regular};

/// A server must send so much within each `DEBUGINFOD_TIMEOUT`, as elfutils asks too.
const MIN_PROGRESS_BYTES: u64 = 100 * 1024;
const MAX_PROBLEMS: usize = 3;
const MAX_ID_DIGITS: usize = 128;

pub struct Debuginfod {
    cache: PathBuf,
    timeout: Duration,
    max_time: Duration,
    max_bytes: u64,
    client: OnceLock<ureq::Agent>,
    /// Locked during a download, so that threads do not fetch one file twice.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The URLs of those that have not been given up.
    servers: Vec<String>,
    /// The cache's paths of the files that have been asked for.
    asked: HashSet<PathBuf>,
    problems: Vec<String>,
}

/// A limit from the environment. As for elfutils, 0 lifts it.
fn limit(variable: &str, default: u64) -> Result<u64> {
    const UNLIMITED: u64 = 1 << 40;
    let Some(text) = env::var(variable).ok().filter(|text| !text.is_empty()) else {
        return Ok(default);
    };
    let number: i64 = text.parse().ok().with_context(|| format!("{variable} is not a number"))?;
    Ok(if number > 0 { UNLIMITED.min(number as u64) } else { UNLIMITED })
}

impl Debuginfod {
    pub fn from_env() -> Result<Self> {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // elfutils also takes policies such as `ima:enforcing` in this list.
        let urls = urls.split([' ', '\t', '\n', ',']).filter(|url| !url.is_empty());
        let urls = urls.filter(|url| !url.starts_with("ima:")).map(|url| {
            let url = url.trim_end_matches('/').trim_end_matches("/buildid");
            if url.contains("://") { url.to_owned() } else { format!("http://{url}") }
        });
        let servers = Vec::from_iter(urls);
        ensure!(
            !servers.is_empty(),
            "--debuginfod has no server to ask; put their URLs in DEBUGINFOD_URLS, which sudo drops"
        );
        let folder = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        let cache =
            folder("DEBUGINFOD_CACHE_PATH").or(caches.map(|it| it.join("debuginfod_client")));
        Ok(Self {
            cache: cache.context("--debuginfod has no cache; set HOME or DEBUGINFOD_CACHE_PATH")?,
            timeout: Duration::from_secs(limit("DEBUGINFOD_TIMEOUT", 20)?),
            max_time: Duration::from_secs(limit("DEBUGINFOD_MAXTIME", 600)?),
            max_bytes: limit("DEBUGINFOD_MAXSIZE", 4 << 30)?,
            client: OnceLock::new(),
            state: Mutex::new(State { servers, ..State::default() }),
        })
    }

    /// `name` is for the progress bar.
    pub fn debug_file(&self, id: &str, name: &str) -> Option<Elf> {
        self.fetch(id, "debuginfo", name)
    }

    pub fn executable(&self, id: &str, name: &str) -> Option<Elf> {
        self.fetch(id, "executable", name).filter(Elf::has_code)
    }

    /// What has gone wrong since the last call, for the user.
    pub fn take_problems(&self) -> Vec<String> {
        self.state.lock().map(|mut state| std::mem::take(&mut state.problems)).unwrap_or_default()
    }

    fn fetch(&self, id: &str, kind: &str, name: &str) -> Option<Elf> {
        let id = &id.to_ascii_lowercase();
        let is_valid = is_build_id(id) && id.len() <= MAX_ID_DIGITS;
        let path = is_valid.then(|| self.cache.join(id).join(kind))?;
        let cached = || checked(open_regular(&path).ok()?, id);
        let State { servers, asked, problems } = &mut *self.state.lock().ok()?;
        let known = cached();
        if known.is_some() || !asked.insert(path.clone()) {
            return known;
        }
        for server in servers.clone() {
            let url = format!("{server}/buildid/{id}/{kind}");
            let Err(error) = self.download(&url, id, &path, name) else { return cached() };
            // A URL can hold a password.
            let shown = server.rsplit('@').next().unwrap_or_default();
            let problem = format!("debuginfod at {shown} gave nothing for {name}: {error:#}");
            let has_answered = match error.downcast_ref() {
                Some(ureq::Error::StatusCode(404)) => continue,
                Some(other) => matches!(other, ureq::Error::StatusCode(_)),
                None => !error.is::<io::Error>(),
            };
            if !has_answered {
                // Waiting for it again would only multiply the delay.
                servers.retain(|other| *other != server);
                problems.push(format!("{problem}; check DEBUGINFOD_URLS and DEBUGINFOD_TIMEOUT"));
            } else if problems.len() < MAX_PROBLEMS {
                problems.push(problem);
            }
        }
        None
    }

    fn download(&self, url: &str, id: &str, path: &Path, name: &str) -> Result<()> {
        let bar = progress_bar(name);
        let client = self.client.get_or_init(|| http::client(self.timeout, self.max_time));
        let body = client.get(url).call()?.into_body();
        let too_large = || format!("it is over DEBUGINFOD_MAXSIZE, {} bytes", self.max_bytes);
        ensure!(body.content_length() <= Some(self.max_bytes), too_large());
        body.content_length().inspect(|&bytes| bar.set_length(bytes));
        let cannot_write = || format!("cannot write to {}", self.cache.display());
        fs::create_dir_all(&self.cache).ok().with_context(cannot_write)?;
        let mut draft =
            tempfile::NamedTempFile::new_in(&self.cache).ok().with_context(cannot_write)?;
        let (mut body, mut buffer) = (body.into_reader(), vec![0; 64 * 1024]);
        let (mut bytes, mut checkpoint) = (0, (0, Instant::now()));
        while let length @ 1.. = body.read(&mut buffer)? {
            ensure!(bytes > 0 || buffer[0] == object::elf::ELFMAG[0], "it is not an ELF file");
            bytes += length as u64;
            ensure!(bytes <= self.max_bytes, too_large());
            draft.write_all(&buffer[..length]).ok().with_context(cannot_write)?;
            bar.set_position(bytes);
            if bytes - checkpoint.0 >= MIN_PROGRESS_BYTES {
                checkpoint = (bytes, Instant::now());
            } else if checkpoint.1.elapsed() > self.timeout {
                bail!(io::Error::other("it is too slow"));
            }
        }
        checked(draft.reopen()?, id).context("it is damaged, or of another build")?;
        path.parent()
            .and_then(|folder| fs::create_dir_all(folder).ok())
            .with_context(cannot_write)?;
        draft.persist(path).ok().map(drop).with_context(cannot_write)
    }
}

/// The section headers come last in a file, so one that was cut short has none.
fn checked(file: File, id: &str) -> Option<Elf> {
    parse(file).filter(|elf| is_same_build(id, &elf.debug_id()) && !elf.sections.is_empty())
}

fn progress_bar(name: &str) -> ProgressBar {
    // It would draw over the interactive screen.
    if crossterm::terminal::is_raw_mode_enabled().unwrap_or(false) {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("Fetching {msg} {bar:30} {bytes} of {total_bytes}");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    let bar = bar.with_message(name.to_owned()).with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar
}
