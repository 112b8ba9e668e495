//! Which objects a step of a rollout gives to the new version, and which versions can share objects.

use super::handler::{Cause, Handler};
use super::manifest::Manifest;
use crate::data::digest::Digest;
use crate::data::object::Object;
use crate::data::selector::Selector;
use serde_json::Value;

/// Some of a plugin's objects.
#[derive(Clone, Debug, PartialEq)]
pub struct Share(Rule);

#[derive(Clone, Debug, PartialEq)]
enum Rule {
    Percent(u8),
    Labels(Selector),
}

impl Share {
    /// Those whose UID hashes below it, so that a larger one includes a smaller.
    pub fn percent(percent: u8) -> Self {
        Self(Rule::Percent(percent))
    }

    /// Those that a label selector matches.
    pub fn labels(selector: &Value) -> Result<Self, String> {
        Selector::all_of([selector]).map(|selector| Self(Rule::Labels(selector)))
    }

    pub(crate) fn includes(&self, object: &Object) -> bool {
        match &self.0 {
            Rule::Percent(percent) => {
                *percent >= 100
                    || Digest::of(&[object.uid()]).fraction() * 100.0 < f64::from(*percent)
            }
            Rule::Labels(selector) => selector.matches(|key| object.label(key)),
        }
    }
}

impl Manifest {
    /// Says why it cannot have some objects while `old` has the rest, and give them back.
    pub fn check_beside(&self, old: &Self) -> Result<(), String> {
        if self.account != old.account || !self.has_same_scope(old) {
            return Err("it has another serviceAccount, so the versions can share no watch".into());
        }
        for before in old.handlers.iter().filter(|handler| handler.is_durable()) {
            let id = &before.id;
            let loss = match self.handler(id) {
                None => format!("it drops the durable handler {id:?}"),
                Some(now) if now.id != *id => format!("it renames the durable handler {id:?}"),
                Some(now) if let Some(trigger) = lost_trigger(before, now) => {
                    format!(
                        "it drops the trigger {} of the durable handler {id:?}",
                        trigger.name()
                    )
                }
                Some(_) => continue,
            };
            return Err(format!("{loss}, which a rollback could not undo"));
        }
        for handler in old
            .handlers
            .iter()
            .filter_map(|before| self.handler(&before.id))
        {
            let is_absent =
                |id: &&String| old.handler(id).is_none_or(|index| !index.has(Cause::Index));
            if let Some(index) = handler.reads.iter().find(is_absent) {
                return Err(format!(
                    "its handler {:?} reads the new index {index:?}, which is filled only when a rollout ends",
                    handler.id
                ));
            }
        }
        Ok(())
    }
}

fn lost_trigger(before: &Handler, now: &Handler) -> Option<Cause> {
    let lost = [Cause::Create, Cause::Update, Cause::Delete, Cause::Leave]
        .into_iter()
        .find(|trigger| before.has(*trigger) && !now.has(*trigger));
    lost.or((before.holds_finalizer() && !now.holds_finalizer()).then_some(Cause::Delete))
}
