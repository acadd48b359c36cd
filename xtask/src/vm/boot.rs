//! Boots a guest and reads its verdict from the console.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use xshell::Shell;

use super::debian::{self, Kernel};
use super::guests::Guest;

const QEMU_SUITE: &str = "trixie";
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
const LONGEST_RUN: Duration = Duration::from_secs(30 * 60);
/// Starts the last line of `tests/guest/init.rs`.
const VERDICT: &str = "guest verdict: ";

pub fn command(shell: &Shell, guest: &Guest, kernel: &Kernel, initramfs: &Path) -> Result<Command> {
    let arch = guest.arch;
    let root = debian::unpack(shell, QEMU_SUITE, debian::HOST, &[arch.qemu_package])?;
    let mut qemu = debian::program(&root, arch.qemu);
    qemu.env("QEMU_MODULE_DIR", debian::libraries(&root).join("qemu"));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(root.join(firmware));
    }
    qemu.args("-nodefaults -display none -serial stdio -no-reboot -m 1024".split(' '));
    // Each instruction takes 2^shift ns of the guest's time, whatever the load on this machine.
    // The emulated PMUs count only in this mode.
    qemu.args(["-icount", "shift=2,sleep=off"]);
    qemu.args(arch.qemu_arguments.split(' ')).args(["-smp", &guest.cpus.to_string()]);
    qemu.arg("-kernel").arg(&kernel.image).arg("-initrd").arg(initramfs);
    let words = "quiet panic=-1 oops=panic cryptomgr.notests";
    qemu.arg("-append").arg(format!("console={} {words} {}", arch.console, guest.command_line));
    if let Some(source) = guest.device_tree {
        let root = debian::unpack(shell, QEMU_SUITE, debian::HOST, &["device-tree-compiler"])?;
        let (text, blob) =
            (initramfs.with_added_extension("dts"), initramfs.with_added_extension("dtb"));
        shell.write_file(&text, source)?;
        let status = debian::program(&root, "dtc").arg("-qo").arg(&blob).arg(text).status()?;
        ensure!(status.success(), "the device tree of {} does not compile", guest.name);
        qemu.arg("-dtb").arg(blob);
    }
    Ok(qemu)
}

/// Runs the guest and passes on what it prints.
pub fn watch(name: &str, mut qemu: Command) -> Result<()> {
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let console = BufReader::new(qemu.stdout.take().expect("stdout is piped"));
    let (sender, lines) = mpsc::channel();
    let name = name.to_owned();
    thread::spawn(move || {
        for line in console.split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line).trim_end().to_owned();
            println!("{name}: {line}");
            sender.send(line).ok();
        }
    });
    let verdict = read_verdict(&lines, LONGEST_SILENCE);
    qemu.kill()?;
    qemu.wait()?;
    verdict
}

fn read_verdict(console: &Receiver<String>, longest_silence: Duration) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < LONGEST_RUN {
        let line = match console.recv_timeout(longest_silence) {
            Ok(line) => line,
            Err(RecvTimeoutError::Timeout) => bail!("silent for {longest_silence:?}"),
            Err(RecvTimeoutError::Disconnected) => bail!("stopped without a verdict"),
        };
        ensure!(!line.contains("Kernel panic"), "kernel panic");
        if let Some(verdict) = line.strip_prefix(VERDICT) {
            ensure!(verdict == "passed", "{verdict}");
            return Ok(());
        }
    }
    bail!("still running after {LONGEST_RUN:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(lines: &[&str], stays_up: bool) -> Result<(), String> {
        let (sender, console) = mpsc::channel();
        lines.iter().for_each(|line| sender.send(line.to_string()).unwrap());
        let _sender = stays_up.then_some(sender);
        read_verdict(&console, Duration::from_millis(10)).map_err(|error| error.to_string())
    }

    #[test]
    fn only_a_guest_that_says_so_has_passed() {
        assert_eq!(verdict(&["booting", "guest verdict: passed"], false), Ok(()));
        assert_eq!(verdict(&["guest verdict: tests failed"], false), Err("tests failed".into()));
        assert_eq!(verdict(&["test result: ok"], false), Err("stopped without a verdict".into()));
        assert_eq!(verdict(&[], true), Err("silent for 10ms".into()));
        let panic = ["[ 1.2] Kernel panic - not syncing", "guest verdict: passed"];
        assert_eq!(verdict(&panic, true), Err("kernel panic".into()));
    }
}
