//! What is shown adds up to what the kernel counted, whatever the tasks do.

use crate::harness::*;

crate::tests! {
    needs [Root];
    random_mixes_of_tasks_add_up [RealSpeed],
    threads_shorter_than_a_period_get_their_share [RealSpeed],
    the_agent_sees_children_shorter_than_a_period [RealSpeed, Program("cc")],
    a_neighbour_with_events_of_its_own_changes_no_total [RealSpeed],
    page_faults_are_exact_by_default,
    a_burst_of_threads_loses_nothing [RealSpeed],
    no_library_gets_the_samples_of_another_after_a_stop [Program("cc")],
    a_cgroup_that_is_made_again_is_followed,
    a_process_whose_main_thread_has_exited_has_names,
    a_child_that_mixes_user_ids_is_counted [Program("setpriv")],
    a_child_that_moves_to_another_cgroup_is_counted,
    a_command_starts_at_a_high_rate_and_then_slows_down [RealSpeed],
    a_duration_ends_grandchildren_too,
}

/// Steps that take about 25 ms, in tasks that live for 50 µs to 25 ms.
fn random_steps(random: &mut impl FnMut(u64) -> u64) -> String {
    let tasks = [1, 5, 40, 200][random(4) as usize];
    let work = format!("rounds={}", 400 / tasks);
    match random(5) {
        0 => format!("repeat={tasks} [ thread [ {work} ] ]"),
        1 => format!("burst={tasks} [ {work} ]"),
        2 => format!("fork={tasks} [ {work} ]"),
        3 => format!("fork={} [ exec {} ]", tasks.min(20), workload(&work)),
        _ => format!("fork=1 [ sleep={} fork={tasks} [ thread [ {work} ] ] ]", random(10)),
    }
}

fn random_mixes_of_tasks_add_up() {
    let account = Scratch::new();
    let account = account.path("account");
    for seed in 1..=4_u64 {
        let mut state = seed;
        let mut random = |limit: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) % limit
        };
        let steps = Vec::from_iter((0..60).map(|_| random_steps(&mut random))).join(" ");
        let line = workload(&format!("{steps} account={account}"));
        let profile = profile(&format!("{CLOCK} -s dso"), &line);
        profile.assert_adds_up(&account);
        assert!(profile.share(profile.rows().with("dso", "[unknown]")) < 1.0, "{profile}");
    }
}

fn threads_shorter_than_a_period_get_their_share() {
    let scratch = Scratch::new();
    let [file, account] = ["file", "account"].map(|name| scratch.path(name));
    let steps = format!("repeat=3000 [ thread [ name=brief rounds=4 ] ] account={account}");
    rperf(&format!("record {CLOCK} -o {file} -- {}", workload(&steps))).success();
    let profile = report(&format!("-s comm,sym {file}"));
    profile.assert_adds_up(&account);
    assert!(profile.share(profile.sym("spin_first").with("comm", "brief")) > 30.0, "{profile}");
}

fn the_agent_sees_children_shorter_than_a_period() {
    let scratch = Scratch::new();
    let child = scratch.compile("spin.c", "child", "");
    let target = Process::waiting(&workload(&format!("wait fork=300 [ exec {child} 10 0 ]")));
    let folder = scratch.path("profiles");
    let agent =
        Process::start(&format!("{} agent --dir {folder} -p {}", rperf_path(), target.pid()));
    agent.await_output(|output| output.stderr.contains("INFO sampling"));
    let mut target = target;
    target.resume();
    agent.finish().success();
    let profile = report(&format!("-s comm,sym {folder}"));
    profile.assert_time(profile.rows(), 3200.0);
    assert!(profile.share(profile.sym("heavy").with("comm", "child")) > 60.0, "{profile}");
}

fn a_neighbour_with_events_of_its_own_changes_no_total() {
    let scratch = Scratch::new();
    let (account, busy) =
        (scratch.path("account"), workload("repeat=9000 [ spin=second:2 sleep=2 ]"));
    let _neighbour = Process::start(&format!("{} stat -e task-clock -- {busy}", rperf_path()));
    profile(CLOCK, &workload(&format!("spin=first:1500 account={account}")))
        .assert_adds_up(&account);
}

fn page_faults_are_exact_by_default() {
    let steps = workload("fork=30 [ faults=200 sleep=2 ] slow-faults=100");
    let profile = profile("-e page-faults -s sym", &steps);
    assert_eq!(["touch_page", "touch_rarely"].map(|it| profile.sym(it).period()), [6000, 100]);
}

fn a_burst_of_threads_loses_nothing() {
    let profile = profile(&format!("{CLOCK} -F 4000"), &workload("burst=5000 [ rounds=6 ]"));
    let missing = profile.total(|table| table.lost) + profile.sym("[unknown]").samples();
    assert!(missing * 100 < profile.total(|table| table.samples), "{profile}");
}

fn no_library_gets_the_samples_of_another_after_a_stop() {
    let scratch = Scratch::new();
    let host = scratch.compile("plugin_host.c", "host", "-ldl");
    let [one, two] = ["one", "two"].map(|name| {
        scratch.compile("plugin.c", &format!("{name}.so"), &format!("-shared -fPIC -DTOUCH={name}"))
    });
    // The first library has a record that is kept, and nearly no samples.
    let turns = if is_guest() { 800 } else { 3000 };
    let line = format!("{host} {}", format!("{one} 0 {two} 3 ").repeat(turns));
    let mut target =
        Process::waiting(&workload(&format!("pin=0 wait fork=1 [ exec {line} ] wait")));
    let mut top = top(&format!("{FAULTS} -s dso,sym -p {}", target.pid()));
    // The log must outlast the ring of records.
    top.env("RPERF_LOG_BYTES", "500000");
    let top = Attached::spawn(top);
    top.stop_during(&mut target);
    let profile = top.follow(target);
    profile.assert_balanced();
    assert_eq!(profile.sym("one").samples(), 0, "{profile}");
    let unplaced = profile.rows().with("dso", "[lost mappings]").samples();
    assert!(unplaced > 0 && profile.notes().contains("[lost mappings]"), "{profile}");
    let counted = profile.sym("two").samples() + unplaced + profile.total(|table| table.lost);
    assert!(counted >= 3 * turns as u64, "{profile}");
}

fn a_cgroup_that_is_made_again_is_followed() {
    let scratch = Scratch::new();
    let agent = Agent::start(&format!("{FAULTS} --dir {} --interval 0.2", scratch.path("")));
    agent.work_until_written("fork=1 [ faults=100 ]");
    eventually(|| std::fs::remove_dir(&agent.cgroup.folder).map_err(|error| error.to_string()));
    agent.await_more_files();
    std::fs::create_dir(&agent.cgroup.folder).unwrap();
    agent.await_more_files();
    agent.work_until_written("fork=1 [ faults=2000 ]");
    agent.stop();
    let profile = report(&format!("-s sym {}", scratch.path("")));
    assert_eq!(profile.sym("touch_page").samples(), 2100, "{profile}");
}

fn a_process_whose_main_thread_has_exited_has_names() {
    let target = Process::waiting(&workload("faults=1 leave [ wait faults=500 ]"));
    let profile = Attached::new(&format!("{FAULTS} -p {}", target.pid())).follow(target);
    assert_eq!(profile.sym("touch_page").samples(), 500, "{profile}");
}

fn a_child_that_mixes_user_ids_is_counted() {
    let app = Scratch::new();
    let line = format!("setpriv --ruid 65534 {} workload faults=700", app.workload("app"));
    assert_eq!(profile(FAULTS, &line).sym("touch_page").samples(), 700);
}

fn a_child_that_moves_to_another_cgroup_is_counted() {
    let cgroup = Cgroup::new("elsewhere");
    let steps = format!("wait faults=100 cgroup={} wait faults=2000 wait", cgroup.folder);
    let mut target = Process::waiting(&workload(&steps));
    let top = Attached::new(&format!("{FAULTS} -p {}", target.pid()));
    for _ in 0..2 {
        target.resume();
        target.await_pause();
        top.await_refreshes(2);
    }
    assert_eq!(top.follow(target).sym("touch_page").samples(), 2100);
}

fn a_command_starts_at_a_high_rate_and_then_slows_down() {
    let short = profile(CLOCK, &workload("spin=first:50"));
    assert!(short.sym("spin_first").samples() > 150, "{short}");
    let long = profile(CLOCK, &workload("spin=first:1500 spin=second:1500"));
    long.assert_shares(&[("spin_first", 50.0), ("spin_second", 50.0)]);
    assert_near(long.sym("spin_second").samples() as f64, 1.5 * 907.0, 150.0, &long);
}

fn a_duration_ends_grandchildren_too() {
    let cgroup = Cgroup::new("family");
    let steps = format!("cgroup={} fork=1 [ fork=1 [ sleep=600000 ] ]", cgroup.folder);
    rperf(&format!("top --json {CLOCK} --duration 1s -- {}", workload(&steps))).success();
    let members = || std::fs::read_to_string(format!("{}/cgroup.procs", cgroup.folder)).unwrap();
    eventually(|| Some(members()).filter(|left| !left.is_empty()).map_or(Ok(()), Err));
}
