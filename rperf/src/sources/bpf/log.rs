//! What a sampler has told through aya-log.

use std::os::fd::BorrowedFd;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{Context, Result};
use aya_log::EbpfLogger;

use crate::sys::bpf;

struct Lines(Sender<String>);

impl log::Log for Lines {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.0.send(record.args().to_string()).ok();
    }

    fn flush(&self) {}
}

pub struct SamplerLog {
    logger: EbpfLogger<Lines>,
    lines: Receiver<String>,
}

impl SamplerLog {
    pub(super) fn of(program: BorrowedFd) -> Result<Self> {
        let (sender, lines) = mpsc::channel();
        let logger = EbpfLogger::init_from_id_with_logger(bpf::program_id(program)?, Lines(sender));
        Ok(Self { logger: logger.context("reading the BPF log needs CAP_SYS_ADMIN")?, lines })
    }

    /// The ring holds some hundred lines, and drops those that come before the next call.
    pub fn take_lines(&mut self) -> Vec<String> {
        self.logger.flush();
        self.lines.try_iter().collect()
    }
}
