//! Finds the functions that a typed name can mean.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::spelling::{Fit, Typed, paths, plain, scoped};
use super::{File, Finder, Subject, hosts};
use crate::error::nearest;
use crate::profile::{CUT, Count, Function, Id, Location, Name, Profile, Sample, UNKNOWN, Unit};
use crate::view::Filter;

pub struct Match {
    pub subject: Subject,
    /// Of the first event that has samples.
    pub own: Count,
    pub share: f64,
    /// The name that matched, if that is of a function inlined into this one, and where it is hottest.
    pub inlined: Option<(String, u64)>,
}

pub struct Named {
    /// Those that fit best, hottest first. An inlined function stands for those that hold it.
    pub matches: Vec<Match>,
    /// The hottest of those that fit less well, if it outweighs each of them.
    pub hotter: Option<Match>,
}

/// A function with a smaller share is not worth pointing out.
const NOTABLE_PERCENT: f64 = 1.0;

/// The sampled functions among which a name is looked for.
pub struct Candidates<'a> {
    profile: &'a Profile,
    filter: &'a Filter,
    /// With the count of each, and its samples of any kind and at any depth.
    functions: Vec<(Id<Function>, Count, u64)>,
    /// The period that is 100%.
    whole: u64,
}

impl<'a> Candidates<'a> {
    /// `is_wanted` has an entry for each of the profile's files.
    pub fn new(profile: &'a Profile, filter: &'a Filter, is_wanted: &[bool]) -> Self {
        let event = profile.samples().map(|(sample, _)| profile.origins[sample.origin].event).min();
        let mut counts = vec![(Count::default(), 0u64); profile.functions.len()];
        let (mut passes, mut whole) = (filter.on(profile), Count::default());
        let function = |location: Id<Location>| profile.locations[location].function.index();
        let mut is_walked = vec![false; profile.frames.len()];
        for (sample, count) in profile.samples().chain(profile.counts_of(Unit::Branches)) {
            let is_counted = sample.extra == crate::profile::Extra::NONE
                && Some(profile.origins[sample.origin].event) == event;
            whole += if is_counted { count } else { Count::default() };
            if !passes(sample) {
                continue;
            }
            let mut stack = [sample.location].into_iter().chain(profile.call_sites(sample.callers));
            let running =
                stack.find(|&at| !profile.function_at(at).is_inlined).filter(|_| is_counted);
            running.into_iter().for_each(|at| counts[function(at)].0 += count);
            counts[function(sample.location)].1 += 1;
            let mut callers = sample.callers;
            while let Some(frame) =
                callers.frame().filter(|it| !std::mem::replace(&mut is_walked[it.index()], true))
            {
                counts[function(profile.frames[frame].location)].1 += 1;
                callers = profile.frames[frame].callers;
            }
        }
        let cut = profile.names.find(CUT);
        let functions =
            profile.functions.iter().zip(counts).filter_map(|((id, it), (own, seen))| {
                (seen > 0 && is_wanted[it.dso.index()] && Some(it.name) != cut)
                    .then_some((id, own, seen))
            });
        let mut functions: Vec<_> = functions.collect();
        functions.sort_by_key(|&(_, own, seen)| Reverse((own.period, seen)));
        Self { profile, filter, functions, whole: whole.period }
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    fn name(&self, function: Id<Function>) -> &'a Name {
        &self.profile.names[self.profile.functions[function].name]
    }

    fn is_inlined(&self, function: Id<Function>) -> bool {
        self.profile.functions[function].is_inlined
    }

    /// Those that read alike in one file are one match, as nothing else could tell them apart.
    fn grouped(&self, functions: impl Iterator<Item = (Id<Function>, Count)>) -> Vec<Match> {
        let mut matches = IndexMap::<_, Match>::new();
        for (function, own) in functions {
            let name = self.name(function);
            let found = matches.entry((self.profile.functions[function].dso, name.demangled()));
            let found =
                found.and_modify(|it| it.subject.names.push(name.clone())).or_insert_with(|| {
                    let subject = Subject::of(self.profile, function);
                    Match { subject, own: Count::default(), share: 0.0, inlined: None }
                });
            found.own += own;
            found.share = 100.0 * found.own.period as f64 / self.whole.max(1) as f64;
        }
        let mut matches = Vec::from_iter(matches.into_values());
        matches.sort_by_key(|found| Reverse(found.own.period));
        matches
    }

    /// The programs and libraries, hottest first, and whether any of their functions has a name.
    pub fn files(&self) -> Vec<(File, bool)> {
        let mut files = IndexMap::<_, bool>::new();
        for &(id, ..) in &self.functions {
            *files.entry(self.profile.functions[id].dso).or_default() |=
                self.name(id).raw() != UNKNOWN;
        }
        let files = files.into_iter().map(|(dso, is)| (File::of(self.profile, dso), is));
        files.filter(|(file, _)| !file.is_kernel).collect()
    }

    /// Those with at least this share, and in any case the hottest. Code without a name counts
    /// only if its file is lost, which is then why it has none.
    pub fn hottest(&self, percent: f64, is_lost: impl Fn(&File) -> bool) -> Vec<Match> {
        let file = |id: Id<Function>| File::of(self.profile, self.profile.functions[id].dso);
        let is_real =
            |id| !self.is_inlined(id) && (self.name(id).raw() != UNKNOWN || is_lost(&file(id)));
        let named = self.functions.iter().filter(|(id, ..)| is_real(*id)).enumerate();
        let is_large = |own: Count| 100.0 * own.period as f64 >= percent * self.whole as f64;
        let large = named.take_while(|(rank, (_, own, _))| *rank == 0 || is_large(*own));
        self.grouped(large.map(|(_, &(id, own, _))| (id, own)))
    }

    pub fn named(&self, typed: &str) -> Named {
        let wanted = Typed::new(typed);
        let fits = self.functions.iter().filter_map(|&(id, own, _)| {
            Some(((wanted.fit(self.name(id))?, self.is_inlined(id)), (id, own)))
        });
        let fits: Vec<_> = fits.collect();
        let best = fits.iter().map(|(fit, _)| *fit).min();
        let fitting = |is_best| {
            fits.iter().filter(move |(fit, _)| (Some(*fit) == best) == is_best).map(|(_, it)| *it)
        };
        let matches = match best {
            Some((_, true)) => self.holders(typed, fitting(true).map(|(id, _)| id).collect()),
            _ => self.grouped(fitting(true)),
        };
        let hotter = self.grouped(fitting(false)).into_iter().next().filter(|other| {
            let is_hotter = |it: &Match| other.share > it.share && other.subject != it.subject;
            other.share >= NOTABLE_PERCENT && matches.iter().all(is_hotter)
        });
        Named { matches, hotter }
    }

    /// The functions into which these are inlined.
    fn holders(&self, typed: &str, wanted: foldhash::HashSet<Id<Function>>) -> Vec<Match> {
        let (profile, mut passes) = (self.profile, self.filter.on(self.profile));
        let holders = hosts(profile, Unit::Samples, |sample: Sample, stack| {
            let is_wanted = |&at: &Id<Location>| wanted.contains(&profile.locations[at].function);
            stack.iter().position(is_wanted).filter(|_| passes(sample))
        });
        let mut matches = self.grouped(holders.iter().map(|host| (host.function, host.count)));
        let only = wanted.iter().next().filter(|_| wanted.len() == 1);
        let inlined = only.map_or(typed.into(), |&id| plain(self.name(id).demangled()));
        if let Some((first, host)) = matches.first_mut().zip(holders.first()) {
            first.inlined = Some((inlined, host.offset));
        }
        matches
    }

    /// A function of this name in a symbol table, with its file. One that was sampled would have matched.
    pub fn unsampled(&self, typed: &str, finder: &Finder) -> Option<String> {
        let wanted = Typed::new(typed);
        self.files().iter().find_map(|(file, _)| {
            let mut names = finder.names_with(wanted.word(), file, self.profile).into_iter();
            let name = names.find(|it| wanted.fit(it).is_some_and(|fit| fit < Fit::InAnyCase))?;
            Some(format!("{} in {}", name.demangled(), file.name))
        })
    }

    pub fn suggestion(&self, typed: &str) -> Option<String> {
        /// Comparing names takes time, and the one that is meant is seldom cold.
        const HOTTEST: usize = 5000;
        let names = self
            .functions
            .iter()
            .take(HOTTEST)
            .flat_map(|(id, ..)| paths(self.name(*id).demangled()));
        let names: Vec<String> = names.filter(|name| name.len() < 200).collect();
        nearest(typed, names.iter().flat_map(|name| scoped(name))).map(str::to_owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::example::{add, empty};

    fn shop() -> Profile {
        let mut profile = empty(&["cycles"], &["cpu"]);
        for (function, period) in [
            ("app!_ZN4shop8checksumEPKcm", 40),
            ("app!_ZN4shop8checksumEPKcm.cold", 1),
            ("app!checksum_fast", 20),
            ("app!_ZNK4shop4CartIiE5totalEv", 5),
            ("app!_ZN4core3fmt5write17h0123456789abcdefE", 2),
            ("app!_ZN4core3fmt5write17hfedcba9876543210E", 3),
            ("app!main;app!parse", 6),
            ("lib.so!parse", 9),
            ("app!Parse", 14),
        ] {
            add(&mut profile, (0, 0), &format!("app;{function}"), period, period);
        }
        profile
    }

    fn found(typed: &str, files: &[&str]) -> Vec<String> {
        let profile = shop();
        let names = profile.dsos.iter().map(|(_, dso)| profile.names[dso.name].raw());
        let files = Vec::from_iter(names.map(|name| files.is_empty() || files.contains(&name)));
        let matches = Candidates::new(&profile, &Filter::default(), &files).named(typed).matches;
        let shown = |it: &Match| {
            format!("{} {} {}", it.own.period, it.subject.file.name, it.subject.title())
        };
        matches.iter().map(shown).collect()
    }

    #[test]
    fn a_name_is_found_however_much_of_it_is_typed() {
        let checksum = ["40 app shop::checksum(char const*, unsigned long)"];
        for typed in
            ["checksum", "CheckSum", "shop::checksum", "_ZN4shop8checksumEPKcm", &checksum[0][7..]]
        {
            assert_eq!(found(typed, &[]), checksum, "{typed}");
        }
        for typed in ["total", "Cart::total", "shop::Cart<int>::total", "cart"] {
            assert_eq!(found(typed, &[]), ["5 app shop::Cart<int>::total() const"], "{typed}");
        }
        assert_eq!(found("fmt::write", &[]), ["5 app core::fmt::write"]);
        assert_eq!(found("h0123", &[]), ["2 app core::fmt::write"]);
        assert_eq!(found("main", &[]), ["0 app main"]);
    }

    #[test]
    fn several_matches_come_hottest_first_and_a_file_tells_them_apart() {
        assert_eq!(found("parse", &[]), ["9 lib.so parse", "6 app parse"]);
        assert_eq!(found("parse", &["app"]), ["6 app parse"]);
        assert_eq!(found("PARS", &[]), ["14 app Parse", "9 lib.so parse", "6 app parse"]);
    }

    #[test]
    fn a_hotter_function_is_listed_or_pointed_out() {
        let (mut profile, filter) = (empty(&["cycles"], &["cpu"]), Filter::default());
        for (function, period) in [
            ("_ZN3big3runEli.constprop.0", 60),
            ("_ZN4tiny3runEl", 2),
            ("memset", 1),
            ("__memset_avx2", 30),
        ] {
            add(&mut profile, (0, 0), &format!("app;app!{function}"), period, period);
        }
        let candidates = Candidates::new(&profile, &filter, &vec![true; profile.dsos.len()]);
        let periods = |typed| {
            let Named { matches, hotter } = candidates.named(typed);
            (Vec::from_iter(matches.iter().map(|it| it.own.period)), hotter.map(|it| it.own.period))
        };
        assert_eq!(periods("run"), (vec![60, 2], None));
        assert_eq!(periods("memset"), (vec![1], Some(30)));
    }

    #[test]
    fn a_misspelt_name_gets_the_nearest() {
        let (profile, filter) = (shop(), Filter::default());
        let candidates = Candidates::new(&profile, &filter, &vec![true; profile.dsos.len()]);
        assert_eq!(candidates.suggestion("cheksum").unwrap(), "checksum");
        assert_eq!(candidates.suggestion("zzzz"), None);
        assert_eq!(
            [100.0, 14.0].map(|percent| candidates.hottest(percent, |_| false).len()),
            [1, 3]
        );
    }
}
