//! An ordinary user's runs, which read perf's rings.

use crate::harness::*;

crate::tests! {
    needs [];
    shares_are_right_and_one_line_says_what_root_adds [UserSampling],
    stacks_100_deep_are_whole_within_the_default_allowance [UserSampling, Program("cc")],
    time_in_the_kernel_is_one_row [UserSampling],
    short_tasks_add_up_with_a_note [UserSampling],
    samples_that_find_the_ring_full_are_lost_and_not_the_kernels [UserSampling],
    a_running_process_of_ones_own_is_a_target [UserSampling],
    another_users_process_is_refused_with_the_narrowest_remedy_first [UserSampling],
    root_can_choose_the_rings [Root],
}

/// Copies of rperf and the workload that an ordinary user can run, in a folder that they can write.
struct User {
    scratch: Scratch,
    app: String,
}

impl User {
    fn new() -> Self {
        let scratch = Scratch::new();
        Process::run(&format!("chmod 777 {}", scratch.path("")));
        scratch.copy(rperf_path(), "rperf");
        Self { app: scratch.workload("app") + " workload", scratch }
    }

    /// With no locked memory beyond what `perf_event_mlock_kb` allows.
    fn line(line: &str) -> String {
        let is_root = rustix::process::geteuid().is_root();
        let nobody =
            if is_root { "setpriv --reuid=65534 --regid=65534 --clear-groups" } else { "" };
        format!("prlimit --memlock=0 {nobody} {line}")
    }

    fn rperf(&self, arguments: &str) -> std::process::Command {
        command(&Self::line(&format!("{} {arguments}", self.scratch.path("rperf"))))
    }

    fn profile(&self, flags: &str, steps: &str) -> Profile {
        let mut top = self.rperf(&format!("top --json {flags} -- {} {steps}", self.app));
        Profile::parse(Process::spawn(&mut top).finish())
    }
}

fn shares_are_right_and_one_line_says_what_root_adds() {
    let profile = User::new().profile("", "repeat=4 [ spin=first:225 spin=second:75 ]");
    assert_eq!(profile.documents[0].collector.source, "ring");
    let [first, second] =
        ["spin_first", "spin_second"].map(|name| profile.sym(name).period() as f64);
    assert_near(100.0 * first / (first + second), 75.0, 3.0, &profile);
    assert_eq!(lines_with(&profile.notes(), "sudo").len(), 1, "{}", profile.notes());
}

fn stacks_100_deep_are_whole_within_the_default_allowance() {
    let user = User::new();
    let (app, file) =
        (user.scratch.compile("sorted.c", "sorted", "-O2"), user.scratch.path("file"));
    Process::spawn(&mut user.rperf(&format!("record -g -o {file} -- {app} 1000")))
        .finish()
        .success();
    let stacks = Stacks(rperf(&format!("report --folded {file}")).success());
    stacks.assert_right("spin", |stack| {
        let descents = stack.iter().filter(|frame| frame.starts_with("descend")).count();
        descents == 100 && has_in_order(stack, &["_start", "main", "descend", "compare", "spin"])
    });
}

fn time_in_the_kernel_is_one_row() {
    let user = User::new();
    let account = user.scratch.path("account");
    let steps = format!("spin=first:500 fork=1 [ name=reader random=500 ] account={account}");
    let profile = user.profile("-s comm,sym", &steps);
    assert_eq!(profile.sym("[kernel]").names("comm"), ["[all threads]"]);
    profile.assert_adds_up(&account);
    assert_near(profile.share(profile.sym("[kernel]")), 50.0, 10.0, &profile);
}

fn short_tasks_add_up_with_a_note() {
    let user = User::new();
    let account = user.scratch.path("account");
    let profile = user.profile("-F 100", &format!("fork=500 [ spin=first:2 ] account={account}"));
    profile.assert_adds_up(&account);
    assert!(profile.notes().contains("less than a period"), "{profile}");
}

fn samples_that_find_the_ring_full_are_lost_and_not_the_kernels() {
    let user = User::new();
    let target = Process::waiting(&User::line(&format!("{} wait spin=first:500 wait", user.app)));
    let (top, mut target) =
        (Attached::spawn(user.rperf(&format!("top -g --no-children -p {}", target.pid()))), target);
    top.0.signal(rustix::process::Signal::STOP);
    target.resume();
    target.await_pause();
    top.0.signal(rustix::process::Signal::CONT);
    let profile = top.follow(target);
    assert_near(profile.total(|table| table.lost_period) as f64 / 1e6, 470.0, 50.0, &profile);
    assert!(profile.sym("[kernel]").period() < 50_000_000, "{profile}");
}

fn a_running_process_of_ones_own_is_a_target() {
    let user = User::new();
    let steps = "wait faults=100 thread [ faults=200 ] fork=1 [ faults=400 ]";
    let target = Process::waiting(&User::line(&format!("{} {steps}", user.app)));
    let top = Attached::spawn(user.rperf(&format!("top {FAULTS} -p {}", target.pid())));
    let profile = top.follow(target);
    assert_eq!(profile.sym("touch_page").samples(), 700, "{profile}");
}

fn another_users_process_is_refused_with_the_narrowest_remedy_first() {
    let refused =
        Process::spawn(&mut User::new().rperf("top --json -p 1 --duration 0.1s")).finish();
    refused.assert_refusal(1, &["as that user", "CAP_PERFMON", "sudo"]);
    assert!(refused.stderr.find("as that user") < refused.stderr.find("sudo"), "{refused}");
}

fn root_can_choose_the_rings() {
    let steps = workload("sleep=300 descend=20 [ slow-faults=100 ]");
    let stacks = Stacks::of(&format!("--no-bpf {FAULTS} -g --no-inline"), &steps);
    stacks.assert_exactly("touch_rarely", 50, |stack| {
        !Stacks::is_cut(stack) && stack.iter().filter(|frame| **frame == "descend").count() == 20
    });
}
