//! A stripped program is recorded, and its names turn up afterwards.

use super::*;

crate::tests! {
    needs [Root, Program("cc"), Program("objcopy"), Program("readelf")];
    a_debug_file_names_a_recording_wherever_symfs_has_it,
    a_debug_file_alone_is_enough_however_the_program_was_linked,
    what_stays_unnamed_gets_a_note_with_the_remedy,
    a_debug_link_names_a_recording_without_a_build_id,
    code_without_unwind_data_is_named_by_its_offsets,
    annotate_and_diff_know_the_names,
    the_agents_files_are_named,
    dwzs_file_is_found_by_its_id_too [Program("dwz")],
    another_tools_addresses_are_named_by_the_program_at_their_path [Program("nm")],
}

/// A recording of the stripped `app`. `kept/app` is the whole program, and `kept/app.debug` its
/// debug file.
pub struct Recording {
    pub scratch: Scratch,
    pub file: String,
    pub build_id: String,
}

impl Recording {
    pub fn new(compiler_flags: &str, record_flags: &str) -> Self {
        let scratch = Scratch::new();
        scratch.compile("inlined.c", "kept/app", &format!("-g -Wl,--build-id {compiler_flags}"));
        Self::of(scratch, record_flags)
    }

    pub fn of(scratch: Scratch, record_flags: &str) -> Self {
        let build_id = run_in(
            &scratch,
            "objcopy --only-keep-debug kept/app kept/app.debug
             objcopy --strip-all --add-gnu-debuglink=kept/app.debug kept/app app
             readelf -n app | sed -n 's/.*Build ID: //p'",
        );
        let (file, app) = (scratch.path("a.pb.gz"), scratch.path("app"));
        rperf(&format!("record {FAULTS} {record_flags} -o {file} -- {app}")).success();
        Self { scratch, file, build_id: build_id.trim().into() }
    }

    /// The flag for a new folder that has a copy of `kept/NAME` at `place`.
    fn symfs(&self, name: &str, place: &str) -> String {
        fs::remove_dir_all(self.scratch.path("symfs")).ok();
        self.scratch.copy(self.scratch.path(&format!("kept/{name}")), &format!("symfs/{place}"));
        format!("--symfs {}", self.scratch.path("symfs"))
    }

    #[track_caller]
    fn assert_stacks(&self, flags: &str, frames: &str) {
        assert_faults(
            &rperf(&format!("report --folded -s sym,srcline {} {flags}", self.file)),
            frames,
            1000,
        );
    }

    #[track_caller]
    fn assert_named(&self, flags: &str) {
        let profile = report(&format!("{} {flags}", self.file));
        assert_eq!(profile.sym("walk").with("dso", "app").samples(), 1000, "{profile}");
        assert!(!profile.notes().contains("in app"), "{profile}");
    }
}

fn a_debug_file_names_a_recording_wherever_symfs_has_it() {
    let recording = Recording::new("", "-g");
    let (app, id) = (recording.scratch.path("app"), &recording.build_id);
    let by_id = format!(".build-id/{}/{}.debug", &id[..2], &id[2..]);
    for (name, place) in [
        ("app", "app".into()),
        ("app", app.clone()),
        ("app", "renamed".into()),
        ("app.debug", "renamed".into()),
        ("app.debug", format!("{app}.debug")),
        ("app.debug", format!("usr/lib/debug{app}.debug")),
        ("app.debug", format!("usr/lib/debug/{by_id}")),
        ("app.debug", format!("{id}/debuginfo")),
        ("app.debug", by_id),
    ] {
        let symfs = recording.symfs(name, &place);
        recording.assert_stacks(&symfs, INLINED);
        recording.assert_stacks(&format!("{symfs} --no-inline"), OUTER);
    }
    recording.scratch.copy(recording.scratch.path("kept/app.debug"), ".debug/app.debug");
    recording.assert_stacks("", INLINED);
}

fn a_debug_file_alone_is_enough_however_the_program_was_linked() {
    for flags in
        ["", "-no-pie", "-static", "-Wl,-z,noseparate-code", "-Wl,-z,max-page-size=0x200000"]
    {
        let recording = Recording::new(flags, "");
        fs::remove_file(recording.scratch.path("app")).unwrap();
        let symfs = recording.symfs("app.debug", "app.debug");
        recording.assert_named(&symfs);
        let lines = report(&format!("{} {symfs} -s sym,srcline", recording.file));
        let line = lines.sym("walk").with("srcline", "inlined.c:6");
        assert_eq!(line.samples(), 1000, "{flags}: {lines}");
    }
}

fn what_stays_unnamed_gets_a_note_with_the_remedy() {
    let recording = Recording::new("", "");
    recording.scratch.compile("inlined.c", "kept/other", "-g -Dwalk=stale");
    let profile = report(&format!("{} {}", recording.file, recording.symfs("other", "app")));
    assert!(profile.rows().containing("sym", "app+0x").samples() >= 1000, "{profile}");
    for words in ["no names for ", "in app", "--symfs", &recording.build_id, "--debuginfod"] {
        assert!(profile.notes().contains(words), "{words}: {}", profile.notes());
    }
    // A copy of the profile must not keep the note once it is no longer true.
    let copy = recording.scratch.path("copy.pb.gz");
    rperf(&format!("report {} --pprof {copy}", recording.file)).success();
    let recording = Recording { file: copy, ..recording };
    recording.assert_named(&recording.symfs("app", "app"));
}

fn a_debug_link_names_a_recording_without_a_build_id() {
    let recording = Recording::new("-Wl,--build-id=none", "");
    recording.assert_named(&recording.symfs("app.debug", "app.debug"));
    recording.scratch.compile("inlined.c", "app", "-Wl,--build-id=none -Dwalk=stale");
    let profile = report(&recording.file);
    assert!(profile.rows().containing("sym", "app+0x").samples() >= 1000, "{profile}");
    assert!(profile.notes().contains("has changed"), "{}", profile.notes());
}

fn code_without_unwind_data_is_named_by_its_offsets() {
    let recording = Recording::new("-fno-asynchronous-unwind-tables -fno-unwind-tables", "");
    assert!(report(&recording.file).sym("[unknown]").samples() >= 1000);
    fs::remove_file(recording.scratch.path("app")).unwrap();
    recording.assert_named(&recording.symfs("app.debug", "app.debug"));
}

fn annotate_and_diff_know_the_names() {
    let recording = Recording::new("", "");
    let (file, symfs) = (&recording.file, recording.symfs("app.debug", "app.debug"));
    for typed in ["walk", "touch"] {
        let listing = rperf(&format!("annotate {typed} {file} {symfs} --stdio")).success();
        assert!(listing.stdout.contains("1000 samples"), "{listing}");
        assert!(listing.stdout.contains("*page = 1;"), "{listing}");
    }
    let refusal = rperf(&format!("annotate walk {file} --stdio"));
    assert!(refusal.stderr.contains("--symfs") && refusal.stdout.is_empty(), "{refusal}");
    let diff = rperf(&format!("diff {file} {file} {symfs} --json")).success();
    assert!(diff.stdout.contains("\"walk\"") && !diff.stdout.contains("app+0x"), "{diff}");
}

fn the_agents_files_are_named() {
    let recording = Recording::new("", "");
    let folder = recording.scratch.path("profiles");
    let agent = Agent::start(&format!("{FAULTS} --dir {folder} --interval 1s"));
    agent.work(&format!("exec {}", recording.scratch.path("app"))).finish().success();
    agent.await_more_files();
    agent.stop();
    let recording = Recording { file: folder, ..recording };
    recording.assert_named(&recording.symfs("app.debug", "app.debug"));
}

/// The shared file of dwz is `kept/shared`, and not where the debug file says.
pub fn recording_with_dwz(flags: &str) -> Recording {
    let scratch = Scratch::new();
    scratch.compile("inlined.c", "kept/app", "-g -Wl,--build-id");
    run_in(
        &scratch,
        &format!("cp kept/app twin; dwz {flags} -m kept/shared -M /no/such kept/app twin"),
    );
    Recording::of(scratch, "-g")
}

fn dwzs_file_is_found_by_its_id_too() {
    for flags in ["", "--dwarf-5"] {
        let recording = recording_with_dwz(flags);
        recording.assert_stacks(&format!("--symfs {}", recording.scratch.path("kept")), INLINED);
        recording.assert_stacks(&recording.symfs("app.debug", "app.debug"), OUTER);
    }
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number > 0x7f {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2], &varint(bytes.len() as u64)[..], bytes].concat()
}

/// A message of numbers, given with their fields' numbers.
fn message(number: u8, fields: &[(u8, u64)]) -> Vec<u8> {
    let bytes =
        fields.iter().flat_map(|&(number, value)| [vec![number << 3], varint(value)].concat());
    field(number, &Vec::from_iter(bytes))
}

fn another_tools_addresses_are_named_by_the_program_at_their_path() {
    for (flags, base) in [("-fPIE -pie", 0x5555_0000_0000), ("-no-pie", 0)] {
        let scratch = Scratch::new();
        let (app, file) = (scratch.compile("inlined.c", "app", flags), scratch.path("cpu.pprof"));
        let walk = run_in(&scratch, "nm app | sed -n 's/ t walk$//p'");
        let address = base + u64::from_str_radix(walk.trim(), 16).unwrap();
        let mut parts = vec![
            message(1, &[(1, 1), (2, 2)]),
            message(2, &[(1, 1), (2, 50)]),
            message(3, &[(1, 1), (2, base), (3, base + (1 << 30)), (5, 3)]),
            message(4, &[(1, 1), (2, 1), (3, address + 1)]),
        ];
        parts.extend(["", "samples", "count", &app].map(|text| field(6, text.as_bytes())));
        fs::write(&file, parts.concat()).unwrap();
        assert_eq!(report(&file).sym("walk").samples(), 50, "{flags}");
        fs::remove_file(&app).unwrap();
        assert!(report(&file).notes().contains("no names for 100% of the samples, in app"));
    }
}
