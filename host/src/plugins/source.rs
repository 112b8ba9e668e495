//! A plugin's bytes and settings, copied out of the directory so that no later write can change them.

use super::scan::File;
use sha2::{Digest, Sha256};
use std::io::Read;
use std::sync::Arc;

const LARGEST_WASM: u64 = 256 << 20;
const LARGEST_YAML: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Source {
    pub(super) wasm: Arc<[u8]>,
    pub(super) yaml: Option<String>,
    /// Tells this code and these settings from all others.
    pub(super) build: String,
}

/// Why files do not load.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Failure {
    /// The name of the YAML, if that is at fault rather than the component.
    pub(super) yaml: Option<String>,
    pub(super) message: String,
    pub(super) outlook: Outlook,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outlook {
    /// Only other content can help.
    Lasting,
    /// The file is probably still being written.
    Unfinished,
    /// The same content may load later.
    Passing,
    /// The same, and nothing is wrong with the plugin.
    Outage,
}

impl Failure {
    pub(super) fn new(outlook: Outlook, message: impl ToString) -> Self {
        Self { yaml: None, message: message.to_string(), outlook }
    }

    pub(super) fn in_yaml(self, name: &str) -> Self {
        Self { yaml: Some(name.into()), ..self }
    }
}

impl Source {
    pub(super) fn new(wasm: Arc<[u8]>, yaml: Option<String>) -> Self {
        let code = Sha256::digest(kopje_sandbox::without_trailer(&wasm));
        let settings = yaml.as_ref().map(|text| format!(":{text}")).unwrap_or_default();
        let build = hex::encode(&Sha256::new().chain_update(code).chain_update(settings).finalize()[..]);
        Self { wasm, yaml, build }
    }

    pub(super) fn read(wasm: &File, yaml: &[File]) -> Result<Self, Failure> {
        let text = match yaml {
            [] => None,
            // Its first half could be valid, and grant more than the whole.
            [file] if file.is_being_written => {
                return Err(Failure::new(
                    Outlook::Unfinished,
                    "it is still being written, and loads once it is closed",
                )
                .in_yaml(&file.name));
            }
            [file] => Some(read_within(file, LARGEST_YAML).and_then(decode).map_err(|why| why.in_yaml(&file.name))?),
            [first, second, ..] => {
                let why = format!("{} is beside it, and only one can hold the settings; remove either", second.name);
                return Err(Failure::new(Outlook::Lasting, why).in_yaml(&first.name));
            }
        };
        Ok(Self::new(read_within(wasm, LARGEST_WASM)?.into(), text))
    }
}

fn read_within(file: &File, limit: u64) -> Result<Vec<u8>, Failure> {
    let unreadable = |error| Failure::new(Outlook::Passing, format!("it cannot be read: {error}"));
    // Opening a named pipe would never return.
    let metadata = std::fs::metadata(&file.path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(Failure::new(Outlook::Lasting, "it is not a regular file; remove it"));
    }
    if metadata.len() > limit {
        return Err(Failure::new(Outlook::Lasting, format!("it is larger than {} MiB; make it smaller", limit >> 20)));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    std::fs::File::open(&file.path).and_then(|file| file.take(limit).read_to_end(&mut bytes)).map_err(unreadable)?;
    Ok(bytes)
}

/// YAML may be UTF-16, which is what PowerShell's `>` writes.
fn decode(bytes: Vec<u8>) -> Result<String, Failure> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.ok_or_else(|| Failure::new(Outlook::Lasting, "it is not text in UTF-8; save it again in that encoding"))
}
