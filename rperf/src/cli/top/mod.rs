//! `rperf top`: a live profile.

mod held_output;

use std::io;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use self::held_output::HeldOutput;
use super::output_args::OutputArgs;
use super::record::save_here;
use super::sampling_args::SamplingArgs;
use super::signals::Interrupts;
use super::target_args::TargetArgs;
use super::view_args::{ViewArgs, fit_to_architecture, warn_if_nothing_to_merge};
use super::{parse, warn};
use crate::binaries::HeldFiles;
use crate::pipeline::Collector;
use crate::profile::{Detail, Overhead, Profile, Unit};
use crate::sys::process;
use crate::tui::{self, Aging};
use crate::view::Options;
use crate::view::keys;

#[derive(clap::Args)]
pub struct Args {
    /// Time between refreshes
    #[arg(short, long, value_name = "TIME", value_parser = parse::duration, default_value = "2")]
    delay: Duration,
    /// Zero the counts at each refresh of the screen
    #[arg(short, long)]
    zero: bool,
    /// Let the screen's counts add up, and not decay
    #[arg(long, conflicts_with = "zero")]
    no_decay: bool,
    /// Hide kernel code
    #[arg(short = 'K', long, alias = "hide_kernel_symbols")]
    hide_kernel_symbols: bool,
    /// Hide user code
    #[arg(short = 'U', long, alias = "hide_user_symbols")]
    hide_user_symbols: bool,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub async fn run(args: Args) -> Result<u8> {
    let unit = args.sampling.payload().unit();
    let mut options = args.view.options(unit, keys::live_order(unit))?;
    options.filter.hide_kernel = args.hide_kernel_symbols;
    options.filter.hide_user = args.hide_user_symbols;
    options.call_graph.take_if(|_| !args.sampling.has_stacks());
    let is_interactive = args.output.is_interactive();
    args.output.check()?;
    let detail = args.output.detail(&options);
    let mut plan = args.sampling.plan(|machine| args.target.target(machine), detail)?;
    let mut held_output = None;
    match &mut plan.target.command {
        Some(command) if is_interactive => held_output = Some(HeldOutput::take_from(command)?),
        Some(command) if args.output.is_for_scripts() => drop(command.stdout(io::stderr())),
        _ => {}
    }
    let mut interrupts = Interrupts::listen()?;
    let (mut collector, mut profile) = Collector::start(plan)?;
    fit_to_architecture(&mut options, &profile);
    warn_if_nothing_to_merge(&options, &profile);

    let shown = if is_interactive {
        let aging = if args.no_decay || args.output.writes_files() {
            Aging::None
        } else if args.zero {
            Aging::Zero
        } else {
            Aging::Decay
        };
        let Detail { threads, cpus, lines, .. } = options.detail();
        let is_flat = unit == Unit::Samples && !args.sampling.has_stacks();
        if is_flat && !(threads || cpus || lines || args.output.writes_files()) {
            profile.defer_detail();
        }
        let live = tui::Live { feed: &mut collector, delay: args.delay, aging };
        let subject = args.target.describe();
        tui::run(&mut profile, options.clone(), subject, live, &save_here, interrupts.next()).await
    } else {
        print(&args, &mut collector, &mut profile, options.clone(), &mut interrupts).await
    };
    let shown = shown.and_then(|()| {
        if is_interactive && args.output.writes_files() {
            collector.stop(&mut profile)?;
        }
        args.output.write_files(&profile, &options)
    });
    collector.watch.end_command().await;
    held_output.map(HeldOutput::print).transpose()?;
    shown.map(|()| 0)
}

/// Prints the whole run at its end, if it has one; else each interval's counts.
async fn print(
    args: &Args,
    collector: &mut Collector,
    profile: &mut Profile,
    mut options: Options,
    interrupts: &mut Interrupts,
) -> Result<()> {
    let is_periodic =
        args.target.duration.is_none() && !args.target.has_command() && !args.output.writes_files();
    if is_periodic && !args.output.is_for_scripts() && options.max_rows.is_none() {
        const HEADING_LINES: usize = 9;
        let height =
            rustix::termios::tcgetwinsize(io::stdout()).map(|size| usize::from(size.ws_row));
        options.max_rows = height.ok().and_then(|height| height.checked_sub(HEADING_LINES));
    }
    let mut refreshes = interval_at(Instant::now() + args.delay, args.delay);
    refreshes.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            ending = collector.run(profile) => {
                ending?.inspect(|how| warn(how));
                break;
            }
            () = interrupts.next() => break collector.interrupt(profile).await?,
            _ = refreshes.tick(), if is_periodic => {
                collector.update(profile)?;
                args.output.print(profile, &options, Some(&collector.overhead()))?;
                profile.zero();
            }
        }
    }
    args.output.print(profile, &options, Some(&collector.overhead()))
}

impl tui::Feed for Collector {
    async fn run(&mut self, profile: &mut Profile) -> Result<String> {
        let ending = Collector::run(self, profile).await?;
        self.watch.terminate_command();
        Ok(ending.unwrap_or_else(|| "the time is up".to_owned()))
    }

    fn update(&mut self, profile: &mut Profile) -> Result<(Overhead, u64)> {
        Collector::update(self, profile)?;
        Ok((self.overhead(), process::resident_bytes()))
    }

    fn held_files(&self) -> HeldFiles {
        Collector::held_files(self).clone()
    }
}
