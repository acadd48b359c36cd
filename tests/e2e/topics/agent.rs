//! `agent`, its endpoints, the files that deploy it, and `report` on its folder.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

crate::tests! {
    needs [Root];
    intervals_add_up_exactly_and_sigterm_writes_the_last,
    sigkill_leaves_whole_files_and_frees_the_folder,
    old_files_go_and_a_lost_folder_comes_back,
    a_full_disk_is_survived [Program("unshare"), Program("sh")],
    the_rate_drops_when_it_costs_too_much,
    unsafe_settings_are_refused,
    requests_are_guarded_and_bounded,
    a_unix_socket_is_private_and_removed [Program("curl")],
    go_fetches_profiles_at_once_and_finds_the_hot_function [Program("go")],
    prometheus_scrapes_it [Program("prometheus"), Program("promtool")],
    systemd_accepts_the_unit [Program("systemd-analyze")],
    report_picks_times_by_flag_and_on_the_timeline [Program("tmux")],
}

fn faults(arguments: &str) -> u64 {
    let report = format!("report --json --no-children --symbols touch_page -s sym {arguments}");
    let output = rperf(&report).success();
    assert_eq!(output.stderr, "");
    let document: Value = serde_json::from_str(&output.stdout).unwrap();
    document["tables"][0]["rows"][0]["period"].as_u64().unwrap_or(0)
}

fn intervals_add_up_exactly_and_sigterm_writes_the_last() {
    let scratch = Scratch::new();
    let folder = scratch.path("history");
    for interval in ["0.5", "1h"] {
        let agent = Agent::start(&format!("{FAULTS} --dir {folder} --interval {interval}"));
        agent.work("faults=100 spin=first:600 faults=50").finish().success();
        agent.stop();
    }
    assert_eq!(faults(&folder), 300);
    let by_owner = rperf(&format!("report --json -s systemd_unit,container_id,srcline {folder}"));
    let document: Value = serde_json::from_str(&by_owner.success().stdout).unwrap();
    let row = &document["tables"][0]["rows"][0];
    assert!(row["systemd_unit"] == "agent.service", "{row}");
    assert_eq!(row["container_id"], "[unknown]");
    assert!(document["notes"].to_string().contains("no source lines"), "{document}");
    assert_eq!(fs::metadata(&folder).unwrap().mode() & 0o777, 0o700);
    let mut files = fs::read_dir(&folder).unwrap().flatten();
    assert!(files.all(|file| file.metadata().unwrap().mode() & 0o777 == 0o600));
}

fn sigkill_leaves_whole_files_and_frees_the_folder() {
    let scratch = Scratch::new();
    let flags = format!("{FAULTS} --dir {} --interval 0.5", scratch.path(""));
    let agent = Agent::start(&flags);
    rperf(&format!("agent {flags} -G {}", agent.cgroup.name)).assert_refusal(1, &["another agent"]);
    agent.work_until_written("faults=100");
    eventually(|| (faults(&scratch.path("")) == 100).then_some(()).ok_or("not written".to_owned()));
    agent.process.signal(Signal::KILL);
    agent.process.finish();
    drop(agent);
    assert_eq!(faults(&scratch.path("")), 100);
    Agent::start(&flags).stop();
}

fn old_files_go_and_a_lost_folder_comes_back() {
    let scratch = Scratch::new();
    let old = scratch.path("a/rperf-agent-20200101T000000.000Z-60000ms.pb.gz");
    let foreign = scratch.path("a/rperf.pb.gz");
    [&old, &foreign].iter().for_each(|file| fs::write(file, "x").unwrap());
    let agent = Agent::start(&format!("--dir {} --interval 0.1 --listen 0", scratch.path("a")));
    agent.await_more_files();
    assert_eq!([&old, &foreign].map(|file| fs::exists(file).unwrap()), [false, true]);
    fs::rename(scratch.path("a"), scratch.path("b")).unwrap();
    agent.await_more_files();
    assert_eq!(agent.metric("rperf_faults_total{kind=\"missing_folder\"}"), 1.0);
    assert!(fs::read_dir(scratch.path("a")).unwrap().count() > 0);
    agent.stop();
}

fn a_full_disk_is_survived() {
    let scratch = Scratch::new();
    let (disk, script) = (scratch.path("disk"), scratch.path("script"));
    let fill = format!("mount -t tmpfs -o size=1m none {disk}; head -c 1m /dev/zero >{disk}/full");
    fs::write(&script, format!("set -e; mkdir {disk}; {fill}; exec \"$@\"")).unwrap();
    let flags = format!("--dir {disk} --interval 0.1 --listen 0");
    let agent = Agent::under(&format!("unshare --mount sh {script}"), &flags);
    agent.await_log("No space left", 2);
    assert!(agent.metric("rperf_faults_total{kind=\"disk_full\"}") >= 1.0);
    fs::remove_file(format!("/proc/{}/root{disk}/full", agent.process.pid())).unwrap();
    agent.await_more_files();
    agent.stop();
}

fn the_rate_drops_when_it_costs_too_much() {
    let scratch = Scratch::new();
    let folder = scratch.path("");
    let flags = format!("{FAULTS} --dir {folder} --interval 0.3 --listen 0 --max-overhead 0.0001");
    let agent = Agent::start(&flags);
    agent.await_log("Period(1024)", 1);
    agent.await_more_files();
    assert_eq!(agent.metric("rperf_rate_divisor"), 1024.0);
    agent.work("pin=0 faults=20480").finish().success();
    agent.stop();
    assert_near(faults(&folder) as f64, 20480.0, 1024.0, "weights make up for the rate");
}

fn unsafe_settings_are_refused() {
    let (cgroup, scratch) = (Cgroup::new("refused"), Scratch::new());
    let agent = |flags: &str| rperf(&format!("agent -G {} --duration 1 {flags}", cgroup.name));
    agent("").assert_refusal(2, &["--dir", "--listen"]);
    agent("--listen 0.0.0.0:0").assert_refusal(2, &["--token-file"]);
    agent("--listen 0 --max-disk lots").assert_refusal(2, &["500M"]);
    let token = scratch.path("token");
    fs::write(&token, "\n").unwrap();
    agent(&format!("--listen 0 --token-file {token}")).assert_refusal(1, &["one word"]);
}

fn requests_are_guarded_and_bounded() {
    let scratch = Scratch::new();
    fs::write(scratch.path("token"), "\u{feff}secret\r\n").unwrap();
    let agent = Agent::start(&format!("--listen 0 --token-file {}", scratch.path("token")));
    let (address, bearer) = (agent.address(), "Authorization: Bearer secret\r\n");
    let _silent = TcpStream::connect(&address).unwrap();
    for (path, headers, status) in [
        ("/healthz", "", "200"),
        ("/metrics", "", "401"),
        ("/debug/pprof/profile", "Authorization: Bearer secre\r\n", "401"),
        ("/debug/pprof/profile", "Authorization: Basic Z286c2VjcmU=\r\n", "401"),
        ("/debug/pprof/profile?seconds=301", "Authorization: Basic Z286c2VjcmV0\r\n", "400"),
        ("/metrics", bearer, "200"),
        ("/metrics", "Authorization: Bearer \u{feff}secret\r\n", "200"),
        ("/debug/pprof/profile?seconds=301", bearer, "400"),
        ("/debug/pprof/heap", bearer, "404"),
        ("/healthz", &format!("Long: {}\r\n", "x".repeat(20_000)), "431"),
    ] {
        assert_eq!(word_after(&get(&address, path, headers), " "), status, "{path}");
    }
    agent.stop();
    let agent = Agent::start("--listen 0");
    assert_eq!(word_after(&get(&agent.address(), "/metrics", "Host: a.example\r\n"), " "), "403");
    let answers =
        ["/metrics", "/healthz", "/debug/pprof/profile"].map(|it| get(&agent.address(), it, ""));
    assert_eq!(answers.each_ref().map(|answer| word_after(answer, " ")), ["200", "200", "403"]);
    assert!(answers[2].contains("--token-file"), "{}", answers[2]);
}

fn a_unix_socket_is_private_and_removed() {
    let scratch = Scratch::new();
    let socket = scratch.path("socket");
    let agent = Agent::start(&format!("--listen unix:{socket}"));
    assert_eq!(fs::metadata(&socket).unwrap().mode() & 0o777, 0o600);
    let curl = format!("curl -s --noproxy * --unix-socket {socket} http://localhost/healthz");
    assert_eq!(Process::run(&curl).stdout, "ok\n");
    Process::run(&curl.replace("healthz", "debug/pprof/profile?seconds=1 --fail -o /dev/null"));
    agent.stop();
    assert!(!fs::exists(socket).unwrap());
}

fn go_fetches_profiles_at_once_and_finds_the_hot_function() {
    let scratch = Scratch::new();
    fs::write(scratch.path("token"), "secret").unwrap();
    let agent = Agent::start(&format!("--listen 0 --token-file {}", scratch.path("token")));
    let work = agent.work("say=working spin=first:60000");
    work.await_output(|output| output.stdout.contains("working"));
    let url = format!("http://:secret@{}/debug/pprof/profile?seconds=2", agent.address());
    let fetch = |view| {
        let mut go = command(&format!("go tool pprof {view} {url}"));
        Process::spawn(go.env("PPROF_TMPDIR", scratch.path("")))
    };
    let [top, tags] = ["-top", "-tags"].map(fetch).map(|go| go.finish().success().stdout);
    let hottest = top.split_once("cum%\n").unwrap().1.lines().next().unwrap();
    assert!(top.contains("Type: cpu") && hottest.contains("first"), "{top}");
    assert!(tags.contains("systemd_unit") && tags.contains(&agent.cgroup.name), "{tags}");
}

fn prometheus_scrapes_it() {
    let scratch = Scratch::new();
    let [token, config, metrics] = ["token", "config", "metrics"].map(|name| scratch.path(name));
    fs::write(&token, "secret").unwrap();
    let agent = Agent::start(&format!("{FAULTS} --listen 0 --token-file {token}"));
    agent.work("faults=1000").finish().success();

    let (response, samples) = eventually(|| {
        let response = get(&agent.address(), "/metrics", "Authorization: Bearer secret\r\n");
        let series = "rperf_samples_total{event=\"page-faults\"";
        let lines = response.lines().filter(|line| line.starts_with(series));
        let samples = lines.map(|line| word_after(line, "} ").parse::<u64>().unwrap()).sum::<u64>();
        if samples >= 1000 { Ok((response, samples)) } else { Err(response) }
    });
    fs::write(&metrics, response.split_once("\r\n\r\n").unwrap().1).unwrap();
    let mut check = command("promtool check metrics");
    let checked = check.stdin(fs::File::open(&metrics).unwrap()).output().unwrap();
    assert!(checked.status.success(), "{checked:?}");

    let shipped = include_str!("../../../deploy/prometheus.yml");
    let local = shipped.replace("127.0.0.1:9464", &agent.address()).replace("15s", "1s");
    fs::write(&config, local.replace("/etc/rperf/token", &token)).unwrap();
    Process::run(&format!("promtool check config {config}")).success();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let flags =
        format!("--web.listen-address={address} --storage.tsdb.path={}", scratch.path("db"));
    let prometheus = Process::start(&format!("prometheus --config.file={config} {flags}"));
    prometheus.await_output(|output| output.stderr.contains("Server is ready"));
    eventually(|| {
        let answer = get(&address.to_string(), "/api/v1/query?query=sum(rperf_samples_total)", "");
        if answer.contains(&format!(",\"{samples}\"]")) { Ok(()) } else { Err(answer) }
    });
}

fn systemd_accepts_the_unit() {
    let scratch = Scratch::new();
    let unit = scratch.path("rperf-agent.service");
    let shipped = include_str!("../../../deploy/rperf-agent.service");
    fs::write(&unit, shipped.replace("/usr/local/bin/rperf", &rperf_path())).unwrap();
    let verified = Process::run(&format!("systemd-analyze verify {unit}")).success();
    assert!(!verified.stderr.contains("rperf-agent"), "{verified}");
    Process::run(&format!("systemd-analyze security --offline=true --threshold=35 {unit}"))
        .success();
}

fn report_picks_times_by_flag_and_on_the_timeline() {
    let scratch = Scratch::new();
    for (hour, steps) in [(1, "faults=1"), (2, "faults=10"), (3, "renaming-faults=100")] {
        let file = scratch.path(&format!("rperf-agent-20200101T0{hour}0000.000Z-3600000ms.pb.gz"));
        rperf(&format!("record {FAULTS} -o {file} -- {}", workload(steps))).success();
    }
    let folder = scratch.path("");
    let picked = ["--since 2020-01-01T02:00Z", "--until 2020-01-01T02:12Z", "--until 10m"];
    assert_eq!(picked.map(|flags| faults(&format!("{folder} {flags}"))), [110, 11, 111]);
    rperf(&format!("report {folder} --since 10m")).assert_refusal(1, &["no profile between"]);
    rperf(&format!("report {folder} --since 1m --until 2m")).assert_refusal(2, &["after"]);

    let terminal =
        Terminal::running(140, 30, "TZ=UTC", &format!("report {folder} -n -s sym -S touch_page"));
    terminal.expect(&["01:00:00 to 04:00:00", " 111 "], &[]);
    terminal.press("T Home Space Right Enter");
    terminal.expect(&["01:00:00 to 03:00:00", " 11 "], &[" 111 "]);
    terminal.press("T a");
    terminal.expect(&["01:00:00 to 04:00:00", " 111 "], &[]);
}
