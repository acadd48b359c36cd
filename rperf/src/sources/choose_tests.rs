//! Every fallback in opening events, against a model of each PMU.

use super::choose::{Chosen, choose};
use super::coverage::{Attachment, Reach};
use super::events::Events;
use super::{Accounts, BranchFilter, Payload, Plan};
use crate::machine::Rate;
use crate::machine::fixture::Sysfs;
use crate::profile::{Detail, Source};
use crate::sys::perf::{Attr, abi};
use crate::sys::pmu_model::{Counts, Model};
use crate::target::{Scope, Target};

const BRANCHES: Payload = Payload::Branches(BranchFilter::ANY);

fn plan(sysfs: &Sysfs, events: &str, payload: Payload) -> Plan {
    let (machine, lists) =
        (sysfs.read(), Vec::from_iter(events.split_whitespace().map(String::from)));
    Plan {
        events: machine.events(&lists).unwrap(),
        machine,
        source: Source::Bpf,
        rate: None,
        default_hertz: Some(97),
        unwinding: None,
        payload,
        target: Target { scope: Scope::Machine, ..Target::default() },
        detail: Detail::EVERYTHING,
        logs_bpf: false,
    }
}

/// The events and the notes, or the refusal.
fn chosen(model: Model, plan: &Plan) -> Result<(Vec<Chosen>, Vec<String>), String> {
    let mut accounts = Accounts::default();
    let (chosen, _) = model.run(|_| None, || choose(plan, None, &mut accounts));
    chosen.map(|chosen| (chosen, accounts.notes)).map_err(|error| format!("{error:#}"))
}

fn attrs(model: Model, plan: &Plan) -> Vec<Attr> {
    let (chosen, notes) = chosen(model, plan).unwrap();
    assert_eq!(notes, [""; 0]);
    chosen.iter().flat_map(Chosen::attrs).map(|(attr, _)| attr).collect()
}

fn has_types(attr: &Attr) -> bool {
    attr.branch_sample_type & u64::from(abi::PERF_SAMPLE_BRANCH_TYPE_SAVE) != 0
}

#[test]
fn each_of_intels_core_types_gets_its_best_precision_and_its_leader() {
    let lake = Sysfs::whole_alder_lake();
    let precise = attrs(Model::IntelHybrid, &plan(&lake, "cycles:P", BRANCHES));
    assert!(precise.iter().map(|it| (it.precise_ip(), has_types(it))).eq([(3, true), (2, true)]));
    let (loads, _) = chosen(Model::IntelHybrid, &plan(&lake, "", Payload::Load)).unwrap();
    assert!(
        loads[0].attrs().map(|(_, leader)| leader.map(|it| it.config)).eq([Some(0x8203), None])
    );
}

#[test]
fn apple_is_told_that_guests_are_left_out() {
    let attrs = attrs(Model::Apple, &plan(&Sysfs::apple(), "", Payload::Nothing));
    assert!(attrs.iter().map(Attr::exclude_guest).eq([1; 4]));
    let refusal = chosen(Model::Apple, &plan(&Sysfs::apple(), "cycles:G", Payload::Nothing));
    assert!(refusal.err().unwrap().contains("Operation not supported"));
}

#[test]
fn a_refused_default_gives_the_kernels_reason() {
    let server = Sysfs::server();
    let mut plan = plan(&server, "", Payload::Nothing);
    plan.target.scope = Scope::Tasks { pids: Vec::new(), tids: vec![1] };
    plan.events = plan.machine.events(&["cpu/event=0x3c/".to_owned()]).unwrap();
    // This model has no such PMU on that CPU.
    plan.machine.online = "16".parse().unwrap();
    let refusal = chosen(Model::IntelHybrid, &plan).err().unwrap();
    assert!(refusal.contains("No such file") && !refusal.contains("no hardware PMU"), "{refusal}");
    (plan.events, plan.machine.online) = (Vec::new(), "0".parse().unwrap());
    let (chosen, notes) = chosen(Model::IntelHybrid, &plan).unwrap();
    assert_eq!(chosen[0].event.name, "cpu-clock");
    assert!(notes[0].contains("cannot open the event cycles (No such file"), "{notes:?}");
}

#[test]
fn amd_gets_what_ibs_and_its_branch_recorders_take() {
    let zen4 = Sysfs::zen(0x19, 0x11);
    let lbr = attrs(Model::Zen4, &plan(&zen4, "cycles:P", BRANCHES));
    assert_eq!((lbr[0].precise_ip(), has_types(&lbr[0])), (0, true));
    let mut precise = plan(&zen4, "cycles:P ibs_op//", Payload::Nothing);
    precise.rate = Some(Rate::Period(100_003));
    let ibs = attrs(Model::Zen4, &precise);
    let periods = Vec::from_iter(ibs.iter().map(|it| (it.sample_period, it.exclude_guest())));
    assert_eq!(periods, [(100_016, 0); 2]);
    assert_eq!(ibs[0].precise_ip(), 2);

    let zen3 = Sysfs::zen(0x19, 1).files("cpu/events", &[("branch-brs", "event=0xc4")]);
    let brs = attrs(Model::Zen3, &plan(&zen3, "", BRANCHES));
    assert_eq!((brs[0].config, brs[0].freq(), has_types(&brs[0])), (0xc4, 0, false));
    let mut loads = plan(&zen3, "", Payload::Load);
    loads.target.scope = Scope::Command;
    assert!(chosen(Model::Zen3, &loads).unwrap().0[0].event.samples_every_op());
    loads.target.scope = Scope::Tasks { pids: Vec::new(), tids: vec![1] };
    assert!(chosen(Model::Zen3, &loads).err().unwrap().contains("Linux 6.2"));
}

#[test]
fn power_gives_branches_without_types_and_arm_gives_none() {
    assert!(!has_types(&attrs(Model::Power, &plan(&Sysfs::power10(), "", BRANCHES))[0]));
    let refusal = chosen(Model::Arm, &plan(&Sysfs::phone(), "", BRANCHES)).err().unwrap();
    assert!(refusal.starts_with("no branch sampling (Operation not supported"), "{refusal}");
}

/// The count of cycles on all of four CPUs, and whether an event was starved.
fn counted(period: u64, attachment: Attachment, counts: Counts) -> (u64, bool) {
    let sysfs = Sysfs::neoverse(0x410f_d0c0, 0);
    let plan =
        Plan { rate: Some(Rate::Period(period)), ..plan(&sysfs, "cycles", Payload::Nothing) };
    let (counts, _) = Model::Arm.run(counts, || {
        let mut events = Events::new(choose(&plan, None, &mut Accounts::default()).unwrap(), &plan);
        events.cover(&[attachment], &plan.cpus(), &mut |_, _, _, _| Ok(())).unwrap();
        events.counts()
    });
    (counts.values().map(|it| it.count).sum(), counts.values().any(|it| it.is_starved))
}

#[test]
fn what_throttling_and_multiplexing_drop_is_counted() {
    const RARE: u64 = 1 << 40;
    let throttled: Counts = |it| Some([if it.attr.sample_period > 0 { 100 } else { 900 }, 5, 5]);
    assert_eq!(counted(1000, Attachment::Everyone, throttled), (4 * 900, false));
    assert_eq!(counted(RARE, Attachment::Everyone, |_| Some([100, 30, 10])), (4 * 300, false));
    // A thread that spends a quarter of its time on each CPU has waited for no counter.
    let thread = || Attachment::Thread { tid: 1, reach: Reach::Alone };
    assert_eq!(counted(RARE, thread(), |_| Some([100, 40, 10])), (4 * 100, false));
    assert_eq!(counted(RARE, thread(), |_| Some([100, 40, 5])), (4 * 200, false));
    assert_eq!(counted(RARE, Attachment::Everyone, |_| None), (0, true));
}
