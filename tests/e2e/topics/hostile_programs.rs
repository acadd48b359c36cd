//! Programs and debug files that are crafted, or that change while they are in use.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::time::SystemTime;

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::harness::*;

crate::tests! {
    needs [Root, Program("cc"), Program("objcopy"), Program("prlimit")];
    sparse_sections_cost_nothing,
    garbage_in_any_section_costs_only_names,
    compression_bombs_are_not_unpacked [Program("xz"), Program("python3")],
    dwarf_that_nests_without_end_is_left,
    dwarf_that_shares_one_long_list_is_left,
    unwind_data_that_shares_one_long_entry_is_read_once,
    a_debug_link_leads_to_no_special_or_private_file,
    a_touched_program_keeps_its_names,
    a_library_that_is_truncated_while_mapped_is_survived,
    names_that_were_overwritten_are_explained,
}

const STRIPPED: &str = "-s -Wl,--build-id";
const TERABYTE: u64 = 1 << 40;

/// Compiles a program that takes 1000 faults in `walk`, damages it, and profiles it with stacks and
/// lines. Every fault must be counted, within 64 MB. Gives those that were found in `walk`.
#[track_caller]
fn named_after(flags: &str, damage: impl FnOnce(&Sections)) -> u64 {
    let scratch = Scratch::new();
    let app = scratch.compile("inlined.c", "app", flags);
    damage(&Sections::of(&app));
    named_in(&app)
}

#[track_caller]
fn named_in(app: &str) -> u64 {
    let scratch = Scratch::new();
    let (file, rperf) = (scratch.path("file"), rperf_path());
    // An allocation past the limit aborts rperf.
    let limited = format!("prlimit --data={} {rperf}", 64 << 20);
    let recorded = Process::run(&format!("{limited} record {FAULTS} -g -o {file} -- {app}"));
    assert!(
        !recorded.stderr.contains("did not finish") && !recorded.stderr.contains("panicked"),
        "{recorded}"
    );
    let annotated = Process::start(&format!("{limited} annotate -i {file} --stdio walk")).finish();
    assert!(
        matches!(annotated.status, Some(0..=2)) && !annotated.stderr.contains("panicked"),
        "{annotated}"
    );
    let profile = report(&format!("--no-inline -s dso,sym {file}"));
    assert!((1000..1020).contains(&profile.rows().with("dso", "app").samples()), "{profile}");
    profile.sym("walk").samples()
}

/// The header of a Go function table of so many functions.
fn go_header(count: u64) -> Vec<u8> {
    [0x0801_0000_ffff_fff1, count, 0, 0, 72, 72, 72, 72, 72].map(u64::to_le_bytes).concat()
}

fn sparse_sections_cost_nothing() {
    // The first is just within what one read may take.
    for size in [180 << 20, TERABYTE] {
        let sparse = |names: &'static [&str]| {
            move |app: &Sections| {
                names.iter().for_each(|name| _ = app.replace_sparsely(name, &[], size))
            }
        };
        let dwarf =
            &[".debug_info", ".debug_aranges", ".debug_line", ".debug_abbrev", ".debug_str"];
        assert_eq!(named_after("-g", sparse(dwarf)), 1000);
        assert_eq!(named_after("", sparse(&[".symtab", ".strtab", ".rela.plt"])), 0);
        for name in [".gnu_debugdata", ".gnu_debuglink"] {
            named_after(STRIPPED, |app| _ = app.replace_sparsely(name, &[], size));
        }
        named_after(STRIPPED, |app| {
            app.replace_sparsely(".gopclntab", &go_header(size / 8 - 10), size)
                .resize_unwind_index(size);
        });
        named_after(STRIPPED, |app| {
            _ = app.replace_sparsely(".eh_frame", &[], size).resize_unwind_index(0)
        });
    }
}

fn garbage_in_any_section_costs_only_names() {
    let noise: Vec<u8> =
        (0..9600_u64).map(|at| (at.pow(3).wrapping_mul(0x9e37_79b9) >> 24) as u8).collect();
    for garbage in [&[0xff; 9600][..], &noise] {
        for name in [".debug_info", ".debug_abbrev", ".debug_line", ".debug_aranges", ".eh_frame"] {
            assert_eq!(
                named_after("-g", |app| _ = app.replace(name, garbage).resize_unwind_index(0)),
                1000
            );
        }
        for name in [".symtab", ".strtab", ".shstrtab"] {
            named_after("-g", |app| _ = app.replace_sparsely(name, garbage, 9600));
        }
        named_after(STRIPPED, |app| {
            _ = app.replace(".gopclntab", &[&go_header(1000), garbage].concat())
        });
    }
}

fn compression_bombs_are_not_unpacked() {
    const SIZE: u64 = 100 << 20;
    let pack = |module: &str| {
        let script = format!(
            "import sys, {module}; sys.stdout.buffer.write({module}.compress(bytes({SIZE})))"
        );
        command("python3 -c").arg(script).output().unwrap().stdout
    };
    let zlib = [[1, SIZE, 1].map(u64::to_le_bytes).concat(), pack("zlib")].concat();
    // A zstd frame of blocks that each repeat one byte 128 Ki times.
    let frame = [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0x38][..], &[2, 0, 0x10, 0].repeat(800), &[1, 0, 0]];
    let zstd = [[2, SIZE, 1].map(u64::to_le_bytes).concat(), frame.concat()].concat();
    for bomb in [zlib, zstd] {
        let packed = |app: &Sections| {
            _ = app.replace(".debug_info", &bomb).set_flags(".debug_info", COMPRESSED)
        };
        assert_eq!(named_after("-g", packed), 1000);
    }
    let xz = command("sh -c").arg(format!("head -c {SIZE} /dev/zero | xz -0")).output().unwrap();
    assert_eq!(named_after(STRIPPED, |app| _ = app.replace(".gnu_debugdata", &xz.stdout)), 0);
}

/// Gives the program one unit of DWARF 4, whose one function covers all its code and holds `children`.
/// Abbreviation 3 is an inlined function with children, and 4 is one with a list of ranges.
fn with_function(app: &Sections, children: &[u8]) {
    const WITH_BOUNDS: [u8; 7] = [1, 0x11, 1, 0x12, 1, 0, 0];
    let abbreviations = [
        &[1, 0x11][..],
        &WITH_BOUNDS,
        &[2, 0x2e],
        &WITH_BOUNDS,
        &[3, 0x1d, 1, 0, 0],
        &[4, 0x1d, 0, 0x55, 0x17, 0, 0, 0],
    ];
    let bounds = app.addresses(".text").map(u64::to_le_bytes).concat();
    let unit = [&[4, 0, 0, 0, 0, 0, 8, 1][..], &bounds, &[2], &bounds, children, &[0, 0]].concat();
    app.replace(".debug_abbrev", &abbreviations.concat()).replace(".debug_aranges", &[]);
    app.replace(".debug_info", &[&(unit.len() as u32).to_le_bytes(), &unit[..]].concat());
}

fn dwarf_that_nests_without_end_is_left() {
    assert_eq!(named_after("-g", |app| with_function(app, &vec![3; 4 << 20])), 1000);
}

fn dwarf_that_shares_one_long_list_is_left() {
    let damage = |app: &Sections| {
        app.replace(
            ".debug_ranges",
            &[1, 2]
                .map(u64::to_le_bytes)
                .concat()
                .repeat(1000)
                .into_iter()
                .chain([0; 16])
                .collect::<Vec<_>>(),
        );
        with_function(app, &[4, 0, 0, 0, 0].repeat(5000));
    };
    assert_eq!(named_after("-g", damage), 1000);
}

fn unwind_data_that_shares_one_long_entry_is_read_once() {
    let entry = |body: &[u8]| [&(body.len() as u32).to_le_bytes(), body].concat();
    let mut section = entry(&[&[0, 0, 0, 0, 1][..], &[b'S'; 1 << 20], &[0, 1, 0x78, 16]].concat());
    for _ in 0..50_000 {
        section.extend(entry(&[&(section.len() as u32 + 4).to_le_bytes()[..], &[0; 16]].concat()));
    }
    assert_eq!(
        named_after("", |app| _ = app.replace(".eh_frame", &section).resize_unwind_index(0)),
        1000
    );
}

fn a_debug_link_leads_to_no_special_or_private_file() {
    let scratch = Scratch::new();
    let app = scratch.compile("inlined.c", "app", "-g");
    let (link, real) = (format!("{app}.debug"), scratch.path("elsewhere/real"));
    Process::run(&format!("objcopy --only-keep-debug {app} {link}"));
    Process::run(&format!("objcopy --strip-all --add-gnu-debuglink={link} {app}"));
    fs::rename(&link, &real).unwrap();
    chown(&app, Some(1234), None).unwrap();
    let named_with = |make: &dyn Fn() -> std::io::Result<()>| {
        make().unwrap();
        let named = named_in(&app);
        fs::remove_file(&link).unwrap();
        named
    };
    for (kind, device) in [(FileType::Fifo, 0), (FileType::CharacterDevice, makedev(1, 5))] {
        assert_eq!(named_with(&|| Ok(mknodat(CWD, &link, kind, Mode::RUSR, device)?)), 0);
    }
    assert_eq!(named_with(&|| File::create(&link)?.set_len(TERABYTE)), 0);
    assert_eq!(named_with(&|| symlink("app.debug", &link)), 0);
    for (owner, mode, named) in
        [(1234, 0o600, 1000), (0, 0o644, 1000), (0, 0o600, 0), (1235, 0o600, 0)]
    {
        chown(&real, Some(owner), None).unwrap();
        fs::set_permissions(&real, Permissions::from_mode(mode)).unwrap();
        assert_eq!(named_with(&|| symlink(&real, &link)), named, "{owner} {mode:o}");
        assert_eq!(named_with(&|| fs::hard_link(&real, &link)), named, "{owner} {mode:o}");
    }
}

/// A workload whose names are too many to be copied when it is opened.
fn large_workload(scratch: &Scratch) -> String {
    let app = scratch.workload("app");
    let sections = Sections::of(&app);
    sections.replace(".strtab", &[sections.bytes(".strtab"), vec![1; 5 << 20]].concat());
    app
}

fn a_touched_program_keeps_its_names() {
    let scratch = Scratch::new();
    let app = large_workload(&scratch);
    let touch = || File::open(&app).unwrap().set_modified(SystemTime::now()).unwrap();
    let mut target =
        Process::waiting(&format!("{app} workload wait faults=100 wait slow-faults=10"));
    let top = Attached::new(&format!("{FAULTS} -p {}", target.pid()));
    // Once before rperf has opened it, and once after.
    top.await_refreshes(1);
    touch();
    target.resume();
    target.await_pause();
    top.await_refreshes(2);
    touch();
    let profile = top.follow(target);
    let named = ["touch_page", "touch_rarely"].map(|name| profile.sym(name).samples());
    assert_eq!((named, profile.notes()), ([100, 10], String::new()), "{profile}");
}

fn a_library_that_is_truncated_while_mapped_is_survived() {
    let scratch = Scratch::new();
    let library = scratch.compile("plugin.c", "library.so", "-shared -fPIC -DTOUCH=in_library");
    let host = scratch.compile("plugin_host.c", "host", "-ldl");
    // Neither the file nor its names are small enough to be copied.
    Sections::of(&library).replace(".strtab", &[1; 2 << 20]);
    let target = Process::start(&format!("{host} {library} 1000000000"));
    let top = Attached::new(&format!("{FAULTS} -g --no-children -p {}", target.pid()));
    top.0.await_output(|output| output.stdout.contains("library.so"));
    File::options().write(true).open(&library).unwrap().set_len(0).unwrap();
    // The process dies of it, and rperf does not.
    assert_eq!(target.finish().status, Some(128 + libc::SIGBUS));
    Profile::parse(top.0.finish()).assert_balanced();
}

fn names_that_were_overwritten_are_explained() {
    let scratch = Scratch::new();
    let app = large_workload(&scratch);
    let mut target = Process::waiting(&workload(&format!(
        "wait fork=1 [ exec {app} workload faults=100 wait slow-faults=10 ] wait"
    )));
    let top = Attached::new(&format!("{FAULTS} -p {}", target.pid()));
    target.resume();
    target.await_pause();
    top.await_refreshes(2);
    top.0.signal(rustix::process::Signal::STOP);
    target.resume();
    target.await_pause();
    fs::write(&app, "something else").unwrap();
    top.0.signal(rustix::process::Signal::CONT);
    let profile = top.follow(target);
    assert_eq!(profile.sym("touch_page").samples(), 100, "{profile}");
    assert!(profile.sym("[unknown]").with("dso", "app").samples() >= 10, "{profile}");
    assert!(profile.notes().contains("changed on disk"), "{profile}");
}
