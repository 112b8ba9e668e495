//! Carries out the engine's effects, and wakes it on time.

use crate::host_io::HostIo;
use jiff::Timestamp;
use kopje_cluster::WatchSink;
use kopje_engine::{Effect, Engine, Object, WatchEvent, WatchId};
use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep};

/// The engine's times are wall-clock ones, and that clock may jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

struct Sink {
    engine: Engine,
    io: Arc<HostIo>,
    id: WatchId,
}

impl WatchSink for Sink {
    fn observe(&self, event: WatchEvent) -> Vec<Arc<Object>> {
        self.engine.observe(self.id, event)
    }

    fn suspect_discovery(&self) {
        drop(self.io.rediscovery.ask());
    }
}

/// Ends only if a task panics: a host that has lost a watch or a pass must not look healthy.
pub(crate) async fn drive(engine: Engine, io: Arc<HostIo>) -> JoinError {
    let mut tasks = JoinSet::new();
    let mut watches = HashMap::new();
    let mut outages = io.client.outages();
    // Moving a timer later costs less than making another.
    let mut timer = pin!(sleep(LONGEST_SLEEP));
    loop {
        let (effects, next) = engine.poll();
        io.note_heartbeat();
        for effect in effects {
            match effect {
                Effect::Run(future) => drop(tasks.spawn(future)),
                Effect::OpenWatch(id, key) => {
                    tracing::debug!("opening a watch on {key}");
                    let sink = Sink {
                        engine: engine.clone(),
                        io: io.clone(),
                        id,
                    };
                    watches.insert(
                        id,
                        (
                            tasks.spawn(kopje_cluster::watch(io.client.clone(), key.clone(), sink)),
                            key,
                        ),
                    );
                }
                Effect::CloseWatch(id) => {
                    if let Some((task, key)) = watches.remove(&id) {
                        tracing::debug!("closing the watch on {key}");
                        task.abort();
                    }
                }
            }
        }
        let wait = next.map_or(LONGEST_SLEEP, |next| {
            next.duration_since(Timestamp::now())
                .try_into()
                .unwrap_or_default()
        });
        timer
            .as_mut()
            .reset(Instant::now() + wait.min(LONGEST_SLEEP));
        tokio::select! {
            () = io.wakeup.notified() => {}
            () = &mut timer => {}
            Ok(()) = outages.changed() => engine.end_outage(),
            error = next_panic(&mut tasks) => return error,
        }
    }
}

async fn next_panic(tasks: &mut JoinSet<()>) -> JoinError {
    loop {
        match tasks.join_next().await {
            Some(Err(error)) if error.is_panic() => return error,
            Some(_) => {}
            None => std::future::pending().await,
        }
    }
}
