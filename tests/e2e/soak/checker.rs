//! Judges a run by what the API server holds and what the proxies saw.

use super::workload::GADGETS;
use super::{PLUGINS, Replicas};
use crate::support::*;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

const HANDLERS: [&str; 2] = ["audit", "billing"];
const SOURCES: [&str; 7] = [
    "widgets",
    "accounts",
    "podpolicies",
    "batches",
    "parents",
    "trackers",
    "sensors",
];

fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

fn account_of(entry: &Value) -> &str {
    text(entry, "/metadata/labels/examples.kopje.dev~1account")
}

/// Waits for as long as what is wrong keeps changing, and a while longer.
#[track_caller]
fn until_nothing_is_wrong(look: impl Fn() -> Vec<String>) {
    let mut wrong = look();
    while !wrong.is_empty() {
        wrong = until(
            || (std::thread::sleep(Duration::from_millis(500)), look()).1,
            |now| now.is_empty() || *now != wrong,
        );
    }
}

/// Each ledger entry's cause and new balance, by account and handler.
fn ledger(t: &Cluster) -> BTreeMap<(String, String), Vec<(String, String)>> {
    let mut ledger = BTreeMap::<_, Vec<_>>::new();
    for entry in t.list("configmaps", &t.namespace) {
        let of = |key: &str| text(&entry["data"], key).to_owned();
        ledger
            .entry((account_of(&entry).to_owned(), of("/handler")))
            .or_default()
            .push((of("/cause"), of("/new")));
    }
    ledger
}

/// No change is left unhandled.
pub(super) fn check_converged(t: &Cluster) {
    until_nothing_is_wrong(|| {
        let list = |resource| t.list(resource, &t.namespace);
        let mut wrong = Vec::new();
        let mut expect = |holds: bool, what: &str, object: &Value| {
            wrong.extend((!holds).then(|| format!("{what} {}", name(object))))
        };
        for resource in SOURCES {
            list(resource).iter().for_each(|o| {
                expect(
                    o["metadata"]["deletionTimestamp"].is_null(),
                    "terminating",
                    o,
                )
            });
        }
        list("widgets").iter().for_each(|widget| {
            expect(
                widget["status"]["echo"] == widget["spec"]["n"]
                    && widget["status"]["version"] != "broken",
                "widget",
                widget,
            )
        });

        let ledger = ledger(t);
        for (account, handler) in list("accounts")
            .iter()
            .flat_map(|account| HANDLERS.map(|handler| (account, handler)))
        {
            let entries = ledger
                .get(&(name(account).into(), handler.into()))
                .cloned()
                .unwrap_or_default();
            let balance = account["spec"]["balance"].to_string();
            let has = |wanted: &str| entries.iter().any(|(cause, _)| cause == wanted);
            expect(
                has("create") && !has("delete") && entries.iter().any(|(_, new)| *new == balance),
                handler,
                account,
            );
        }

        let pods = list("pods");
        let policies = list("podpolicies");
        for pod in &pods {
            let selecting = policies.iter().filter(|policy| {
                policy["spec"]["selector"]["matchLabels"]["team"]
                    == pod["metadata"]["labels"]["team"]
            });
            let keys = pod["metadata"]["annotations"]
                .as_object()
                .into_iter()
                .flat_map(|annotations| annotations.keys());
            let applied: BTreeSet<&str> = keys
                .filter_map(|key| key.strip_prefix("policy.examples.kopje.dev/"))
                .collect();
            expect(applied == selecting.map(name).collect(), "pod", pod);
        }
        for batch in list("batches") {
            let children = pods.iter().filter(|pod| {
                pod["metadata"]["ownerReferences"][0]["uid"] == batch["metadata"]["uid"]
            });
            expect(batch["spec"]["count"] == children.count(), "batch", &batch);
        }
        list("parents").iter().for_each(|parent| {
            expect(
                t.get("children", name(parent))["spec"] == parent["spec"],
                "parent",
                parent,
            )
        });
        let trackers = list("trackers");
        let tracking = trackers
            .iter()
            .find(|tracker| tracker["spec"]["resources"][0] == GADGETS)
            .map_or("", name);
        list(GADGETS).iter().for_each(|gadget| {
            expect(
                text(
                    gadget,
                    "/metadata/annotations/examples.kopje.dev~1tracked-by",
                ) == tracking,
                "gadget",
                gadget,
            )
        });
        wrong
    });
}

/// Deletes every source, and then every plugin. No cleanup is skipped, and no finalizer or watch is
/// left.
pub(super) fn check_emptied(replicas: &Replicas, deleted_accounts: &[String]) {
    let t = &replicas[0];
    let list = |resource| t.list(resource, &t.namespace);
    let accounts: Vec<String> = list("accounts")
        .iter()
        .map(|account| name(account).into())
        .chain(deleted_accounts.iter().cloned())
        .collect();
    SOURCES.iter().for_each(|resource| {
        list(resource)
            .iter()
            .for_each(|object| t.delete(resource, name(object)))
    });
    until_nothing_is_wrong(|| {
        let marked = ["pods", GADGETS]
            .into_iter()
            .flat_map(list)
            .filter(|object| {
                is_marked(object)
                    || object["metadata"]
                        .to_string()
                        .contains("examples.kopje.dev/")
            });
        SOURCES
            .into_iter()
            .chain(["children"])
            .flat_map(list)
            .chain(marked)
            .map(|object| {
                format!(
                    "{} {} {}",
                    object["kind"],
                    name(&object),
                    object["metadata"]["annotations"]
                )
            })
            .collect()
    });

    // An account that came and went while no replica led never had a finalizer, and has no entry.
    let ledger = ledger(t);
    let has = |account: &str, handler: &str, wanted: &str| {
        ledger
            .get(&(account.into(), handler.into()))
            .is_some_and(|all| all.iter().any(|(cause, _)| cause == wanted))
    };
    let handled: Vec<&String> = accounts
        .iter()
        .filter(|account| {
            HANDLERS
                .iter()
                .any(|handler| has(account, handler, "create"))
        })
        .collect();
    let skipped: Vec<_> = handled
        .iter()
        .filter(|account| {
            !HANDLERS
                .iter()
                .all(|handler| has(account, handler, "delete"))
        })
        .collect();
    assert!(
        skipped.is_empty() && !handled.is_empty(),
        "these accounts had no cleanup: {skipped:?}"
    );
    println!(
        "cleanups: {} of {} accounts were created and deleted, and the rest came and went unseen",
        handled.len(),
        accounts.len()
    );

    until_eq(
        || {
            replicas
                .each_ref()
                .map(|replica| replica.proxy.watches(GADGETS).len())
        },
        [0, 0],
    );
    for replica in replicas {
        PLUGINS.iter().for_each(|plugin| {
            std::fs::remove_file(replica.file(&format!("{plugin}.wasm"))).unwrap()
        });
    }
    until(
        || {
            replicas
                .iter()
                .flat_map(|replica| replica.proxy.watches(""))
                .collect::<Vec<_>>()
        },
        |open| open.iter().all(|path| path.ends_with("/leases")),
    );
}

/// The writes of both replicas, in the order in which they reached their proxies.
pub(super) struct Traffic(Vec<(usize, Request)>);

fn has_landed(request: &Request) -> bool {
    request.status.is_some_and(|status| status < 300)
}

impl Traffic {
    pub(super) fn of(replicas: &Replicas) -> Self {
        let all = replicas.iter().enumerate().flat_map(|(n, replica)| {
            replica
                .proxy
                .requests("", "")
                .into_iter()
                .map(move |request| (n, request))
        });
        let mut writes: Vec<_> = all
            .filter(|(_, request)| !["GET", "WATCH"].contains(&&*request.verb))
            .collect();
        writes.sort_by_key(|(_, request)| request.at);
        Self(writes)
    }

    /// Every write for a plugin, whether it landed or not, came from the replica that last acquired
    /// its Lease.
    pub(super) fn check_leaders(&self) {
        let mut leaders = BTreeMap::new();
        let mut terms = 0;
        let mut writes = 0;
        for (replica, request) in &self.0 {
            if let Some((_, plugin)) = request.path.split_once("fieldManager=kopje%2F") {
                assert_eq!(
                    leaders.get(plugin),
                    Some(replica),
                    "{request:?} is not from the leader"
                );
                writes += 1;
            } else if request.body.contains("acquireTime") && has_landed(request) {
                let lease: Value = serde_json::from_str(&request.body).unwrap();
                let plugin = name(&lease).strip_prefix("kopje-plugin-");
                terms += plugin
                    .map(|plugin| leaders.insert(plugin.to_owned(), *replica))
                    .iter()
                    .count();
            }
        }
        assert!(writes > 0 && terms > PLUGINS.len());
        println!(
            "leaders: each of {writes} writes came from the holder of its plugin's Lease, over \
             {terms} terms"
        );
    }

    /// A ledger entry is made again only if a fault came before the record of its call had landed.
    pub(super) fn check_repeats(&self, faults: &[Range<Instant>]) {
        /// A call's request may reach the proxy just after the fault that ends its host.
        const SLACK: Duration = Duration::from_secs(1);

        // By account: the entries made, and whether a record has said since that their handler
        // finished.
        let mut made = BTreeMap::<String, BTreeMap<[String; 3], (&Request, bool)>>::new();
        let mut entries = 0;
        let mut repeats = 0;
        for (_, request) in self
            .0
            .iter()
            .filter(|(_, request)| request.path.ends_with("kopje%2Fledger") && has_landed(request))
        {
            let body: Value = serde_json::from_str(&request.body).unwrap();
            if request.verb == "POST" {
                let of = |key: &str| text(&body["data"], key).to_owned();
                let change = [
                    of("/handler"),
                    of("/cause"),
                    if of("/cause") == "update" {
                        of("/new")
                    } else {
                        String::new()
                    },
                ];
                entries += 1;
                if let Some((earlier, is_recorded)) = made
                    .entry(account_of(&body).into())
                    .or_default()
                    .insert(change, (request, false))
                {
                    let had_fault = faults
                        .iter()
                        .any(|fault| fault.start < request.at && earlier.at < fault.end + SLACK);
                    assert!(had_fault && !is_recorded, "{request:?} repeats {earlier:?}");
                    repeats += 1;
                }
            } else if body["metadata"]["annotations"]
                .get("kopje.dev/ledger")
                .is_some()
            {
                let account = request
                    .path
                    .split('?')
                    .next()
                    .unwrap()
                    .rsplit('/')
                    .next()
                    .unwrap();
                let record = record(&body, "ledger");
                for ([handler, cause, _], (earlier, is_recorded)) in
                    made.entry(account.into()).or_default()
                {
                    let entry = &record["entries"][handler];
                    let is_finished = match cause.as_str() {
                        "create" => entry["created"] == true,
                        "delete" => entry["deleted"] == true || record.is_null(),
                        _ => entry["pending"].is_null(),
                    };
                    *is_recorded |= is_finished && earlier.is_answered;
                }
            }
        }
        assert!(entries > 0);
        println!(
            "repeats: {repeats} of {entries} ledger calls, each after a fault had cut the call \
             off from its record"
        );
    }
}

/// Compares the medians of the run's second and last quarters. The first is for warming up.
pub(super) fn check_levelled_off(usages: &[Usage]) {
    type Part = fn(&Usage) -> usize;
    let parts: [(&str, Part); 3] = [
        ("KiB of memory", |u| u.memory_kib),
        ("mappings", |u| u.mappings),
        ("descriptors", |u| u.descriptors),
    ];
    let mut has_grown = false;
    for (unit, part) in parts {
        let median = |quarter: &[Usage]| {
            let mut values: Vec<usize> = quarter.iter().map(part).collect();
            values.sort_unstable();
            values[values.len() / 2]
        };
        let medians: Vec<usize> = usages
            .chunks(usages.len().div_ceil(4))
            .map(median)
            .collect();
        println!("{unit}, by quarter: {medians:?}");
        has_grown |= medians[3] > medians[1] + (medians[1] / 10).max(8);
    }
    assert!(!has_grown, "what the host holds does not level off");
}
