//! Keeps a command's output off the screen, and prints it once the screen is gone.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, PipeReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};

use crate::cli::warn;
use crate::output::units;

/// So much is kept of the start of the output, and as much of its end.
const KEPT_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Kept {
    start: Vec<u8>,
    left_out: u64,
    end: VecDeque<u8>,
}

impl Kept {
    fn add(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.start.len()));
        self.start.extend(first);
        let excess = (self.end.len() + rest.len()).saturating_sub(KEPT_BYTES);
        self.left_out += self.end.drain(..excess).len() as u64;
        self.end.extend(rest);
    }

    /// Reads what is in the pipe, up to `most` bytes. Tells whether it has ended.
    fn read(&mut self, pipe: &PipeReader, most: u64) -> bool {
        let (mut pipe, mut buffer) = (pipe.take(most), [0; 64 * 1024]);
        loop {
            match pipe.read(&mut buffer) {
                Ok(0) => return pipe.limit() > 0,
                Ok(length) => self.add(&buffer[..length]),
                Err(_) => return false,
            }
        }
    }
}

pub struct HeldOutput(Arc<(PipeReader, Mutex<Kept>)>);

impl HeldOutput {
    /// A thread keeps the pipe empty, so the command never waits and no disk fills.
    pub fn take_from(command: &mut Command) -> Result<Self> {
        let (pipe, sink) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        if io::stderr().is_terminal() {
            command.stderr(sink.try_clone()?);
        }
        command.stdout(sink);
        if io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        let held = Arc::new((pipe, Mutex::<Kept>::default()));
        let shared = Arc::clone(&held);
        std::thread::Builder::new().name("rperf-output".to_owned()).spawn(move || {
            let (pipe, kept) = &*shared;
            while !kept.lock().unwrap_or_else(PoisonError::into_inner).read(pipe, 1 << 20) {
                poll(&mut [PollFd::new(pipe, PollFlags::IN)], None).ok();
            }
        })?;
        Ok(Self(held))
    }

    /// A daemon that the command has left behind may keep the pipe open, so this does not wait.
    pub fn print(self) -> Result<()> {
        let (pipe, kept) = &*self.0;
        let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.read(pipe, KEPT_BYTES as u64);
        let mut out = io::stdout().lock();
        out.write_all(&kept.start)?;
        out.write_all(kept.end.make_contiguous())?;
        out.flush()?;
        if kept.left_out > 0 {
            let amount = units::bytes(kept.left_out);
            warn(&format!(
                "{amount} from the middle of the command's output were left out; redirect it to keep all"
            ));
        }
        Ok(())
    }
}
