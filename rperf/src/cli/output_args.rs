//! The flags that say in which form a profile is shown.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;

use crate::output::{json, text};
use crate::profile::{Overhead, Profile};
use crate::view::Options;

const TEXT_NAME_WIDTH: usize = 160;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// The interactive screen (the default on a terminal)
    #[arg(long, group = "form")]
    tui: bool,
    /// Plain text (the default elsewhere)
    #[arg(long)]
    stdio: bool,
    /// One JSON document a line
    #[arg(long, group = "form")]
    json: bool,
    /// Never shorten names in text
    #[arg(long)]
    full_names: bool,
}

impl OutputArgs {
    pub fn is_interactive(&self) -> bool {
        let has_screen = io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        has_screen && !self.stdio && !self.json && (self.tui || io::stdin().is_terminal())
    }

    /// Whether a program will parse standard output, so that nothing else may be written there.
    pub fn is_for_scripts(&self) -> bool {
        self.json
    }

    pub fn print(
        &self,
        profile: &Profile,
        options: &Options,
        overhead: Option<&Overhead>,
    ) -> Result<()> {
        let mut out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        if self.json {
            json::write(&mut out, profile, options, overhead)?;
        } else {
            let style = text::Style { name_width: (!self.full_names).then_some(TEXT_NAME_WIDTH) };
            text::write(&mut out, profile, options, overhead, style)?;
        }
        Ok(out.flush()?)
    }
}
