//! rperf in a real terminal: a tmux server of the test's own.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::{Process, Scratch, command, eventually, rperf_path};

const ENDED: &str = "rperf ended with ";

pub struct Terminal(Scratch);

impl Terminal {
    pub const RESTORED: &str = "alternate=0,cursor=1,mouse=0";

    /// Runs `rperf top FLAGS` on a large screen.
    pub fn top(flags: &str) -> Self {
        Self::sized(140, 50, "", flags)
    }

    /// `environment` is `NAME=value` words.
    pub fn sized(columns: u16, lines: u16, environment: &str, flags: &str) -> Self {
        Self::running(columns, lines, environment, &format!("top {flags}"))
    }

    /// Runs `rperf ARGUMENTS`.
    pub fn running(columns: u16, lines: u16, environment: &str, arguments: &str) -> Self {
        let terminal = Self(Scratch::new());
        let (folder, rperf) = (terminal.0.path("."), rperf_path());
        let script = format!(
            "cd {folder}; set -f; unset NO_COLOR; stty -g >before
             {environment} sh -c 'echo $$ >pid; exec \"$@\"' sh {rperf} {arguments}
             status=$?; stty -g >after; echo \"{ENDED}$status\"; exec cat"
        );
        let script_path = terminal.0.path("script");
        fs::write(&script_path, script).unwrap();
        terminal.tmux(&format!("new-session -d -x {columns} -y {lines} sh {script_path}"));
        terminal
    }

    /// An interactive shell with job control, which has `rperf` and a `TMPDIR` of its own.
    pub fn shell() -> Self {
        let terminal = Self(Scratch::new());
        std::os::unix::fs::symlink(rperf_path(), terminal.path("bin/rperf")).unwrap();
        let [folder, bin, tmp] = [".", "bin", "tmp"].map(|name| terminal.path(name));
        fs::create_dir(&tmp).unwrap();
        let settings = format!("PS1=ready> HISTFILE= TMPDIR={tmp} PATH={bin}:/usr/bin:/bin");
        terminal
            .tmux(&format!("new-session -d -x 140 -y 50 -c {folder} env {settings} bash --norc"));
        terminal.expect(&["ready>"], &[]);
        terminal
    }

    /// A path in its working folder.
    pub fn path(&self, name: &str) -> String {
        self.0.path(name)
    }

    pub fn enter(&self, line: &str) {
        self.press(&format!("{} Enter", line.replace(' ', " Space ")));
    }

    pub fn modes(&self) -> String {
        let modes = "alternate=#{alternate_on},cursor=#{cursor_flag},mouse=#{mouse_any_flag}";
        self.tmux(&format!("display-message -p {modes}")).trim().to_owned()
    }

    fn tmux_line(&self, arguments: &str) -> String {
        format!("tmux -u -f /dev/null -S {} {arguments}", self.0.path("socket"))
    }

    #[track_caller]
    pub fn tmux(&self, arguments: &str) -> String {
        Process::run(&self.tmux_line(arguments)).stdout
    }

    /// Presses keys, given by tmux's names for them.
    pub fn press(&self, keys: &str) {
        self.tmux(&format!("send-keys -- {keys}"));
    }

    pub fn screen(&self) -> String {
        self.tmux("capture-pane -p")
    }

    /// Whether any text has a colour of its own.
    pub fn has_colour(&self) -> bool {
        let screen = self.tmux("capture-pane -p -e");
        let styles = screen.split("\x1b[").skip(1).filter_map(|rest| rest.split_once('m'));
        let mut codes = styles.flat_map(|(codes, _)| codes.split(';'));
        codes.any(|code| matches!(code.parse(), Ok(30..=38 | 40..=48 | 90..=107)))
    }

    #[track_caller]
    pub fn await_screen(&self, is_ready: impl Fn(&str) -> bool) -> String {
        eventually(|| {
            let screen = self.screen();
            if is_ready(&screen) { Ok(screen) } else { Err(format!("the screen is\n{screen}")) }
        })
    }

    /// Waits until the screen has all of `shown` and none of `hidden`.
    #[track_caller]
    pub fn expect(&self, shown: &[&str], hidden: &[&str]) -> String {
        self.await_screen(|screen| {
            shown.iter().all(|text| screen.contains(text))
                && !hidden.iter().any(|text| screen.contains(text))
        })
    }

    pub fn pid(&self) -> i32 {
        fs::read_to_string(self.0.path("pid")).unwrap().trim().parse().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid()).unwrap(), signal).unwrap();
    }

    /// Waits for rperf to succeed, asserts that it left the terminal as it found it, and gives the screen.
    #[track_caller]
    pub fn expect_clean_exit(&self) -> String {
        let screen = self.expect(&[ENDED], &[]);
        assert!(screen.contains(&format!("{ENDED}0")), "{screen}");
        let settings = |name| fs::read_to_string(self.0.path(name)).unwrap();
        assert_eq!(settings("after"), settings("before"));
        assert_eq!(self.modes(), Self::RESTORED);
        screen
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        command(&self.tmux_line("kill-server")).output().ok();
    }
}

pub fn lines_with<'a>(screen: &'a str, text: &str) -> Vec<&'a str> {
    screen.lines().filter(|line| line.contains(text)).collect()
}
