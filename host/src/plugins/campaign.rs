//! Under `--leader-elect`, takes a seated plugin from standby to leader and back, term after term.

use super::Plugins;
use crate::election::Election;
use kopje_engine::Backoff;
use std::sync::Arc;
use std::time::Duration;

const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };

pub(super) async fn campaign(plugins: Arc<Plugins>, election: Arc<Election>, name: String) {
    let (seat, mut failures) = (plugins.seats.of(&name), 0_u32);
    while let Some(term) = election.win(&name).await {
        let ending = term.ending();
        let led = seat.lock().await.lead(&plugins, term).await;
        match led {
            Ok(()) => {
                failures = 0;
                ending.await;
                let handing_over = seat.lock().await.stand_by(&plugins);
                handing_over.await;
            }
            Err(why) => {
                failures += 1;
                if failures.is_power_of_two() {
                    tracing::error!(plugin = %name, "it cannot start as the leader, and is left to other replicas for a while: {why}");
                }
                election.pause(&name);
                tokio::time::sleep(RETRY.delay(failures, fastrand::f64())).await;
            }
        }
    }
}
