//! What wit-bindgen makes of the contract. None of it is public, so it can be made again at will.

#![cfg_attr(target_arch = "wasm32", expect(unsafe_code, reason = "the canonical ABI passes pointers"))]

wit_bindgen::generate!({ path: "wit", world: "plugin" });

pub(crate) use kopje::plugin::calls::{Call, Values};
pub(crate) use kopje::plugin::registration::{Handler, Registry, Subscription};
pub(crate) use kopje::plugin::requests::Request;
pub(crate) use kopje::plugin::runtime;
pub(crate) use kopje::plugin::types::{Error, Reference};

// Elsewhere there is no host, and a plugin's crate is built only for its tests.
#[cfg(target_arch = "wasm32")]
use crate::guest::Plugin;
#[cfg(target_arch = "wasm32")]
export!(Plugin);
