//! The flags that say where the programs and debug files of a finished profile are.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::{Result, ensure};

use super::warn;
use crate::annotate::Finder;
use crate::binaries::{Debuginfod, Store};
use crate::profile::{Detail, Layout, Precision, Profile};
use crate::symbolize::Resolver;

#[derive(clap::Args)]
pub struct SymbolArgs {
    /// Look for the recorded programs and their debug files below this folder
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// Also ask the servers in DEBUGINFOD_URLS for them, which tells those servers their build ids
    #[arg(long)]
    debuginfod: bool,
    /// Shared by all searches, so that a server that is down is waited for only once.
    #[arg(skip)]
    servers: OnceLock<Arc<Debuginfod>>,
}

impl SymbolArgs {
    pub fn check(&self) -> Result<()> {
        if let Some(symfs) = &self.symfs {
            ensure!(symfs.is_dir(), "--symfs {} is not a folder", symfs.display());
        }
        self.store().map(drop)
    }

    pub fn symfs(&self) -> Option<&Path> {
        self.symfs.as_deref()
    }

    pub fn debuginfod(&self) -> Result<Option<Arc<Debuginfod>>> {
        if self.debuginfod && self.servers.get().is_none() {
            self.servers.set(Debuginfod::from_env()?.into()).ok();
        }
        Ok(self.servers.get().cloned())
    }

    fn store(&self) -> Result<Store> {
        Ok(Store::new(self.symfs(), SystemTime::now())?.with_debuginfod(self.debuginfod()?))
    }

    pub fn finder(&self) -> Result<Finder> {
        self.store().map(Finder::from)
    }

    /// Adds to one file's profile what only its programs can tell.
    pub fn complete_file(&self, profile: &mut Profile, detail: Detail) -> Result<()> {
        let (store, detail) = (self.store()?, detail.settled(profile.layout.has_branches));
        if detail.lines {
            store.open_dwarf(profile);
        }
        if detail.lines && profile.layout.lacks_instructions && !profile.layout.has_ranges {
            profile.note("this profile keeps whole functions, so it has no source lines");
        }
        Resolver::new(detail, &store.held).finish(profile);
        // rperf's and perf's files say how, and on what kind of machine, they were sampled.
        let Layout { arch, events, .. } = &profile.layout;
        let is_foreign = arch.is_empty() && events.iter().all(|event| event.rate.is_none());
        if is_foreign && detail.names && detail.precision != Precision::File {
            let named = store.name_by_path(profile);
            Resolver::new(detail, &store.held).finish_only(named, profile);
        }
        Ok(())
    }

    /// The same for the sum of all files, for what is too costly to do for each.
    pub fn complete_sum(&self, profile: &mut Profile, detail: Detail) -> Result<()> {
        let detail = detail.settled(profile.layout.has_branches);
        profile.fold_nameless_inlined();
        if detail.precision != Precision::File {
            let store = self.store()?;
            let named = store.name_by_build_id(profile);
            Resolver::new(detail, &store.held).finish_only(named, profile);
        }
        self.servers.get().iter().flat_map(|it| it.take_problems()).for_each(|it| warn(&it));
        Ok(())
    }
}
