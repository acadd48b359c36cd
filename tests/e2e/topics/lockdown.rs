//! A kernel in lockdown. That cannot be undone, so these tests come last, in this order.

use crate::harness::*;

crate::tests! {
    needs [Root, Guest];
    integrity_changes_nothing,
    confidentiality_leaves_user_code_and_is_named,
}

fn lock_down(level: &str) {
    std::fs::write("/sys/kernel/security/lockdown", level).unwrap();
}

fn integrity_changes_nothing() {
    lock_down("integrity");
    let profile = profile(&format!("{FAULTS} -g --no-children"), &workload("faults=100"));
    assert_eq!(profile.sym("touch_page").samples(), 100, "{profile}");
}

fn confidentiality_leaves_user_code_and_is_named() {
    lock_down("confidentiality");
    let profile = profile(FAULTS, &workload("faults=100"));
    assert_eq!(profile.sym("touch_page").samples(), 100, "{profile}");
    assert!(profile.notes().contains("locked down"), "{profile}");
    let doctor = rperf("doctor");
    assert!(doctor.stdout.contains("lockdown=integrity"), "{doctor}");
    // Counting needs no BPF.
    rperf(&format!("stat -e page-faults -- {}", workload("faults=1"))).success();
}
