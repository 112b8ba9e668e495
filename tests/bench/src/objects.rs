//! Widgets, and kinds like them: making and editing them, and seeing that their status is right.

use crate::{Bench, root};
use anyhow::{Context, Result, ensure};
use kopje_control_plane::{Api, read_manifests};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(120);
const WRITERS: usize = 4;

/// Each edit sets a number that no object has had.
static NUMBER: AtomicU64 = AtomicU64::new(1_000_000);

/// All objects of one kind, which are named `o0`, `o1` and so on.
pub(crate) struct Objects {
    api: Api,
    pub(crate) plural: String,
    pub(crate) kind: String,
    pub(crate) count: usize,
}

impl Bench {
    pub(crate) fn widgets(&self) -> Objects {
        Objects {
            api: self.api.clone(),
            plural: "widgets".into(),
            kind: "Widget".into(),
            count: 0,
        }
    }

    /// Installs a copy of the Widgets' CRD.
    pub(crate) fn new_kind(&self, singular: &str) -> Result<Objects> {
        let plural = format!("{singular}s");
        let kind = singular[..1].to_uppercase() + &singular[1..];
        let mut crd = read_manifests(&root().join("plugins/echo/crds.yaml"))?.remove(0);
        crd["metadata"]["name"] = format!("{plural}.examples.kopje.dev").into();
        crd["spec"]["names"] = json!({"plural": plural, "kind": kind});
        self.api.install_crd(&crd)?;
        Ok(Objects {
            api: self.api.clone(),
            plural,
            kind,
            count: 0,
        })
    }
}

impl Objects {
    fn path(&self) -> String {
        format!(
            "/apis/examples.kopje.dev/v1/namespaces/default/{}",
            self.plural
        )
    }

    /// Each has about 1 kB of spec, in twenty fields.
    pub(crate) fn grow_to(&mut self, count: usize) -> Result<()> {
        let first = self.count;
        let create = &|n: usize| {
            let data: Value = (0..20)
                .map(|key| (format!("key-{key:02}"), format!("{:040}", n * 20 + key)))
                .collect();
            let object = json!({"apiVersion": "examples.kopje.dev/v1", "kind": self.kind, "metadata": {"name": format!("o{n}")}, "spec": {"n": n, "data": data}});
            self.api
                .send("POST", &self.path(), Some(&object))?
                .ok()
                .map(drop)
        };
        std::thread::scope(|scope| {
            let share = |writer| {
                scope.spawn(move || {
                    (first..count)
                        .skip(writer)
                        .step_by(WRITERS)
                        .try_for_each(create)
                })
            };
            let writers: Vec<_> = (0..WRITERS).map(share).collect();
            writers
                .into_iter()
                .try_for_each(|writer| writer.join().expect("a writer panicked"))
        })?;
        self.count = count;
        Ok(())
    }

    pub(crate) fn clear(&mut self) -> Result<()> {
        // A large collection outlasts one request.
        while self.api.send("DELETE", &self.path(), None)?.code == 504 {}
        self.count = 0;
        ensure!(
            self.list()?.is_empty(),
            "the {} could not be deleted",
            self.plural
        );
        Ok(())
    }

    pub(crate) fn list(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(
            self.api.send("GET", &self.path(), None)?.ok()?["items"].take(),
        )?)
    }

    /// Fails unless every object's status is right.
    pub(crate) fn check(&self, version: &str) -> Result<()> {
        let is_right = |object: &&Value| {
            object["status"]["echo"] == object["spec"]["n"]
                && object["status"]["version"] == version
        };
        let right = self.list()?.iter().filter(is_right).count();
        ensure!(
            right == self.count,
            "only {right} of {} {} have the right status",
            self.count,
            self.plural
        );
        Ok(())
    }

    pub(crate) fn writes(&self) -> Result<f64> {
        writes(&self.api, &self.plural)
    }

    /// Watches from now on.
    pub(crate) fn observe(&self) -> Result<Observer<'_>> {
        #[derive(Deserialize)]
        struct Event {
            object: Sighting,
        }

        let version = self
            .api
            .send("GET", &format!("{}?limit=1", self.path()), None)?
            .ok()?["metadata"]["resourceVersion"]
            .take();
        let path = format!(
            "{}?watch=true&resourceVersion={}",
            self.path(),
            version.as_str().unwrap_or_default()
        );
        let (stream, (sender, sightings)) = (self.api.stream(&path)?, channel());
        std::thread::spawn(move || {
            let mut events = BufReader::new(stream)
                .lines()
                .map_while(|line| serde_json::from_str::<Event>(&line.ok()?).ok());
            events.try_for_each(|event| sender.send((event.object, Instant::now())).ok())
        });
        Ok(Observer {
            objects: self,
            sightings,
            right: HashSet::new(),
        })
    }
}

#[derive(Deserialize)]
struct Sighting {
    metadata: Named,
    spec: Number,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Number {
    n: u64,
}

#[derive(Deserialize)]
struct Status {
    echo: u64,
    version: String,
}

pub(crate) struct Observer<'a> {
    objects: &'a Objects,
    sightings: Receiver<(Sighting, Instant)>,
    /// The objects that have been written with the right number.
    right: HashSet<String>,
}

impl Observer<'_> {
    /// The next right number, and when it was seen.
    fn next(&mut self) -> Result<(u64, Instant)> {
        loop {
            let (object, at) = self
                .sightings
                .recv_timeout(PATIENCE)
                .context("no status has changed for two minutes")?;
            if object
                .status
                .is_some_and(|status| status.echo == object.spec.n)
            {
                self.right.insert(object.metadata.name);
                return Ok((object.spec.n, at));
            }
        }
    }

    /// The next object that is written, and the version in its status. None after a pause this long.
    pub(crate) fn next_version(&mut self, pause: Duration) -> Option<(String, String, Instant)> {
        let (object, at) = self.sightings.recv_timeout(pause).ok()?;
        Some((object.metadata.name, object.status?.version, at))
    }

    /// Returns when this many objects have been given the right number.
    pub(crate) fn await_handled(&mut self, count: usize) -> Result<()> {
        while self.right.len() < count {
            self.next()?;
        }
        Ok(())
    }

    /// Edits an object, and returns the milliseconds from sending that to seeing its status.
    pub(crate) fn edit(&mut self, position: usize) -> Result<f64> {
        let n = NUMBER.fetch_add(1, Ordering::Relaxed);
        let objects = self.objects;
        let sent = Instant::now();
        objects
            .api
            .send(
                "PATCH",
                &format!("{}/o{position}", objects.path()),
                Some(&json!({"spec": {"n": n}})),
            )?
            .ok()?;
        loop {
            if let Some((_, at)) = Some(self.next()?).filter(|(echo, _)| *echo == n) {
                return Ok((at - sent).as_secs_f64() * 1e3);
            }
        }
    }

    /// One after the other, with a pause between them.
    pub(crate) fn edit_many(&mut self, count: usize, pause: Duration) -> Result<Vec<f64>> {
        (0..count)
            .map(|n| (std::thread::sleep(pause), self.edit(n % self.objects.count)).1)
            .collect()
    }
}

/// The writes that the API server has counted on a resource, by anyone.
pub(crate) fn writes(api: &Api, plural: &str) -> Result<f64> {
    requests(api, plural, &["PATCH", "PUT", "APPLY"])
}

/// The same for these verbs.
pub(crate) fn requests(api: &Api, plural: &str, verbs: &[&str]) -> Result<f64> {
    let metrics = api.send("GET", "/metrics", None)?.ok()?;
    let resource = format!("resource=\"{plural}\"");
    let series =
        metrics.as_str().unwrap_or_default().lines().filter(|line| {
            line.starts_with("apiserver_request_total{") && line.contains(&resource)
        });
    let writes = series.filter(|line| {
        verbs
            .iter()
            .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
    });
    Ok(writes
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum())
}
