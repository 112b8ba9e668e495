//! What only a kopf operator's calls need.

use super::edits::parse_payload;
use super::handle::Call;
use crate::api::event::{CoreEvent, KubernetesEvent};
use crate::data::object::Reference;
use crate::data::resource::Resource;
use crate::declare::access::Access;
use crate::declare::handler::Cause;
use crate::declare::kopf::KopfSettings;
use crate::ports::log::Log;
use serde_json::{Value, json};

/// They are kept in the footprint.
const LARGEST_SETTINGS: usize = 64 * 1024;

impl Call {
    /// Says, in `startup`, where kopf kept its state and which objects it was to see.
    pub fn set_kopf_settings(&self, json: &str) {
        let settings = match self.cause {
            Cause::Startup if json.len() <= LARGEST_SETTINGS => KopfSettings::parse(json),
            _ => Err("they are given in startup, and take at most 64 KiB".into()),
        };
        match settings {
            Ok(settings) => _ = self.version.kopf_settings.set(settings),
            Err(why) => self.mistake(format!("its kopf settings cannot be used: {why}")),
        }
    }

    /// What discovery says of the call's resource, or with `all` of every resource, as a JSON array.
    pub fn resources(&self, all: bool) -> String {
        let catalog = self.client.state.catalog();
        let describe = |resource: &Resource| {
            let preferred = catalog.0.iter().find(|other| other.group == resource.group);
            let (singular, short_names) = resource.aliases.split_last().unzip();
            json!({
                "group": resource.group,
                "version": resource.version,
                "plural": resource.plural,
                "kind": resource.kind,
                "singular": singular,
                "shortNames": short_names.unwrap_or_default(),
                "categories": resource.categories,
                "subresources": resource.subresources,
                "verbs": resource.verbs,
                "namespaced": resource.namespaced,
                "preferred": preferred.is_none_or(|first| first.version == resource.version),
            })
        };
        let own = self
            .input
            .object
            .as_ref()
            .map(|_| self.input.key.view.resource.clone());
        let wanted = if all { &catalog.0 } else { own.as_slice() };
        wanted
            .iter()
            .map(|resource| describe(resource))
            .collect::<Value>()
            .to_string()
    }

    /// Those of the UIDs that belong to no object which the plugin follows.
    pub fn forgotten(&self, mut uids: Vec<String>) -> Vec<String> {
        uids.retain(|uid| !self.client.state.follows(uid));
        uids
    }

    /// Leaves the rows of an `index` call's object as they are.
    pub fn keep_rows(&self) {
        self.output().keeps_rows = true;
    }

    /// Posts an Event of the core API, about any object.
    pub fn post_core_event(&self, json: &str) {
        let event = match parse_payload("an Event", json) {
            Ok(event) => event,
            Err(why) => return self.mistake(why),
        };
        let redactor = self.output().redactor.clone();
        let text = |pointer: &str, longest| {
            let found = event.pointer(pointer).and_then(Value::as_str);
            redactor.clean(found.unwrap_or_default(), longest)
        };
        let regarding = Reference {
            api_version: text("/involvedObject/apiVersion", 320),
            kind: text("/involvedObject/kind", 64),
            namespace: text("/involvedObject/namespace", 63),
            name: text("/involvedObject/name", 253),
            uid: text("/involvedObject/uid", 64),
        };
        let events = Resource::built_in("", "events", "Event");
        let namespace = Some(&*regarding.namespace).filter(|name| !name.is_empty());
        let access = Access::new("create", &events, namespace.unwrap_or("default"));
        if self.may_post(self.version.policy.permits(access)) {
            self.client.gate.post_event(KubernetesEvent {
                plugin: self.version.name.clone(),
                account: self.version.account.clone(),
                is_hosts: false,
                regarding,
                warning: false,
                reason: text("/reason", 128),
                action: String::new(),
                note: text("/message", 1024),
                core: Some(CoreEvent {
                    kind: text("/type", 128),
                    name_prefix: text("/metadata/generateName", 200),
                    component: text("/reportingComponent", 128),
                    instance: text("/reportingInstance", 128),
                }),
            });
        }
    }
}
