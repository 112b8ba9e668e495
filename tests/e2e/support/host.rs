//! One test's namespace, plugin directory and host.

use super::cluster::shared_plane;
use super::proxy::Proxy;
use super::{Cluster, built, example, unique, until};
use kopje_control_plane::ControlPlane;

use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Duration;

/// How long nothing must happen before a test takes it that nothing more will.
const QUIET: Duration = Duration::from_millis(700);

pub(crate) struct Test {
    cluster: Cluster,
    pub(crate) proxy: Proxy,
    pub(crate) dir: PathBuf,
    /// Of `kopje run`, beside the directories. At first they name the test's namespace.
    pub(crate) flags: Vec<String>,
    pub(crate) rust_log: &'static str,
    pub(crate) variables: Vec<(&'static str, String)>,
    /// Shell commands to run before the host, each with its `;`.
    pub(crate) prelude: &'static str,
    pub(super) host: Option<Child>,
}

impl std::ops::Deref for Test {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Test {
    /// With a host that is not started yet, and that will reach the shared control plane through
    /// the proxy.
    pub(crate) fn new() -> Self {
        Self::on(shared_plane())
    }

    pub(crate) fn on(plane: &ControlPlane) -> Self {
        Self::sharing(plane, Cluster::new(plane))
    }

    /// For a control plane of the test's own, on which it makes that namespace itself.
    pub(crate) fn in_namespace(plane: &ControlPlane, namespace: &str) -> Self {
        let mut cluster = Cluster::new(plane);
        cluster.namespace = namespace.into();
        Self::sharing(plane, cluster)
    }

    /// Another host with the same namespace and flags, and its own directories and proxy.
    pub(crate) fn replica(&self, plane: &ControlPlane) -> Self {
        let mut replica = Self::sharing(plane, self.cluster.clone());
        replica.flags.clone_from(&self.flags);
        replica
    }

    fn sharing(plane: &ControlPlane, cluster: Cluster) -> Self {
        let dir = plane.dir().join(unique("host"));
        let compiled = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiled");
        [&dir.join("plugins"), &dir.join("state"), &compiled]
            .iter()
            .for_each(|dir| fs::create_dir_all(dir).unwrap());
        std::os::unix::fs::symlink(compiled, dir.join("state/compiled")).unwrap();
        let flags = vec![
            format!("--namespace={}", cluster.namespace),
            "--log-format=json".into(),
        ];
        let test = Self {
            proxy: Proxy::start(cluster.api.clone()),
            cluster,
            dir,
            flags,
            rust_log: "info",
            variables: Vec::new(),
            prelude: "",
            host: None,
        };
        plane
            .write_kubeconfig(
                &test.kubeconfig(),
                &test.proxy.address(),
                plane.token(),
                &test.namespace,
            )
            .unwrap();
        test
    }

    /// A running host with no plugin.
    pub(crate) fn started() -> Self {
        let mut test = Self::new();
        test.start();
        test
    }

    /// A running host with one puppet, named `puppet`.
    pub(crate) fn with_handlers(handlers: Value) -> Self {
        let mut test = Self::new();
        test.load(json!({ "handlers": handlers }));
        test.start();
        test
    }

    /// A running host with one example.
    pub(crate) fn with_example(name: &str) -> Self {
        let mut test = Self::new();
        test.load_example(name, name);
        test.start();
        test
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    pub(crate) fn edit_kubeconfig(&self, pointer: &str, value: impl Into<Value>) {
        let mut config: Value =
            serde_json::from_slice(&fs::read(self.kubeconfig()).unwrap()).unwrap();
        *config.pointer_mut(pointer).unwrap() = value.into();
        fs::write(self.kubeconfig(), config.to_string()).unwrap();
    }

    pub(crate) fn bypass_proxy(&self) {
        self.edit_kubeconfig("/clusters/0/cluster/server", self.api.server());
    }

    pub(crate) fn run_as(&self, account: &str) {
        self.edit_kubeconfig("/users/0/user/token", self.new_account(account));
    }

    /// Has the host read its token from a file, as in a pod, and puts this one there.
    pub(crate) fn set_token_file(&self, token: &str) {
        let file = self.dir.join("token");
        fs::write(self.dir.join("staged-token"), token).unwrap();
        fs::rename(self.dir.join("staged-token"), &file).unwrap();
        self.edit_kubeconfig("/users/0/user", json!({ "tokenFile": file }));
    }

    /// Loads a puppet whose `startup` takes these actions, and returns the answer or the error of
    /// each.
    #[track_caller]
    pub(crate) fn answers(&self, mut settings: Value, actions: Value) -> Vec<Value> {
        let before = self.notes("ask").len();
        let count = actions.as_array().unwrap().len();
        settings["config"]["handlers"] =
            json!({"id": "ask", "on": "startup", "do": super::noting(actions)});
        self.load_puppet("asker", settings);
        self.await_notes("ask", before + count).split_off(before)
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.dir.join("plugins").join(name)
    }

    /// Replaces a file of the plugin directory in one step.
    pub(crate) fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.dir.join("staged"), content).unwrap();
        fs::rename(self.dir.join("staged"), self.file(name)).unwrap();
    }

    pub(crate) fn switches(&self) -> usize {
        let log = self.log_text();
        log.matches(r#""message":"loaded""#).count()
            + log.matches(r#""message":"swapped from"#).count()
    }

    /// Makes a change, and waits for a running host to load or swap something.
    #[track_caller]
    pub(crate) fn switch(&self, change: impl FnOnce()) {
        let before = self.switches();
        change();
        until(
            || self.switches(),
            |after| *after > before || self.host.is_none(),
        );
    }

    /// Loads or swaps the puppet named `puppet`.
    #[track_caller]
    pub(crate) fn load(&self, config: Value) {
        self.load_puppet("puppet", json!({ "config": config }));
    }

    #[track_caller]
    pub(crate) fn load_puppet(&self, name: &str, settings: Value) {
        self.switch(|| self.put_puppet(name, settings));
    }

    pub(crate) fn put_puppet(&self, name: &str, mut settings: Value) {
        settings["name"] = name.into();
        self.put(&format!("{name}.yaml"), settings.to_string());
        if !self.file(&format!("{name}.wasm")).exists() {
            self.put(
                &format!("{name}.wasm"),
                fs::read(built("fixtures/puppet.wasm")).unwrap(),
            );
        }
    }

    /// Another name keeps apart the records of hosts that watch the whole cluster.
    #[track_caller]
    pub(crate) fn load_example(&self, build: &str, name: &str) {
        let settings =
            fs::read_to_string(built("plugins").join(format!("{build}.yaml"))).unwrap_or_default();
        let settings = if name == build {
            settings
        } else {
            format!("{settings}name: {name}\n")
        };
        self.switch(|| {
            if !settings.is_empty() {
                self.put(&format!("{name}.yaml"), settings);
            }
            self.put(&format!("{name}.wasm"), example(build));
        });
    }

    /// Swaps a plugin for itself, by a comment in its YAML.
    #[track_caller]
    pub(crate) fn swap_again(&self, name: &str) {
        let settings = fs::read_to_string(self.file(&format!("{name}.yaml"))).unwrap_or_default();
        self.switch(|| self.put(&format!("{name}.yaml"), settings + "\n# again\n"));
    }

    #[track_caller]
    pub(crate) fn unload(&self, name: &str) {
        let unloads = || {
            self.lines("unloaded")
                .iter()
                .filter(|line| line["plugin"] == name)
                .count()
        };
        let before = unloads();
        fs::remove_file(self.file(&format!("{name}.wasm"))).unwrap();
        _ = fs::remove_file(self.file(&format!("{name}.yaml")));
        until(unloads, |after| *after > before);
    }

    /// Waits until the host has neither logged nor sent anything for a while, before a test checks
    /// that something has not happened.
    #[track_caller]
    pub(crate) fn settle(&self) {
        let activity = || {
            (
                self.log_text().len(),
                self.proxy
                    .requests("", "")
                    .iter()
                    .filter(|request| !request.path.contains("/leases"))
                    .count(),
            )
        };
        let is_quiet = || {
            let before = activity();
            std::thread::sleep(QUIET);
            activity() == before
        };
        until(is_quiet, |quiet| *quiet);
    }

    /// How many patches of a resource the host sends because of a change.
    #[track_caller]
    pub(crate) fn writes_for(&self, resource: &str, change: impl FnOnce()) -> usize {
        self.settle();
        let before = self.proxy.requests("PATCH", resource).len();
        change();
        self.settle();
        self.proxy.requests("PATCH", resource).len() - before
    }
}

impl Drop for Test {
    fn drop(&mut self) {
        let has_died = self
            .host
            .as_mut()
            .is_some_and(|host| host.try_wait().is_ok_and(|status| status.is_some()));
        self.kill();
        if std::thread::panicking() || has_died {
            let log = self.log_text();
            let lines: Vec<&str> = log
                .lines()
                .map(|line| &line[..line.floor_char_boundary(700)])
                .collect();
            eprintln!(
                "The host's log ends:\n{}",
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
            assert!(std::thread::panicking(), "the host has died");
        }
    }
}
