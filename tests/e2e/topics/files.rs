//! Names come from the file that ran, whatever is at its path by now.

use crate::harness::*;

crate::tests! {
    needs [Root];
    a_binary_deleted_before_attaching_keeps_its_names,
    a_binary_rebuilt_before_attaching_keeps_its_names,
    a_binary_rebuilt_between_runs_has_the_names_of_each,
    a_binary_overwritten_in_place_has_the_names_of_each,
    a_container_is_named_from_its_own_files [FileSystem("overlay")],
    a_short_lived_container_is_named_from_its_own_files [FileSystem("overlay")],
    an_exec_between_fixed_address_binaries_keeps_them_apart [Program("cc")],
    libraries_that_share_an_address_get_their_own_samples [Program("cc")],
}

fn attach_after(change: impl FnOnce(&Scratch, &str)) {
    let scratch = Scratch::new();
    let app = scratch.workload("app");
    let target = Process::waiting(&format!("{app} workload wait spin=first:200"));
    change(&scratch, &app);
    let profile = Attached::new(&format!("{CLOCK} -p {}", target.pid())).follow(target);
    profile.assert_time(profile.sym("spin_first").with("dso", "app"), 200.0);
    assert_eq!(profile.sym("spin_newer").samples(), 0, "{profile}");
}

fn a_binary_deleted_before_attaching_keeps_its_names() {
    attach_after(|_, app| std::fs::remove_file(app).unwrap());
}

fn a_binary_rebuilt_before_attaching_keeps_its_names() {
    attach_after(|scratch, app| {
        std::fs::rename(scratch.renamed_workload("newer", b"spin_newer"), app).unwrap();
    });
}

/// Runs a binary, replaces it by the workload step `verb`, and runs it again.
fn run_before_and_after(verb: &str) {
    let scratch = Scratch::new();
    let (app, newer) = (scratch.workload("app"), scratch.renamed_workload("newer", b"spin_newer"));
    let run = |time| format!("fork=1 [ exec {app} workload spin=first:{time} ]");
    let steps = format!("{} {verb}={newer}:{app} {} delete={app}", run(300), run(150));
    let profile = profile(CLOCK, &workload(&steps));
    profile.assert_time(profile.sym("spin_first"), 300.0);
    profile.assert_time(profile.sym("spin_newer"), 150.0);
}

fn a_binary_rebuilt_between_runs_has_the_names_of_each() {
    run_before_and_after("move");
}

fn a_binary_overwritten_in_place_has_the_names_of_each() {
    run_before_and_after("copy");
}

/// Workload steps that run `steps` in a container, from a path at which the host has another file.
fn in_container(scratch: &Scratch, steps: &str) -> String {
    let app = scratch.renamed_workload("root/app", b"spin_decoy");
    scratch.workload("top/app");
    scratch.path("bottom/nothing");
    let [top, bottom, root] = ["top", "bottom", "root"].map(|name| scratch.path(name));
    format!("namespaces [ overlay={top}:{bottom}:{root} exec {app} workload {steps} ]")
}

fn a_container_is_named_from_its_own_files() {
    let (cgroup, scratch) = (Cgroup::new("container"), Scratch::new());
    let steps = in_container(&scratch, "wait spin=first:200");
    let mut target = Process::waiting(&workload(&format!("cgroup={} {steps}", cgroup.folder)));
    let top = Attached::new(&format!("{CLOCK} -G {}", cgroup.name));
    target.resume();
    target.finish().success();
    let profile = top.interrupt();
    profile.assert_time(profile.sym("spin_first").with("dso", "app"), 200.0);
}

fn a_short_lived_container_is_named_from_its_own_files() {
    // A guest's CPU is a tenth as fast as a real one.
    let life = if is_guest() { 200 } else { 20 };
    let scratch = Scratch::new();
    let profile = profile(CLOCK, &workload(&in_container(&scratch, &format!("spin=first:{life}"))));
    assert_eq!(profile.sym("spin_decoy").samples(), 0, "{profile}");
    profile.assert_time(profile.sym("spin_first").with("dso", "app"), life.into());
}

fn an_exec_between_fixed_address_binaries_keeps_them_apart() {
    let scratch = Scratch::new();
    let [one, two] = ["one", "two"].map(|name| {
        scratch.compile("spin.c", name, &format!("-no-pie -DHEAVY=in_{name} -DLIGHT=unused"))
    });
    let profile = profile(CLOCK, &format!("{one} 50 0 {two} 200 0 {one} 50 0"));
    profile.assert_time(profile.sym("in_one").with("dso", "one"), 100.0);
    profile.assert_time(profile.sym("in_two").with("dso", "two"), 200.0);
}

fn libraries_that_share_an_address_get_their_own_samples() {
    let scratch = Scratch::new();
    let host = scratch.compile("plugin_host.c", "host", "-ldl");
    let [one, two] = ["one", "two"].map(|name| {
        scratch.compile(
            "plugin.c",
            &format!("{name}.so"),
            &format!("-shared -fPIC -DTOUCH=in_{name}"),
        )
    });
    let profile = profile(FAULTS, &format!("{host}{}", format!(" {one} 300 {two} 500").repeat(10)));
    let places = lines_with(&profile.output.stderr, "at 0x");
    assert!(places.len() == 20 && places.iter().all(|place| *place == places[0]), "{profile}");
    assert_eq!(profile.sym("in_one").with("dso", "one.so").samples(), 3000, "{profile}");
    assert_eq!(profile.sym("in_two").with("dso", "two.so").samples(), 5000, "{profile}");
}
