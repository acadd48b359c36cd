//! The TUI, in a real terminal.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::*;

crate::tests! {
    needs [Root, Program("tmux"), OneCoreType];
    the_first_screen_has_a_header_and_coloured_rows,
    search_narrows_as_you_type_in_any_case,
    zoom_shows_one_file_or_thread_or_the_kernel,
    hierarchy_nests_symbols_under_files,
    freezing_holds_the_rows_still,
    counts_decay_and_can_be_zeroed,
    tab_goes_to_the_next_event,
    help_lists_the_keys,
    a_small_colourless_terminal_works,
    any_size_of_terminal_is_survived,
    the_terminal_is_restored_on_every_exit,
    a_target_that_exits_is_announced_and_rperf_idles,
    a_commands_output_is_kept_off_the_screen_and_not_lost,
    hostile_names_do_not_reach_the_terminal,
}

const ROWS: [&str; 3] = ["spin_first", "spin_second", "chacha"];

/// A TUI that shows all of [`ROWS`], with `spin_first` on top and `spin_second` in a child.
struct Session {
    terminal: Terminal,
    target: Process,
    _scratch: Scratch,
}

impl Session {
    fn new() -> Self {
        Self::open(|flags| Terminal::top(&format!("{CLOCK} {flags}")))
    }

    fn open(terminal: impl FnOnce(&str) -> Terminal) -> Self {
        let scratch = Scratch::new();
        let steps = "repeat=5000 [ spin=first:8 random=3 fork=1 [ spin=second:3 ] sleep=20 ]";
        let target = Process::start(&format!("{} workload {steps}", scratch.workload("known-app")));
        let terminal = terminal(&format!("-d 0.2s -p {}", target.pid()));
        terminal.expect(&ROWS, &[]);
        terminal.await_screen(|screen| screen.find("spin_first") < screen.find("spin_second"));
        Self { terminal, target, _scratch: scratch }
    }
}

fn the_first_screen_has_a_header_and_coloured_rows() {
    let Session { terminal, .. } = &Session::new();
    terminal.expect(&["cpu-clock", "lost", "known-app", "█"], &[]);
    terminal.await_screen(|screen| (40.0..65.0).contains(&percent_in_text(screen, "spin_first")));
    assert!(terminal.has_colour());
}

fn search_narrows_as_you_type_in_any_case() {
    let Session { terminal, .. } = &Session::new();
    terminal.press("/ S P I N _");
    terminal.expect(&["spin_first", "spin_second"], &["chacha"]);
    terminal.press("s e");
    terminal.expect(&["spin_second"], &["spin_first", "chacha"]);
    terminal.press("BSpace BSpace");
    terminal.expect(&["spin_first", "spin_second"], &["chacha"]);
    terminal.press("Escape");
    terminal.expect(&ROWS, &[]);
}

fn zoom_shows_one_file_or_thread_or_the_kernel() {
    let Session { terminal, .. } = &Session::new();
    terminal.press("Home d");
    terminal.expect(&["spin_first", "spin_second"], &["chacha"]);
    terminal.press("Escape");
    terminal.expect(&ROWS, &[]);
    terminal.press("Home t");
    terminal.expect(&["spin_first", "chacha"], &["spin_second"]);
    terminal.press("Escape");
    terminal.expect(&ROWS, &[]);
    terminal.press("k");
    terminal.expect(&["chacha"], &["spin_first", "spin_second"]);
}

fn hierarchy_nests_symbols_under_files() {
    let Session { terminal, .. } = &Session::new();
    let names_its_file = |screen: &str| {
        lines_with(screen, "spin_first").first().map(|row| row.contains("known-app"))
    };
    terminal.press("H E");
    terminal.await_screen(|screen| names_its_file(screen) == Some(false));
    terminal.press("C");
    terminal.expect(&["known-app", "[kernel.kallsyms]"], &ROWS);
    terminal.press("Home Enter");
    terminal.expect(&["spin_first"], &["chacha"]);
    terminal.press("H");
    terminal.await_screen(|screen| names_its_file(screen) == Some(true));
}

fn freezing_holds_the_rows_still() {
    let Session { terminal, .. } = &Session::new();
    let rows = |screen: &str| lines_with(screen, "spin_").join("\n");
    terminal.press("f");
    let frozen = rows(&terminal.expect(&["frozen", "spin_first"], &[]));
    sleep(Duration::from_millis(700));
    assert_eq!(rows(&terminal.screen()), frozen);
    terminal.press("f");
    terminal.await_screen(|screen| !screen.contains("frozen") && rows(screen) != frozen);
}

fn counts_decay_and_can_be_zeroed() {
    let mut target = Process::waiting(&workload("wait spin=first:200 wait spin=second:100 wait"));
    let terminal = Terminal::top(&format!("{CLOCK} -F 2000 -d 0.2s -p {}", target.pid()));
    terminal.expect(&["lost"], &[]);
    target.resume();
    target.await_pause();
    terminal.expect(&["spin_first"], &[]);
    // Once the 400 samples have decayed to a quarter, half as much new work outweighs them.
    let samples =
        |screen: &str| screen.split_once(" samples")?.0.rsplit(' ').next()?.parse::<u64>().ok();
    terminal.await_screen(|screen| samples(screen).is_some_and(|samples| samples < 100));
    target.resume();
    target.await_pause();
    terminal.await_screen(|screen| {
        screen.contains("spin_second") && percent_in_text(screen, "spin_second") > 50.0
    });
    terminal.press("z");
    terminal.expect(&["lost"], &["spin_"]);
}

fn tab_goes_to_the_next_event() {
    let steps = "repeat=5000 [ spin=first:5 faults=200 sleep=20 ]";
    let target = Process::start(&workload(steps));
    let terminal = Terminal::top(&format!("-e cpu-clock,page-faults -d 0.2s -p {}", target.pid()));
    terminal.expect(&["spin_first"], &[]);
    terminal.press("Tab");
    terminal.expect(&["page-faults", "touch_page"], &["spin_first"]);
}

fn help_lists_the_keys() {
    let Session { terminal, .. } = &Session::new();
    let is_help = |screen: &str| {
        let screen = screen.to_lowercase();
        ["zero", "collapse", "freeze", "hierarchy", "quit"].iter().all(|word| screen.contains(word))
    };
    for key in ["?", "h"] {
        terminal.press(key);
        terminal.await_screen(is_help);
        terminal.press("Escape");
        terminal.await_screen(|screen| !is_help(screen));
    }
}

fn a_small_colourless_terminal_works() {
    let open = |flags: &str| Terminal::sized(80, 24, "NO_COLOR=1", &format!("{CLOCK} {flags}"));
    let Session { terminal, .. } = &Session::open(open);
    terminal.expect(&["cpu-clock", "lost", "%"], &[]);
    assert!(!terminal.has_colour());
}

fn any_size_of_terminal_is_survived() {
    let Session { terminal, .. } = &Session::new();
    for (columns, lines) in [(1, 1), (20, 3), (3, 40), (400, 2)] {
        terminal.tmux(&format!("resize-window -x {columns} -y {lines}"));
        terminal.press("Down NPage ?");
        sleep(Duration::from_millis(300));
        // Not Escape, which a busy rperf would read together with the next key, as one.
        terminal.press("?");
    }
    terminal.tmux("resize-window -x 120 -y 40");
    terminal.press("Home");
    terminal.expect(&["spin_first", "lost"], &["panicked"]);
}

fn the_terminal_is_restored_on_every_exit() {
    let exits: [fn(&Terminal); 4] = [
        |terminal| terminal.press("q"),
        |terminal| terminal.press("C-c"),
        |terminal| terminal.signal(Signal::TERM),
        |terminal| terminal.signal(Signal::INT),
    ];
    for exit in exits {
        let Session { terminal, .. } = &Session::new();
        exit(terminal);
        terminal.expect_clean_exit();
    }
}

fn a_target_that_exits_is_announced_and_rperf_idles() {
    let Session { terminal, target, .. } = &Session::new();
    target.signal_group(Signal::KILL);
    terminal.expect(&["exited"], &[]);
    let cpu_nanoseconds = || -> u64 {
        let statistics = std::fs::read_to_string(format!("/proc/{}/schedstat", terminal.pid()));
        statistics.unwrap().split(' ').next().unwrap().parse().unwrap()
    };
    let before = cpu_nanoseconds();
    sleep(Duration::from_secs(1));
    assert!(cpu_nanoseconds() - before < 100_000_000, "rperf spins");
    terminal.press("q");
    terminal.expect_clean_exit();
}

fn a_commands_output_is_kept_off_the_screen_and_not_lost() {
    let scratch = Scratch::new();
    let (script, app) = (scratch.path("talk"), workload("spin=first:100"));
    std::fs::write(&script, format!("echo to-stdout; echo to-stderr >&2; {app}")).unwrap();
    let terminal = Terminal::top(&format!("{CLOCK} -d 0.2s -- sh {script}"));
    terminal.expect(&["spin_first", "exited"], &["to-stdout", "to-stderr"]);
    terminal.press("q");
    let screen = terminal.expect_clean_exit();
    assert!(screen.contains("to-stdout") && screen.contains("to-stderr"), "{screen}");
}

fn hostile_names_do_not_reach_the_terminal() {
    let scratch = Scratch::new();
    let app = scratch.renamed_workload("\x1b]2;owned\x07", b"\x1b]2;own\x07zq");
    let target = Process::start(&format!("{app} workload repeat=5000 [ spin=first:5 sleep=20 ]"));
    let terminal = Terminal::top(&format!("{CLOCK} -s comm,dso,sym -d 0.2s -p {}", target.pid()));
    terminal.expect(&["zq", "]2;own", "lost"], &[]);
    assert!(!terminal.tmux("display-message -p #{pane_title}").starts_with("own"));
}
