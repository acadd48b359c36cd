use crate::machine::{adds_up_across_core_types, bare_event_name};

#[test]
fn bare_names_match_across_core_pmus() {
    let pmus = ["cpu_core", "cpu_atom", "armv8_cortex_a53"];
    for (name, bare) in [
        ("cpu_atom/cycles/", "cycles"),
        ("cpu_atom/cycles/u", "cycles:u"),
        ("cpu_core/cycles:ppp/", "cycles:ppp"),
        ("cpu_core/mem-loads,ldlat=30/P", "mem-loads,ldlat=30:P"),
        ("armv8_cortex_a53/cpu_cycles/k", "cycles:k"),
        ("armv8_cortex_a53/inst_retired/", "instructions"),
        ("cpu-clock:u", "cpu-clock:u"),
        ("sched:sched_switch", "sched:sched_switch"),
        ("intel_pt//u", "intel_pt//u"),
    ] {
        assert_eq!(bare_event_name(name, &pmus), bare);
    }
}

#[test]
fn work_adds_up_and_cycles_do_not() {
    let work = "instructions:u cpu_atom/branch-misses/ LLC-load-misses cpu-clock cs inst_retired \
                armv8_cortex_a53/l1d_cache_refill/ mem-loads,ldlat=30:P faults/period=1/";
    for name in work.split(' ') {
        assert!(adds_up_across_core_types(name), "{name}");
    }
    let rest = "cycles:P cpu_core/slots/ stalled-cycles-backend stall_frontend r1a8 event=0xc0 \
                topdown-br-mispredict ref-cycles instructions,cmask=1 my-label";
    for name in rest.split(' ') {
        assert!(!adds_up_across_core_types(name), "{name}");
    }
}
