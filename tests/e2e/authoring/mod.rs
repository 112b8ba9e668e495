//! The SDKs, and the commands that build and test a project. These compile, so they run after the
//! others.

mod crds;
mod kopf;
mod languages;
mod libraries;
mod packages;
mod projects;
mod scenarios;

use crate::support::*;
use std::path::PathBuf;

const SCRIPTED: [&str; 2] = ["python", "typescript"];

/// `python` or `typescript`.
fn scripted(name: &str, language: &str) -> PathBuf {
    built(&format!("fixtures/{name}-{language}.wasm"))
}
