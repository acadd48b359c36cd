use object::elf;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::example::{self, add, binary};
use super::*;
use crate::output::annotation::{Page, Style, json, text};
use crate::profile::{Profile, UNKNOWN};
use crate::view::Options;

fn listing(profile: &Profile, name: &str, syntax: Syntax) -> Listing {
    let mut finder = example::finder();
    finder.syntax = syntax;
    let mut functions = profile.functions.iter();
    let (function, _) = functions.find(|(_, it)| profile.names[it.name].raw() == name).unwrap();
    Listing::new(Subject::of(profile, function), profile, &finder, None)
}

fn shown(profile: &Profile, name: &str, merge: bool, as_json: bool) -> String {
    let (listing, options) = (&listing(profile, name, Syntax::Att), Options::default());
    let options = &Options { merge, children: true, ..options };
    let counts = &Counts::new(listing, profile, options, 0);
    let page = Page { profile, options, listing, counts, style: Style::default() };
    let mut out = Vec::new();
    if as_json {
        json::write(&mut out, listing, &[page], 20.0).unwrap();
    } else {
        text::write_heading(&mut out, listing).unwrap();
        text::write(&mut out, page, 0.0, false).unwrap();
    }
    String::from_utf8(out).unwrap()
}

/// A profile with one sample, at the start of the first function.
fn sampled(machine: u16, functions: &[(&str, &[u8])]) -> Profile {
    let mut profile = example::of(&binary(machine, functions), &["cpu"]);
    add(&mut profile, 0, &[(functions[0].0, 0)], 1);
    profile
}

fn texts(listing: &Listing) -> Vec<String> {
    let words = |it: &Instruction| it.text.split_whitespace().collect::<Vec<_>>().join(" ");
    listing.instructions.iter().map(words).collect()
}

#[test]
fn text_looks_as_it_should() {
    insta::assert_snapshot!("split", shown(&example::flat(), "sum", false, false));
    insta::assert_snapshot!("merged", shown(&example::flat(), "sum", true, false));
    insta::assert_snapshot!("stacks", shown(&example::stacks(), "sum", false, false));
}

#[test]
fn json_has_a_table_for_each_core_type_or_one_for_all() {
    let tables = |merge| {
        let document = shown(&example::flat(), "sum", merge, true);
        serde_json::from_str::<serde_json::Value>(&document).unwrap()["tables"].take()
    };
    let split = tables(false);
    assert_eq!([&split[1]["event"], &split[1]["core_type"]], ["cpu_atom/cycles/", "cpu_atom"]);
    let row = serde_json::json!({
        "address": "0x400102", "offset": 0x102, "instruction": "add    %rdi,%rax",
        "percent": 100.0 * 2500.0 / 6000.0, "samples": 25, "period": 2500, "taken": 0, "mispredicted": 0,
        "by_core_type": {"cpu_core": {"samples": 10, "period": 1000}, "cpu_atom": {"samples": 15, "period": 1500}},
        "file": "/src/sum.c", "line": 4,
    });
    let merged = &tables(true)[0];
    assert_eq!((&merged["rows"][0], merged["rows"].as_array().unwrap().len()), (&row, 2));
    assert_eq!([&merged["samples"], &merged["taken"], &merged["mispredicted"]], [60, 195, 7]);
}

#[test]
fn x86_is_written_in_either_syntax() {
    let code = b"\xf0\x48\x0f\xb1\x4f\x08\x62\xf1\x7c\x48\x58\x04\x98\x06\xc3";
    let profile = sampled(elf::EM_X86_64, &[("f", code)]);
    assert_eq!(
        texts(&listing(&profile, "f", Syntax::Att)),
        ["lock cmpxchg %rcx,0x8(%rdi)", "vaddps (%rax,%rbx,4),%zmm0,%zmm0", "(bad)", "ret"]
    );
    assert_eq!(texts(&listing(&profile, "f", Syntax::Intel))[0], "lock cmpxchg [rdi+0x8],rcx");
}

#[test]
fn arm64_is_decoded_on_any_machine() {
    let (words, expected): (Vec<u32>, Vec<&str>) = [
        (0xd503_245f, "bti c"),
        (0xa9bf_7bfd, "stp x29, x30, [sp, #-0x10]!"),
        (0xb000_0000, "adrp x0, 401000"),
        (0x8b20_4c84, "add x4, x4, w0, uxtw #3"),
        (0xeb23_40ff, "cmp x7, w3, uxtw"),
        (0xd51b_4415, "msr s3_3_c4_c4_0, x21"),
        (0x54ff_ff81, "b.ne 400108"),
        (0x9400_0003, "bl 400128"),
        (0x2518_e3e0, ".inst 0x2518e3e0"),
        (0xd65f_03c0, "ret"),
    ]
    .into_iter()
    .unzip();
    let code: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    let profile = sampled(elf::EM_AARCH64, &[("f", &code), ("g", &code[36..])]);
    let listing = listing(&profile, "f", Syntax::Att);
    assert_eq!(texts(&listing), expected);
    let [jump, call] = [6, 7].map(|index| &listing.instructions[index]);
    let callee = call.reference.as_ref().and_then(|it| it.name.as_ref()).map(|it| it.0.raw());
    assert_eq!((jump.jump, call.flow, callee), (Some(2), Flow::Call, Some("g")));
}

#[test]
fn another_machine_keeps_its_shares() {
    let shown = shown(&sampled(elf::EM_PPC64, &[("f", &[0; 8])]), "f", false, false);
    assert!(shown.contains("this is POWER") && shown.contains("100.00  400100:"), "{shown}");
}

#[test]
fn namesakes_are_parts_and_code_without_bounds_has_its_sampled_instructions() {
    let file = binary(elf::EM_X86_64, &[("f", b"\x90\xc3"), ("", b"\x50\x51\x52"), ("f", b"\xc3")]);
    let mut profile = example::of(&file, &["cpu"]);
    for frame in [("f", 0), ("f", 5), (UNKNOWN, 3)] {
        add(&mut profile, 0, &[frame], 1);
    }
    let both = listing(&profile, "f", Syntax::Att);
    assert_eq!(texts(&both), ["nop", "ret", "ret"]);
    assert_eq!([0, 1, 2].map(|index| both.starts_part(index)), [true, false, true]);
    let text = shown(&profile, "f", false, false);
    assert!(text.contains("instance 1 of 2") && text.contains("instance 2 of 2"), "{text}");
    assert_eq!(texts(&listing(&profile, UNKNOWN, Syntax::Att)), ["push %rcx"]);
}

#[test]
fn functions_that_read_alike_are_parted_even_if_they_touch() {
    let file = binary(elf::EM_X86_64, &[("f", b"\x90\xc3"), ("f", b"\xc3")]);
    let mut profile = example::of(&file, &["cpu"]);
    [0, 2].into_iter().for_each(|offset| add(&mut profile, 0, &[("f", offset)], 1));
    let both = listing(&profile, "f", Syntax::Att);
    assert_eq!([0, 1, 2].map(|index| both.instance(index).unwrap().0), [1, 1, 2]);
    assert!(both.starts_part(2));
}

#[test]
fn a_closed_file_is_kept_only_for_a_screen_and_while_it_has_samples() {
    let is_kept = |spare, is_zeroed| {
        let mut profile = example::flat();
        let held = example::finder().store.held;
        held.keep_spare(spare);
        profile = profile.compacted();
        if is_zeroed {
            profile.zero();
        }
        held.release(&profile);
        profile.dsos.iter().any(|(dso, _)| held.binary(&profile, dso).is_some())
    };
    assert_eq!([is_kept(1, false), is_kept(1, true), is_kept(0, false)], [true, false, false]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_code_shows_every_sample_once_and_stays_text(
        machine in prop::sample::select(vec![elf::EM_X86_64, elf::EM_386, elf::EM_AARCH64, elf::EM_S390]),
        code in prop::collection::vec(any::<u8>(), 1..200),
        offsets in prop::collection::vec(0u64..300, 1..30),
    ) {
        let name = "f\x1b[2J";
        let mut profile = example::of(&binary(machine, &[(name, &code), ("\x1b", &code)]), &["cpu"]);
        offsets.iter().for_each(|&offset| add(&mut profile, 0, &[(name, offset)], 1));
        let listing = listing(&profile, name, Syntax::Att);
        let counts = Counts::new(&listing, &profile, &Options::default(), 0);
        prop_assert_eq!(counts.total().own.samples, offsets.len() as u64);
        prop_assert!(listing.instructions.is_sorted_by(|a, b| a.offsets().end <= b.offset));
        prop_assert!(!shown(&profile, name, false, false).contains('\x1b'));
    }
}
