//! A kernel in lockdown. That cannot be undone, so these tests come last, in this order.

use crate::harness::*;

crate::tests! {
    needs [Root, Guest];
    integrity_changes_nothing,
    confidentiality_is_named_with_its_remedy,
}

fn lock_down(level: &str) {
    std::fs::write("/sys/kernel/security/lockdown", level).unwrap();
}

fn integrity_changes_nothing() {
    lock_down("integrity");
    let profile = profile(&format!("{FAULTS} -g --no-children"), &workload("faults=100"));
    assert_eq!(profile.sym("touch_page").samples(), 100, "{profile}");
}

fn confidentiality_is_named_with_its_remedy() {
    lock_down("confidentiality");
    let (scratch, words) = (Scratch::new(), ["locked down", "lockdown=integrity"]);
    let [file, folder] = ["file", "folder"].map(|name| scratch.path(name));
    for command in ["top", "top -g", &format!("record -o {file}"), &format!("agent --dir {folder}")]
    {
        rperf(&format!("{command} --duration 0.1s")).assert_refusal(1, &words);
    }
    assert!(!std::fs::exists(file).unwrap());
    let doctor = rperf("doctor");
    assert!(doctor.stdout.contains("lockdown=integrity"), "{doctor}");
    // Counting needs no BPF.
    rperf(&format!("stat -e page-faults -- {}", workload("faults=1"))).success();
}
