//! The queue of work that is ready.
//!
//! An item is queued at most once. Plugins take turns, and within a plugin so do namespaces. Fresh
//! changes go before backlog, which still gets one turn in eight so that it cannot starve.

use crate::work::key::Priority;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

const BACKLOG_SHARE: u32 = 8;

pub(crate) struct Queue<T> {
    plugins: VecDeque<Arc<str>>,
    queues: BTreeMap<Arc<str>, PluginQueue<T>>,
}

pub(crate) struct PluginQueue<T> {
    /// An item's place in a lane counts only if its ticket is the one noted here.
    queued: BTreeMap<T, (Priority, u64)>,
    fresh: Lanes<T>,
    backlog: Lanes<T>,
    tickets: u64,
    turns: u32,
}

struct Lanes<T> {
    order: VecDeque<Arc<str>>,
    by_namespace: BTreeMap<Arc<str>, VecDeque<(T, u64)>>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            plugins: VecDeque::new(),
            queues: BTreeMap::new(),
        }
    }
}

impl<T: Ord + Clone> Queue<T> {
    pub(crate) fn push(
        &mut self,
        plugin: &Arc<str>,
        namespace: &Arc<str>,
        item: &T,
        priority: Priority,
    ) {
        let queue = self.queues.entry(plugin.clone()).or_insert_with(|| {
            self.plugins.push_back(plugin.clone());
            PluginQueue {
                queued: BTreeMap::new(),
                fresh: Lanes::new(),
                backlog: Lanes::new(),
                tickets: 0,
                turns: 0,
            }
        });
        if queue
            .queued
            .get(item)
            .is_some_and(|(queued, _)| *queued >= priority)
        {
            return;
        }
        queue.tickets += 1;
        queue.queued.insert(item.clone(), (priority, queue.tickets));
        let lanes = if priority == Priority::Fresh {
            &mut queue.fresh
        } else {
            &mut queue.backlog
        };
        lanes.push(namespace, (item.clone(), queue.tickets));
    }

    /// Takes out all of a plugin's items, and leaves it to the caller to free them.
    pub(crate) fn remove(&mut self, plugin: &str) -> Option<PluginQueue<T>> {
        let queue = self.queues.remove(plugin)?;
        self.plugins.retain(|other| **other != *plugin);
        Some(queue)
    }

    pub(crate) fn depth(&self, plugin: &str) -> usize {
        self.queues
            .get(plugin)
            .map_or(0, |queue| queue.queued.len())
    }

    pub(crate) fn contains(&self, plugin: &str, item: &T) -> bool {
        self.queues
            .get(plugin)
            .is_some_and(|queue| queue.queued.contains_key(item))
    }

    /// The next item of the next plugin that may have one. `lowest` gives the lowest priority that a
    /// plugin has a worker for.
    pub(crate) fn pop(
        &mut self,
        lowest: impl Fn(&str) -> Option<Priority>,
    ) -> Option<(Arc<str>, T, Priority)> {
        let (position, (item, priority)) =
            self.plugins.iter().enumerate().find_map(|(n, plugin)| {
                let lowest = lowest(plugin)?;
                Some((n, self.queues.get_mut(plugin)?.pop(lowest)?))
            })?;
        let plugin = self.plugins.remove(position)?;
        let queue = self.queues.get(&plugin)?;
        if queue.queued.is_empty() {
            self.queues.remove(&plugin);
        } else {
            self.plugins.push_back(plugin.clone());
        }
        Some((plugin, item, priority))
    }
}

impl<T: Ord> PluginQueue<T> {
    fn pop(&mut self, lowest: Priority) -> Option<(T, Priority)> {
        if lowest == Priority::Fresh {
            // Only a place in the backlog is ever superseded.
            let (item, _) = self.fresh.pop()?;
            self.queued.remove(&item);
            return Some((item, Priority::Fresh));
        }
        self.turns = self.turns.wrapping_add(1);
        let (first, second) = match self.turns % BACKLOG_SHARE {
            0 => (&mut self.backlog, &mut self.fresh),
            _ => (&mut self.fresh, &mut self.backlog),
        };
        loop {
            let (item, ticket) = first.pop().or_else(|| second.pop())?;
            if let Some((priority, _)) = self
                .queued
                .get(&item)
                .copied()
                .filter(|(_, valid)| *valid == ticket)
            {
                self.queued.remove(&item);
                return Some((item, priority));
            }
        }
    }
}

impl<T> Lanes<T> {
    fn new() -> Self {
        Self {
            order: VecDeque::new(),
            by_namespace: BTreeMap::new(),
        }
    }

    fn push(&mut self, namespace: &Arc<str>, place: (T, u64)) {
        let lane = self
            .by_namespace
            .entry(namespace.clone())
            .or_insert_with(|| {
                self.order.push_back(namespace.clone());
                VecDeque::new()
            });
        lane.push_back(place);
    }

    fn pop(&mut self) -> Option<(T, u64)> {
        let namespace = self.order.pop_front()?;
        let lane = self.by_namespace.get_mut(&namespace)?;
        let place = lane.pop_front();
        if lane.is_empty() {
            self.by_namespace.remove(&namespace);
        } else {
            self.order.push_back(namespace);
        }
        place
    }
}

#[cfg(test)]
mod tests {
    use super::Priority::{Backlog, Fresh};
    use super::*;

    fn order(pushes: &[(&str, &str, u32, Priority)]) -> Vec<u32> {
        let mut queue = Queue::default();
        for (plugin, namespace, item, priority) in pushes {
            queue.push(&(*plugin).into(), &(*namespace).into(), item, *priority);
        }
        std::iter::from_fn(|| queue.pop(|plugin| (plugin != "busy").then_some(Backlog)))
            .map(|(_, item, _)| item)
            .collect()
    }

    #[test]
    fn an_item_is_queued_once_and_a_fresh_change_moves_it_up() {
        assert_eq!(
            order(&[
                ("p", "n", 1, Backlog),
                ("p", "n", 2, Backlog),
                ("p", "n", 1, Backlog),
                ("p", "n", 2, Fresh)
            ]),
            [2, 1]
        );
    }

    #[test]
    fn plugins_and_namespaces_take_turns() {
        let pushes = [
            ("p", "a", 1, Fresh),
            ("p", "a", 2, Fresh),
            ("p", "b", 3, Fresh),
            ("busy", "a", 9, Fresh),
            ("q", "a", 4, Backlog),
        ];
        assert_eq!(order(&pushes), [1, 4, 3, 2]);
    }

    #[test]
    fn backlog_does_not_starve() {
        let pushes: Vec<_> = (1..100)
            .map(|item| ("p", "n", item, Fresh))
            .chain([("p", "n", 0, Backlog)])
            .collect();
        assert_eq!(order(&pushes)[7], 0);
    }
}
