//! Builds a project into its `dist`, in whichever language.

use super::language::Language;
use super::layout::Project;
use super::{assets, python, rust, typescript};
use crate::tooling::files::publish;
use anyhow::{Result, ensure};
use std::fs;
use std::path::PathBuf;

impl Project {
    /// Returns the plugin's file. A build that fails leaves `dist` as it was.
    pub(super) fn build(&self) -> Result<PathBuf> {
        let package = self.package()?;
        let name = package.plugin_name();
        ensure!(
            self.operator.is_none() || kopje_engine::is_dns_label(&name),
            "{name:?} is not a plugin name; give --name at most 63 lower-case letters, digits and `-`"
        );
        // An operator's own folder stays as it is, and it always gets the newest SDK.
        let sdk = if self.operator.is_some() {
            self.scratch().join("newest-sdk")
        } else {
            self.dir.join("sdk")
        };
        if self.operator.is_some() {
            _ = fs::remove_dir_all(&sdk);
        }
        // A crate may name its SDK in some other way.
        let wants_sdk = self.language != Language::Rust
            || fs::read_to_string(self.dir.join("Cargo.toml"))?.contains("path = \"sdk\"");
        if wants_sdk && !sdk.exists() {
            assets::write_sdk(self.language, &sdk)?;
        }
        let built = match self.language {
            Language::Rust => rust::build(self)?,
            Language::Python => python::build(self, &package, &sdk)?,
            Language::Typescript => typescript::build(self, &package)?,
        };

        let file = self.dist().join(format!("{}.wasm", package.plugin_name()));
        let settings = self.dir.join("plugin.yaml");
        if settings.exists() {
            publish(&file.with_extension("yaml"), &fs::read(settings)?)?;
        } else if self.owns_settings() {
            _ = fs::remove_file(file.with_extension("yaml"));
        }
        publish(&file, &fs::read(built)?)?;
        // After the package is renamed, its old build would run as a second plugin.
        self.clear_dist(Some(&file));
        publish(
            &self.scratch().join("built"),
            package.plugin_name().as_bytes(),
        )
        .map(|()| file)
    }
}
