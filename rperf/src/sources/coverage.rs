//! Where a run's events are opened: on every task, on some cgroups, or on some threads.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::sys::perf::{Attr, PerfEvent, Subject};

/// Each costs descriptors on every CPU. Beyond this many, their common ancestor is used.
const MAX_CGROUPS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attachment {
    Everyone,
    /// A cgroup that is made again at the same path has another inode.
    Cgroup {
        folder: PathBuf,
        inode: u64,
    },
    Thread {
        tid: u32,
        reach: Reach,
    },
}

/// How far an event reaches beyond the thread that it is opened on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Alone,
    Descendants,
    /// Only the command that the thread starts next, from its exec on.
    Command,
}

impl Attachment {
    /// Nothing if the cgroup is gone.
    pub fn cgroup(folder: &Path) -> Option<Self> {
        Some(Self::Cgroup { inode: folder.metadata().ok()?.ino(), folder: folder.to_owned() })
    }

    /// Opens a disabled event. Gives nothing if the thread, the cgroup or the CPU has just gone.
    pub fn open(
        &self,
        mut attr: Attr,
        cpu: u32,
        leader: Option<&PerfEvent>,
    ) -> io::Result<Option<PerfEvent>> {
        let open = |attr, subject| PerfEvent::open(&attr, subject, Some(cpu), leader);
        let opened = match self {
            Self::Everyone => open(attr, Subject::Everyone),
            Self::Cgroup { folder, .. } => File::open(folder).and_then(|folder| {
                PerfEvent::open(&attr, Subject::Cgroup(folder.as_fd()), Some(cpu), leader)
            }),
            &Self::Thread { tid, reach } => {
                attr.set_inherit((reach != Reach::Alone).into());
                attr.set_enable_on_exec((reach == Reach::Command).into());
                open(attr, Subject::Thread(tid))
            }
        };
        match opened {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV)) => {
                Ok(None)
            }
            Err(_) if !self.exists() => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub fn enable(&self, event: &PerfEvent) -> io::Result<()> {
        if matches!(self, Self::Thread { reach: Reach::Command, .. }) {
            Ok(())
        } else {
            event.enable()
        }
    }

    fn exists(&self) -> bool {
        let Self::Cgroup { folder, .. } = self else { return true };
        Self::cgroup(folder).as_ref() == Some(self)
    }
}

#[derive(Clone, Default)]
pub struct Coverage {
    pub sampled: Vec<Attachment>,
    /// Where side-band records come from.
    pub watched: Vec<Attachment>,
}

impl Coverage {
    pub fn of(attachments: Vec<Attachment>) -> Self {
        Self { sampled: attachments.clone(), watched: attachments }
    }
}

/// The fewest cgroups that hold all of these, so that the timers of a run interrupt few tasks
/// beside its own. `None` stands for a task whose cgroup cannot be used.
pub fn around(folders: impl IntoIterator<Item = Option<PathBuf>>) -> Vec<Attachment> {
    let Some(mut folders) = folders.into_iter().collect::<Option<Vec<_>>>() else {
        return vec![Attachment::Everyone];
    };
    folders.retain(|folder| folder.exists());
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    if folders.len() > MAX_CGROUPS {
        let holds_all = |outer: &&Path| folders.iter().all(|folder| folder.starts_with(outer));
        return Vec::from_iter(folders[0].ancestors().find(holds_all).and_then(Attachment::cgroup));
    }
    folders.iter().filter_map(|folder| Attachment::cgroup(folder)).collect()
}
