//! Starts and stops daemons. One is started again only after its earlier call has ended.

use super::State;
use super::queue::Priority;
use super::tracked::{News, Presence, TrackKey, Tracked};
use crate::call::Call;
use crate::call::stop::Stop;
use crate::declare::subscription::{Subscription, SubscriptionId};
use crate::engine::Engine;
use crate::lifecycle::StopReason;
use crate::outside::{Effect, Level};
use crate::stored::record::Entry;
use std::sync::Arc;

pub(crate) struct Daemon {
    pub(crate) id: SubscriptionId,
    stop: Arc<Stop>,
}

/// A daemon that a pass wants started.
pub(crate) struct DaemonOrder {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) entry: Entry,
    pub(crate) call: Arc<Call>,
}

impl Tracked {
    pub(super) fn stop_daemons(&mut self, reason: StopReason, which: impl Fn(&SubscriptionId) -> bool) {
        self.daemons.iter().filter(|daemon| which(&daemon.id)).for_each(|daemon| daemon.stop.request(reason));
    }
}

impl State {
    pub(super) fn start_daemon(&mut self, engine: &Engine, name: &Arc<str>, key: &TrackKey, order: DaemonOrder) {
        let Some(plugin) = self.plugins.get_mut(name) else { return };
        let Some(tracked) = plugin.tracked.get_mut(key) else { return };
        let DaemonOrder { subscription, entry, call } = order;
        if tracked.presence == Presence::Gone || tracked.object.deleting || !tracked.is_matched_by(&subscription.id) {
            return;
        }
        let limit = plugin.version.shares.daemons;
        if plugin.daemons >= limit {
            if plugin.gated.is_empty() {
                let message = format!(
                    "{limit} daemons are running, so further ones wait; use a timer, or raise limits.daemons in its YAML"
                );
                self.outside.report(plugin.version.report(Level::Warn, message));
            }
            plugin.gated.insert(key.clone());
            return;
        }
        plugin.daemons += 1;
        tracked.daemons.push(Daemon { id: subscription.id.clone(), stop: call.stop.clone() });
        let (engine, name, key, load, epoch) = (engine.clone(), name.clone(), key.clone(), plugin.load, plugin.epoch);
        self.effects.push(Effect::Run(Box::pin(async move {
            call.report(Level::Info, "daemon started");
            let output = Box::new(call.run().await);
            if let Some(reason) = call.stop.reason() {
                call.report_stopped(reason, &output);
            }
            engine.update(|state| {
                let Some(plugin) = state.plugins.get_mut(&name).filter(|plugin| plugin.load == load) else { return };
                plugin.daemons -= 1;
                let made_room = plugin.daemons + 1 == plugin.version.shares.daemons;
                if let Some(tracked) = plugin.tracked.get_mut(&key) {
                    tracked.daemons.retain(|daemon| daemon.id != subscription.id);
                }
                state.deliver(&name, &key, News::DaemonEnded { subscription, entry: Box::new(entry), output, epoch });
                if made_room {
                    state.open_gates(&name);
                }
            });
        })));
    }

    pub(crate) fn deliver(&mut self, name: &Arc<str>, key: &TrackKey, news: News) {
        if let Some(tracked) = self.plugins.get_mut(name).and_then(|plugin| plugin.tracked.get_mut(key)) {
            tracked.inbox.news.push(news);
            tracked.inbox.note_cause(None);
            self.agenda.wake(name, key, tracked, Priority::Fresh);
        }
    }
}
