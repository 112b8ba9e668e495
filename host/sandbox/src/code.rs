//! Compiled code in this process.
//!
//! Little of it is ever run, none while its plugin is idle, and its data is read only to make an
//! instance. So it is mapped from a copy with no name, which nothing can overwrite.

use rustix::process::{Resource, getrlimit};
use std::io::Write;
use std::path::Path;
use wasmtime::component::Component;

/// Each copy takes a descriptor. Where there are few, only an interpreter's code is worth one.
const AMPLE_DESCRIPTORS: u64 = 16_384;
const INTERPRETER: usize = 8 << 20;

pub(crate) struct Code {
    pub(crate) component: Component,
    is_mapped: bool,
}

#[expect(unsafe_code, reason = "wasmtime can only load compiled code on trust")]
impl Code {
    /// `bytes` must come from our own compiler, and `dir` be private. The code is held in memory
    /// where the folder is full, or does not let it be run.
    pub(crate) fn load(
        engine: &wasmtime::Engine,
        bytes: &[u8],
        dir: Option<&Path>,
    ) -> wasmtime::Result<Self> {
        let map = |dir| -> wasmtime::Result<Component> {
            let mut copy = tempfile::NamedTempFile::new_in(dir)?;
            copy.write_all(bytes)?;
            // SAFETY: the bytes are trusted, and the file loses its name on return.
            unsafe { Component::deserialize_file(engine, copy.path()) }
        };
        let descriptors = getrlimit(Resource::Nofile).current;
        let is_worthwhile =
            bytes.len() >= INTERPRETER || descriptors.is_none_or(|most| most >= AMPLE_DESCRIPTORS);
        if let Some(Ok(component)) = dir.filter(|_| is_worthwhile).map(map) {
            return Ok(Self {
                component,
                is_mapped: true,
            });
        }
        // SAFETY: the bytes are trusted, and wasmtime copies them.
        let component = unsafe { Component::deserialize(engine, bytes) }?;
        Ok(Self {
            component,
            is_mapped: false,
        })
    }

    /// Leaves the pages that have been read to the page cache, from which those in use come back.
    pub(crate) fn release_pages(&self) {
        #[cfg(target_os = "linux")]
        if self.is_mapped {
            use rustix::mm::{Advice, madvise};
            let image = self.component.image_range();
            // SAFETY: wasmtime never writes to the mapping of a file, so each page reads the same
            // again.
            _ = unsafe {
                madvise(
                    image.start.cast_mut().cast(),
                    image.end.addr() - image.start.addr(),
                    Advice::LinuxDontNeed,
                )
            };
        }
    }
}
