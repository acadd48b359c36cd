//! Runs a tool on a terminal that stays open and is always read. perf top spins at end of input.

use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

const SIZE: Winsize = Winsize { ws_row: 50, ws_col: 160, ws_xpixel: 0, ws_ypixel: 0 };
const TAIL_BYTES: usize = 1500;
/// How long a tool may take to finish after Ctrl-C.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Session {
    pub pid: Pid,
    keyboard: File,
    /// When the tool printed something, with the time of its first rows if that is past.
    output: Receiver<(Instant, Option<Duration>)>,
    reader: JoinHandle<Screen>,
}

#[derive(Default)]
pub struct Screen {
    /// From the tool's start until it first printed one of the awaited names.
    pub first_rows: Option<Duration>,
    pub tail: Vec<u8>,
    /// The sums over the headings of rperf's text.
    pub samples: u64,
    pub lost: u64,
}

impl Screen {
    fn read_heading(&mut self, line: &str) -> Option<()> {
        let rest = line.strip_prefix("# Samples: ").or(line.strip_prefix("rperf: wrote "))?;
        let samples: u64 = rest.split(' ').next()?.parse().ok()?;
        self.lost += line.split_once(" lost")?.0.rsplit(' ').next()?.parse::<u64>().ok()?;
        self.samples += samples;
        Some(())
    }
}

pub struct Ending {
    /// It ran until it was interrupted, and then finished without an error.
    pub is_clean: bool,
    pub cpu: Duration,
    pub peak_rss: u64,
    pub screen: Screen,
}

impl Session {
    pub fn start(mut command: Command, awaited: &'static [&str]) -> Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let outside = pty::openpt(flags)?;
        pty::unlockpt(&outside)?;
        tcsetwinsize(&outside, SIZE)?;
        let inside = pty::ioctl_tiocgptpeer(&outside, flags)?;
        command.stdin(inside.try_clone()?).stdout(inside.try_clone()?).stderr(inside.try_clone()?);
        let take_terminal = move || {
            process::setsid()?;
            process::ioctl_tiocsctty(&inside)?;
            Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(take_terminal) };
        let start = Instant::now();
        let pid = Pid::from_child(&command.env("TERM", "xterm-256color").spawn()?);
        let (keyboard, (printed, output)) = (outside.try_clone()?.into(), mpsc::channel());
        let reader = thread::spawn(move || watch(outside.into(), awaited, start, &printed));
        Ok(Self { pid, keyboard, output, reader })
    }

    /// How long the tool took to show its first rows.
    pub fn await_rows(&self) -> Result<Duration> {
        self.output.iter().find_map(|(_, first_rows)| first_rows).context("no rows appeared")
    }

    /// Waits for the screen to be still, types a key, and tells how long the tool took to draw.
    pub fn press(&mut self, key: &str) -> Result<Duration> {
        const STILL: Duration = Duration::from_millis(300);
        while self.output.recv_timeout(STILL).is_ok() {}
        let pressed = Instant::now();
        self.keyboard.write_all(key.as_bytes())?;
        Ok(self.output.recv_timeout(PATIENCE).context("a key had no answer")?.0 - pressed)
    }

    /// Interrupts the tool, and gives the kernel's account of its whole life.
    pub fn finish(self) -> Result<Ending> {
        let mut reaped = wait(self.pid, libc::WNOHANG)?;
        let was_running = reaped.is_none();
        if was_running {
            process::kill_process(self.pid, Signal::INT)?;
        }
        let deadline = Instant::now() + PATIENCE;
        let (status, usage) = loop {
            match reaped {
                Some(reaped) => break reaped,
                None if Instant::now() > deadline => process::kill_process(self.pid, Signal::KILL)?,
                None => {}
            }
            thread::sleep(Duration::from_millis(20));
            reaped = wait(self.pid, libc::WNOHANG)?;
        };
        Ok(Ending {
            // perf record ends by raising the signal that stopped it.
            is_clean: was_running && (status == 0 || libc::WTERMSIG(status) == libc::SIGINT),
            cpu: cpu_time(&usage),
            peak_rss: usage.ru_maxrss as u64 * 1024,
            screen: self.reader.join().expect("the reader does not panic"),
        })
    }
}

pub fn cpu_time(usage: &libc::rusage) -> Duration {
    let time = |time: libc::timeval| Duration::new(time.tv_sec as _, time.tv_usec as u32 * 1000);
    time(usage.ru_utime) + time(usage.ru_stime)
}

/// The wait status and resource usage of a child, if it has ended.
pub fn wait(pid: Pid, flags: i32) -> io::Result<Option<(i32, libc::rusage)>> {
    let (mut status, mut usage) = (0, MaybeUninit::uninit());
    // SAFETY: both pointers are valid for writes of their types.
    match unsafe { libc::wait4(pid.as_raw_pid(), &mut status, flags, usage.as_mut_ptr()) } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        // SAFETY: wait4 fills the usage when it returns a pid.
        _ => Ok(Some((status, unsafe { usage.assume_init() }))),
    }
}

fn watch(
    mut terminal: File,
    awaited: &[&str],
    start: Instant,
    printed: &Sender<(Instant, Option<Duration>)>,
) -> Screen {
    let (mut screen, mut buffer) = (Screen::default(), [0; 4096]);
    while let Ok(length @ 1..) = terminal.read(&mut buffer) {
        let line_start =
            screen.tail.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        screen.tail.extend(&buffer[..length]);
        let text = String::from_utf8_lossy(&screen.tail[line_start..]).into_owned();
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .for_each(|line| _ = screen.read_heading(line));
        if screen.first_rows.is_none() {
            let text = String::from_utf8_lossy(&screen.tail);
            let has_rows = awaited.iter().any(|name| text.contains(name));
            screen.first_rows = has_rows.then(|| start.elapsed());
        }
        printed.send((Instant::now(), screen.first_rows)).ok();
        screen.tail.drain(..screen.tail.len().saturating_sub(TAIL_BYTES));
    }
    screen
}
