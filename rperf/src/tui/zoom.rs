//! Going into a table's rows and back out: expanding, zooming and changing the sort keys.

use super::app::{App, Mode};
use super::calls;
use super::pane::{Pane, RowName};
use crate::profile::Profile;
use crate::view::{Condition, Filter, Key, keys};

/// What `Esc` returns to.
pub struct Outer {
    keys: Vec<Key>,
    filter: Filter,
    search: String,
    selection: Option<RowName>,
}

impl App {
    pub(super) fn toggle_key(&mut self, key: Key, profile: &Profile) {
        let keys = &mut self.options.keys;
        match keys.iter().position(|known| *known == key) {
            Some(_) if keys.len() == 1 => return,
            Some(index) => drop(keys.remove(index)),
            // The widest column stays last.
            None => keys.insert(keys.len() - usize::from(keys.last() == Some(&&keys::SYMBOL)), key),
        }
        self.change(profile, Self::deselect);
    }

    pub(super) fn enter(&mut self, profile: &Profile) {
        let Some((pane, name)) = self.pane().zip(self.selected_name(profile)) else { return };
        let line = &pane.lines[pane.cursor];
        if line.is_open.is_some() {
            if !self.folding.exceptions.remove(&name) {
                self.folding.exceptions.insert(name.clone());
            }
            self.selection = Some(name);
            self.relist(profile);
            return self.explain_empty_graph(profile);
        }
        if line.call().is_some() {
            return;
        }
        // The row is split by what its keys leave open: its functions, else its threads, else its CPUs.
        let example = pane.row(line).example;
        let is_settled = |key: Key| {
            self.options.keys.contains(&key)
                || self.options.filter.conditions.iter().any(|condition| condition.key == key)
        };
        let functions = keys::live_order(self.options.unit);
        let finer: [&[Key]; 3] = [functions, &[&keys::THREAD], &[&keys::CPU]];
        if let Some(finer) = finer.into_iter().find(|finer| !finer.iter().copied().all(is_settled))
        {
            let conditions = self
                .options
                .keys
                .iter()
                .map(|key| Condition::like(key, profile, example))
                .collect();
            self.zoom(profile, conditions, finer.to_vec());
        }
    }

    fn explain_empty_graph(&mut self, profile: &Profile) {
        let Some(pane) = self.pane() else { return };
        let Some([line, rest @ ..]) = pane.lines.get(pane.cursor..) else { return };
        let is_empty = line.is_open == Some(true)
            && pane.row(line).codes.len() == self.options.keys.len()
            && rest.first().is_none_or(|next| next.call().is_none());
        let direction = calls::direction(&self.options, profile).filter(|_| is_empty);
        self.message =
            direction.map(|word| format!("this row has no {word}; r looks the other way"));
    }

    pub(super) fn toggle_zoom(&mut self, key: Key, profile: &Profile) {
        if self.options.filter.conditions.last().is_some_and(|condition| condition.key == key)
            && !self.outer.is_empty()
        {
            self.search.clear();
            return self.back(profile);
        }
        if let Some(row) = self.pane().and_then(Pane::selected) {
            self.zoom(
                profile,
                vec![Condition::like(key, profile, row.example)],
                self.options.keys.clone(),
            );
        }
    }

    fn zoom(&mut self, profile: &Profile, conditions: Vec<Condition>, keys: Vec<Key>) {
        let selection = self.selected_name(profile);
        let keys = std::mem::replace(&mut self.options.keys, keys);
        self.outer.push(Outer {
            keys,
            filter: self.options.filter.clone(),
            search: std::mem::take(&mut self.search),
            selection,
        });
        self.options.filter.conditions.extend(conditions);
        self.change(profile, Self::deselect);
    }

    pub(super) fn back(&mut self, profile: &Profile) {
        if std::mem::replace(&mut self.mode, Mode::Table) == Mode::Search || !self.search.is_empty()
        {
            self.search.clear();
            return self.relist(profile);
        } else if let Some(outer) = self.outer.pop() {
            (self.options.keys, self.options.filter) = (outer.keys, outer.filter);
            (self.search, self.selection) = (outer.search, outer.selection);
        } else {
            self.options.filter = Filter::default();
        }
        self.rebuild(profile);
    }
}
