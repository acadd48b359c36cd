//! The samplers of memory accesses and branches, as far as they can be run without a PMU.

use crate::harness::*;

crate::tests! {
    needs [Root];
    faults_are_found_in_their_variable,
    an_access_has_its_callers,
    the_kernels_data_source_is_read,
    the_kernel_accepts_the_branch_sampler,
}

fn faults_are_found_in_their_variable() {
    let flags = format!("{FAULTS} --mem-mode -s sym,symbol_daddr,mem,local_weight,local_ins_lat");
    let profile = profile(&flags, &workload("touch-variable"));
    let rows = || profile.sym("touch_variable").containing("symbol_daddr", "KNOWN_VARIABLE");
    let mut names = rows().names("symbol_daddr");
    names.sort();
    let expected: Vec<_> = (1..=6).map(|page| format!("KNOWN_VARIABLE+0x{page}0000")).collect();
    assert_eq!(names, expected, "{profile}");
    // A software event has no weights, so any other value was read from the wrong place.
    let weightless = profile.rows().with("local_weight", 0).with("local_ins_lat", 0);
    assert_eq!(weightless.with("mem", "N/A").samples(), profile.rows().samples(), "{profile}");
    profile.assert_balanced();
}

fn an_access_has_its_callers() {
    let flags = format!("{FAULTS} --mem-mode -g -s sym --symbols touch_variable");
    let text =
        rperf(&format!("top --stdio {flags} -- {}", workload("descend=3 [ touch-variable ]")));
    let lines = Vec::from_iter(text.stdout.lines());
    assert!(
        has_in_order(&lines, &["touch_variable", "descend", "descend", "descend", "_start"]),
        "{text}"
    );
}

fn the_kernels_data_source_is_read() {
    let doctor = rperf("doctor");
    assert!(doctor.stdout.contains("ok    Memory sampler"), "{doctor}");
}

fn the_kernel_accepts_the_branch_sampler() {
    let doctor = rperf("doctor");
    assert!(doctor.stdout.contains("ok    Branch sampler"), "{doctor}");
    rperf(&format!("top -b {CLOCK} -- true")).assert_refusal(1, &["no branch sampling"]);
}
