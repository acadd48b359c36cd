//! Samples go to the right process, and a target is followed through its life.

use rustix::process::Signal;

use crate::harness::*;

crate::tests! {
    needs [Root];
    a_process_that_lives_20_ms_has_its_name_and_symbols,
    the_first_sample_of_a_process_is_resolved,
    an_exec_splits_a_process_between_its_programs,
    a_reused_pid_belongs_to_whoever_had_it,
    a_pid_includes_its_later_threads_and_children,
    attaching_to_a_forking_parent_misses_no_child,
    several_pids_are_counted_and_no_others,
    a_thread_is_a_target,
    each_of_2000_threads_is_counted,
    a_cgroup_counts_only_its_members [FileSystem("cgroup2")],
    a_cpu_list_narrows_a_command [Cpus(2)],
    pids_are_those_of_rperfs_own_namespace,
    the_process_table_shrinks_after_a_storm_with_lost_exits,
}

fn a_process_that_lives_20_ms_has_its_name_and_symbols() {
    let scratch = Scratch::new();
    let brief = scratch.renamed_workload("brief", b"spin_brief");
    let steps = workload(&format!("fork=5 [ exec {brief} workload spin=first:20 ]"));
    let profile = profile(&format!("{CLOCK} -s comm,dso,sym"), &steps);
    profile
        .assert_time(profile.sym("spin_brief").with("comm", "brief").with("dso", "brief"), 100.0);
}

fn the_first_sample_of_a_process_is_resolved() {
    let steps = format!("fork=20 [ faults=1 ] fork=20 [ exec {} ]", workload("faults=1"));
    let profile = profile(FAULTS, &workload(&steps));
    assert_eq!(profile.sym("touch_page").samples(), 40, "{profile}");
    assert_eq!(profile.rows().with("dso", "[unknown]").samples(), 0, "{profile}");
}

fn an_exec_splits_a_process_between_its_programs() {
    let scratch = Scratch::new();
    let (one, two) = (scratch.workload("one"), scratch.workload("two"));
    let line = format!("{one} workload faults=300 exec {two} workload faults=500");
    let profile = profile(&format!("{FAULTS} -s comm,dso,sym"), &line);
    let faults = |name| profile.sym("touch_page").with("comm", name).with("dso", name).samples();
    assert_eq!((faults("one"), faults("two")), (300, 500), "{profile}");
}

/// Runs `rperf top` in a pid namespace of its own, after the workload steps `before`.
fn profile_in_namespace(before: &str, flags: &str) -> Profile {
    let steps = format!("namespaces [ {before} exec {} top --json {flags} ]", rperf_path());
    Profile::parse(Process::run(&workload(&steps)))
}

fn a_reused_pid_belongs_to_whoever_had_it() {
    let scratch = Scratch::new();
    let (one, two) = (scratch.workload("one"), scratch.workload("two"));
    let steps = format!(
        "repeat=3 [ fork-as=77 [ exec {one} workload faults=100 ] \
         fork-as=77 [ exec {two} workload faults=200 ] fork-as=77 [ faults=50 ] ]"
    );
    let parent = scratch.workload("parent");
    let flags = format!("{FAULTS} -s tgid,dso,sym -- {parent} workload {steps}");
    let profile = profile_in_namespace("", &flags);
    let faults = |name| profile.sym("touch_page").with("tgid", 77).with("dso", name).samples();
    assert_eq!(["one", "two", "parent"].map(faults), [300, 600, 150], "{profile}");
}

fn a_pid_includes_its_later_threads_and_children() {
    let steps = "wait faults=100 thread [ name=thread faults=200 ] \
                 fork=1 [ name=child faults=300 fork=1 [ name=grandchild faults=400 ] ]";
    let target = Process::waiting(&workload(&format!("name=parent {steps}")));
    let pid = target.pid();
    let profile = Attached::new(&format!("{FAULTS} -s comm,tgid,pid,sym -p {pid}")).follow(target);
    let touches = profile.sym("touch_page");
    let faults = |name| touches.clone().with("comm", name).samples();
    let names = ["parent", "thread", "child", "grandchild"];
    assert_eq!(names.map(faults), [100, 200, 300, 400], "{profile}");
    assert_eq!(touches.clone().with("tgid", pid).samples(), 300, "{profile}");
    assert_eq!(touches.with("pid", pid).samples(), 100, "{profile}");
}

fn attaching_to_a_forking_parent_misses_no_child() {
    let mut target = Process::start(&workload("keep-forking [ faults=20 ]"));
    target.await_output(|output| !output.stdout.is_empty());
    let mut top = top(&format!("{FAULTS} -s tgid,sym --symbols touch_page -p {}", target.pid()));
    // Room for hundreds of children, in case a busy machine keeps rperf waiting.
    top.env("RPERF_LOG_BYTES", "500000");
    let top = Attached::spawn(top);
    target.resume();
    let children = target.finish().success().stdout;
    let profile = Profile::parse(top.0.finish());
    assert_eq!(profile.total(|table| table.lost), 0, "{profile}");
    let touches = profile.sym("touch_page");
    let faults = |pid: &str| touches.clone().with("tgid", pid.parse::<u32>().unwrap()).samples();
    let faults: Vec<u64> = children.lines().map(faults).collect();
    assert!(faults.iter().all(|&count| count == 20), "not each counted once: {faults:?}");
}

fn several_pids_are_counted_and_no_others() {
    let start = |faults: u32| Process::waiting(&workload(&format!("wait faults={faults}")));
    let (mut one, two, mut bystander) = (start(100), start(2000), start(30_000));
    let top = Attached::new(&format!("{FAULTS} -p {0},{1},{0}", one.pid(), two.pid()));
    for process in [&mut one, &mut bystander] {
        process.resume();
        process.finish().success();
    }
    top.await_refreshes(2);
    let profile = top.follow(two);
    assert_eq!(profile.sym("touch_page").samples(), 2100, "{profile}");
}

fn a_thread_is_a_target() {
    let target = Process::waiting(&workload("thread [ wait faults=700 ] faults=50"));
    let threads = std::fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap();
    let mut tids = threads.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let tid = tids.find(|tid| *tid != target.pid().to_string()).unwrap();
    let profile = Attached::new(&format!("{FAULTS} -t {tid}")).follow(target);
    assert_eq!(profile.sym("touch_page").samples(), 700, "{profile}");
}

fn each_of_2000_threads_is_counted() {
    let threads = if is_guest() { 200 } else { 2000 };
    let target = Process::waiting(&workload(&format!("threads={threads} [ faults=3 ]")));
    let flags = format!("{FAULTS} -s pid,sym --symbols touch_page -p {}", target.pid());
    let stat = format!("stat -e page-faults,cpu-clock --duration 0.1s -p {}", target.pid());
    Process::spawn(&mut with_advised_limit(&stat)).finish().success();
    let mut top = top(&flags);
    // Room for all of them, in case a busy machine keeps rperf waiting.
    top.env("RPERF_LOG_BYTES", "500000");
    let profile = Attached::spawn(top).follow(target);
    let mut by_thread = std::collections::BTreeMap::<u64, u64>::new();
    for row in profile.sym("touch_page").0 {
        *by_thread.entry(row.keys["pid"].as_u64().unwrap()).or_default() += row.samples;
    }
    assert_eq!(by_thread.into_values().collect::<Vec<_>>(), vec![3; threads], "{profile}");
}

fn a_cgroup_counts_only_its_members() {
    let cgroup = Cgroup::new("members");
    let top = Attached::new(&format!("{FAULTS} -s cgroup,sym -G {}", cgroup.name));
    let steps = format!("faults=5000 cgroup={} sleep=10 fork=2 [ faults=400 ]", cgroup.folder);
    Process::run(&workload(&steps));
    let profile = top.interrupt();
    assert_eq!(profile.sym("touch_page").samples(), 800, "{profile}");
    assert_eq!(profile.sym("touch_page").names("cgroup"), [format!("/{}", cgroup.name)]);
}

fn a_cpu_list_narrows_a_command() {
    let steps = workload("pin=0 faults=300 pin=1 faults=500");
    let both = profile(&format!("{FAULTS} -s cpu,sym"), &steps);
    let faults_on = |cpu| both.sym("touch_page").with("cpu", cpu).samples();
    assert_eq!([0, 1].map(faults_on), [300, 500], "{both}");
    let target = Process::waiting(&workload("wait pin=0 faults=300 pin=1 faults=500"));
    let one = Attached::new(&format!("{FAULTS} -C 1 -p {}", target.pid())).follow(target);
    assert_eq!(one.sym("touch_page").samples(), 500, "{one}");
}

fn pids_are_those_of_rperfs_own_namespace() {
    let target = "background-as=77 [ repeat=10000 [ spin=first:5 sleep=5 ] ]";
    let profile =
        profile_in_namespace(target, &format!("{CLOCK} -s tgid,pid,sym -p 77 --duration 0.5s"));
    assert!(profile.sym("spin_first").samples() > 0, "{profile}");
    let own = profile.rows().with("tgid", 77).with("pid", 77);
    assert_eq!(own.samples(), profile.rows().samples(), "{profile}");
}

fn the_process_table_shrinks_after_a_storm_with_lost_exits() {
    let storm = if is_guest() { 500 } else { 3000 };
    // rperf watches the first storm and is stopped during the second, which overflows its rings.
    let steps =
        format!("wait fork={storm} [ faults=1 ] wait fork={storm} [ faults=1 ] wait faults=900");
    let mut target = Process::waiting(&workload(&steps));
    let top = Attached::new(&format!("{FAULTS} -s sym -p {}", target.pid()));
    for signal in [Signal::CONT, Signal::STOP] {
        top.0.signal(signal);
        target.resume();
        target.await_pause();
    }
    top.0.signal(Signal::CONT);
    top.await_refreshes(2);
    top.0.await_output(|output| {
        let last = output.stdout.lines().last().and_then(|line| serde_json::from_str(line).ok());
        last.is_some_and(|last: serde_json::Value| {
            last["collector"]["processes"].as_u64() < Some(100)
        })
    });
    let profile = top.follow(target);
    profile.assert_balanced();
    assert!(profile.documents.iter().any(|document| document.collector.processes > 0));
    assert!(profile.sym("touch_page").samples() >= 900, "{profile}");
}
