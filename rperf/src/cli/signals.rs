//! The signals on which rperf finishes its output and exits.

use std::task::Poll;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::sys::procfs;

pub struct Interrupts(Vec<Signal>);

impl Interrupts {
    pub fn listen() -> Result<Self> {
        // Under nohup a hangup stays ignored, for the command too.
        let hangup = (!procfs::has_signal("self", "SigIgn", libc::SIGHUP)).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()];
        Ok(Self(kinds.into_iter().chain(hangup).map(signal).collect::<Result<_, _>>()?))
    }

    /// Safe to cancel.
    pub async fn next(&mut self) {
        std::future::poll_fn(|context| {
            let has_come = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if has_come { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
