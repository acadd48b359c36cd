//! The flags that say where the programs and debug files of a finished profile are.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};

use crate::annotate::Finder;
use crate::binaries::Store;
use crate::profile::{Detail, Profile};
use crate::symbolize::Resolver;

#[derive(clap::Args)]
pub struct SymbolArgs {
    /// Look for the recorded programs and their symbols below this folder
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
}

impl SymbolArgs {
    pub fn check(&self) -> Result<()> {
        if let Some(symfs) = &self.symfs {
            ensure!(symfs.is_dir(), "--symfs {} is not a folder", symfs.display());
        }
        Ok(())
    }

    pub fn symfs(&self) -> Option<&Path> {
        self.symfs.as_deref()
    }

    /// Finds the profile's files on this machine, so that source lines can be looked up.
    pub fn offer_dwarf(&self, profile: &mut Profile) -> Result<()> {
        Store::new(self.symfs(), SystemTime::now())?.offer_dwarf(profile);
        Ok(())
    }

    pub fn finder(&self) -> Result<Finder> {
        Finder::new(self.symfs())
    }

    /// Adds to one file's profile what only its programs can tell.
    pub fn complete_file(&self, profile: &mut Profile, detail: Detail) -> Result<()> {
        if detail.lines && profile.sources.files.is_empty() {
            self.offer_dwarf(profile)?;
        }
        if detail.lines && profile.layout.lacks_instructions {
            profile.note("this profile keeps whole functions, so it has no source lines");
        }
        Resolver::new(detail).finish(profile);
        profile.sources.files.clear();
        profile.binaries.files.clear();
        Ok(())
    }

    /// The same for the sum of all files, for what is too costly to do for each.
    pub fn complete_sum(&self, _profile: &mut Profile, _detail: Detail) -> Result<()> {
        Ok(())
    }
}
