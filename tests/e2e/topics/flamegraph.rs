//! Call stacks as text, as folded lines and as an SVG in a real browser, and how files are written.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown, symlink};

use serde_json::{Value, json};

use crate::harness::{FAULTS, Process, Scratch, command, rperf, rperf_path};

crate::tests! {
    needs [];
    folded_lines_are_weighted_by_period_and_stay_lines,
    the_form_of_call_graphs_is_obeyed_or_refused,
    the_svg_zooms_and_searches_in_a_browser [Program("chromium")],
    a_search_allows_for_frames_that_are_too_narrow_to_draw [Program("chromium")],
    a_file_that_cannot_be_written_fails_first,
    devices_and_standard_output_are_written_in_place,
    files_are_private_and_belong_to_who_ran_sudo [Root],
    root_follows_no_link_of_another_user [Root],
    top_writes_the_totals_of_its_whole_run [Root],
}

const MARKUP: &str = "</title><script>document.title='run'</script>]]>&amp;\"";
const NOBODY: u32 = 65534;

/// Writes a pprof file of one sample for each stack, so that only periods tell them apart.
fn recording(scratch: &Scratch) -> String {
    fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
        assert!(bytes.len() < 128);
        [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
    }
    let functions = ["main", "parse", "render", "memcpy", MARKUP, "two\nlines;\x1b[2J"];
    let stacks: [(&[u8], u8); 5] =
        [(&[2, 1], 10), (&[4, 2, 2, 1], 40), (&[4, 3, 1], 20), (&[5, 3, 1], 25), (&[6, 1], 5)];
    let words = ["", "samples", "count", "cpu", "nanoseconds", "comm", "app"];
    let mut file = [field(1, &[8, 1, 16, 2]), field(1, &[8, 3, 16, 4])].concat();
    for (locations, period) in stacks {
        let parts = [field(1, locations), field(2, &[1, period]), field(3, &[8, 5, 16, 6])];
        file.extend(field(2, &parts.concat()));
    }
    for id in 1..=functions.len() as u8 {
        file.extend(field(4, &[vec![8, id], field(4, &[8, id])].concat()));
        file.extend(field(5, &[8, id, 16, words.len() as u8 + id - 1]));
    }
    file.extend(words.iter().chain(&functions).flat_map(|text| field(6, text.as_bytes())));
    fs::write(scratch.path("stacks.pb"), file).unwrap();
    scratch.path("stacks.pb")
}

fn folded_lines_are_weighted_by_period_and_stay_lines() {
    let scratch = Scratch::new();
    let output = rperf(&format!("report --folded -s dso {}", recording(&scratch))).success();
    let markup = format!("app;main;render;{} 25", MARKUP.replace(';', ":"));
    let lines = [
        "app;main;parse 10",
        "app;main;parse;parse;memcpy 40",
        &markup,
        "app;main;render;memcpy 20",
        "app;main;two\\nlines:\\u{1b}[2J 5",
    ];
    assert_eq!(output.stdout.lines().collect::<Vec<_>>(), lines);
}

fn the_form_of_call_graphs_is_obeyed_or_refused() {
    let scratch = Scratch::new();
    let report = |flags: &str| rperf(&format!("report {} {flags}", recording(&scratch)));
    for (flags, shown, hidden) in [
        ("", "|--50.00%--parse\n", "\x1b"),
        ("-g none", "Children", "%--"),
        // Another tool's file does not mark its cut stacks.
        ("-g none", "0 lost", "whole stacks"),
        ("-g graph,30,caller", "--45.00%--render\n", "--25.00%--"),
        ("--no-children", "---memcpy\n", "---main\n"),
        ("--no-children -g caller", "---main\n", "---memcpy\n"),
        ("--json", "\"children\":", "whole_stacks"),
    ] {
        let output = report(flags).success();
        assert!(output.stdout.contains(shown) && !output.stdout.contains(hidden), "{output}");
    }
    report("-g fractal,0.5").assert_refusal(2, &["fractal"]);
    report("-g graph,0.5,10").assert_refusal(2, &["print limit"]);
    report("-g calee").assert_refusal(2, &["calee", "callee"]);
}

/// What a user who zooms and searches finds in the flame graph of a profile.
fn seen_in_a_browser(scratch: &Scratch, profile: &str) -> Value {
    let svg = scratch.path("flame.svg");
    rperf(&format!("report --flamegraph {svg} {profile}")).success();
    let user = include_str!("../../fixtures/flame_graph_user.js");
    let ending = format!("<script><![CDATA[{user}]]></script></svg>");
    fs::write(&svg, fs::read_to_string(&svg).unwrap().replace("</svg>", &ending)).unwrap();
    let page = Process::run(&format!(
        "chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-sync \
         --disable-background-networking --disable-component-update --disable-quic \
         --window-size=1400,800 --user-data-dir={} --dump-dom file://{svg}",
        scratch.path("browser")
    ));
    let seen = page.stdout.split_once("<!--seen ").and_then(|(_, rest)| rest.split_once("-->"));
    serde_json::from_str(seen.unwrap_or_else(|| panic!("{page}")).0).unwrap()
}

fn a_search_allows_for_frames_that_are_too_narrow_to_draw() {
    let scratch = Scratch::new();
    let mut stacks = rperf(&format!("report --folded {}", recording(&scratch))).success().stdout;
    stacks = stacks.replace('\n', "000\n");
    stacks.extend((0..25_000).map(|number| format!("app;main;narrow{number};parse 1\n")));
    fs::write(scratch.path("stacks"), stacks).unwrap();
    let seen = seen_in_a_browser(&scratch, &scratch.path("stacks"));
    assert_eq!(seen["matched"], "40.00% to 60.00% match");
}

fn the_svg_zooms_and_searches_in_a_browser() {
    let scratch = Scratch::new();
    let seen = seen_in_a_browser(&scratch, &recording(&scratch));
    let whole = json!({"main": 100, "parse": 50, "render": 45, "memcpy": 40});
    let expected = json!({
        "title": "Flame graph of cpu",
        "scripts": 2,
        "whole": whole,
        "zoomed": {"main": 100, "parse": 0, "render": 100, "memcpy": 44},
        "markup": MARKUP,
        "pointed": "45.00%, 45.0 ns, self 0.00%: render",
        "hasFocus": true,
        "matches": ["parse", "parse"],
        "matched": "50.00% match",
        "cleared": [],
        "reset": whole,
    });
    assert_eq!(seen, expected);
}

fn a_file_that_cannot_be_written_fails_first() {
    let scratch = Scratch::new();
    let (marker, circle) = (scratch.path("ran"), scratch.path("circle"));
    symlink("circle", &circle).unwrap();
    let (folder, missing) = (scratch.path("."), scratch.path("missing") + "/flame.svg");
    for (path, cause) in [(folder, "folder"), (missing, "does not exist"), (circle, "links")] {
        rperf(&format!("top --flamegraph {path} -- touch {marker}"))
            .assert_refusal(1, &[&path, cause]);
    }
    assert!(!fs::exists(marker).unwrap());
}

fn devices_and_standard_output_are_written_in_place() {
    let scratch = Scratch::new();
    let report = |path: &str| rperf(&format!("report --flamegraph {path} {}", recording(&scratch)));
    let svg = report("-").success().stdout;
    assert!(svg.starts_with("<?xml") && svg.ends_with("</svg>\n"), "{svg}");
    let fifo = scratch.path("fifo");
    Process::run(&format!("mkfifo {fifo}"));
    let reader = Process::start(&format!("cat {fifo}"));
    report(&fifo).success();
    assert_eq!(reader.finish().stdout, svg);
    assert!(fs::metadata(fifo).unwrap().file_type().is_fifo());
    assert_eq!(report("/dev/stderr").success().stderr, svg);
}

fn files_are_private_and_belong_to_who_ran_sudo() {
    let scratch = Scratch::new();
    let (svg, input) = (scratch.path("out/flame.svg"), recording(&scratch));
    fs::write(&svg, "older").unwrap();
    let mut report = command(&format!("{} report --flamegraph {svg} {input}", rperf_path()));
    Process::spawn(report.env("SUDO_UID", "1234").env("SUDO_GID", "567")).finish().success();
    let file = fs::metadata(&svg).unwrap();
    assert_eq!((file.mode() & 0o777, file.uid(), file.gid()), (0o600, 1234, 567));
    assert_eq!(fs::read_dir(scratch.path("out")).unwrap().count(), 1);
}

fn root_follows_no_link_of_another_user() {
    let scratch = Scratch::new();
    let report = |path: &str| rperf(&format!("report --flamegraph {path} {}", recording(&scratch)));
    let (target, link, folder) =
        (scratch.path("real/file"), scratch.path("link"), scratch.path("folder"));
    fs::write(&target, "precious").unwrap();
    symlink(&target, &link).unwrap();
    symlink("real", &folder).unwrap();
    for (planted, path) in [(&link, link.clone()), (&folder, format!("{folder}/file"))] {
        lchown(planted, Some(NOBODY), None).unwrap();
        report(&path).assert_refusal(1, &["symbolic link"]);
    }
    assert_eq!(fs::read_to_string(&target).unwrap(), "precious");
    lchown(&link, Some(0), None).unwrap();
    report(&link).success();
    assert!(fs::read_to_string(&target).unwrap().starts_with("<?xml"));
}

fn top_writes_the_totals_of_its_whole_run() {
    let scratch = Scratch::new();
    let svg = scratch.path("flame.svg");
    let top = format!("top {FAULTS} -d 0.01 --folded --flamegraph {svg} -- sleep 0.1");
    let output = rperf(&top).success();
    let period = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    let total: u64 = output.stdout.lines().map(period).sum();
    assert!(total > 0 && output.stdout.lines().any(|line| line.starts_with("sleep;")), "{output}");
    assert!(fs::read_to_string(svg).unwrap().contains(&format!("data-at=\"0 0 {total}\"")));
}
