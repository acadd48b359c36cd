//! Writes the man pages and shell completions into a folder that is laid out as `/usr/share` is.
//!
//! An example, so that the generators are no part of the rperf binary.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Command, CommandFactory, Parser};
use clap_complete::Shell;
use clap_mangen::Man;
use rperf::cli::Cli;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/rperf"),
    (Shell::Fish, "fish/vendor_completions.d/rperf.fish"),
    (Shell::Zsh, "zsh/vendor-completions/_rperf"),
];

#[derive(Parser)]
struct Options {
    folder: PathBuf,
    /// The date that the pages bear
    date: String,
}

fn main() -> Result<()> {
    let Options { folder, date } = Options::parse();
    write(&folder, &date)
}

fn write(folder: &Path, date: &str) -> Result<()> {
    let create = |name: &str| {
        let path = folder.join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        File::create(path)
    };
    let mut rperf = Cli::command().disable_help_subcommand(true);
    rperf.build();
    for command in rperf.get_subcommands().chain([&rperf]) {
        let page = page(command, date);
        page.render(&mut create(&format!("man/man1/{}", page.get_filename()))?)?;
    }
    for (shell, name) in COMPLETIONS {
        clap_complete::generate(shell, &mut Cli::command(), "rperf", &mut create(name)?);
    }
    Ok(())
}

fn page(command: &Command, date: &str) -> Man {
    let title = command.get_display_name().unwrap_or(command.get_name()).to_uppercase();
    let source = concat!("rperf ", env!("CARGO_PKG_VERSION"));
    Man::new(command.clone()).title(title).date(date).source(source).manual("rperf Manual")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), "2026-01-31").unwrap();
        folder
    }

    #[test]
    fn every_flag_is_in_its_page_and_in_each_completion() {
        let folder = written();
        let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
        let (overview, completions) = (read("man/man1/rperf.1"), COMPLETIONS.map(|it| read(it.1)));
        for command in Cli::command().get_subcommands() {
            let name = command.get_name();
            assert!(overview.contains(&format!("rperf\\-{name}(1)")), "{overview}");
            let page = read(&format!("man/man1/rperf-{name}.1")).replace("\\-", "-");
            let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
            for flag in flags.filter_map(clap::Arg::get_long) {
                assert!(page.contains(&format!("\\fB--{flag}\\fR")), "no --{flag} in {page}");
                assert!(completions.iter().all(|script| script.contains(flag)), "{name} --{flag}");
            }
        }
    }

    #[test]
    fn bash_completes_commands_and_their_own_flags() {
        let folder = written();
        let complete = |words: &[&str]| {
            let script = r#"source "$0"; COMP_WORDS=(rperf "$@") COMP_CWORD=$#
                _rperf rperf "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
            let mut bash = std::process::Command::new("bash");
            bash.args(["-c", script]).arg(folder.path().join(COMPLETIONS[0].1)).args(words);
            String::from_utf8(bash.output().unwrap().stdout).unwrap()
        };
        assert_eq!(complete(&["re"]), "record report\n");
        assert_eq!(complete(&["diff", "--ji"]), "--jitter\n");
        assert_eq!(complete(&["top", "--ji"]), "\n");
    }
}
