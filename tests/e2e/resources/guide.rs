//! The commands of `docs/tenants.md`, with this test in the kubelet's place.

use crate::chart::start_pod;
use crate::support::*;
use kopje_control_plane::Binaries;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

#[test]
fn the_guide_works_from_helm_install_to_removal() {
    let plane = own_plane();
    let registry = Registry::start(false);
    let mut t = Test::in_namespace(&plane, "kopje");
    let [work, bin] = ["work", "bin"].map(|name| t.dir.join(name));
    fs::create_dir_all(work.join("target")).unwrap();
    fs::create_dir(&bin).unwrap();
    for (target, link) in [
        (root().join("deploy"), work.join("deploy")),
        (root().join("plugins"), work.join("plugins")),
        (built("plugins"), work.join("target/plugins")),
        (binary(), bin.join("kopje")),
        (built("tools/helm"), bin.join("helm")),
        (
            Binaries::find_or_install().unwrap().kubectl.unwrap(),
            bin.join("kubectl"),
        ),
    ] {
        symlink(target, link).unwrap();
    }
    let mut config: Value = serde_json::from_slice(&fs::read(plane.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = "alice".into();
    config["users"][0]["user"]["as-groups"] = json!(["shop-team"]);
    let tenants = t.dir.join("tenant");
    fs::write(&tenants, config.to_string()).unwrap();
    let home = t.dir.clone();
    let shell = |is_tenant: bool, script: &str| {
        let mut shell = Command::new("bash");
        shell
            .args([
                "-euo",
                "pipefail",
                "-c",
                &script.replace("registry.example.com", &registry.address),
            ])
            .current_dir(&work)
            .env("HOME", &home)
            .env_remove("XDG_CACHE_HOME")
            .env(
                "PATH",
                format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()),
            )
            .env(
                "KUBECONFIG",
                if is_tenant {
                    tenants.clone()
                } else {
                    plane.kubeconfig()
                },
            )
            .envs(
                [
                    "GIT_AUTHOR_NAME",
                    "GIT_AUTHOR_EMAIL",
                    "GIT_COMMITTER_NAME",
                    "GIT_COMMITTER_EMAIL",
                ]
                .map(|name| (name, "test")),
            );
        shell
    };

    let guide = fs::read_to_string(root().join("docs/tenants.md")).unwrap();
    let steps: Vec<&str> = guide
        .split("\n### ")
        .filter(|step| step.contains("```sh"))
        .collect();
    assert_eq!(steps.len(), 5);
    for step in steps {
        let blocks = step
            .split("```sh\n")
            .skip(1)
            .map(|block| block.split("```").next().unwrap());
        let said = shell(step.starts_with("Tenant"), &blocks.collect::<String>()).text();
        match step.lines().next().unwrap() {
            "Platform team: install kopje" => start_pod(&mut t, None),
            "Platform team: admit a tenant" => {
                // No controller counts a quota's objects here.
                t.delete("resourcequotas", "shop/plugins");
            }
            "Tenant: install web-app" => {
                assert_has(
                    &said,
                    &[
                        "READY",
                        "Running",
                        "shop/web-app  ",
                        "shop/web-app: handler",
                    ],
                );
                assert_has(
                    &shell(true, "kubectl explain plugin.spec.limits.memory").text(),
                    &["Of one call"],
                );
                assert_has(
                    &shell(false, "kopje status").text(),
                    &["shop/web-app", "with the plugins in"],
                );
                shell(false, "kubectl create rolebinding bob -n shop --clusterrole kopje.kopje:tenant --user bob").text();
                let rename = r#"kubectl patch plugin web-app -n shop --as bob --type merge -p '{"spec": {"serviceAccount": "other"}}'"#;
                shell(false, rename).says(1, "you may not impersonate the ServiceAccount other");
            }
            "Tenant: upgrade through Git" => assert_eq!(t.switches(), 2),
            _ => drop(t.await_line("unloaded")),
        }
    }
    until_eq(|| t.list("leases.coordination.k8s.io", "kopje").len(), 1);
    let footprints = t
        .list("configmaps", "kopje")
        .into_iter()
        .filter(|map| map.to_string().contains("kopje-footprint-"));
    assert_eq!(footprints.count(), 0);
    assert_eq!(t.errors(), [""; 0]);
}
