//! Choosing events and rates.

use crate::harness::*;

crate::tests! {
    needs [Root];
    the_default_without_a_pmu_is_cpu_clock [NoPmu],
    several_events_have_a_table_each_in_order,
    an_event_can_be_spelt_by_its_pmu_and_terms,
    modifiers_choose_user_or_kernel_code,
    frequency_and_period_set_the_sample_count,
    list_shows_the_software_events,
}

fn the_default_without_a_pmu_is_cpu_clock() {
    let profile = profile("", &workload("spin=first:50"));
    assert!(profile.tables().map(|table| &table.event).eq(["cpu-clock"]), "{profile}");
    let text = rperf(&format!("top -- {}", workload("spin=first:50"))).success();
    assert!(text.stdout.contains("cpu-clock"), "{text}");
}

fn several_events_have_a_table_each_in_order() {
    let mut top = top("--json --hybrid-merge -c 1 -e");
    top.arg("Minor-Faults, context-switches,page-faults").arg("--");
    top.args(workload("faults=3000 repeat=20 [ sleep=1 ]").split(' '));
    let profile = Profile::parse(Process::spawn(&mut top).finish());
    let events = profile.tables().map(|table| &table.event);
    assert!(events.eq(["minor-faults", "context-switches", "page-faults"]), "{profile}");
    for event in ["minor-faults", "page-faults"] {
        let rows = profile.rows_of(|table| table.event == event).with("sym", "touch_page");
        assert_eq!(rows.samples(), 3000, "{profile}");
    }
    assert!(
        profile.rows_of(|table| table.event == "context-switches").samples() >= 20,
        "{profile}"
    );
    profile.assert_balanced();
}

fn an_event_can_be_spelt_by_its_pmu_and_terms() {
    let profile = profile("-e software/config=2/ -c 1", &workload("faults=3000"));
    assert_eq!(profile.sym("touch_page").samples(), 3000, "{profile}");
}

fn modifiers_choose_user_or_kernel_code() {
    let steps = workload("spin=first:100 random=100");
    let user = profile("-e cpu-clock:u", &steps);
    user.assert_time(user.sym("spin_first"), 100.0);
    assert_eq!(user.rows().with("dso", "[kernel.kallsyms]").samples(), 0, "{user}");
    let kernel = profile("-e cpu-clock:k", &steps);
    kernel.assert_time(kernel.rows().with("dso", "[kernel.kallsyms]"), 100.0);
    assert_eq!(kernel.sym("spin_first").samples(), 0, "{kernel}");
}

fn frequency_and_period_set_the_sample_count() {
    for (flags, samples) in [("-F 500", 100.0), ("-c 500000", 400.0)] {
        let profile = profile(&format!("{CLOCK} {flags}"), &workload("spin=first:200"));
        assert_near(profile.sym("spin_first").samples() as f64, samples, samples * 0.3, &profile);
    }
    let profile = profile("-e page-faults -c 100", &workload("pin=0 faults=10000"));
    let rows = profile.sym("touch_page");
    assert_near(rows.samples() as f64, 100.0, 1.0, &profile);
    assert_eq!(rows.period(), rows.samples() * 100, "{profile}");
}

fn list_shows_the_software_events() {
    let list = rperf("list").success();
    for event in ["cpu-clock", "task-clock", "page-faults", "context-switches"] {
        assert!(list.stdout.contains(event), "{list}");
    }
}
