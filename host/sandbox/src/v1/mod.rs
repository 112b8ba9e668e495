//! `kopje:plugin@1`: thin bindings from the WIT to the engine's types, one file for each interface.

mod bindings;

mod calls;
mod child;
mod network;
mod registration;
mod requests;
mod runtime;

use crate::code::Code;
use crate::instance::Host;
use bindings::{Plugin, PluginPre};
use kopje_engine::{Call, Declaration};
use std::sync::Arc;
use wasmtime::Store;
use wasmtime::component::{HasSelf, Linker, Resource};

const GUEST_INTERFACE: &str = "kopje:plugin/guest@";

pub(crate) fn link(linker: &mut Linker<Host>) -> wasmtime::Result<()> {
    Plugin::add_to_linker::<_, HasSelf<Host>>(linker, |host| host)
}

/// A component that is linked, and known to export the guest interface.
pub(crate) struct Template(PluginPre<Host>, Code);

pub(crate) struct Instance {
    pub(crate) store: Store<Host>,
    exports: Plugin,
}

impl Template {
    pub(crate) fn new(linker: &Linker<Host>, code: Code) -> Result<Self, String> {
        let component = &code.component;
        let component_type = component.component_type();
        let mut exports = component_type
            .exports(linker.engine())
            .map(|(name, _)| name);
        match exports.find_map(|name| name.strip_prefix(GUEST_INTERFACE)) {
            None => {
                return Err(format!(
                    "the component is not a kopje plugin, since it does not export \
                     {GUEST_INTERFACE}1; build it with a kopje SDK, and copy all of it"
                ));
            }
            Some(version) if !version.starts_with("1.") => {
                return Err(format!(
                    "the component is built for kopje:plugin@{version}, and this host has 1; \
                     upgrade kopje"
                ));
            }
            Some(_) => {}
        }
        let linked = linker.instantiate_pre(component).map_err(|error| {
            format!(
                "it imports what this host lacks ({error:#}); remove that import, or upgrade kopje"
            )
        })?;
        let linked = PluginPre::new(linked).map_err(|error| {
            format!(
                "its exports do not fit {GUEST_INTERFACE}1 ({error:#}); build it with a kopje SDK"
            )
        })?;
        drop(exports);
        Ok(Self(linked, code))
    }

    pub(crate) fn engine(&self) -> &wasmtime::Engine {
        self.0.engine()
    }

    pub(crate) fn release_pages(&self) {
        self.1.release_pages();
    }

    /// Makes an instance, and runs its `register`.
    pub(crate) async fn register(
        &self,
        mut store: Store<Host>,
    ) -> Result<(Instance, Declaration), String> {
        store.data_mut().declaration = Some(Declaration::default());
        let registered = async {
            let exports = self.0.instantiate_async(&mut store).await?;
            exports
                .kopje_plugin_guest()
                .call_register(&mut store, Resource::new_borrow(0))
                .await
                .map(|()| exports)
        };
        let registered = registered.await;
        self.release_pages();
        let host = store.data_mut();
        host.console.switch_to(None);
        let exports = registered.map_err(|error| host.explain(&error))?;
        let declaration = host
            .refusal
            .take()
            .map_or_else(|| Ok(host.declaration.take().unwrap_or_default()), Err)?;
        Ok((Instance { store, exports }, declaration))
    }
}

impl Instance {
    /// The guest knows the call by `id`.
    pub(crate) async fn handle(&mut self, id: u32, call: Arc<Call>) -> Result<(), String> {
        let host = self.store.data_mut();
        host.switch_to(Some(call));
        host.trap_message = None;
        self.store.set_epoch_deadline(1);
        let result = self
            .exports
            .kopje_plugin_guest()
            .call_handle(&mut self.store, Resource::new_borrow(id))
            .await;
        let host = self.store.data_mut();
        host.switch_to(None);
        result.map_err(|error| host.explain(&error))
    }
}
