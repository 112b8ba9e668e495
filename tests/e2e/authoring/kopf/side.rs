//! `tests/kopf/operator.py` on resources of its own, run by kopf or by kopje.

use crate::support::*;
use kopje_control_plane::{ControlPlane, Process};
use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;
use tempfile::TempDir;

/// Each side has `things` in a group of its own, which would make that name ambiguous for other tests.
static PLANE: LazyLock<ControlPlane> = LazyLock::new(own_plane);

static CERTIFICATES: LazyLock<TempDir> = LazyLock::new(certificates);

/// Compiles it once, which the tests' hosts would otherwise all do at the same time.
static PLUGIN: LazyLock<PathBuf> = LazyLock::new(|| {
    let plugin = built("fixtures/kopf/tour.wasm");
    let dir = TempDir::new().unwrap();
    std::os::unix::fs::symlink(&plugin, dir.path().join("tour.wasm")).unwrap();
    fs::write(dir.path().join("tour.yaml"), "env: {GROUP: a.test}").unwrap();
    let mut check = kopje(dir.path(), "check tour.wasm");
    check.output().unwrap();
    plugin
});

pub(super) struct Side {
    pub(super) t: Test,
    pub(super) group: String,
    pub(super) things: String,
    pub(super) sources: String,
    /// `annotations` or `status`.
    state: &'static str,
    kopf: Option<Process>,
    kopf_port: u16,
    kopf_runs: usize,
}

impl Side {
    pub(super) fn new(state: &'static str) -> Self {
        let group = format!("{}.test", unique("tour"));
        let mut t = Test::on(&PLANE);
        t.flags.extend(
            [
                "--webhook-port=127.0.0.1:0",
                "--webhook-url=https://127.0.0.1",
            ]
            .map(Into::into),
        );
        t.flags.push(format!("--{HEALTH}=127.0.0.1:0"));
        let [things, sources] = ["things", "sources"].map(|plural| {
            let name = format!("{plural}.{group}");
            let mut definition = crd(&name);
            if plural == "things" {
                definition["spec"]["names"]["categories"] = json!(["tours"]);
            }
            t.send("POST", crd_path("").trim_end_matches('/'), definition);
            until(|| t.exists(&t.path(&name, "")), |is_served| *is_served);
            name
        });
        Self {
            t,
            group,
            things,
            sources,
            state,
            kopf: None,
            kopf_port: spare_port(),
            kopf_runs: 0,
        }
    }

    pub(super) fn start_kopf(&mut self) {
        let t = &self.t;
        self.kopf_runs += 1;
        let log = t.dir.join(format!("kopf-{}.log", self.kopf_runs));
        self.kopf = Some(
            Process::start_with(&built("python/bin/kopf"), &log, |command| {
                command
                    .env_clear()
                    .env("KUBECONFIG", t.dir.join("direct"))
                    .envs([
                        ("GROUP", &*self.group),
                        ("STATE", self.state),
                        ("PYTHONDONTWRITEBYTECODE", "1"),
                    ])
                    .env("TLS", CERTIFICATES.path())
                    .args([
                        "run",
                        "--standalone",
                        "--verbose",
                        "--namespace",
                        &t.namespace,
                    ])
                    .arg(format!(
                        "--liveness=http://127.0.0.1:{}/healthz",
                        self.kopf_port
                    ))
                    .arg(root().join("tests/kopf/operator.py"));
                let plane = &*PLANE;
                plane
                    .write_kubeconfig(
                        &t.dir.join("direct"),
                        &plane.server(),
                        plane.token(),
                        &t.namespace,
                    )
                    .unwrap();
            })
            .unwrap(),
        );
        for name in [&self.things, &self.sources] {
            let started = format!(
                "Starting the watch-stream for {}",
                name.replacen('.', ".v1.", 1)
            );
            until(
                || fs::read_to_string(&log).unwrap(),
                |text| text.contains(&started),
            );
        }
    }

    /// It is killed, so its webhooks stay.
    pub(super) fn stop_kopf(&mut self) {
        self.kopf = None;
        for kind in ["validating", "mutating"] {
            let path = format!(
                "/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{}",
                self.group
            );
            self.t.try_send("DELETE", &path, Value::Null);
        }
    }

    /// Gives the service account `operator` these cluster-wide rights, beside all in its namespace.
    pub(super) fn grant(&self, resources: &[&str]) {
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        let subject =
            json!({"kind": "ServiceAccount", "name": "operator", "namespace": self.t.namespace});
        let own = format!("{rbac}/namespaces/{}/", self.t.namespace);
        for (base, kind, resources) in [
            (own, "Role", &["*"][..]),
            (format!("{rbac}/cluster"), "ClusterRole", resources),
        ] {
            let metadata = json!({"name": unique("operator")});
            let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["*"]});
            self.t.send(
                "POST",
                &format!("{base}roles"),
                json!({"metadata": metadata, "rules": [rule]}),
            );
            let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": metadata["name"]});
            let binding = json!({"metadata": metadata, "subjects": [subject], "roleRef": role});
            self.t.send("POST", &format!("{base}rolebindings"), binding);
        }
    }

    pub(super) fn put_plugin(&self) {
        let settings = json!({"env": {"GROUP": self.group, "STATE": self.state}, "serviceAccount": "operator"});
        self.t.put("tour.yaml", settings.to_string());
        _ = std::os::unix::fs::symlink(&*PLUGIN, self.t.file("tour.wasm"));
    }

    /// As the account that kopf would need.
    pub(super) fn start_kopje(&mut self) {
        self.grant(&[
            "validatingwebhookconfigurations",
            "mutatingwebhookconfigurations",
        ]);
        self.put_plugin();
        let before = self.t.lines("watching *.").len();
        self.t.start();
        self.t.await_lines("watching *.", before + 1);
    }

    pub(super) fn is_kopf(&self) -> bool {
        self.kopf.is_some()
    }

    /// What the probe `started` shows.
    pub(super) fn probe(&self) -> Value {
        let text = if self.is_kopf() {
            let answer = web_client()
                .get(format!("http://127.0.0.1:{}/healthz", self.kopf_port))
                .call();
            answer.unwrap().into_body().read_to_string().unwrap()
        } else {
            self.t.fetch(HEALTH, "/healthz/plugins/tour").1
        };
        serde_json::from_str(&text).unwrap_or(text.into())
    }

    /// Without what differs between two sides by chance.
    pub(super) fn alike(&self, value: &Value) -> Value {
        let text = value
            .to_string()
            .replace(&self.group, "GROUP")
            .replace(&self.t.namespace, "NAMESPACE");
        let mut parts = text.split(r#""uid":""#);
        let first = parts.next().unwrap().to_owned();
        let text = parts.fold(first, |text, part| {
            text + r#""uid":""# + &part[part.find('"').unwrap()..]
        });
        serde_json::from_str(&text).unwrap()
    }

    /// Each is the object's name, what was called, and what that saw. Those under kopf come first.
    pub(super) fn all_calls(&self) -> Vec<Value> {
        let of_kopf = (1..=self.kopf_runs)
            .map(|run| fs::read_to_string(self.t.dir.join(format!("kopf-{run}.log"))).unwrap());
        let of_kopje = self
            .t
            .lines("CALL ")
            .into_iter()
            .map(|line| line["message"].as_str().unwrap().to_owned());
        let text = of_kopf.chain(of_kopje).collect::<Vec<_>>().join("\n");
        let calls = text
            .lines()
            .filter_map(|line| serde_json::from_str(line.split_once("CALL ")?.1).ok());
        calls.map(|call| self.alike(&call)).collect()
    }

    /// What was called for an object, in order.
    pub(super) fn calls(&self, name: &str) -> Vec<String> {
        let calls = self.all_calls().into_iter().filter(|call| call[0] == name);
        calls
            .map(|call| call[1].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub(super) fn await_calls(&self, name: &str, what: &str, count: usize) {
        until(
            || (name, what, self.calls(name)),
            |(.., calls)| calls.iter().filter(|call| *call == what).count() >= count,
        );
    }

    /// Waits until the operator has noted that it has handled the object's present `spec.step`.
    #[track_caller]
    pub(super) fn await_handled(&self, resource: &str, name: &str) {
        until(
            || self.t.get(resource, name),
            |object| {
                let step = &object["spec"]["step"];
                let annotations = &object["metadata"]["annotations"];
                if self.is_kopf() {
                    let base = annotations["tour.test/last-handled-configuration"]
                        .as_str()
                        .or(object["status"]["base"].as_str());
                    return base.is_some_and(|base| {
                        serde_json::from_str::<Value>(base).unwrap()["spec"]["step"] == *step
                    });
                }
                let record = record(object, "tour");
                let mut steps = record["inputs"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter_map(|(_, input)| input["spec"].get("step"));
                let mut entries = record["entries"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(_, entry)| entry);
                !record.is_null()
                    && steps.all(|handled| handled == step)
                    && entries.all(|entry| {
                        entry["pending"].is_null()
                            && (entry["created"] == true || entry["finalizer"] == true)
                    })
            },
        );
    }

    /// Makes a Thing for a case, without waiting.
    pub(super) fn add(&self, name: &str, case: &str, mut spec: Value) {
        spec["step"] = 0.into();
        self.t.create(
            &self.things,
            name,
            json!({"metadata": {"labels": {"case": case}}, "spec": spec}),
        );
    }

    #[track_caller]
    pub(super) fn create(&self, name: &str, case: &str, spec: Value) {
        self.add(name, case, spec);
        self.await_handled(&self.things, name);
    }

    /// Patches an object's spec and moves its step on, without waiting.
    pub(super) fn change(&self, resource: &str, name: &str, mut patch: Value) {
        let step = self.t.get(resource, name)["spec"]["step"].as_u64().unwrap();
        patch["spec"]["step"] = (step + 1).into();
        self.t.patch(resource, name, patch);
    }

    #[track_caller]
    pub(super) fn edit(&self, name: &str, changes: Value) {
        self.change(&self.things, name, spec(changes));
        self.await_handled(&self.things, name);
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        if std::thread::panicking() && self.is_kopf() {
            let log = fs::read_to_string(self.t.dir.join(format!("kopf-{}.log", self.kopf_runs)))
                .unwrap();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "kopf's log ends:\n{}",
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
        self.stop_kopf();
    }
}
