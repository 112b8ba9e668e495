//! Spells JSON so that the API server reads the same values from it, where it is not JSON's rules
//! alone that apply.

use std::fmt::Write;

/// YAML looks no further than 1,024 characters for the colon after a key, unless a `?` announces
/// it.
const LONGEST_IMPLICIT_KEY: usize = 1000;

/// The characters must be of those that JSON has only inside strings, and below U+10000.
fn escape(json: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if is_escaped(character) {
            _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Server-side apply, for one, parses JSON as YAML, which takes some characters for line breaks and
/// refuses others.
pub fn as_yaml(json: &str) -> String {
    let is_special = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let json = escape(json, is_special);
    let mut yaml = String::with_capacity(json.len());
    let mut copied = 0;
    let mut opening = None;
    let mut is_escaped = false;
    for (at, byte) in json.bytes().enumerate() {
        match (byte, opening) {
            _ if is_escaped => is_escaped = false,
            (b'\\', _) => is_escaped = true,
            (b'"', None) => opening = Some(at),
            (b'"', Some(start)) => {
                opening = None;
                if at - start > LONGEST_IMPLICIT_KEY && json[at + 1..].starts_with(':') {
                    yaml.extend([&json[copied..start], "? "]);
                    copied = start;
                }
            }
            _ => {}
        }
    }
    yaml + &json[copied..]
}

/// A JSON patch's `test` compares strings byte for byte with Go's encoding of the object.
pub(crate) fn as_go_writes(json: &str) -> String {
    escape(json, |character| {
        matches!(character, '<' | '>' | '&' | '\u{2028}' | '\u{2029}')
    })
}
