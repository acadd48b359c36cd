//! The `large` scenario: every output of `report`, and every key of its TUI, on large inputs.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::Result;

use super::arena::Arena;
use super::large_inputs;
use super::recording::{cost_of, mebibytes};
use super::report::write_table;
use super::scenarios::Program;
use super::terminal::Session;

pub const NAME: &str = "large";

/// `{input}` becomes the input's path.
const OUTPUTS: &[(&str, &[&str])] = &[
    ("text", &["report", "--stdio", "{input}"]),
    ("JSON", &["report", "--json", "{input}"]),
    ("folded", &["report", "--folded", "{input}"]),
    ("SVG", &["report", "--flamegraph", "out.svg", "{input}"]),
    ("pprof", &["report", "--pprof", "out.pb.gz", "{input}"]),
];

const KEYS: &[(&str, &str)] = &[
    ("Down", "\x1b[B"),
    ("End", "\x1b[F"),
    ("Home", "\x1b[H"),
    ("Enter", "\r"),
    ("r", "r"),
    ("E", "E"),
    ("C", "C"),
    ("/", "/"),
    ("search f", "f"),
    ("search fz", "z"),
    ("Esc", "\x1b"),
    ("d", "d"),
    ("Esc", "\x1b"),
    ("k", "k"),
    ("k", "k"),
    ("H", "H"),
    ("H", "H"),
    ("F", "F"),
    ("Down in F", "\x1b[B"),
    ("/ in F", "/"),
    ("search f in F", "f"),
];

pub fn run(command: impl Fn(Program) -> Command, has_perf: bool) -> Result<String> {
    let arena = Arena::create()?;
    let mut inputs = vec![
        ("100,000 C++ functions", large_inputs::many_functions(&command)?),
        ("A day of the agent", large_inputs::day(&command, &arena)?),
    ];
    if has_perf {
        inputs.push(("1 GB of perf.data", large_inputs::perf_data(&command)?));
    }
    let (mut outputs, mut screens) = (Vec::new(), Vec::new());
    for (title, input) in inputs {
        eprintln!("{NAME}: {title}");
        let mut row = vec![title.to_owned()];
        for (_, arguments) in OUTPUTS {
            let mut rperf = command(Program::Rperf);
            let input = input.to_string_lossy();
            rperf.args(arguments.iter().map(|word| word.replace("{input}", &input)));
            rperf.current_dir(&arena.scratch).stdout(Stdio::null()).stderr(Stdio::null());
            let start = Instant::now();
            let (_, memory) = cost_of(&mut rperf)?;
            row.push(format!("{:.2} s, {}", start.elapsed().as_secs_f64(), mebibytes(memory)));
        }
        fs::remove_file(arena.scratch.join("out.pb.gz"))?;
        outputs.push(row);
        screens.push([vec![title.to_owned()], browse(command(Program::Rperf), &input)?].concat());
    }
    let mut text = "\n### Large inputs\n\nWall time and peak RSS.\n\n".to_owned();
    let headers: Vec<_> = ["Input"].into_iter().chain(OUTPUTS.iter().map(|form| form.0)).collect();
    write_table(&mut text, &headers, &outputs)?;
    text.push('\n');
    write_table(&mut text, &["TUI", "First screen", "Median key", "Slowest keys"], &screens)?;
    Ok(text)
}

fn browse(mut rperf: Command, input: &Path) -> Result<Vec<String>> {
    rperf.arg("report").arg(input);
    let mut session = Session::start(rperf, &["Children"])?;
    let first_screen = session.await_rows()?;
    let mut delays = Vec::new();
    for (name, bytes) in KEYS {
        delays.push((session.press(bytes)?.as_millis(), name));
    }
    session.finish()?;
    delays.sort_by(|a, b| b.cmp(a));
    let slowest = delays[..5].iter().map(|(delay, name)| format!("{name} {delay} ms"));
    Ok(vec![
        format!("{:.2} s", first_screen.as_secs_f64()),
        format!("{} ms", delays[delays.len() / 2].0),
        slowest.collect::<Vec<_>>().join(", "),
    ])
}
