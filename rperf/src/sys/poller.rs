//! Waits for any of some descriptors, on a thread that has no async runtime.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{EventfdFlags, epoll, eventfd};

#[derive(Clone)]
pub struct Poller(Arc<[OwnedFd; 2]>);

impl Poller {
    /// The bit of [`wake`](Self::wake) in what [`wait`](Self::wait) gives.
    pub const WOKEN: u64 = 1;

    pub fn new() -> io::Result<Self> {
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let poller = Self(Arc::new([epoll::create(epoll::CreateFlags::CLOEXEC)?, waker]));
        poller.add(&poller.0[1], Self::WOKEN)?;
        Ok(poller)
    }

    /// Reports `bit` each time that there is more to read, until the descriptor is closed.
    pub fn add(&self, fd: impl AsFd, bit: u64) -> io::Result<()> {
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(&self.0[0], fd, epoll::EventData::new_u64(bit), flags)?)
    }

    /// From any thread.
    pub fn wake(&self) {
        rustix::io::write(&self.0[1], &1u64.to_ne_bytes()).ok();
    }

    /// Gives the bits of all that are ready; none after the timeout or a signal.
    pub fn wait(&self, timeout: Option<Duration>) -> u64 {
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        let mut events = [std::mem::MaybeUninit::uninit(); 64];
        let ready = epoll::wait(&self.0[0], &mut events, timeout.as_ref());
        ready.map_or(0, |(ready, _)| ready.iter().fold(0, |bits, event| bits | event.data.u64()))
    }
}
