//! The project tools: `kopje new`, `build`, `dev` and `test`.

mod language;
mod scenario;

mod assets;
mod kopf;
mod layout;
mod selection;

pub(crate) mod commands;
mod tools;

mod python;
mod rust;
mod typescript;

mod build;
