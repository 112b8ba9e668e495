//! A project on disk. `sdk` holds a copy of the SDK, `.kopje` what a build leaves behind, and
//! `dist` the plugin directory that it makes.

use super::kopf::KopfOperator;
use super::language::Language;
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use tempfile::TempDir;

#[derive(Clone)]
pub(super) struct Project {
    pub(super) dir: PathBuf,
    pub(super) language: Language,
    pub(super) operator: Option<KopfOperator>,
    /// In place of `dist`.
    pub(super) out: Option<PathBuf>,
    /// In place of `.kopje`, for files that are no project.
    temporary: Option<Arc<TempDir>>,
}

/// What a manifest says of its package.
#[derive(Default, Deserialize)]
pub(super) struct Package {
    name: String,
    #[serde(default)]
    version: serde_json::Value,
    #[serde(default)]
    pub(super) dependencies: serde_json::Value,
    #[serde(default, rename = "devDependencies")]
    pub(super) dev_dependencies: serde_json::Value,
}

impl Package {
    pub(super) fn plugin_name(&self) -> String {
        self.name
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_ascii_lowercase()
            .replace(['_', '.'], "-")
    }

    pub(super) fn version(&self) -> &str {
        self.version.as_str().unwrap_or_default()
    }

    /// Its plugin's name and version, as string literals of JavaScript.
    pub(super) fn identity(&self) -> String {
        format!(
            "{}, {}",
            serde_json::json!(self.plugin_name()),
            serde_json::json!(self.version())
        )
    }
}

impl Project {
    pub(super) fn open(dir: &Path) -> Result<Self> {
        let is_its = |language: &Language| dir.join(language.manifest()).is_file();
        let operator = if is_its(&Language::Rust) {
            None
        } else {
            KopfOperator::in_folder(dir)?
        };
        let Some(language) = [Language::Rust, Language::Python, Language::Typescript]
            .into_iter()
            .find(|language| {
                is_its(language) || (*language == Language::Python && operator.is_some())
            })
        else {
            bail!(
                "{} has no Cargo.toml, pyproject.toml or package.json; go to a project, make \
                 one with `kopje new`, or name the files of a kopf operator",
                std::path::absolute(dir)?.display()
            );
        };
        Ok(Self {
            dir: std::path::absolute(dir)?,
            language,
            operator,
            out: None,
            temporary: None,
        })
    }

    pub(super) fn of_operator(dir: PathBuf, operator: KopfOperator) -> Result<Self> {
        Ok(Self {
            dir,
            language: Language::Python,
            operator: Some(operator),
            out: None,
            temporary: Some(Arc::new(TempDir::with_prefix("kopje-")?)),
        })
    }

    /// Whether the YAML in `dist` is only ever a copy of `plugin.yaml`, and not someone's own.
    pub(super) fn owns_settings(&self) -> bool {
        self.operator.is_none() && self.out.is_none()
    }

    pub(super) fn dist(&self) -> PathBuf {
        self.out.clone().unwrap_or_else(|| self.dir.join("dist"))
    }

    pub(super) fn scratch(&self) -> PathBuf {
        self.temporary
            .as_ref()
            .map_or_else(|| self.dir.join(".kopje"), |dir| dir.path().into())
    }

    pub(super) fn package(&self) -> Result<Package> {
        if let Some(operator) = &self.operator {
            let folder = || {
                self.dir
                    .canonicalize()
                    .ok()?
                    .file_name()?
                    .to_str()
                    .map(String::from)
            };
            return Ok(Package {
                name: operator.name.clone().or_else(folder).unwrap_or_default(),
                version: operator.version.clone().into(),
                ..Package::default()
            });
        }
        let path = self.dir.join(self.language.manifest());
        let read = || {
            let text = fs::read_to_string(&path)?;
            let text = text.trim_start_matches('\u{feff}');
            let package = match self.language {
                Language::Typescript => serde_json::from_str(text)?,
                Language::Python => toml::from_str::<serde_json::Value>(text)?["project"].take(),
                Language::Rust => toml::from_str::<serde_json::Value>(text)?["package"].take(),
            };
            Package::deserialize(package)
                .ok()
                .context("it gives its package no name")
        };
        read().with_context(|| format!("{} cannot be read", path.display()))
    }

    /// Removes what the last build made, unless it is this. Other plugins may have been put beside
    /// it.
    pub(super) fn clear_dist(&self, except: Option<&Path>) {
        let name = fs::read_to_string(self.scratch().join("built"))
            .ok()
            .filter(|name| kopje_engine::is_dns_label(name) && self.out.is_none());
        let file = name.map(|name| self.dist().join(format!("{name}.wasm")));
        if let Some(file) = file.filter(|file| Some(&**file) != except) {
            let settings = self.owns_settings().then(|| file.with_extension("yaml"));
            settings
                .iter()
                .chain([&file])
                .for_each(|made| _ = fs::remove_file(made));
        }
    }

    /// The files that a person edits, with when each was last saved.
    pub(super) fn sources(&self) -> Vec<(PathBuf, SystemTime)> {
        let mut dirs = vec![self.dir.clone()];
        let mut files = Vec::new();
        while let Some(dir) = dirs.pop() {
            for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                let path = entry.path();
                let is_made = name.starts_with('.')
                    || [
                        "dist",
                        "target",
                        "node_modules",
                        "__pycache__",
                        "venv",
                        "tests",
                    ]
                    .contains(&&*name);
                // Not any file, or one that `kopje dev` logs to would set off build after build.
                let is_data = self.language == Language::Python
                    && name != "sample.yaml"
                    && [".yaml", ".yml", ".j2", ".jinja", ".tmpl", ".sql", ".html"]
                        .iter()
                        .any(|end| name.ends_with(end));
                let is_source = is_data
                    || name == "plugin.yaml"
                    || name == "crds.yaml"
                    || [".rs", ".py", ".ts", ".js", ".toml", ".json"]
                        .iter()
                        .any(|end| name.ends_with(end));
                if !is_made && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    dirs.push(path);
                } else if !is_made && is_source {
                    files.extend(
                        fs::metadata(&path)
                            .and_then(|metadata| metadata.modified())
                            .ok()
                            .map(|time| (path, time)),
                    );
                }
            }
        }
        files.sort();
        files
    }
}
