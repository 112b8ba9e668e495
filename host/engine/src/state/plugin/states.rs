//! All plugins, and which of them the next poll must look at: those that may have changed, and
//! those whose time has come.

use super::state::PluginState;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct PluginStates {
    by_name: BTreeMap<Arc<str>, Entry>,
    by_load: BTreeMap<u64, Arc<str>>,
    changed: Vec<Arc<str>>,
    timers: BTreeSet<(Timestamp, Arc<str>)>,
}

struct Entry {
    state: Box<PluginState>,
    is_changed: bool,
    timer: Timestamp,
}

impl Entry {
    fn for_change(&mut self, changed: &mut Vec<Arc<str>>) -> &mut PluginState {
        if !std::mem::replace(&mut self.is_changed, true) {
            changed.push(self.state.version.name.clone());
        }
        &mut self.state
    }
}

impl PluginStates {
    pub(crate) fn get(&self, name: &str) -> Option<&PluginState> {
        Some(&self.by_name.get(name)?.state)
    }

    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut PluginState> {
        Some(self.by_name.get_mut(name)?.for_change(&mut self.changed))
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &PluginState> {
        self.by_name.values().map(|entry| &*entry.state)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut PluginState> {
        self.by_name
            .values_mut()
            .map(|entry| entry.for_change(&mut self.changed))
    }

    /// The names of the plugins with these loads that are still loaded, each once and in order.
    pub(crate) fn names_of(&self, loads: impl Iterator<Item = u64>) -> BTreeSet<Arc<str>> {
        loads
            .filter_map(|load| self.by_load.get(&load).cloned())
            .collect()
    }

    pub(crate) fn is_loaded(&self, load: u64) -> bool {
        self.by_load.contains_key(&load)
    }

    /// No plugin may have its name.
    pub(crate) fn insert(&mut self, state: PluginState) {
        let name = state.version.name.clone();
        self.by_load.insert(state.load, name.clone());
        self.changed.push(name.clone());
        let entry = Entry {
            state: Box::new(state),
            is_changed: true,
            timer: Timestamp::MAX,
        };
        self.by_name.insert(name, entry);
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<PluginState> {
        let (name, entry) = self.by_name.remove_entry(name)?;
        self.by_load.remove(&entry.state.load);
        self.changed.retain(|other| *other != name);
        self.timers.remove(&(entry.timer, name));
        Some(*entry.state)
    }

    /// Visits those that have changed or are due. `visit` returns when the plugin is next due, or
    /// none if it has work left now. Returns when the first of all is due.
    pub(crate) fn poll(
        &mut self,
        now: Timestamp,
        mut visit: impl FnMut(&mut PluginState) -> Option<Timestamp>,
    ) -> Option<Timestamp> {
        while self.timers.first().is_some_and(|(time, _)| *time <= now)
            && let Some((_, name)) = self.timers.pop_first()
            && let Some(entry) = self.by_name.get_mut(&name)
        {
            entry.timer = Timestamp::MAX;
            entry.for_change(&mut self.changed);
        }
        self.changed.retain(|name| {
            let Some(entry) = self.by_name.get_mut(name) else {
                return false;
            };
            let Some(due) = visit(&mut entry.state) else {
                return true;
            };
            if due != entry.timer {
                self.timers.remove(&(entry.timer, name.clone()));
                self.timers.insert((due, name.clone()));
                entry.timer = due;
            }
            entry.is_changed = false;
            false
        });
        if self.changed.is_empty() {
            return self.timers.first().map(|(time, _)| *time);
        }
        // They take turns at going first, since that one may use up a poll.
        self.changed.rotate_left(1);
        Some(now)
    }
}
