//! Which function the user means: by a row, a frame of the flame graph, or a call.

use super::app::App;
use super::calls;
use super::code::CodeView;
use super::flame::FlameView;
use super::pane::Pane;
use crate::annotate::{Flow, Host, Subject, hosts};
use crate::profile::{CUT, Extra, Function, Id, Location, Profile, Sample, Unit};
use crate::view::branch_keys::{SYMBOL_FROM, SYMBOL_TO};
use crate::view::call_graph::Shape;
use crate::view::flame::{self, Kind};
use crate::view::keys::{self, Needs};
use crate::view::names::bare;
use crate::view::{Key, Options};

pub struct Picked {
    pub subject: Subject,
    /// Where to put the cursor, if not at the hottest instruction.
    pub offset: Option<u64>,
    pub remark: Option<String>,
}

/// The heaviest of the functions that hold what was selected, and the function of that frame.
type Found = (Host, Function);

pub fn selected(app: &App, profile: &Profile) -> Option<Picked> {
    let (host, frame) = match &app.flame {
        Some(view) => in_flame(view, app.event, profile)?,
        None => in_table(app.pane()?, &app.options, profile)?,
    };
    let subject = Subject::of(profile, host.function);
    let is_exact = app.flame.is_none()
        && (app.options.unit != Unit::Samples || app.options.keys.contains(&&keys::SOURCE_LINE));
    let remark = frame.is_inlined.then(|| {
        format!(
            "{} is inlined into {}",
            bare(profile.names[frame.name].demangled()),
            bare(subject.title())
        )
    });
    let offset = (is_exact || frame.is_inlined).then_some(host.offset);
    (subject.title() != CUT).then_some(Picked { subject, offset, remark })
}

/// `is_wanted` is given each sample with a frame of its stack and those outside that.
fn heaviest(
    profile: &Profile,
    unit: Unit,
    depths: usize,
    mut is_wanted: impl FnMut(Sample, &[Id<Location>]) -> bool,
) -> Option<Found> {
    let mut frame = None;
    let found = hosts(profile, unit, |sample, stack| {
        let depth =
            (0..stack.len().min(depths)).find(|&depth| is_wanted(sample, &stack[depth..]))?;
        frame = Some(profile.function_at(stack[depth]));
        Some(depth)
    });
    found.first().copied().zip(frame)
}

fn in_table(pane: &Pane, options: &Options, profile: &Profile) -> Option<Found> {
    let (table, line) = (&pane.table, pane.lines.get(pane.cursor)?);
    let is_covered = |sample: Sample| table.covers(&profile.origins[sample.origin]);
    if let Some(selected) = line.call() {
        // A line can be inlined in several places, which its chain of calling lines tells apart.
        let mut outward = vec![profile.function_at(selected.call.location)];
        if calls::shape(options, profile) == Shape::Callees {
            let mut depth = selected.call.depth;
            let above = pane.lines[..pane.cursor].iter().rev().map_while(|line| line.call());
            for call in above.map(|line| line.call) {
                if call.depth < depth {
                    depth = call.depth;
                    outward.push(profile.function_at(call.location));
                }
            }
            let is_function = options.keys.contains(&&keys::SYMBOL);
            outward
                .extend(is_function.then(|| profile.function_at(pane.row(line).example.location)));
        }
        let along = |functions: &[Function]| {
            heaviest(profile, Unit::Samples, usize::MAX, |sample, stack| {
                let mut pairs = stack.iter().zip(functions);
                is_covered(sample)
                    && pairs.all(|(&at, &function)| profile.function_at(at) == function)
            })
        };
        return along(&outward).or_else(|| along(&outward[..1]));
    }
    let (row, mut passes) = (pane.row(line), options.filter.on(profile));
    let mut is_in_row = |sample: Sample| {
        let mut codes = options.keys.iter().zip(&row.codes);
        is_covered(sample)
            && codes.all(|(key, &code)| (key.code)(profile, sample) == code)
            && passes(sample)
    };
    let shows = |key: Key| options.keys[..row.codes.len()].contains(&key);
    if options.unit == Unit::Branches && (shows(&SYMBOL_FROM) || !shows(&SYMBOL_TO)) {
        let sources = hosts(profile, Unit::Branches, |sample, stack| {
            let Extra::Branch(branch) = profile.extras[sample.extra] else { return None };
            stack[0] = branch.source;
            is_in_row(sample).then_some(0)
        });
        return sources.first().map(|&host| (host, profile.functions[host.function]));
    }
    let mut within = |depths| {
        heaviest(profile, options.unit, depths, |sample, stack| {
            is_in_row(Sample { location: stack[0], ..sample })
        })
    };
    // A row that names no function stands for the one in which most of its samples fell.
    let names_code = options.keys[..row.codes.len()]
        .iter()
        .any(|key| matches!(key.needs, Needs::Functions | Needs::Lines));
    let depths = if names_code && options.has_children(profile) { usize::MAX } else { 1 };
    let (host, frame) = within(depths).or_else(|| within(usize::MAX))?;
    Some((host, if names_code { frame } else { profile.functions[host.function] }))
}

fn in_flame(view: &FlameView, event: usize, profile: &Profile) -> Option<Found> {
    let path = view.flame.path(view.selected());
    let (groups, functions) =
        path.split_at(path.iter().take_while(|it| it.kind == Kind::Group).count());
    let mut names: Vec<Option<String>> = vec![None; profile.functions.len()];
    let mut is_called = |location: Id<Location>, name: &str| {
        let function = profile.locations[location].function;
        let named = || flame::name(profile, profile.functions[function]);
        names[function.index()].get_or_insert_with(named) == name
    };
    let depths = if functions.is_empty() { 1 } else { usize::MAX };
    let (host, frame) = heaviest(profile, Unit::Samples, depths, |sample, stack| {
        let origin = &profile.origins[sample.origin];
        let core_type = &profile.layout.core_types[usize::from(origin.core_type)].name;
        let is_of = |group: &str| [profile.names[origin.comm].raw(), core_type].contains(&group);
        usize::from(origin.event) == event
            && stack.len() >= functions.len()
            && stack.iter().zip(functions.iter().rev()).all(|(&at, it)| is_called(at, &it.name))
            && groups.iter().all(|group| is_of(&group.name))
    })?;
    Some((host, if functions.is_empty() { profile.functions[host.function] } else { frame }))
}

/// The function that the selected instruction leads to, or why there is none.
pub fn callee(view: &CodeView, profile: &Profile) -> Result<Subject, String> {
    let (subject, nothing) = (&view.listing.subject, "there is no jump or call here");
    let instruction = view.selected().ok_or(nothing)?;
    let reference = instruction.reference.as_ref();
    let name = reference.and_then(|it| it.name.as_ref()).map(|(name, _)| name);
    let in_same_file = name.zip(reference.and_then(|it| it.code_offset)).map(|(name, offset)| {
        let seed = (!subject.file.is_kernel).then_some(offset);
        Subject { file: subject.file.clone(), names: vec![name.clone()], seed }
    });
    let stub = name.and_then(|name| name.raw().strip_suffix("@plt"));
    if let Some(callee) = in_same_file.clone().filter(|_| stub.is_none()) {
        return Ok(callee);
    }
    if instruction.flow == Flow::Next && !instruction.text.is_empty() {
        return Err(nothing.to_owned());
    }
    // An indirect call's targets are only known from sampled stacks or branches.
    let is_subject = subject.mask(profile);
    let is_here = |location: Id<Location>| {
        let Location { function, offset } = profile.locations[location];
        is_subject[function.index()] && instruction.offsets().contains(&offset)
    };
    let seen = [Unit::Samples, Unit::Branches].into_iter().flat_map(|unit| {
        hosts(profile, unit, |sample, stack| match profile.extras[sample.extra] {
            Extra::Branch(branch) => is_here(branch.source).then_some(0),
            _ => {
                let call = stack.iter().position(|&at| is_here(at))?;
                stack[..call].iter().rposition(|&at| !profile.function_at(at).is_inlined)
            }
        })
    });
    let wanted = stub.or(name.map(|name| name.raw())).and_then(|name| profile.names.find(name));
    let namesakes =
        profile.functions.iter().filter(|(_, it)| Some(it.name) == wanted && !it.is_inlined);
    let functions = seen.map(|host| host.function).chain(namesakes.map(|(id, _)| id));
    let mut found = functions.map(|function| Subject::of(profile, function));
    found.find(|it| !it.title().ends_with("@plt")).or(in_same_file).ok_or_else(|| match name {
        Some(name) => format!("{} has no samples, and is in another file", bare(name.demangled())),
        None => {
            "no sample shows where this leads; call stacks (-g) or branches (-b) would".to_owned()
        }
    })
}
