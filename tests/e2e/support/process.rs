//! Starts, signals and measures a test's host.

use super::programs::binary;
use super::{Test, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::fs::{self, File};
use std::process::{Command, Output};

/// What a host holds, as Linux reports it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    /// Resident, less the program's own file.
    pub(crate) memory_kib: usize,
    /// The most that was ever resident, that file included.
    pub(crate) peak_kib: usize,
    pub(crate) mappings: usize,
    pub(crate) descriptors: usize,
    /// From files and sockets, since it started.
    pub(crate) bytes_read: usize,
}

impl Test {
    pub(crate) fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command
            .arg("-c")
            .arg(format!("{} exec \"$0\" \"$@\"", self.prelude))
            .arg(binary());
        command
            .env_clear()
            .env("KUBECONFIG", self.kubeconfig())
            .env("RUST_LOG", self.rust_log)
            .envs(self.variables.clone());
        command
            .arg(subcommand)
            .arg("--state-dir")
            .arg(self.dir.join("state"));
        command
    }

    pub(crate) fn retire(&self, arguments: &[&str]) -> Output {
        self.command("retire").args(arguments).output().unwrap()
    }

    /// Starts the host without waiting for anything.
    pub(crate) fn spawn(&mut self) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.dir.join("log"))
            .unwrap();
        let mut run = self.command("run");
        self.host = Some(
            run.arg("--plugins")
                .arg(self.file(""))
                .args(&self.flags)
                .stderr(log)
                .spawn()
                .unwrap(),
        );
    }

    /// Starts the host, and waits until it has loaded every component in the directory.
    #[track_caller]
    pub(crate) fn start(&mut self) {
        let files = fs::read_dir(self.file("")).unwrap().flatten();
        let plugins = files
            .filter(|file| {
                file.path()
                    .extension()
                    .is_some_and(|extension| extension == "wasm")
            })
            .count();
        let wanted = (
            self.lines("is serving").len() + 1,
            self.switches() + plugins,
        );
        self.spawn();
        until(
            || (self.lines("is serving").len(), self.switches()),
            |seen| seen.0 >= wanted.0 && seen.1 >= wanted.1,
        );
    }

    /// Sends SIGTERM, and sees that the host stops cleanly.
    #[track_caller]
    pub(crate) fn stop(&mut self) {
        self.signal(Signal::TERM);
        let host = self.host.as_mut().unwrap();
        let status = until(|| host.try_wait().unwrap(), Option::is_some).unwrap();
        self.host = None;
        assert!(status.success(), "{status}");
        assert_eq!(self.lines("work unfinished"), [Value::Null; 0]);
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut host) = self.host.take() {
            _ = host.kill();
            _ = host.wait();
        }
    }

    #[track_caller]
    pub(crate) fn restart(&mut self) {
        self.stop();
        self.start();
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.host.as_ref().unwrap()), signal).unwrap();
    }

    /// How much of each mapping of a plugin's machine code is resident.
    pub(crate) fn resident_code_kib(&self) -> Vec<usize> {
        let path = format!("/proc/{}/smaps", self.host.as_ref().unwrap().id());
        let smaps = fs::read_to_string(path).unwrap();
        let after_each = smaps.split("(deleted)\n").skip(1);
        let resident = |rest: &str| {
            let mut words = rest.split_whitespace().skip_while(|word| *word != "Rss:");
            words.nth(1).unwrap().parse().unwrap()
        };
        after_each.map(resident).collect()
    }

    pub(crate) fn usage(&self) -> Usage {
        let dir = format!("/proc/{}", self.host.as_ref().unwrap().id());
        let status = fs::read_to_string(format!("{dir}/status")).unwrap();
        let kib = |key| {
            status
                .lines()
                .find_map(|line| {
                    line.strip_prefix(key)?
                        .split_whitespace()
                        .next()?
                        .parse()
                        .ok()
                })
                .unwrap()
        };
        Usage {
            memory_kib: kib("RssAnon:"),
            peak_kib: kib("VmHWM:"),
            bytes_read: fs::read_to_string(format!("{dir}/io"))
                .unwrap()
                .split_whitespace()
                .nth(1)
                .unwrap()
                .parse()
                .unwrap(),
            mappings: fs::read_to_string(format!("{dir}/maps"))
                .unwrap()
                .lines()
                .count(),
            descriptors: fs::read_dir(format!("{dir}/fd")).unwrap().count(),
        }
    }
}
