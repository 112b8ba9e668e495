//! The engine alone, on one thread, with a handler that does nothing: what ten times as much of
//! each thing costs, how long one step holds the engine's lock, and a million objects.

use crate::Bench;
use crate::contender::own_memory;
use crate::nowhere::Nowhere;
use crate::report::{Report, median_of};
use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use kopje_engine::{
    Catalog, Declaration, Effect, Engine, HandlerSpec, Object, PluginSettings, Quotas, Resource,
    Role, RolloutOrder, Settings, Share, Started, StopReason, SubscriptionSpec, Version,
    WatchEvent, WatchId, WatchKey,
};
use serde_json::json;
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

const PAGE: usize = 500;

/// Objects are spread evenly over namespaces, plugins and subscriptions, and children over objects.
#[derive(Clone, Copy)]
struct Size {
    objects: usize,
    subscriptions: usize,
    namespaces: usize,
    children: usize,
    plugins: usize,
}

const BASE: Size = Size {
    objects: 2000,
    subscriptions: 1,
    namespaces: 1,
    children: 0,
    plugins: 1,
};

struct Run {
    engine: Engine,
    size: Size,
    watches: Vec<(WatchId, WatchKey)>,
    revision: usize,
    /// In the engine, its passes included.
    spent: Duration,
    /// By the kind of step.
    longest: BTreeMap<&'static str, Duration>,
}

impl Run {
    fn step<T>(&mut self, kind: &'static str, step: impl FnOnce(&Engine) -> T) -> T {
        let began = Instant::now();
        let result = step(&self.engine);
        let longest = self.longest.entry(kind).or_default();
        *longest = began.elapsed().max(*longest);
        self.spent += began.elapsed();
        result
    }

    fn come_to_rest(&mut self, kind: &'static str) -> Result<()> {
        loop {
            let (effects, next) = self.step(kind, Engine::poll);
            if effects.is_empty() && next.is_none_or(|next| next > jiff::Timestamp::now()) {
                return Ok(());
            }
            for effect in effects {
                match effect {
                    Effect::Run(pass) => self
                        .step(kind, |_| pass.now_or_never())
                        .context("a pass has waited")?,
                    Effect::OpenWatch(id, key) => self.watches.push((id, key)),
                    Effect::CloseWatch(_) => {}
                }
            }
        }
    }

    fn start_version(&self, plugin: usize, build: &str) -> Result<Started> {
        let Size {
            subscriptions,
            namespaces,
            children,
            ..
        } = self.size;
        let handler = HandlerSpec {
            id: "h".into(),
            triggers: vec!["reconcile".into()],
            resources: vec!["configmaps".into()],
            owns: Vec::from_iter((children > 0).then(|| "pods".into())),
            ..HandlerSpec::default()
        };
        let subscription = |n: usize| SubscriptionSpec {
            handler: "h".into(),
            labels: vec![format!("group=g{}", plugin * subscriptions + n).into()],
            namespaces: (0..namespaces).map(|n| format!("n{n}")).collect(),
            ..SubscriptionSpec::default()
        };
        let subscriptions = (0..subscriptions)
            .map(|n| (n.to_string(), subscription(n)))
            .collect();
        let declaration = Declaration {
            name: format!("p{plugin}"),
            handlers: vec![handler],
            subscriptions,
            ..Declaration::default()
        };
        let settings = PluginSettings {
            quotas: Quotas {
                watches: usize::MAX,
                ..Quotas::default()
            },
            ..PluginSettings::default()
        };
        let version = Version::check(&declaration, settings, build, Arc::new(Nowhere))?;
        let started = self.engine.start(&version, Role::Sole).now_or_never();
        Ok(started.context("it has no startup")??)
    }

    fn load(&mut self, build: &str) -> Result<()> {
        for plugin in 0..self.size.plugins {
            let started = self.start_version(plugin, build)?;
            self.step("a swap", |engine| engine.activate(started));
            self.come_to_rest("a swap")?;
        }
        Ok(())
    }

    /// Gives most of the first plugin's objects to a canary, asks how that fares, and ends it.
    fn roll_out(&mut self) -> Result<()> {
        const KIND: &str = "a rollout";
        let started = self.start_version(0, "canary")?;
        let order = RolloutOrder {
            role: Role::Sole,
            shares: vec![Share::percent(90)],
        };
        self.step(KIND, |engine| engine.begin_canary(started));
        self.step(KIND, |engine| engine.order_rollout("p0", Some(order)));
        self.come_to_rest(KIND)?;
        let engine = self.engine.clone();
        let mut report = pin!(engine.rollout_report("p0"));
        while self
            .step(KIND, |_| report.as_mut().now_or_never())
            .is_none()
        {}
        self.step(KIND, |engine| engine.end_canary("p0"))
            .context("the canary did not run")?;
        self.come_to_rest(KIND)
    }

    /// The numbers of the objects that a watch shows.
    fn numbers(&self, key: &WatchKey) -> Vec<usize> {
        match key.namespace.strip_prefix('n').and_then(|n| n.parse().ok()) {
            Some(first) => (first..self.size.objects)
                .step_by(self.size.namespaces)
                .collect(),
            None => (0..self.size.objects * self.size.children).collect(),
        }
    }

    /// About 1 kB, and different each time.
    fn object(&mut self, key: &WatchKey, n: usize) -> Result<Object> {
        let Size {
            objects,
            subscriptions,
            namespaces,
            plugins,
            ..
        } = self.size;
        self.revision += 1;
        let uid = |n: usize| format!("{n:08}-0000-4000-8000-000000000000");
        let mut metadata = json!({
            "name": format!("o{n}"), "namespace": format!("n{}", n % objects % namespaces), "uid": uid(n),
            "resourceVersion": self.revision.to_string(), "labels": {"group": format!("g{}", n % (subscriptions * plugins))},
        });
        if key.view.resource.plural == "pods" {
            metadata["uid"] = uid(objects + n).into();
            metadata["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": format!("o{}", n % objects), "uid": uid(n % objects)}]);
        }
        let text =
            json!({"metadata": metadata, "data": {"text": format!("{:0800}", self.revision)}})
                .to_string();
        Ok(self.step("a list", |_| Object::parse(&text, &key.view))?)
    }

    fn list(&mut self) -> Result<()> {
        for (id, key) in self.watches.clone() {
            self.step("a list", |engine| {
                engine.observe(id, WatchEvent::ListStarted)
            });
            for numbers in self.numbers(&key).chunks(PAGE) {
                let page = numbers
                    .iter()
                    .map(|n| self.object(&key, *n))
                    .collect::<Result<_>>()?;
                let event = WatchEvent::Listed(page, self.revision.to_string());
                self.step("a list", |engine| engine.observe(id, event));
                self.come_to_rest("a list")?;
            }
            self.step("a list", |engine| {
                engine.observe(id, WatchEvent::ListFinished)
            });
            self.come_to_rest("a list")?;
        }
        Ok(())
    }

    /// Unloads the plugins, which closes their watches.
    fn unload(&mut self) -> Result<()> {
        for plugin in 0..self.size.plugins {
            let name = format!("p{plugin}");
            self.step("an unload", |engine| {
                engine.deactivate(&name, StopReason::Unload)
            });
            self.come_to_rest("an unload")?;
        }
        Ok(())
    }

    /// Edits each object once, and returns the microseconds that one took.
    fn edit(&mut self) -> Result<f64> {
        let (spent, revision) = (self.spent, self.revision);
        for (id, key) in self.watches.clone() {
            for n in self.numbers(&key).into_iter().take(self.size.objects) {
                let event = WatchEvent::Changed(self.object(&key, n)?);
                self.step("an event", |engine| engine.observe(id, event));
                self.come_to_rest("an event")?;
            }
        }
        Ok((self.spent - spent).as_secs_f64() * 1e6 / (self.revision - revision) as f64)
    }

    fn start(size: Size) -> Result<Self> {
        let engine = Engine::new(
            Settings {
                cache_limit: None,
                ..Settings::default()
            },
            Arc::new(Nowhere),
        );
        let resource = |(plural, kind)| {
            Arc::new(Resource {
                watchable: true,
                ..Arc::unwrap_or_clone(Resource::built_in("", plural, kind))
            })
        };
        engine.set_catalog(Catalog(
            [("configmaps", "ConfigMap"), ("pods", "Pod")]
                .map(resource)
                .into(),
        ));
        let mut run = Self {
            engine,
            size,
            watches: Vec::new(),
            revision: 0,
            spent: Duration::ZERO,
            longest: BTreeMap::new(),
        };
        run.load("first")?;
        run.watches
            .sort_by_key(|(_, key)| key.view.resource.plural != "pods");
        run.list()?;
        let plugins = run
            .step("a scrape", |engine| engine.overview(false))
            .plugins;
        ensure!(
            plugins.iter().map(|plugin| plugin.objects).sum::<usize>() == size.objects,
            "not every object was matched"
        );
        Ok(run)
    }
}

/// Microseconds for each object and child, and the longest step of each kind in milliseconds.
fn cost(size: Size) -> Result<(f64, BTreeMap<&'static str, Duration>)> {
    let mut run = Run::start(size)?;
    run.edit()?;
    run.load("second")?;
    let cost = run.spent.as_secs_f64() * 1e6 / (size.objects * (1 + size.children)) as f64;
    run.list()?;
    run.roll_out()?;
    run.unload()?;
    Ok((cost, run.longest))
}

pub(crate) fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    type Scale = fn(usize) -> Size;
    let things: [(&str, usize, Scale); 6] = [
        ("objects", 2000, |objects| Size { objects, ..BASE }),
        ("subscriptions", 100, |subscriptions| Size {
            subscriptions,
            ..BASE
        }),
        ("namespaces", 50, |namespaces| Size { namespaces, ..BASE }),
        ("children of each object", 3, |children| Size {
            children,
            ..BASE
        }),
        // The same objects bear the cost of ten times the loads and swaps.
        ("plugins", 100, |plugins| Size { plugins, ..BASE }),
        ("plugins of 20 objects each", 100, |plugins| Size {
            plugins,
            objects: 20 * plugins,
            ..BASE
        }),
    ];
    report.section("Growth");
    for (thing, few, scale) in things {
        let mut slowest = "";
        let [ratio, longest] = median_of(3 * bench.options.rounds, |_| {
            let (before, (after, steps)) = (cost(scale(few))?.0, cost(scale(10 * few))?);
            let longest;
            (slowest, longest) = steps
                .into_iter()
                .max_by_key(|(_, time)| *time)
                .unwrap_or_default();
            Ok([after / before, longest.as_secs_f64() * 1e3])
        })?;
        report.at_most(
            &format!("The cost of an object with {} {thing}, to {few}", 10 * few),
            ratio,
            "×",
            1.2,
        );
        report.at_most(
            &format!("The longest step there, in {slowest}"),
            longest,
            " ms",
            10.0,
        );
    }

    let before = own_memory()?;
    let mut run = Run::start(Size {
        objects: 1_000_000,
        ..BASE
    })?;
    report.section("A million objects of 1 kB");
    report.figure("Memory", own_memory()? - before, " MiB");
    report.figure("Events a second, each with its call", 1e6 / run.edit()?, "");
    run.load("second")?;
    run.roll_out()?;
    run.unload()?;
    for (kind, longest) in run.longest {
        report.figure(
            &format!("The longest step in {kind}"),
            longest.as_secs_f64() * 1e3,
            " ms",
        );
    }
    Ok(())
}
