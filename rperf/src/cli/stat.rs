//! `rperf stat`: counts of events.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgAction, value_parser};
use tokio::time::{Instant, sleep_until};

use super::sampling_args::CoreTypeArgs;
use super::signals::Interrupts;
use super::target_args::TargetArgs;
use super::{parse, warn};
use crate::machine::Machine;
use crate::stat::{self, Counters, Form, Plan, Printer, Snapshot, Split, Tally};
use crate::sys::process;
use crate::target::{Scope, Target, Watch, cgroups};
use crate::{usage, view};

#[derive(clap::Args)]
#[command(
    mut_arg("uid", |arg| arg.hide(true)),
    mut_arg("command", |arg| arg.help("A command to run and count. With another target, it only sets the length of the run")),
)]
pub struct Args {
    /// Events to count: those of `rperf list`, duration_time, user_time and system_time
    #[arg(short, long = "event", value_name = "EVENT,...")]
    events: Vec<String>,
    /// Add data cache events; twice for instruction caches and TLBs; three times for prefetches
    #[arg(short, long, action = ArgAction::Count)]
    detailed: u8,
    /// What became of each core type's pipeline slots: retiring, bad speculation, front end, back end
    #[arg(long, conflicts_with_all = ["null", "no_aggr"])]
    topdown: bool,
    /// Count no events, and only measure time
    #[arg(short, long, conflicts_with_all = ["events", "detailed"])]
    null: bool,
    /// Run the command N times, and print means with their standard errors
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..), conflicts_with = "interval")]
    repeat: u32,
    /// Print the counts of every interval of this many milliseconds, or of a time such as 2s
    #[arg(short = 'I', long = "interval-print", value_name = "MS", value_parser = milliseconds)]
    interval: Option<Duration>,
    /// Stop after N intervals
    #[arg(long, value_name = "N", value_parser = parse::count, requires = "interval")]
    interval_count: Option<u64>,
    /// Stop after this many milliseconds
    #[arg(long, value_name = "MS", value_parser = milliseconds, conflicts_with = "duration")]
    timeout: Option<Duration>,
    /// With -p, leave out child processes and later threads
    #[arg(short = 'i', long)]
    no_inherit: bool,
    /// Print multiplexed counts as counted, and not scaled up
    #[arg(long)]
    no_scale: bool,
    /// One row for each event, with its split by core type
    #[arg(long)]
    hybrid_merge: bool,
    /// One row for each event and CPU
    #[arg(short = 'A', long, conflicts_with = "hybrid_merge")]
    no_aggr: bool,
    #[command(flatten)]
    core_types: CoreTypeArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    output: FormArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
struct FormArgs {
    /// Print perf stat's CSV, with this separator
    #[arg(short = 'x', long, value_name = "SEP", value_parser = NonEmptyStringValueParser::new())]
    field_separator: Option<String>,
    /// Print perf stat's JSON, an object on each line
    #[arg(short, long, alias = "json-output", conflicts_with = "field_separator")]
    json: bool,
    /// Write to this file instead of standard error
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add to the file of -o instead of replacing it
    #[arg(long, requires = "output")]
    append: bool,
    /// Do not separate thousands as the locale does
    #[arg(long)]
    no_big_num: bool,
    /// Separate thousands as the locale does (the default)
    #[arg(short = 'B', long, overrides_with = "no_big_num", hide = true)]
    big_num: bool,
}

/// A bare number means milliseconds, as in perf stat.
fn milliseconds(text: &str) -> Result<Duration> {
    let unit = if text.trim().parse::<f64>().is_ok() { "ms" } else { "" };
    parse::duration(&format!("{}{unit}", text.trim()))
        .map_err(|_| usage!("give at least one millisecond, such as 100 or 2s"))
}

/// How one run ended.
struct Ending {
    tally: Tally,
    status: u8,
    is_interrupted: bool,
}

/// The command could not be started; the reason has been printed.
struct NotRun {
    status: u8,
}

pub async fn run(args: Args) -> Result<u8> {
    let machine = args.core_types.machine()?;
    let mut plan = args.plan(&machine)?;
    let mut printer = args.output.printer(args.title(&machine)?, args.repeat > 1)?;
    if plan.merge && !plan.layout().can_merge() {
        warn(view::NOTHING_TO_MERGE);
    }
    let mut interrupts = Interrupts::listen()?;
    let (mut tallies, mut status) = (Vec::new(), 0);
    for _ in 0..args.repeat {
        let target = args.target(&machine)?;
        let ending = match count(&args, target, &mut plan, &mut printer, &mut interrupts).await? {
            Ok(ending) => ending,
            Err(NotRun { status }) => return Ok(status),
        };
        status = ending.status;
        // A run that was cut short would spoil the mean of whole ones.
        if !ending.is_interrupted || tallies.is_empty() {
            tallies.push(ending.tally);
        }
        if ending.is_interrupted {
            break;
        }
    }
    if args.interval.is_none() {
        printer.print(&plan, &tallies, None).context(CANNOT_WRITE)?;
    }
    Ok(status)
}

const CANNOT_WRITE: &str = "cannot write the counts";

/// Counts one run, and prints its intervals.
async fn count(
    args: &Args,
    target: Target,
    plan: &mut Plan,
    printer: &mut Printer,
    interrupts: &mut Interrupts,
) -> Result<Result<Ending, NotRun>> {
    let counters = Counters::open(plan, &target.scope)?;
    let (has_command, cpu_times_before) = (target.command.is_some(), process::children_cpu_times());
    counters.start()?;
    let start = Instant::now();
    let mut watch = match Watch::start(target) {
        Ok(watch) => watch,
        Err(error) => {
            warn(&format!("{error:#}"));
            let kind = error.downcast_ref().map(io::Error::kind);
            let status = if kind == Some(io::ErrorKind::NotFound) { 127 } else { 126 };
            return Ok(Err(NotRun { status }));
        }
    };
    // An interval that rperf was too late for joins the next one.
    let next_interval = || async {
        let period = args.interval?;
        sleep_until(start + period.mul_f64(start.elapsed().div_duration_f64(period).floor() + 1.0))
            .await;
        Some(())
    };
    let (mut earlier, mut intervals_left) =
        (Snapshot::default(), args.interval_count.unwrap_or(u64::MAX));
    let is_interrupted = loop {
        tokio::select! {
            biased;
            () = interrupts.next() => break true,
            how = watch.end() => {
                // Standard error is where scripts read the counts.
                how.filter(|_| !has_command && args.output.allows_remarks()).inspect(|how| warn(how));
                break false;
            }
            Some(()) = next_interval() => {
                intervals_left -= 1;
                if intervals_left == 0 {
                    break false;
                }
                let now = counters.read(plan, start.elapsed())?;
                let tally = Tally::between(&earlier, &now, plan);
                printer.print(plan, &[tally], Some(now.elapsed)).context(CANNOT_WRITE)?;
                earlier = now;
            }
        }
    };
    if is_interrupted {
        watch.await_interrupted_command().await;
    }
    let last = counters.read(plan, start.elapsed())?;
    let terminated = if is_interrupted && has_command { 128 + libc::SIGTERM as u8 } else { 0 };
    let status = watch.end_command().await.unwrap_or(terminated);
    let ([user, system], [user_before, system_before]) =
        (process::children_cpu_times(), cpu_times_before);
    let cpu_times = has_command.then(|| [user - user_before, system - system_before]);
    let tally = Tally { cpu_times, ..Tally::between(&earlier, &last, plan) };
    if args.interval.is_some() {
        printer
            .print(plan, std::slice::from_ref(&tally), Some(last.elapsed))
            .context(CANNOT_WRITE)?;
    }
    Ok(Ok(Ending { tally, status, is_interrupted }))
}

impl Args {
    fn target(&self, machine: &Machine) -> Result<Target> {
        let mut target = self.target.target(machine)?;
        target.duration = target.duration.or(self.timeout);
        // Each cgroup has rows of its own, even one that lies inside another.
        if let Scope::Cgroups(folders) = &mut target.scope {
            let names = self.target.cgroup_names();
            *folders = names.chunks(1).map(cgroups::folders).collect::<Result<Vec<_>>>()?.concat();
        }
        Ok(target)
    }

    fn plan(&self, machine: &Machine) -> Result<Plan> {
        let target = self.target(machine)?;
        if target.uid.is_some() {
            return Err(usage!(
                "counters cannot follow a user (-u); give that user's cgroup with -G, or pids with -p"
            ));
        }
        if self.repeat > 1 && target.command.is_none() && target.duration.is_none() {
            return Err(usage!("-r needs runs that end; give a command or --duration"));
        }
        if self.no_inherit && target.scope == Scope::Command {
            return Err(usage!(
                "--no-inherit works with -p; a command is always counted with its children"
            ));
        }
        let follows_tasks = matches!(target.scope, Scope::Command | Scope::Tasks { .. });
        let events =
            match self.null || (self.topdown && self.events.is_empty() && self.detailed == 0) {
                true => Vec::new(),
                false => {
                    stat::choose_events(machine, &self.events, self.detailed.into(), follows_tasks)?
                }
            };
        let split = match (self.no_aggr, self.core_types.are_named()) {
            (true, _) => Split::Cpus,
            (false, true) => Split::NamedCoreTypes,
            (false, false) => Split::CoreTypes,
        };
        let mut plan = Plan::new(machine, events, target.cpus.as_ref(), split);
        plan.has_default_events = self.events.is_empty();
        plan.cgroups = self.target.cgroup_names();
        (plan.inherit, plan.scale, plan.merge) =
            (!self.no_inherit, !self.no_scale, self.hybrid_merge);
        if self.topdown {
            plan.add_topdown(machine)?;
        }
        Ok(plan)
    }

    /// The target in perf stat's words.
    fn title(&self, machine: &Machine) -> Result<String> {
        let list = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let Target { scope, cpus, .. } = self.target.target(machine)?;
        Ok(match (scope, cpus) {
            (Scope::Command, _) => format!("'{}'", self.target.describe()),
            (Scope::Tasks { pids, tids }, _) if pids.is_empty() => {
                format!("thread id '{}'", list(&tids))
            }
            (Scope::Tasks { pids, .. }, _) => format!("process id '{}'", list(&pids)),
            (_, Some(cpus)) => format!("'CPU(s) {cpus}'"),
            (_, None) => "'system wide'".to_owned(),
        })
    }
}

impl FormArgs {
    fn allows_remarks(&self) -> bool {
        self.output.is_some() || !self.json && self.field_separator.is_none()
    }

    fn printer(&self, title: String, has_spread: bool) -> Result<Printer> {
        let form = match &self.field_separator {
            Some(separator) => Form::Csv(separator.replace("\\t", "\t")),
            None if self.json => Form::Json,
            None => Form::Text { group_digits: !self.no_big_num },
        };
        let Some(path) = &self.output else {
            return Ok(Printer::new(Box::new(io::stderr()), form, title, has_spread));
        };
        let open = || -> io::Result<File> {
            let mut options = File::options();
            let mut file = options
                .create(true)
                .write(true)
                .append(self.append)
                .truncate(!self.append)
                .open(path)?;
            if !self.json {
                let now = humantime::format_rfc3339_seconds(SystemTime::now());
                file.write_all(format!("# started on {now}\n\n").as_bytes())?;
            }
            Ok(file)
        };
        let file = open().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Printer::new(Box::new(file), form, title, has_spread))
    }
}
