//! `rperf stat` beside perf stat 6.12, which is `RPERF_PEER_PERF`.

use crate::harness::*;

crate::tests! {
    needs [Perf, OneCoreType];
    csv_and_json_have_perfs_fields_in_perfs_order[NoPmu],
    text_has_perfs_columns[NoPmu],
    software_counts_match,
}

/// perf prints no interval for a command that ends at once.
const BRIEF: &str = "faults=100 sleep=50";

fn both(flags: &str, steps: &str) -> [String; 2] {
    [rperf_path(), peer_perf()].map(|tool| {
        let line = format!("env LC_ALL=C {tool} stat {flags} -- {}", workload(steps));
        Process::run(&line).stderr
    })
}

/// The lines without what differs between runs: whole numbers' sizes, digits and rates' prefixes.
fn shape(text: &str) -> Vec<String> {
    let line = |line: &str| {
        let mut shape = String::new();
        let mut is_fraction = false;
        for character in line.trim_end().chars() {
            match character {
                '0'..='9' if is_fraction || !shape.ends_with('9') => shape.push('9'),
                '0'..='9' => {}
                _ => {
                    is_fraction = character == '.';
                    shape.push(character);
                }
            }
        }
        shape.replace("K/sec", "/sec").replace("M/sec", "/sec")
    };
    text.lines().map(line).collect()
}

fn csv_and_json_have_perfs_fields_in_perfs_order() {
    for form in ["-x,", "-j"] {
        for flags in ["", "-ddd", "-r 2", "-I 60000", "-e {cpu-clock,faults},cs,cycles"] {
            let [ours, perfs] = both(&format!("{form} {flags}"), BRIEF);
            assert_eq!(shape(&ours), shape(&perfs), "{form} {flags}");
        }
    }
}

fn text_has_perfs_columns() {
    // Numbers are aligned on the right and words on the left.
    let columns = |text: String| -> Vec<Vec<(usize, String)>> {
        let words = |line: &str| {
            let starts = line
                .split(' ')
                .scan(0, |at, word| Some((std::mem::replace(at, *at + word.len() + 1), word)));
            let words = starts.filter(|(_, word)| !word.is_empty()).map(|(at, word)| {
                let end = if word.parse::<f64>().is_ok() { word.len() } else { 0 };
                (at + end, shape(word).concat())
            });
            words.collect()
        };
        let lines = text.lines().filter(|line| !line.is_empty() && !line.contains("`:u`"));
        lines.map(words).collect()
    };
    for flags in ["", "-I 60000"] {
        let [ours, perfs] = both(flags, BRIEF).map(columns);
        assert_eq!(ours, perfs, "{flags}");
    }
}

fn software_counts_match() {
    let steps = "faults=5000 fork=2 [ faults=2500 ] repeat=20 [ sleep=1 ]";
    let outputs = both("-x, -e page-faults,minor-faults:u,major-faults", steps);
    let count = |line: &str| line.split(',').next().unwrap().parse::<f64>().unwrap();
    let [ours, perfs] = outputs.each_ref().map(|text| text.lines().map(count).collect::<Vec<_>>());
    assert!(ours.len() == 3 && perfs.len() == 3 && ours[0] >= 10_000.0, "{outputs:?}");
    for (ours, perfs) in ours.into_iter().zip(perfs) {
        // A random address space moves a few faults.
        assert_near(ours, perfs, 30.0, outputs.concat());
    }
}
