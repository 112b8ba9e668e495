//! The state folder's layout. Only the host's user may use it, since compiled code is run from it.

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

pub(crate) struct StateDir(PathBuf);

impl StateDir {
    pub(crate) fn locate(chosen: Option<PathBuf>) -> Result<Self> {
        let default = || Some(dirs::cache_dir()?.join("kopje"));
        chosen
            .or_else(default)
            .map(Self)
            .context("there is no cache folder for this user; give a --state-dir")
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// None if others can write to it, as on volumes that give every file one owner, since code is
    /// run from it. One that cannot be made is reported by each write to it, and stops nothing.
    pub(crate) fn compiled(&self) -> Option<PathBuf> {
        let dir = self.0.join("compiled");
        // Only a folder that exists shows whom the volume gives it to.
        _ = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&dir);
        let is_private = |meta: fs::Metadata| {
            meta.uid() == rustix::process::geteuid().as_raw() && meta.mode() & 2 == 0
        };
        if !fs::metadata(&dir).map_or(true, is_private) {
            tracing::warn!(
                "other users can write to {}, so compiled code is not kept there and each start \
                 compiles again; remove it, or use a volume that keeps the host's UID and modes",
                dir.display()
            );
            return None;
        }
        Some(dir)
    }

    /// The plugin directory of a host that is given none.
    pub(crate) fn empty_plugin_dir(&self) -> Result<PathBuf> {
        let dir = self.0.join("plugins");
        let made = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&dir);
        made.with_context(|| {
            format!(
                "{} cannot be made; give a writable --state-dir",
                dir.display()
            )
        })?;
        Ok(dir)
    }

    /// Holds the files of the plugins that are loaded, for those that bring any.
    pub(crate) fn plugin_files(&self) -> PathBuf {
        self.0.join("files")
    }

    /// Hosts with different plugin directories may share a state folder.
    pub(crate) fn last_good(&self, plugins: &Path) -> PathBuf {
        self.0
            .join("last-good")
            .join(short_digest(plugins.as_os_str().as_encoded_bytes()))
    }

    /// Holds a socket for each running host.
    pub(crate) fn admin(&self) -> PathBuf {
        self.0.join("admin")
    }

    /// Hosts of different clusters may share it too.
    pub(crate) fn footprints(&self, server: &str) -> PathBuf {
        self.0
            .join("footprints")
            .join(short_digest(server.as_bytes()))
    }
}

pub(crate) fn short_digest(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}

/// After a crash the file is either as it was, or whole.
pub(crate) fn replace_file(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// The names, less the extension, of a folder's files that have it.
pub(crate) fn stems(dir: &Path, extension: &str) -> Vec<String> {
    let names = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    names
        .filter_map(|name| Some(name.strip_suffix(extension)?.to_owned()))
        .collect()
}
