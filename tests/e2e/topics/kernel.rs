//! Names for code that the kernel supplies.

use crate::harness::*;

crate::tests! {
    needs [Root];
    kernel_functions_are_named,
    the_vdso_is_named,
    a_module_is_named [Guest],
    a_bpf_program_is_named [Guest],
    a_bpf_program_loaded_later_is_named [Guest],
    hidden_kernel_addresses_count_in_one_row_with_the_reason [Guest],
}

const KERNEL: &str = "[kernel.kallsyms]";

#[track_caller]
fn assert_at_least(percent: u64, rows: Rows, profile: &Profile) {
    assert!(
        rows.samples() > 0 && rows.period() * 100 >= profile.rows().period() * percent,
        "{profile}"
    );
}

fn kernel_functions_are_named() {
    let profile = profile(CLOCK, &workload("random=200"));
    assert_at_least(25, profile.rows().with("dso", KERNEL).containing("sym", "chacha"), &profile);
}

fn the_vdso_is_named() {
    let profile = profile(CLOCK, &workload("vdso=200"));
    let rows = profile.rows().with("dso", "[vdso]").containing("sym", "clock_getres");
    assert_at_least(5, rows, &profile);
}

fn a_module_is_named() {
    let profile = profile(CLOCK, &workload("hash=wp512:200"));
    let rows = profile.rows().with("dso", "[wp512]").containing("sym", "wp512_process_buffer");
    assert_at_least(25, rows, &profile);
}

/// `steps` load the program `known`, wait and run it. It is still loaded when rperf ends.
fn assert_bpf_program_named(steps: &str) {
    let mut target = Process::waiting(&workload(&format!("{steps} run-bpf=300 wait")));
    let top = Attached::new(&format!("{CLOCK} -p {}", target.pid()));
    target.resume();
    target.await_pause();
    let profile = top.interrupt();
    let rows = profile.rows().containing("sym", "bpf_prog_").containing("sym", "_known");
    assert_at_least(25, rows, &profile);
}

fn a_bpf_program_is_named() {
    assert_bpf_program_named("load-bpf=known wait");
}

fn a_bpf_program_loaded_later_is_named() {
    assert_bpf_program_named("wait random=200 sleep=300 load-bpf=known");
}

fn hidden_kernel_addresses_count_in_one_row_with_the_reason() {
    let _hidden = Setting::kernel("kptr_restrict", "2");
    let profile = profile(CLOCK, &workload("random=200 spin=first:100"));
    let kernel = profile.rows().with("dso", KERNEL);
    assert_eq!(kernel.names("sym").len(), 1, "{profile}");
    profile.assert_time(kernel, 200.0);
    profile.assert_time(profile.sym("spin_first"), 100.0);
    assert!(profile.notes().contains("kptr_restrict"), "{profile}");
    let doctor = rperf("doctor");
    assert!(doctor.stdout.contains("kptr_restrict"), "{doctor}");
}
