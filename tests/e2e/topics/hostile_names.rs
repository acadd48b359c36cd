//! Names with escapes, markup, separators, marks of direction and invalid UTF-8 stay text.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use crate::harness::*;

crate::tests! {
    needs [Root];
    a_processs_names_stay_text_in_every_output [Program("cc"), Program("objcopy"), Program("python3")],
    a_files_names_of_events_stay_text,
    errors_and_logs_stay_one_line,
    metrics_keep_their_form,
}

/// It fits a thread's name.
const SHORT: &[u8] = b"zq\x1b[H\n<&;\xff\xe2\x80\xae";
const LONG: &[u8] =
    b"zq\x1b]2;own\x07\r\t\"'<script>]]>&;\xc2\x9b\x7f\xff\xe2\x80\xae\xd8\x9c\xe2\x80\xa8 1";

fn word(parts: &[&[u8]]) -> OsString {
    OsString::from_vec(parts.concat())
}

/// Gives what rperf printed, which must be valid UTF-8 in which nothing acts.
#[track_caller]
fn inert(arguments: &str, more: &[OsString]) -> String {
    let output = command(&format!("{} {arguments}", rperf_path())).args(more).output().unwrap();
    let [text, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(errors.lines().all(|line| line.starts_with("rperf: ")), "{arguments}: {errors:?}");
    let text = text + &errors;
    let acts = |c: char| (c.is_control() && c != '\n') || "\u{202e}\u{61c}\u{2028}".contains(c);
    assert!(!text.contains(acts), "{arguments}: {text:?}");
    assert!(text.contains("zq"), "{arguments}: {text:?}");
    text
}

/// Shows a file in every form, and gives its folded stacks.
#[track_caller]
fn assert_every_output_is_inert(file: &str) -> String {
    for form in [
        "--stdio",
        "--stdio --full-names -g",
        "--stdio --hierarchy",
        "--stdio --hybrid-merge",
        "--json",
    ] {
        let text = inert(&format!("report {form} -s comm,cgroup,pid,dso,sym,srcline {file}"), &[]);
        assert!(!text.lines().any(|line| line.starts_with(['<', '\\'])), "{text}");
    }
    for form in ["--stdio", "--json", "--hybrid-merge"] {
        inert(&format!("diff {form} -s comm,dso,sym {file} {file}"), &[]);
    }
    for arguments in [format!("report {file}"), format!("diff {file} {file}")] {
        let svg = inert(&format!("{arguments} --flamegraph -"), &[]);
        let (drawing, _warnings) = svg.split_once("</svg>").unwrap();
        assert_eq!(drawing.matches("<script>").count(), 1, "{svg}");
    }
    inert(&format!("report --folded {file}"), &[])
}

fn a_processs_names_stay_text_in_every_output() {
    let (scratch, outer) = (Scratch::new(), Cgroup::new("names"));
    let [file, source, svg] = ["file", "source.c", "graph.svg"].map(|name| scratch.path(name));
    let escaped: String = LONG.iter().map(|byte| format!("\\{byte:03o}")).collect();
    let text = fs::read_to_string(scratch.fixture("inlined.c")).unwrap();
    fs::write(&source, text.replacen("\nstatic", &format!("\n#line 4 \"{escaped}\"\nstatic"), 1))
        .unwrap();
    let app = Path::new(&scratch.path("")).join(word(&[SHORT, LONG]));
    let run = |command: &mut std::process::Command| Process::spawn(command).finish().success();
    run(command(&format!("cc -g -O1 {source} -o")).arg(&app));
    run(command("objcopy --redefine-sym").arg(word(&[b"walk=", LONG])).arg(&app));
    let cgroup = Path::new(&outer.folder).join(word(&[LONG]));
    fs::create_dir_all(cgroup.join("inner")).unwrap();
    // rperf starts in the cgroup. A command that moved there could end before rperf had followed it.
    let script = format!(
        "echo 0 >\"$0/inner/cgroup.procs\"; exec {} record {FAULTS} -g -o {file} -- \"$1\"",
        rperf_path()
    );
    let recorded = command("sh -c").arg(script).args([&cgroup, &app]).output();
    [cgroup.join("inner"), cgroup].iter().for_each(|folder| fs::remove_dir(folder).unwrap());
    assert!(recorded.unwrap().status.success());

    let folded = assert_every_output_is_inert(&file);
    // A recording keeps paths as text, so that is where `annotate` looks.
    fs::copy(&app, &*app.to_string_lossy()).unwrap();
    for form in ["--stdio", "--json"] {
        let listing = inert(&format!("annotate -i {file} {form} zq"), &[]);
        assert!(listing.contains("mov"), "{listing}");
    }
    let hot = folded.lines().find(|line| line.ends_with(";touch 1000")).expect(&folded);
    let frames: Vec<&str> = hot.split(';').collect();
    assert_eq!(frames.iter().filter(|frame| frame.contains("zq")).count(), 2, "{hot}");
    assert!(frames[frames.len() - 3].ends_with(" 1"), "{hot}");
    rperf(&format!("report --flamegraph {svg} {file}")).success();
    run(command("python3 -c")
        .args(["import sys, xml.dom.minidom as x; x.parse(sys.argv[1])", &svg]));
    // JSON, and so the file, has each name as it was.
    let (profile, name) = (
        report(&format!("--no-inline -s comm,cgroup,sym,srcline {file}")),
        String::from_utf8_lossy(LONG),
    );
    let rows =
        profile.sym(&name).with("comm", String::from_utf8_lossy(&[SHORT, LONG].concat()[..15]));
    let rows = rows.containing("cgroup", &format!("{name}/inner")).containing("srcline", "zq");
    assert_eq!(rows.samples(), 1000, "{profile}");
}

fn a_files_names_of_events_stay_text() {
    let scratch = Scratch::new();
    let field = |number: u8, bytes: &[u8]| {
        [&[number << 3 | 2, bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat()
    };
    let name = serde_json::json!(String::from_utf8_lossy(&[SHORT, LONG].concat()));
    let part = serde_json::json!({"name": name, "lost": 0, "unsampled": 0});
    let event = serde_json::json!({"name": name, "is_clock": false, "parts": [part, part, null]});
    let core_type = serde_json::json!({"name": name, "cpus": name});
    let metadata = serde_json::json!({
        "version": 1, "arch": name, "core_types": [core_type, core_type, core_type],
        "events": [event, event], "has_stacks": true, "notes": [name], "kernel_mappings": [], "mapping_names": {},
    });
    let foreign = [
        field(6, b""),
        field(6, &[SHORT, LONG].concat()),
        field(1, &[8, 1]),
        field(1, &[8, 1]),
        field(2, &[16, 1, 16, 1]),
    ]
    .concat();
    let own =
        [foreign.clone(), field(6, format!("#rperf {metadata}").as_bytes()), vec![13 << 3, 2]]
            .concat();
    for bytes in [foreign, own] {
        fs::write(scratch.path("file"), bytes).unwrap();
        assert_every_output_is_inert(&scratch.path("file"));
    }
}

fn errors_and_logs_stay_one_line() {
    let (scratch, cgroup) = (Scratch::new(), Cgroup::new("logs"));
    let name = [SHORT, LONG].concat();
    let path = word(&[scratch.path("missing").as_bytes(), b"/", &name]);
    let text = OsString::from(String::from_utf8_lossy(&name).into_owned());
    for (arguments, last) in [
        ("report", &path),
        (&*format!("record -G {} -o", cgroup.name), &path),
        ("record -o /dev/null --", &path),
        ("stat --", &path),
        ("top -G", &text),
        (&*format!("top -G {} -e", cgroup.name), &text),
        ("report -s", &text),
        ("", &text),
    ] {
        assert_eq!(inert(arguments, std::slice::from_ref(last)).lines().count(), 1, "{arguments}");
    }
    let app = Path::new(&scratch.path("")).join(&text);
    fs::copy(workload_path(), &app).unwrap();
    let mut agent = command(&format!("{} agent -v -G {} --dir", rperf_path(), cgroup.name));
    let agent = agent.arg(app.with_extension("d")).arg("--").arg(&app).arg("workload");
    let log = Process::spawn(agent).finish().success().stderr;
    assert!(log.contains("zq") && !log.contains(['\x1b', '\u{202e}']), "{log:?}");
    assert!(log.lines().all(|line| line.starts_with("20")), "{log:?}");
}

fn metrics_keep_their_form() {
    let agent = Agent::start("-e page-faults/name=zq\"\\/ -c 1 --listen 0");
    agent.work("name=\"}\nzq faults=100 sleep=300").finish().success();
    assert!(agent.metric("rperf_samples_total{event=\"zq__\",core_type=") >= 100.0);
    let text = get(&agent.address(), "/metrics", "");
    let mut lines = text.split_once("\r\n\r\n").unwrap().1.lines();
    assert!(lines.all(|line| line.starts_with("rperf_") || line.starts_with("# ")), "{text}");
}
