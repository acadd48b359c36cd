//! Owns the terminal, and gives it back on every exit.

use std::io::{self, BufWriter, Stdout};
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::cursor::{Hide, Show};
use crossterm::style::Print;
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};

/// Buttons and the wheel. crossterm's own command also asks for every movement of the pointer.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Never dropped: ratatui's `Drop` panics when the terminal has been closed.
pub struct Screen(std::mem::ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl Screen {
    pub fn take() -> io::Result<Self> {
        // The message of a panic must appear on the restored screen.
        let (print_panic, owner) = (std::panic::take_hook(), std::thread::current().id());
        std::panic::set_hook(Box::new(move |panic| {
            // A panic of another thread leaves the screen running, so it must not restore the terminal.
            if std::thread::current().id() == owner {
                give_back();
            }
            print_panic(panic);
        }));
        let backend = CrosstermBackend::new(BufWriter::with_capacity(64 * 1024, io::stdout()));
        let screen = Self(std::mem::ManuallyDrop::new(Terminal::new(backend)?));
        enter()?;
        Ok(screen)
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.0.draw(render).map(drop)
    }

    /// Makes the next frame a full one.
    pub fn invalidate(&mut self) -> io::Result<()> {
        let size = self.0.size()?;
        self.0.resize(size.into())
    }

    /// Ctrl-Z, which raw mode delivers as a key.
    pub fn suspend(&mut self) -> io::Result<()> {
        give_back();
        rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?;
        self.resume()
    }

    /// Takes the terminal again after a stop, during which a shell may have had it.
    pub fn resume(&mut self) -> io::Result<()> {
        terminal::disable_raw_mode()?;
        enter()?;
        self.invalidate()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn enter() -> io::Result<()> {
    IS_TAKEN.store(true, Ordering::Relaxed);
    terminal::enable_raw_mode()?;
    crossterm::execute!(io::stdout(), EnterAlternateScreen, Hide, Print(MOUSE_ON))
}

fn give_back() {
    if IS_TAKEN.swap(false, Ordering::Relaxed) {
        // A terminal that has gone needs no restoring.
        crossterm::execute!(io::stdout(), Print(MOUSE_OFF), LeaveAlternateScreen, Show).ok();
        terminal::disable_raw_mode().ok();
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Read;
    use std::process::Command;

    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    use rustix::termios::tcgetattr;

    /// The test runs itself again, on a terminal of its own.
    #[test]
    fn a_panic_is_printed_on_a_restored_terminal() {
        const INSIDE: &str = "RPERF_TEST_ON_TERMINAL";
        if std::env::var_os(INSIDE).is_some() {
            // Only the hook may restore it.
            std::mem::forget(super::Screen::take().unwrap());
            panic!("on purpose");
        }
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut outside = File::from(openpt(flags).unwrap());
        unlockpt(&outside).unwrap();
        let inside = ioctl_tiocgptpeer(&outside, flags).unwrap();
        let (before, end) = (tcgetattr(&inside).unwrap(), || inside.try_clone().unwrap());
        let status = Command::new(std::env::current_exe().unwrap())
            .args(["--nocapture", "a_panic_is_printed_on_a_restored_terminal"])
            .envs([(INSIDE, "1"), ("RUST_BACKTRACE", "0")])
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .status();
        assert!(!status.unwrap().success());
        assert_eq!(tcgetattr(&inside).unwrap().local_modes, before.local_modes);
        drop(inside);
        let mut shown = Vec::new();
        // A terminal's output ends in an error.
        outside.read_to_end(&mut shown).ok();
        let shown = String::from_utf8_lossy(&shown);
        let steps = ["\x1b[?1049h", super::MOUSE_OFF, "\x1b[?1049l", "\x1b[?25h", "on purpose"];
        let places = steps.map(|step| shown.find(step));
        assert!(places[0].is_some() && places.is_sorted(), "{shown:?}");
    }
}
