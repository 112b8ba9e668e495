//! The files in the plugin directory, grouped by plugin.

use crate::load::error::LoadFailure;
use crate::load::settings::shape::Settings;
use crate::plugin_object::{Content, ObjectName, file_name};
use crate::reflector::Store;
use crate::status::LoadWarning;
use kopje_engine::Object;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

/// A YAML is read only after this long at rest, in case it is written by several commands.
const YAML_STABLE: Duration = Duration::from_millis(200);

/// The same for one that was written while no watcher could tell whether its writer has closed it.
const UNSEEN_YAML_STABLE: Duration = Duration::from_secs(5);

/// Where the kubelet keeps the current files of a ConfigMap volume.
const DATA_LINK: &str = "..data";

/// By the name without its extension.
pub(super) type Listing = BTreeMap<String, Files>;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Files {
    pub(super) wasm: Option<File>,
    pub(super) yaml: Vec<File>,
    /// NAME.wasm.sig
    pub(super) signature: Option<File>,
    /// The names of the files that are not read, and seem to be meant as its YAML.
    pub(super) misnamed: Vec<String>,
    /// In place of any file.
    pub(super) object: Option<ObjectSpec>,
}

/// A `Plugin` or a `ClusterPlugin`.
#[derive(Clone, PartialEq)]
pub(super) struct ObjectSpec {
    pub(super) uid: String,
    pub(super) yaml: Arc<str>,
}

pub(super) fn list_objects(store: &Store) -> Listing {
    let entry = |object: &Arc<Object>| {
        let spec = ObjectSpec {
            uid: object.uid().into(),
            yaml: Content::of(object).yaml.into(),
        };
        (
            ObjectName::of(object).stem(),
            Files {
                object: Some(spec),
                ..Files::default()
            },
        )
    };
    store.objects().map(entry).collect()
}

impl Files {
    /// The name of the file that is at fault for a failure.
    pub(super) fn at_fault(&self, stem: &str, failure: Option<&LoadFailure>) -> String {
        let without_wasm = self
            .yaml
            .first()
            .filter(|_| self.wasm.is_none())
            .map(|file| file.name.clone());
        failure
            .and_then(|failure| failure.yaml.clone())
            .or(without_wasm)
            .unwrap_or_else(|| file_name(stem, "wasm"))
    }

    /// All that loads although it is probably not what was meant.
    pub(super) fn warnings(&self, stem: &str, yaml: Option<&str>) -> Vec<LoadWarning> {
        let of_names = self.misnamed.iter().map(|name| LoadWarning {
            file: name.clone(),
            warning: format!(
                "it is not read, so {stem}.wasm has no settings and all the rights that it \
                 declares; if it is meant for that plugin, name it {stem}.yaml"
            ),
        });
        let of_settings = Settings::warnings(yaml.unwrap_or_default()).into_iter();
        of_names
            .chain(of_settings.map(|warning| LoadWarning {
                file: self.yaml_name(stem),
                warning,
            }))
            .collect()
    }

    /// The name of the YAML, whether or not there is one.
    pub(super) fn yaml_name(&self, stem: &str) -> String {
        self.yaml
            .first()
            .map_or_else(|| file_name(stem, "yaml"), |file| file.name.clone())
    }
}

/// Two are equal if the content is very likely the same.
#[derive(Clone, PartialEq)]
pub(super) struct File {
    pub(super) name: String,
    pub(super) path: PathBuf,
    /// Known only for YAML, and only where file events say when a writer closes a file.
    pub(super) is_being_written: bool,
    /// Whether it was last written between two watchers of the directory.
    pub(super) is_unseen: bool,
    /// None for a link that leads nowhere.
    stamp: Option<(u64, u64, [i64; 4])>,
}

impl File {
    pub(super) fn written(&self) -> Option<SystemTime> {
        let (_, _, [seconds, nanoseconds, ..]) = self.stamp?;
        Some(UNIX_EPOCH + Duration::new(seconds.try_into().ok()?, nanoseconds.try_into().ok()?))
    }

    /// How much longer a YAML must stay as it is before it is read.
    pub(super) fn time_until_stable(&self) -> Option<Duration> {
        if self.is_unseen {
            UNSEEN_YAML_STABLE
        } else {
            YAML_STABLE
        }
        .checked_sub(self.written()?.elapsed().ok()?)
    }

    pub(super) fn size(&self) -> u64 {
        self.stamp.map_or(0, |(_, size, _)| size)
    }
}

pub(super) fn list(dir: &Path) -> io::Result<Listing> {
    // Resolved once, so that a plugin and its YAML come from the same version of the ConfigMap.
    let data = fs::read_link(dir.join(DATA_LINK))
        .ok()
        .map(|target| dir.join(target));
    let mut listing = Listing::new();
    let mut names = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        names.push(name.clone());
        let split = |extension: &'static str| Some((name.strip_suffix(extension)?, extension));
        let parts = [".wasm", ".yaml", ".yml", ".wasm.sig"]
            .into_iter()
            .find_map(split);
        let Some((stem, extension)) = parts.filter(|_| !name.starts_with('.')) else {
            continue;
        };
        let in_data = || {
            Some(
                data.as_ref()?.join(
                    fs::read_link(entry.path())
                        .ok()?
                        .strip_prefix(DATA_LINK)
                        .ok()?,
                ),
            )
        };
        let path = in_data().unwrap_or_else(|| entry.path());
        let stamp = fs::metadata(&path).ok().map(|m| {
            (
                m.ino(),
                m.len(),
                [m.mtime(), m.mtime_nsec(), m.ctime(), m.ctime_nsec()],
            )
        });
        let files = listing.entry(stem.into()).or_default();
        let file = File {
            name: name.clone(),
            path,
            is_being_written: false,
            is_unseen: false,
            stamp,
        };
        if extension == ".wasm" {
            files.wasm = Some(file);
        } else if extension == ".wasm.sig" {
            files.signature = Some(file);
        } else {
            files.yaml.push(file);
            files.yaml.sort_by(|a, b| a.name.cmp(&b.name));
        }
    }
    listing.retain(|_, files| files.wasm.is_some() || !files.yaml.is_empty());
    if listing.values().any(|files| files.yaml.is_empty()) {
        note_misnamed(&mut listing, &names);
    }
    Ok(listing)
}

const ALIKE: f64 = 0.9;

/// Finds the files that look like a plugin's settings and are not read, such as `ledger.YAML` or
/// `ledger.yaml.txt`. `names` are those of all files in the directory.
pub(super) fn note_misnamed(listing: &mut Listing, names: &[String]) {
    let is_in_use = |name: &&String| {
        listing
            .values()
            .any(|files| files.wasm.is_some() && files.yaml.iter().any(|file| file.name == **name))
    };
    let is_like_settings = |name: &&String| {
        let name = name.to_lowercase();
        !name.starts_with('.')
            && ["yaml", "yml", "json", "yam", "conf"]
                .iter()
                .any(|extension| name.contains(&format!(".{extension}")))
    };
    let mut unread: Vec<String> = names
        .iter()
        .filter(is_like_settings)
        .filter(|name| !is_in_use(name))
        .cloned()
        .collect();
    unread.sort();
    for (stem, files) in listing
        .iter_mut()
        .filter(|(_, files)| files.wasm.is_some() && files.yaml.is_empty())
    {
        let stem = stem.to_lowercase();
        let is_meant = |name: &&String| {
            let name = name.to_lowercase();
            name.starts_with(&format!("{stem}."))
                || strsim::jaro_winkler(&stem, name.split('.').next().unwrap_or_default()) >= ALIKE
        };
        files.misnamed = unread.iter().filter(is_meant).cloned().collect();
    }
}
