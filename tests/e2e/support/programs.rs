//! Runs `kopje`'s commands, and the programs that stand for the other side.

use super::built;
use serde_json::Value;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The debug build, unless `KOPJE_TEST_BINARY` names another.
pub(crate) fn binary() -> PathBuf {
    std::env::var_os("KOPJE_TEST_BINARY").map_or_else(|| built("debug/kopje"), Into::into)
}

/// With the compiled code that all tests share, and with no cluster.
pub(crate) fn kopje(dir: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(binary());
    in_users_shell(&mut command)
        .current_dir(dir)
        .args(arguments.split_whitespace());
    command
}

pub(crate) fn in_users_shell(command: &mut Command) -> &mut Command {
    let shared = Path::new(env!("CARGO_TARGET_TMPDIR"));
    command
        .env("KOPJE_STATE_DIR", shared)
        .env("CARGO_TARGET_DIR", shared.join("guests"))
        .env("KUBECONFIG", "/nowhere")
}

/// One that `cargo xtask test` has installed.
pub(crate) fn tool(name: &str, arguments: &str) -> Command {
    let mut command = Command::new(built(&format!("tools/{name}")));
    command.args(arguments.split_whitespace());
    command
}

pub(crate) trait Run {
    /// Standard output and standard error, of a run that ends with this code.
    fn exits(&mut self, code: i32, input: &str) -> (String, String);

    #[track_caller]
    fn text(&mut self) -> String {
        self.exits(0, "").0
    }

    /// Sees that it ends with this code, and says these words on either stream.
    #[track_caller]
    fn says(&mut self, code: i32, words: &str) {
        let (output, errors) = self.exits(code, "");
        assert_has(&(output + &errors), &[words]);
    }

    fn json(&mut self, code: i32) -> Value;
}

impl Run for Command {
    #[track_caller]
    fn exits(&mut self, code: i32, input: &str) -> (String, String) {
        let mut child = self
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        let [out, errors] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let line: Vec<&OsStr> = self.get_args().collect();
        assert_eq!(output.status.code(), Some(code), "{line:?}\n{out}{errors}");
        (out, errors)
    }

    #[track_caller]
    fn json(&mut self, code: i32) -> Value {
        serde_json::from_str(&self.args(["-o", "json"]).exits(code, "").0).unwrap()
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    parts
        .iter()
        .for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}
