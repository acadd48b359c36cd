//! Call graphs and flame graphs, as their outputs show them.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::call_graph::{CallGraphs, Shape};
use super::flame::Flame;
use super::keys::SYMBOL;
use super::*;
use crate::output::{folded, text};
use crate::profile::example::{add, empty, stacks};

fn options() -> Options {
    let call_graph = Some(CallGraph::default());
    Options { keys: vec![&SYMBOL], merge: true, children: true, call_graph, ..Options::default() }
}

fn folded(profile: &Profile, options: &Options) -> String {
    let mut out = Vec::new();
    folded::write(&mut out, &Flame::new(profile, options, 0, false)).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn text_draws_graphs_as_perf_does() {
    for (name, options) in [
        ("children", Options { keys: vec![&keys::DSO, &SYMBOL], ..options() }),
        ("no_children_by_core_type", Options { children: false, merge: false, ..options() }),
    ] {
        let mut out = Vec::new();
        text::write(&mut out, &stacks(), &options, None, text::Style { name_width: None }).unwrap();
        insta::assert_snapshot!(name, String::from_utf8(out).unwrap());
    }
}

#[test]
fn folded_stacks_are_those_that_pass_the_filter() {
    let mut options = options();
    options.filter.conditions.push(Condition { key: &SYMBOL, values: vec!["render".into()] });
    let lines = "app;main;render;memcpy 200\napp;main;render;memcpy;page_fault 196\n";
    assert_eq!(folded(&stacks(), &options), lines);
    options.filter.hide_kernel = true;
    assert_eq!(folded(&stacks(), &options), "app;main;render;memcpy 396\n");
    options.children = false;
    assert_eq!(folded(&stacks(), &options), "");
}

#[test]
fn no_stack_is_too_deep() {
    let mut profile = empty(&["cycles"], &["cpu"]);
    add(&mut profile, (0, 0), &format!("a{}", ";x!f".repeat(100_000)), 1, 7);
    assert_eq!(folded(&profile, &options()), format!("a{} 7\n", ";f".repeat(100_000)));
    let mut out = Vec::new();
    text::write(&mut out, &profile, &options(), None, text::Style { name_width: None }).unwrap();
    assert_eq!(String::from_utf8(out).unwrap().matches("f\n").count(), 100_000);
}

/// The path that one stack takes in the graph of the row of `name`.
fn path(stack: &str, name: char, shape: Shape, children: bool) -> Option<String> {
    let is_own = stack.ends_with(name);
    (children || is_own || shape == Shape::Callees).then_some(())?;
    Some(match shape {
        Shape::Callers => stack[..=stack.rfind(name)?].chars().rev().collect(),
        Shape::Paths if is_own => stack.to_owned(),
        Shape::Paths | Shape::Callees => stack[stack.find(name)?..].to_owned(),
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_row_has_each_stack_that_it_occurs_in_once(
        samples in prop::collection::vec((0u16..2, "[pq]", "[a-d]{1,6}", 1u64..20), 1..25),
    ) {
        let mut profile = empty(&["cycles"], &["big", "little"]);
        let mut expected = BTreeMap::<String, u64>::new();
        for (core_type, comm, stack, period) in &samples {
            let frames: String = stack.chars().map(|name| format!(";x!{name}")).collect();
            add(&mut profile, (0, *core_type), &format!("{comm}{frames}"), 1, *period);
            for name in "abcd".chars().filter(|&name| stack.contains(name)) {
                *expected.entry(name.into()).or_default() += period;
            }
        }
        profile.layout.has_stacks = true;
        let table = &tables(&profile, &Options { merge: true, ..options() })[0];
        let name = |row: &Row| profile.names[profile.function_at(row.example.location).name].raw();
        let found = table.rows.iter().map(|row| (name(row).to_owned(), row.children.period));
        prop_assert_eq!(BTreeMap::from_iter(found), expected);
    }

    #[test]
    fn graphs_agree_with_adding_up_each_stack(
        samples in prop::collection::vec(("[pq]", "[a-d]{1,6}", 1u64..20), 1..25),
        shape in prop::sample::select(vec![Shape::Callers, Shape::Callees, Shape::Paths]),
        children: bool,
        floor in 0u64..30,
    ) {
        let mut profile = empty(&["cycles"], &["cpu"]);
        for (comm, stack, period) in &samples {
            let frames: String = stack.chars().map(|name| format!(";x!{name}")).collect();
            add(&mut profile, (0, 0), &format!("{comm}{frames}"), 1, *period);
        }
        let options = Options { children, ..options() };
        let table = &tables(&profile, &options)[0];
        let name = |location| profile.names[profile.function_at(location).name].raw();
        let mut graphs = CallGraphs::new(&profile, &options, table);
        let rows: Vec<&Row> = table.rows.iter().collect();
        for (row, nodes) in rows.iter().zip(graphs.find(&profile, &options, &rows)) {
            let letter = name(row.example.location).chars().next().unwrap();
            let mut expected = BTreeMap::<String, u64>::new();
            for (_, stack, period) in &samples {
                let path = path(stack, letter, shape, children).unwrap_or_default();
                (1..=path.len()).for_each(|end| *expected.entry(path[..end].into()).or_default() += period);
            }
            expected.retain(|_, period| *period >= floor);
            let (mut path, mut found) = (String::new(), BTreeMap::new());
            graphs.walk(&nodes, shape, floor, |call| {
                path.replace_range(call.depth.., name(call.location));
                found.insert(path.clone(), call.period).is_none()
            });
            prop_assert_eq!(found, expected);
        }
    }
}
