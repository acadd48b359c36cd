//! Names for user code, wherever a toolchain leaves them.

use crate::harness::*;

crate::tests! {
    needs [Root];
    cpp_and_both_rust_manglings_are_demangled,
    position_independent_and_fixed_files_are_named [Program("cc")],
    stripped_code_has_a_row_for_each_function [Program("cc"), Program("nm"), Program("strip")],
    stripped_code_without_unwind_data_has_one_row [Program("cc")],
    a_separate_debug_file_gives_names [Program("cc"), Program("objcopy")],
    the_debug_file_of_another_build_is_not_used [Program("cc"), Program("objcopy")],
    mini_debug_info_gives_names [Program("cc"), Program("objcopy"), Program("xz")],
    a_damaged_section_table_costs_only_names [Program("cc")],
}

fn cpp_and_both_rust_manglings_are_demangled() {
    let profile = profile(CLOCK, &workload("spin=cpp:60 spin=rust_legacy:60 spin=rust_v0:60"));
    let cpp = "known::Box<int>::spin(unsigned long, char const*)";
    for name in [cpp, "known::legacy::spin", "known::modern::spin"] {
        profile.assert_time(profile.sym(name), 60.0);
    }
}

fn profile_fixture(app: &str) -> Profile {
    profile(CLOCK, &format!("{app} 150 50"))
}

#[track_caller]
fn assert_named(app: &str, heavy: &str, light: &str) {
    let profile = profile_fixture(app);
    profile.assert_time(profile.sym(heavy).with("dso", "app"), 150.0);
    profile.assert_time(profile.sym(light).with("dso", "app"), 50.0);
}

fn position_independent_and_fixed_files_are_named() {
    for flags in ["-fPIE -pie", "-no-pie", "-no-pie -Wl,-Ttext-segment=0x7000000"] {
        assert_named(&Scratch::new().compile("spin.c", "app", flags), "heavy", "light");
    }
}

fn stripped_code_has_a_row_for_each_function() {
    let scratch = Scratch::new();
    let app = scratch.compile("spin.c", "app", "-fPIE -pie -fasynchronous-unwind-tables");
    let symbols = Process::run(&format!("nm {app}")).stdout;
    let [heavy, light] = [" t heavy", " t light"].map(|name| {
        let address = lines_with(&symbols, name)[0].trim_end_matches(name);
        format!("app+0x{}", address.trim_start_matches('0'))
    });
    Process::run(&format!("strip {app}"));
    assert_named(&app, &heavy, &light);
}

fn stripped_code_without_unwind_data_has_one_row() {
    let scratch = Scratch::new();
    let flags = "-s -fno-asynchronous-unwind-tables -fno-unwind-tables";
    let profile = profile_fixture(&scratch.compile("spin.c", "app", flags));
    profile.assert_time(profile.sym("[unknown]").with("dso", "app"), 200.0);
}

/// Builds `app`, and moves its symbols into the linked file `debug_name`.
fn split_debug_info(scratch: &Scratch, debug_name: &str) -> String {
    let (app, debug) = (scratch.compile("spin.c", "app", "-g"), scratch.path(debug_name));
    Process::run(&format!("objcopy --only-keep-debug {app} {debug}"));
    Process::run(&format!("objcopy --strip-all --add-gnu-debuglink={debug} {app}"));
    app
}

fn a_separate_debug_file_gives_names() {
    for place in ["app.debug", ".debug/app.debug"] {
        assert_named(&split_debug_info(&Scratch::new(), place), "heavy", "light");
    }
}

fn the_debug_file_of_another_build_is_not_used() {
    let scratch = Scratch::new();
    let app = split_debug_info(&scratch, "app.debug");
    scratch.compile("spin.c", "app.debug", "-g -DHEAVY=stale_one -DLIGHT=stale_two");
    let profile = profile_fixture(&app);
    profile.assert_time(profile.rows().containing("sym", "app+0x"), 200.0);
}

fn mini_debug_info_gives_names() {
    let scratch = Scratch::new();
    let (app, mini) = (scratch.compile("spin.c", "app", ""), scratch.path("mini"));
    Process::run(&format!("objcopy --only-keep-debug {app} {mini}"));
    Process::run(&format!("xz {mini}"));
    Process::run(&format!("objcopy --strip-all --add-section .gnu_debugdata={mini}.xz {app}"));
    assert_named(&app, "heavy", "light");
}

fn a_damaged_section_table_costs_only_names() {
    const SECTION_TABLE_OFFSET: std::ops::Range<usize> = 0x28..0x30;
    let scratch = Scratch::new();
    let app = scratch.compile("spin.c", "app", "");
    let mut bytes = std::fs::read(&app).unwrap();
    bytes[SECTION_TABLE_OFFSET].fill(0xf7);
    std::fs::write(&app, bytes).unwrap();
    let profile = profile_fixture(&app);
    profile.assert_time(profile.rows().with("dso", "app"), 200.0);
}
