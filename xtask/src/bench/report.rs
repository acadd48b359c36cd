//! Prints a scenario's figures and targets as Markdown.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;

use super::measure::{Cost, Outcome};
use super::scenarios::{Goal, Scenario, Target, Tool};

const COLUMNS: [&str; 12] = [
    "Tool",
    "Own CPU",
    "Times less",
    "BPF time",
    "Times less, with BPF",
    "BPF per sample",
    "Peak RSS",
    "Kernel memory",
    "Both",
    "First rows",
    "Work per second",
    "Slowdown",
];

pub struct Report<'a> {
    pub scenario: &'a Scenario,
    /// Each worker's pace with no profiler.
    pub baseline: Vec<f64>,
    pub rows: Vec<(&'a Tool, Outcome)>,
}

pub fn print_preamble<'a>(versions: impl Iterator<Item = &'a String>, seconds: u64) -> Result<()> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let system = rustix::system::uname();
    let (machine, release) =
        (system.machine().to_string_lossy(), system.release().to_string_lossy());
    let (cpus, model) =
        (thread::available_parallelism()?, model.map_or(&*machine, |(_, name)| name));
    let versions = versions.map(String::as_str).collect::<Vec<_>>().join(", ");
    println!("{cpus} CPUs ({model}), Linux {release}; {versions}; {seconds} s for each tool.");
    Ok(())
}

impl Display for Report<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Scenario { title, reference, targets, .. } = self.scenario;
        writeln!(out, "\n### {title}\n\nRatios are to `{reference}`.\n")?;
        let mut rows: Vec<_> =
            self.rows.iter().map(|(tool, outcome)| self.row(tool, outcome)).collect();
        if !self.baseline.is_empty() {
            let mut row = vec![String::new(); COLUMNS.len() - 2];
            row[0] = "no profiler".into();
            rows.push([row, vec![total_pace(&self.baseline)]].concat());
        }
        write_table(out, &COLUMNS, &rows)?;
        writeln!(out)?;
        let verdicts: Vec<_> = targets.iter().map(|target| self.verdict(target)).collect();
        write_table(out, &["Tool", "Target", "Measured", "Met"], &verdicts)
    }
}

impl Report<'_> {
    fn cost(&self, label: &str) -> Option<&Cost> {
        self.rows.iter().find_map(|(tool, outcome)| match outcome {
            Outcome::Measured(cost) if tool.label == label => Some(cost),
            _ => None,
        })
    }

    /// How many times as much of something the reference uses.
    fn times_less(&self, cost: &Cost, figure: fn(&Cost) -> Duration) -> Option<f64> {
        Some(figure(self.cost(self.scenario.reference)?).div_duration_f64(figure(cost)))
    }

    /// The mean of the workers' slowdowns, since their units of work differ.
    fn slowdown(&self, cost: &Cost) -> Option<f64> {
        let kept = cost.pace.iter().zip(&self.baseline).map(|(pace, free)| pace / free);
        (!self.baseline.is_empty()).then(|| 1.0 - kept.sum::<f64>() / self.baseline.len() as f64)
    }

    fn row(&self, tool: &Tool, outcome: &Outcome) -> Vec<String> {
        let cost = match outcome {
            Outcome::Measured(cost) => cost,
            Outcome::Missing => return vec![tool.label.into(), "not installed".into()],
            Outcome::Failed { why, .. } => return vec![tool.label.into(), (*why).into()],
        };
        let times = |figure| self.times_less(cost, figure).map(|times| format!("{times:.1}x"));
        let seconds = |time: Duration| format!("{:.3} s", time.as_secs_f64());
        let mebibytes = |bytes: u64| Some(format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)));
        let per_sample = cost.footprint.bpf_nanoseconds_per_sample;
        let slowdown = self.slowdown(cost);
        let cells = [
            Some(tool.label.into()),
            Some(seconds(cost.cpu)),
            times(|cost| cost.cpu),
            per_sample.map(|_| seconds(cost.footprint.bpf_time)),
            times(Cost::cpu_with_bpf),
            per_sample.map(|nanoseconds| format!("{nanoseconds:.0} ns")),
            mebibytes(cost.peak_rss),
            mebibytes(cost.footprint.kernel_bytes),
            mebibytes(cost.memory()),
            cost.first_rows.map(|time| format!("{} ms", time.as_millis())),
            slowdown.map(|_| total_pace(&cost.pace)),
            slowdown.map(|share| format!("{:.1}%", share * 100.0)),
        ];
        cells.map(Option::unwrap_or_default).into()
    }

    fn verdict(&self, Target(label, goal): &Target) -> Vec<String> {
        let wanted = match goal {
            Goal::TimesLessCpu(other, times) => format!("{times}x less own CPU than {other}"),
            Goal::MemoryShare(other, share) => {
                format!("memory at most {share}x the RSS of {other}")
            }
            Goal::FirstRowsMilliseconds(most) => format!("first rows within {most} ms"),
            Goal::PercentAbove(other, most) => format!("at most {most}% above {other}"),
            Goal::PercentOfCpu(most) => format!("at most {most}% of one CPU"),
            Goal::PercentOfMachine(most) => format!("under {most}% of the busy CPUs"),
            Goal::Megabytes(most) => format!("under {most} MB with kernel memory"),
            Goal::PercentLost(most) => format!("under {most}% of samples lost"),
            Goal::TimesSmallerFile(other, times) => {
                format!("a file {times}x smaller than that of {other}")
            }
        };
        let (figure, is_met) = match self.cost(label).and_then(|cost| self.judge(cost, goal)) {
            Some((figure, is_met)) => (figure, if is_met { "yes" } else { "**no**" }),
            None => ("not measured".into(), ""),
        };
        vec![(*label).into(), wanted, figure, is_met.into()]
    }

    fn judge(&self, cost: &Cost, goal: &Goal) -> Option<(String, bool)> {
        Some(match *goal {
            Goal::TimesLessCpu(other, least) => {
                let other = self.cost(other)?;
                let own = other.cpu.div_duration_f64(cost.cpu);
                let with_bpf = other.cpu_with_bpf().div_duration_f64(cost.cpu_with_bpf());
                (format!("{own:.1}x ({with_bpf:.1}x with BPF)"), own >= least)
            }
            Goal::MemoryShare(other, most) => {
                let share = cost.memory() as f64 / self.cost(other)?.peak_rss as f64;
                (format!("{share:.2}x"), share <= most)
            }
            Goal::FirstRowsMilliseconds(most) => {
                let milliseconds = cost.first_rows?.as_secs_f64() * 1e3;
                (format!("{milliseconds:.0} ms"), milliseconds <= most)
            }
            Goal::PercentAbove(other, most) => {
                let other = self.cost(other)?;
                let cpu = cost.cpu_with_bpf().div_duration_f64(other.cpu_with_bpf());
                let memory = cost.memory() as f64 / other.memory() as f64;
                let [cpu, memory] = [cpu, memory].map(|ratio| (ratio - 1.0) * 100.0);
                (format!("CPU with BPF {cpu:+.1}%, memory {memory:+.1}%"), cpu.max(memory) <= most)
            }
            Goal::PercentLost(most) => {
                cost.percent_lost.map(|lost| (format!("{lost:.3}%"), lost < most))?
            }
            Goal::TimesSmallerFile(other, least) => {
                let (ours, theirs) = (cost.file_bytes, self.cost(other)?.file_bytes);
                let times = theirs as f64 / ours as f64;
                (
                    format!("{times:.1}x ({} against {} KiB)", ours / 1024, theirs / 1024),
                    times >= least,
                )
            }
            Goal::PercentOfMachine(most) => {
                let cpus = std::thread::available_parallelism().ok()?.get() as f64;
                let percent = cost.cpu_with_bpf().div_duration_f64(cost.duration) * 100.0 / cpus;
                (format!("{percent:.3}%"), percent < most)
            }
            Goal::Megabytes(most) => {
                let megabytes = cost.memory() as f64 / 1e6;
                (format!("{megabytes:.1} MB"), megabytes < most)
            }
            Goal::PercentOfCpu(most) => {
                let percent = cost.cpu_with_bpf().div_duration_f64(cost.duration) * 100.0;
                (format!("{percent:.3}%"), percent <= most)
            }
        })
    }
}

fn total_pace(paces: &[f64]) -> String {
    format!("{:.1}", paces.iter().sum::<f64>())
}

/// Pads the cells, so that the table reads well in a terminal too.
pub fn write_table(out: &mut impl fmt::Write, heads: &[&str], rows: &[Vec<String>]) -> fmt::Result {
    let mut lines = vec![heads.to_vec(), vec!["---"; heads.len()]];
    lines.extend(rows.iter().map(|row| row.iter().map(String::as_str).collect()));
    let cell = |line: usize, column: usize| *lines[line].get(column).unwrap_or(&"");
    for line in 0..lines.len() {
        for column in 0..heads.len() {
            let width = (0..lines.len()).map(|line| cell(line, column).len()).max().unwrap_or(0);
            write!(out, "| {:width$} ", cell(line, column))?;
        }
        writeln!(out, "|")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::footprint::Footprint;
    use super::super::scenarios::SCENARIOS;
    use super::*;

    #[test]
    fn ratios_and_verdicts_follow_from_the_costs() {
        let scenario = &SCENARIOS[0];
        let footprint = Footprint {
            kernel_bytes: 30 << 20,
            resident_kernel_bytes: 10 << 20,
            bpf_time: Duration::from_secs(1),
            bpf_nanoseconds_per_sample: Some(250.0),
        };
        let cost = |seconds, mebibytes: u64| Cost {
            cpu: Duration::from_secs(seconds),
            peak_rss: mebibytes << 20,
            pace: vec![9.0, 70.0],
            ..Cost::default()
        };
        let reference = scenario.tools.iter().find(|tool| tool.label == scenario.reference);
        let rows = vec![
            (&scenario.tools[0], Outcome::Measured(Cost { footprint, ..cost(1, 40) })),
            (reference.unwrap(), Outcome::Measured(cost(24, 100))),
        ];
        let report = Report { scenario, baseline: vec![10.0, 100.0], rows }.to_string();
        let report = report.split_whitespace().collect::<Vec<_>>().join(" ");
        for expected in
            ["24.0x (12.0x with BPF) | yes", "0.60x | **no**", "20.0% |", "not measured"]
        {
            assert!(report.contains(expected), "no {expected} in {report}");
        }
    }
}
