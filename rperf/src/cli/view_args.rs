//! The flags that shape the tables.

use anyhow::Result;

use super::parse;
use crate::profile::{Profile, Unit};
use crate::usage;
use crate::view::{self, CallGraph, Condition, Filter, Key, Options, Order, keys};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Percentage {
    /// Of all samples
    Absolute,
    /// Of those that pass the filters
    Relative,
}

#[derive(clap::Args)]
#[command(next_help_heading = "View")]
pub struct ViewArgs {
    #[arg(short, long, value_name = "KEY,...", help = sort_help())]
    sort: Vec<String>,
    /// Nest rows, one level for each sort key
    #[arg(short = 'H', long)]
    hierarchy: bool,
    /// One table for each event, with each row split by core type
    #[arg(long)]
    hybrid_merge: bool,
    /// Only these commands
    #[arg(long, value_name = "COMM,...")]
    comms: Vec<String>,
    /// Only these files
    #[arg(long, value_name = "DSO,...")]
    dsos: Vec<String>,
    /// Only these functions
    #[arg(long, value_name = "SYMBOL,...")]
    symbols: Vec<String>,
    /// What shares are of, when a filter is set
    #[arg(long, value_name = "BASE", default_value = "absolute", ignore_case = true)]
    percentage: Percentage,
    /// Leave out rows below this share
    #[arg(long, value_name = "PERCENT", value_parser = parse::percentage, default_value = "0", hide_default_value = true)]
    percent_limit: f64,
    /// Show at most N rows of each table
    #[arg(short = 'E', long, value_name = "N")]
    entries: Option<usize>,
    /// Show each row's number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Show each row's period
    #[arg(long)]
    show_total_period: bool,
    /// With call stacks, rank rows by their own samples alone
    #[arg(long)]
    no_children: bool,
    /// With call stacks, rank rows by all that they call (the default)
    #[arg(long, overrides_with = "no_children", hide = true)]
    pub children: bool,
    /// Give inlined functions no frames of their own
    #[arg(long)]
    no_inline: bool,
    /// Give inlined functions frames of their own (the default)
    #[arg(long, overrides_with = "no_inline", hide = true)]
    inline: bool,
}

fn sort_help() -> String {
    format!(
        "Group rows by these keys: {}",
        keys::of_every_unit().map(|key| key.name).collect::<Vec<_>>().join(", ")
    )
}

impl ViewArgs {
    /// The sort keys as they were named.
    fn named_keys(&self) -> Result<Vec<Key>> {
        let names = self
            .sort
            .iter()
            .flat_map(|list| list.split([',', '+']))
            .flat_map(str::split_whitespace);
        // Rows are always ranked by overhead.
        names.filter(|name| !name.eq_ignore_ascii_case("overhead")).map(keys::parse).collect()
    }

    /// The unit that the sort keys call for, if they call for one.
    pub fn implied_unit(&self) -> Result<Option<Unit>> {
        Ok(self.named_keys()?.iter().map(|key| key.unit()).find(|&unit| unit != Unit::Samples))
    }

    pub fn options(&self, unit: Unit, default_keys: &[Key]) -> Result<Options> {
        let mut sort_keys = Vec::new();
        // perf reads a leading plus as "the usual keys, and these".
        if self.sort.first().is_some_and(|list| list.starts_with('+')) {
            sort_keys.extend(default_keys);
        }
        for key in self.named_keys()? {
            if ![Unit::Samples, unit].contains(&key.unit()) {
                let flag = if key.unit() == Unit::Branches { "-b" } else { "--mem-mode" };
                return Err(usage!("the sort key {} needs {flag}", key.name));
            }
            sort_keys.extend((!sort_keys.contains(&key)).then_some(key));
        }
        let lists =
            [(&keys::COMM, &self.comms), (&keys::DSO, &self.dsos), (&keys::SYMBOL, &self.symbols)];
        let conditions = lists.into_iter().filter(|(_, lists)| !lists.is_empty());
        let conditions = conditions.map(|(key, lists)| Condition {
            key,
            values: parse::items(lists).map(str::to_owned).collect(),
        });
        Ok(Options {
            unit,
            keys: if sort_keys.is_empty() { default_keys.to_vec() } else { sort_keys },
            filter: Filter { conditions: conditions.collect(), ..Filter::default() },
            merge: self.hybrid_merge,
            hierarchy: self.hierarchy,
            children: !self.no_children,
            loose_ties: false,
            only_first_rows: false,
            mispredicted_first: self.sort.is_empty(),
            hide_inlined: self.no_inline,
            call_graph: Some(CallGraph::default()),
            relative: self.percentage == Percentage::Relative,
            percent_limit: self.percent_limit,
            max_rows: self.entries,
            show_samples: self.show_nr_samples,
            show_period: self.show_total_period,
        })
    }
}

/// The value of perf report's `-g`, such as `none` or `graph,0.5,caller`.
pub fn call_graph(text: &str) -> Result<Option<CallGraph>> {
    const FORM: &str = "give none, or any of graph,THRESHOLD,caller|callee";
    let (mut graph, mut has_threshold) = (CallGraph::default(), false);
    for word in text.to_lowercase().split(',').map(str::trim) {
        match word {
            "none" => return Ok(None),
            "" | "graph" | "function" | "percent" => {}
            "caller" => graph.order = Some(Order::Caller),
            "callee" => graph.order = Some(Order::Callee),
            "folded" => return Err(usage!("rperf has no '-g folded'; use --folded")),
            "flat" | "fractal" | "address" | "srcline" | "branch" | "period" | "count" => {
                return Err(usage!("rperf has no '-g {word}'; {FORM}"));
            }
            _ => match parse::percentage(word) {
                Ok(_) if has_threshold => {
                    return Err(usage!("rperf's -g has no print limit ('{word}'); {FORM}"));
                }
                Ok(threshold) => (graph.threshold, has_threshold) = (threshold, true),
                Err(_) => return Err(usage!("'{word}' is not a part of -g; {FORM}")),
            },
        }
    }
    Ok(Some(graph))
}

/// Leaves out the sort keys that mean nothing on the profile's architecture.
pub fn fit_to_architecture(options: &mut Options, profile: &Profile) {
    options.keys.retain(|key| key.header_on(&profile.layout.arch).is_some());
    if options.keys.is_empty() {
        options.keys.push(&keys::SYMBOL);
    }
}

pub fn warn_if_nothing_to_merge(options: &Options, profile: &Profile) {
    if options.merge && !profile.layout.can_merge() {
        super::warn(view::NOTHING_TO_MERGE);
    }
}
