//! The labels that say where a sample came from, in both directions.

use crate::profile::{Detail, Origin, Profile, UNKNOWN, cgroup_owner};

const COMM: &str = "comm";
const PID: &str = "pid";
const TID: &str = "tid";
const CPU: &str = "cpu";
const CORE_TYPE: &str = "core_type";
const CGROUP: &str = "cgroup";
const UNIT: &str = "systemd_unit";
const CONTAINER: &str = "container_id";

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Text(&'a str),
    Number(i64),
}

pub fn of_origin<'a>(
    profile: &'a Profile,
    origin: &Origin,
) -> impl Iterator<Item = (&'static str, Value<'a>)> {
    let text = |text: &'a str| (!text.is_empty()).then_some(Value::Text(text));
    let id = |id: i32| (id >= 0).then_some(Value::Number(id.into()));
    let core_type = &profile.layout.core_types[usize::from(origin.core_type)].name;
    let labels = [
        (COMM, text(profile.names[origin.comm].raw())),
        (PID, id(origin.pid)),
        (TID, id(origin.tid)),
        (CPU, id(origin.cpu)),
        (CORE_TYPE, text(core_type).filter(|_| profile.layout.is_hybrid())),
        (CGROUP, text(profile.names[origin.cgroup].raw())),
        (UNIT, cgroup_owner::unit(profile.names[origin.cgroup].raw()).and_then(text)),
        (CONTAINER, cgroup_owner::container_id(profile.names[origin.cgroup].raw()).and_then(text)),
    ];
    labels.into_iter().filter_map(|(key, value)| Some((key, value?)))
}

/// The origin, for event 0, of a sample with these labels. Unknown labels are passed over.
pub fn to_origin<'a>(
    labels: impl Iterator<Item = (&'a str, Value<'a>)>,
    default_comm: &'a str,
    detail: Detail,
    profile: &mut Profile,
) -> Origin {
    let (mut comm, mut cgroup) = (default_comm, if detail.cgroups { UNKNOWN } else { "" });
    let (mut pid, mut tid, mut cpu, mut core_type) = (-1, -1, -1, 0);
    for (key, value) in labels {
        match (key, value) {
            // The second name is the one that perf's converter to pprof gives.
            (COMM | "thread_comm", Value::Text(text)) => comm = text,
            (CGROUP, Value::Text(text)) if detail.cgroups => cgroup = text,
            (PID, Value::Number(id)) if detail.threads => pid = id as i32,
            (TID, Value::Number(id)) if detail.threads => tid = id as i32,
            (CPU, Value::Number(id)) if detail.cpus => cpu = id as i32,
            (CORE_TYPE, Value::Text(name)) => {
                core_type = profile
                    .layout
                    .core_types
                    .iter()
                    .position(|known| known.name == name)
                    .unwrap_or(0) as u16;
            }
            _ => {}
        }
    }
    Origin {
        event: 0,
        core_type,
        cpu,
        pid,
        tid,
        comm: profile.name(comm),
        cgroup: profile.name(cgroup),
    }
}
