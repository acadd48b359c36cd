//! Names from debug files that are split up, or that turn up after the run.

mod later_debug_files;
mod served_debug_files;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use crate::harness::*;

mod split_debug_files {
    use super::*;

    crate::tests! {
        needs [Root, Program("cc"), Program("objcopy")];
        dwzs_shared_file_names_inlined_functions [Program("dwz")],
        without_dwzs_file_the_outer_function_is_named [Program("dwz")],
        a_strangers_or_private_shared_file_is_not_used [Program("dwz")],
        gccs_split_dwarf_is_read_from_objects_and_packages [Program("llvm-dwp")],
        rustcs_split_dwarf_is_read_from_objects_and_packages [Program("rustc")],
        split_dwarf_of_another_build_or_user_is_not_used,
        hundreds_of_split_units_are_read,
        zdebug_sections_are_read,
    }
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    [split_debug_files::trials(), later_debug_files::trials(), served_debug_files::trials()]
        .into_iter()
        .flatten()
        .collect()
}

const INLINED: &str = ";walk;visit;touch";
const OUTER: &str = ";walk";
const STRANGER: u32 = 54321;

/// Runs a shell's command line in the folder.
#[track_caller]
fn run_in(scratch: &Scratch, line: &str) -> String {
    let mut shell = command("sh -ec");
    Process::spawn(shell.arg(line).current_dir(scratch.path("."))).finish().success().stdout
}

/// Asserts that folded stacks give so many faults to those that end in `frames`.
#[track_caller]
fn assert_faults(folded: &Output, frames: &str, faults: u64) {
    let stacks = folded.stdout.lines().filter_map(|line| line.rsplit_once(' '));
    let wanted = stacks.filter(|(stack, _)| stack.ends_with(frames));
    let found: u64 = wanted.map(|(_, count)| count.parse::<u64>().unwrap()).sum();
    assert_eq!(found, faults, "{frames} in {folded}");
}

#[track_caller]
fn assert_live(scratch: &Scratch, frames: &str) {
    assert_faults(&Stacks::of(&format!("{FAULTS} -g"), &scratch.path("app")).0, frames, 1000);
}

/// Builds `app`, whose names for inlined functions are in `lib/shared`.
fn with_dwz(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("inlined.c", "app", "-g");
    run_in(&scratch, &format!("mkdir lib; cp app twin; dwz -m $PWD/lib/shared {flags} app twin"));
    scratch
}

fn dwzs_shared_file_names_inlined_functions() {
    for flags in ["", "--relative", "--dwarf-5", "--dwarf-5 --relative"] {
        let scratch = with_dwz(flags);
        assert_live(&scratch, INLINED);
        run_in(
            &scratch,
            "objcopy --only-keep-debug --compress-debug-sections app app.debug
             objcopy --strip-all --add-gnu-debuglink=app.debug app
             objcopy --compress-debug-sections lib/shared",
        );
        assert_live(&scratch, INLINED);
    }
}

fn without_dwzs_file_the_outer_function_is_named() {
    let (scratch, other) = (with_dwz(""), with_dwz(""));
    other.copy(other.path("lib/shared"), "kept");
    scratch.copy(other.path("kept"), "lib/shared");
    assert_live(&scratch, OUTER);
    fs::remove_file(scratch.path("lib/shared")).unwrap();
    assert_live(&scratch, OUTER);
}

fn a_strangers_or_private_shared_file_is_not_used() {
    let scratch = with_dwz("");
    let (app, shared) = (scratch.path("app"), scratch.path("lib/shared"));
    chown(&shared, Some(STRANGER), None).unwrap();
    assert_live(&scratch, OUTER);
    chown(&app, Some(STRANGER), None).unwrap();
    assert_live(&scratch, INLINED);
    chown(&shared, Some(0), None).unwrap();
    fs::set_permissions(&shared, Permissions::from_mode(0o600)).unwrap();
    assert_live(&scratch, OUTER);
}

fn with_split_dwarf(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.fixture("inlined.c");
    run_in(
        &scratch,
        &format!(
            "mkdir obj; echo 'struct pair {{ int a, b; }} pair;' >> inlined.c
             cc -O1 -g -gsplit-dwarf {flags} -c inlined.c -o obj/inlined.o; cc obj/inlined.o -o app"
        ),
    );
    scratch
}

fn gccs_split_dwarf_is_read_from_objects_and_packages() {
    for flags in ["-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -fdebug-types-section", "-gdwarf-4 -gz"] {
        let scratch = with_split_dwarf(flags);
        assert_live(&scratch, INLINED);
        let lines = profile(&format!("{FAULTS} -s srcline"), &scratch.path("app"));
        assert_eq!(lines.rows().with("srcline", "inlined.c:6").samples(), 1000, "{lines}");
        // Some versions of llvm-dwp cannot pack gcc's DWARF 5; rustc's test has such a package.
        if flags == "-gdwarf-4" {
            run_in(&scratch, "llvm-dwp obj/inlined.dwo -o app.dwp; rm -r obj");
            assert_live(&scratch, INLINED);
        }
    }
}

fn rustcs_split_dwarf_is_read_from_objects_and_packages() {
    for (kind, version) in [("unpacked", 4), ("packed", 4), ("unpacked", 5), ("packed", 5)] {
        let scratch = Scratch::new();
        let (source, app) = (scratch.path("app.rs"), scratch.path("app"));
        fs::write(&source, include_str!("../../fixtures/inlined.rs")).unwrap();
        let split = format!("-Csplit-debuginfo={kind} -Cdwarf-version={version}");
        Process::run(&format!("rustc -O -g {split} {source} -o {app}"));
        assert_live(&scratch, "app::walk;app::visit;app::touch");
    }
}

fn split_dwarf_of_another_build_or_user_is_not_used() {
    let (scratch, other) = (with_split_dwarf(""), with_split_dwarf("-Dtouch=stale"));
    chown(scratch.path("obj/inlined.dwo"), Some(STRANGER), None).unwrap();
    assert_live(&scratch, OUTER);
    fs::remove_file(scratch.path("obj/inlined.dwo")).unwrap();
    scratch.copy(other.path("obj/inlined.dwo"), "obj/inlined.dwo");
    assert_live(&scratch, OUTER);
}

fn hundreds_of_split_units_are_read() {
    let scratch = Scratch::new();
    scratch.fixture("inlined.c");
    // Without an index of addresses, as clang leaves it, all the units are one group.
    run_in(
        &scratch,
        "for n in $(seq 140); do
             cc -O1 -g -gsplit-dwarf -Dmain=main$n -c inlined.c -o $n.o
             calls=\"$calls int main$n(void); main$n();\"
         done
         echo \"int main(void) { $calls }\" | cc *.o -xc - -o app
         objcopy --remove-section .debug_aranges app",
    );
    assert_faults(
        &Stacks::of(&format!("{FAULTS} -g"), &scratch.path("app")).0,
        "walk;visit;touch",
        140_000,
    );
}

fn zdebug_sections_are_read() {
    let scratch = Scratch::new();
    scratch.compile("inlined.c", "app", "-g");
    run_in(&scratch, "objcopy --compress-debug-sections=zlib-gnu app; grep -q zdebug_info app");
    assert_live(&scratch, INLINED);
}
