//! Follows a command or some processes, with all their descendants, through the cgroups that they
//! are in. [`Members`] says why.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::Result;
use rperf_common::members::Members;

use super::programs::Programs;
use crate::sources::coverage::{self, Attachment, Coverage, Reach};
use crate::sources::{Plan, side_band};
use crate::sys::regions::Shared;
use crate::sys::{bpf, explain, procfs};
use crate::target::{Scope, cgroups};

pub struct Followed {
    pub members: Shared<Members>,
    /// The programs stay attached while these are open.
    _links: Vec<OwnedFd>,
    /// The root of the cgroups that events can be opened on, if there are any.
    root: Option<PathBuf>,
    attachments: Vec<Attachment>,
}

impl Followed {
    pub fn new(programs: &Programs) -> Result<Self> {
        let attach = |program, tracepoint| {
            let program = programs.object.load(program, &programs.config)?;
            bpf::attach_raw_tracepoint(program.as_fd(), tracepoint)
                .map_err(|error| explain::bpf("follow processes", &error))
        };
        let mut links = vec![attach("rperf_fork", c"sched_process_fork")?];
        let root = cgroups::usable_root();
        links.extend(
            root.is_some().then(|| attach("rperf_move", c"cgroup_attach_task")).transpose()?,
        );
        let members = Shared::new(programs.object.map("MEMBERS"))?;
        Ok(Self { members, _links: links, root, attachments: Vec::new() })
    }
}

/// Makes the target's processes members, and gives them with the owners of its single threads.
pub fn start(followed: Option<&Followed>, scope: &Scope) -> Result<Vec<u32>> {
    let Scope::Tasks { pids, tids } = scope else {
        // The command inherits this, and counts from its exec on.
        followed.inspect(|followed| followed.members.set(std::process::id(), true));
        return Ok(Vec::new());
    };
    procfs::check_running(pids, tids)?;
    let pids: Vec<u32> = pids.iter().filter_map(|&pid| procfs::process_of(pid)).collect();
    let (mut tree, mut family) = (procfs::Tree::default(), Vec::new());
    // A child that is forked before its parent has been added shows up in the next round.
    while let Some(Followed { members, .. }) = followed {
        family = tree.update().family(&pids);
        let new: Vec<u32> = family.iter().copied().filter(|&pid| !members.contains(pid)).collect();
        new.iter().for_each(|&pid| members.set(pid, true));
        if new.is_empty() {
            break;
        }
    }
    family.extend(tids.iter().filter_map(|&tid| procfs::process_of(tid)));
    Ok(family)
}

/// Adds the cgroups of `processes` to those that are sampled.
pub fn coverage(followed: Option<&mut Followed>, plan: &Plan, processes: &[u32]) -> Coverage {
    let tids = if let Scope::Tasks { tids, .. } = &plan.target.scope { &tids[..] } else { &[] };
    let is_member = |&tid: &u32| {
        let pid = procfs::process_of(tid);
        followed.as_ref().zip(pid).is_some_and(|(followed, pid)| followed.members.contains(pid))
    };
    let alone = tids.iter().filter(|tid| !is_member(tid));
    let mut sampled: Vec<_> =
        alone.map(|&tid| Attachment::Thread { tid, reach: Reach::Alone }).collect();
    let Some(Followed { root, attachments, .. }) = followed else {
        return Coverage { sampled, watched: vec![Attachment::Everyone] };
    };

    let own =
        (plan.target.scope == Scope::Command && attachments.is_empty()).then(std::process::id);
    let threads = processes.iter().copied().chain(own).filter_map(procfs::running_thread);
    let new = threads
        .filter_map(|tid| root.as_ref().map_or(Some(None), |root| cgroups::of_task(root, tid)));
    let known = attachments.iter().map(|attachment| match attachment {
        Attachment::Cgroup { folder, .. } => Some(folder.clone()),
        _ => None,
    });
    let mut wanted = coverage::around(new.chain(known).chain(root.is_none().then_some(None)));
    let cpu = plan.machine.online.iter().next().unwrap_or(0);
    if wanted.iter().any(|new| !attachments.contains(new) && side_band::probe(new, cpu).is_err()) {
        wanted = vec![Attachment::Everyone];
    }
    *attachments = wanted;
    // Any thread of its process can map the code that a single thread runs.
    let watched = if sampled.is_empty() { attachments.clone() } else { vec![Attachment::Everyone] };
    sampled.extend(attachments.iter().cloned());
    Coverage { sampled, watched }
}
