//! Compiled code on disk, keyed by the component's content and the engine's version and settings.
//!
//! An entry is copied and checked against its digest before use, never mapped itself, so a
//! file that is damaged or overwritten costs a compilation and cannot crash the host.

use crate::code::Code;
use crate::error::LoadError;
use sha2::{Digest, Sha256};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use tokio::sync::Semaphore;

/// Past this, the entries that were used longest ago are removed.
const SIZE_LIMIT: u64 = 1 << 30;
const DIGEST_LENGTH: usize = 32;

pub(crate) struct Cache {
    /// With none, nothing is kept.
    pub(crate) dir: Option<PathBuf>,
    engine: wasmtime::Engine,
    engine_hash: u64,
    /// An entry is in memory twice while it loads.
    reads: Semaphore,
}

impl Cache {
    pub(crate) fn new(dir: Option<&Path>, engine: &wasmtime::Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self {
            dir: dir.map(Into::into),
            engine: engine.clone(),
            engine_hash: hasher.finish(),
            reads: Semaphore::new(2),
        }
    }

    fn path(&self, dir: &Path, wasm: &[u8]) -> PathBuf {
        dir.join(format!(
            "{}-{:016x}.cwasm",
            hex::encode(Sha256::digest(wasm)),
            self.engine_hash
        ))
    }

    pub(crate) async fn read(self: Arc<Self>, wasm: Arc<[u8]>) -> Option<Code> {
        let this = self.clone();
        let _turn = this.reads.acquire().await;
        let read = move || {
            let path = self.path(self.dir.as_ref()?, &wasm);
            let component = self.load(&read_checked(&path)?).ok()?;
            _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            Some(component)
        };
        tokio::task::spawn_blocking(read).await.ok()?
    }

    /// A cache that cannot be written costs time, and nothing else.
    pub(crate) async fn write(
        self: Arc<Self>,
        wasm: Arc<[u8]>,
        code: Vec<u8>,
    ) -> Result<Code, LoadError> {
        let write = move || {
            if let Some(dir) = &self.dir
                && let Err(error) =
                    write_checked(&self.path(dir, &wasm), &code).and_then(|()| Self::trim(dir))
            {
                tracing::warn!(
                    "compiled code cannot be kept in {}: {error}; give the host a writable \
                     --state-dir",
                    dir.display()
                );
            }
            self.load(&code).map_err(|error| format!("{error:#}"))
        };
        let loaded = tokio::task::spawn_blocking(write)
            .await
            .unwrap_or_else(|error| Err(error.to_string()));
        loaded.map_err(|why| {
            LoadError::Unavailable(format!("its compiled code cannot be loaded: {why}"))
        })
    }

    /// The bytes come from our own compiler, directly or through a private folder and a digest check.
    fn load(&self, bytes: &[u8]) -> wasmtime::Result<Code> {
        Code::load(&self.engine, bytes, self.dir.as_deref())
    }

    fn trim(dir: &Path) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            entry
                .metadata()
                .and_then(|meta| Ok((meta.modified()?, meta.len(), entry.path())))
                .ok()
        };
        let mut entries: Vec<_> = fs::read_dir(dir)?.flatten().filter_map(describe).collect();
        entries.sort_by(|a, b| b.cmp(a));
        let mut kept = 0;
        for (_, size, path) in entries {
            kept += size;
            if kept > SIZE_LIMIT {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// None unless the file is just what `write_checked` wrote.
pub(crate) fn read_checked(path: &Path) -> Option<Vec<u8>> {
    let mut file = fs::File::open(path).ok()?;
    let mut digest = [0; DIGEST_LENGTH];
    let mut content = Vec::new();
    file.read_exact(&mut digest)
        .and_then(|()| file.read_to_end(&mut content))
        .ok()?;
    (*Sha256::digest(&content) == digest).then_some(content)
}

pub(crate) fn write_checked(path: &Path, content: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(&Sha256::digest(content))?;
    file.write_all(content)?;
    Ok(file.persist(path).map(drop)?)
}
