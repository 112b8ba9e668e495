//! The samples that one release froze, and the checks that are the same for each.

use crate::support::*;
use base64::prelude::*;
use kopje_control_plane::ControlPlane;
use sha2::{Digest, Sha256};
use std::fs;
use std::path::PathBuf;

/// Its folder.
#[derive(Clone, Copy)]
pub(super) struct Release(&'static str);

pub(super) const V1: Release = Release("v1");
pub(super) const V1_1: Release = Release("v1.1");
/// Oldest first.
pub(super) const RELEASES: [Release; 2] = [V1, V1_1];

impl Release {
    pub(super) fn file(self, name: &str) -> PathBuf {
        root().join("tests/compat").join(self.0).join(name)
    }

    pub(super) fn read(self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap()
    }

    pub(super) fn witness(self) -> Vec<u8> {
        fs::read(self.file("witness.wasm")).unwrap()
    }

    /// Pushes the witness, and gives the test's host its YAML with these blanks filled in.
    pub(super) fn put_witness(self, t: &Test, registry: &Registry, blanks: &[(&str, &str)]) {
        let push = format!(
            "push witness.wasm oci://{}/compat/witness:1",
            registry.address
        );
        kopje(self.file(""), &push).text();
        let yaml = self
            .read("witness.yaml")
            .replace("{{registry}}", &registry.address);
        let fill = |text: String, (blank, value): &(&str, &str)| text.replace(blank, value);
        t.put("witness.yaml", blanks.iter().fold(yaml, fill));
    }

    /// Puts the objects of `stored.json` into etcd, since a record holds for one UID and only a
    /// restore keeps that. Returns the whole file.
    pub(super) fn restore(self, plane: &ControlPlane) -> Value {
        let stored: Value = serde_json::from_str(&self.read("stored.json")).unwrap();
        for object in stored["objects"].as_array().unwrap() {
            let text = |pointer| object.pointer(pointer).unwrap().as_str().unwrap();
            let group = text("/apiVersion").split('/').next().unwrap();
            let group = if group.ends_with("kopje.dev") {
                format!("{group}/")
            } else {
                String::new()
            };
            let key = format!(
                "/registry/{group}{}s/{}/{}",
                text("/kind").to_lowercase(),
                text("/metadata/namespace"),
                text("/metadata/name")
            );
            let put = json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(object.to_string())});
            let answer = web_client()
                .post(plane.etcd() + "/v3/kv/put")
                .send(put.to_string());
            assert_eq!(answer.unwrap().status(), 200);
        }
        stored
    }

    /// Keeps the witness under this header, as a last good version of the test's host.
    pub(super) fn keep_last_good(self, t: &Test, name: &str, header: &Value) {
        let directory =
            hex::encode(&Sha256::digest(t.file("").as_os_str().as_encoded_bytes())[..8]);
        let path = t.dir.join("state/last-good").join(directory).join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(
            path,
            [format!("{header}\n").into_bytes(), self.witness()].concat(),
        )
        .unwrap();
    }

    /// The entries of one kind in `surface.txt`, as their words.
    pub(super) fn promised(self, kind: &str) -> Vec<Vec<String>> {
        let words = |line: &str| {
            Some(
                line.strip_prefix(kind)?
                    .split_whitespace()
                    .map(String::from)
                    .collect(),
            )
        };
        let entries: Vec<Vec<String>> =
            self.read("surface.txt").lines().filter_map(words).collect();
        assert!(!entries.is_empty(), "{kind}");
        entries
    }

    pub(super) fn check_routes(self, t: &Test) {
        for words in self.promised("route ") {
            let path = words[1].replace("NAMESPACE", &t.namespace);
            let (code, body) = t.fetch(&words[0], &path);
            assert_eq!(code, 200, "{path}: {body}");
            let document: Value = serde_json::from_str(&body).unwrap_or_default();
            for field in &words[2..] {
                assert!(document.pointer(field).is_some(), "{path} lacks {field}");
            }
        }
    }

    pub(super) fn check_metrics(self, t: &Test) {
        for words in self.promised("metric ") {
            let labels: Vec<String> = words[1..]
                .iter()
                .map(|label| format!("{label}=\""))
                .collect();
            let labels: Vec<&str> = labels.iter().map(String::as_str).collect();
            until(
                || (&words, t.metric(&words[0], &labels)),
                |(_, value)| value.is_some(),
            );
        }
    }
}
