//! Tells what a file is before any compiler sees it.

use crate::error::LoadError;

const MAGIC: &[u8] = b"\0asm";
const CUSTOM_SECTION: u8 = 0;
const CORE_MODULE: &[u8] = &[1, 0, 0, 0];

pub(crate) fn check_component(bytes: &[u8]) -> Result<(), LoadError> {
    let invalid = |why: &str| {
        Err(LoadError::Invalid(format!(
            "{why}; make the plugin with `kopje build`, or as a cdylib for wasm32-wasip2"
        )))
    };
    if bytes.is_empty() {
        return Err(LoadError::Empty);
    }
    if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
        return invalid("the file is not WebAssembly");
    }
    let (header, mut sections) = bytes
        .split_at_checked(8)
        .filter(|(_, rest)| !rest.is_empty())
        .ok_or(LoadError::Incomplete)?;
    if header.ends_with(CORE_MODULE) {
        return invalid("the file is a core WebAssembly module, not a component");
    }
    while !sections.is_empty() {
        sections = skip_section(sections).ok_or(LoadError::Incomplete)?;
    }
    Ok(())
}

/// A component without the custom sections at its end, such as names and producers. A file that is
/// written slowly is a whole plugin before those arrive, and they do not make it another.
pub fn without_trailer(bytes: &[u8]) -> &[u8] {
    let mut rest = bytes.get(8..).unwrap_or_default();
    let mut trailer = rest.len();
    while let Some(kind) = rest.first() {
        let Some(after) = skip_section(rest) else {
            return bytes;
        };
        if *kind != CUSTOM_SECTION {
            trailer = after.len();
        }
        rest = after;
    }
    &bytes[..bytes.len() - trailer]
}

/// Whether `kopje build` made the component from a kopf operator.
pub fn is_kopf_operator(bytes: &[u8]) -> bool {
    leading_section(bytes, "kopje:kopf").is_some()
}

/// The content of the custom section of this name, if it comes before all other kinds of section.
pub(crate) fn leading_section<'a>(bytes: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut rest = bytes.get(8..)?;
    loop {
        let section;
        (section, rest) = split_sized(rest.strip_prefix(&[CUSTOM_SECTION])?)?;
        let (found, content) = split_sized(section)?;
        if found == name.as_bytes() {
            return Some(content);
        }
    }
}

/// A section is a byte for its kind, and its sized content.
fn skip_section(bytes: &[u8]) -> Option<&[u8]> {
    Some(split_sized(&bytes[1..])?.1)
}

/// As many bytes as a length in LEB128 says, and the rest.
fn split_sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let digits = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
    let length = bytes[..digits].iter().rev().fold(0_usize, |length, byte| {
        length << 7 | usize::from(byte & 0x7f)
    });
    bytes[digits..].split_at_checked(length)
}
