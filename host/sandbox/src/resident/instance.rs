//! One resident instance: the task that runs its guest, and the calls that it is given.

use crate::factory::Factory;
use crate::mailbox::{Mailbox, OWN_CALL};
use crate::v1::Instance;
use kopje_engine::{Call, InstanceCalls};
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

/// For a cancelled call to end, before its instance is dropped.
const CANCEL_GRACE: Duration = Duration::from_secs(5);
pub(super) const VERSION_ENDED: &str = "its version has ended";

/// The guest is dropped with this.
pub(super) struct ResidentInstance {
    factory: Arc<Factory>,
    shared: Arc<Shared>,
    background: Arc<Call>,
    stop: DropGuard,
}

struct Shared {
    mailbox: Arc<Mailbox>,
    end: OnceLock<End>,
    /// Cancelled once none of the guest's code can run.
    ended: CancellationToken,
}

/// Why an instance is gone.
pub(super) struct End {
    pub(super) why: String,
    /// The id of the call that caused it, and that call's name.
    pub(super) culprit: Option<(u32, String)>,
}

/// How a call has ended.
pub(super) enum Outcome {
    Finished,
    Failed(String),
    /// It has ended its instance, or held that up for all of its time.
    Harmful(String),
    /// Something else has ended its instance.
    Interrupted,
}

impl Shared {
    fn note_end(&self, why: String, culprit: u32) {
        let culprit = self.mailbox.call(culprit).map(|call| {
            let object = call
                .reference()
                .map(|object| format!(" for {object}"))
                .unwrap_or_default();
            (culprit, format!("handler {:?}{object}", call.handler()))
        });
        self.end.get_or_init(|| End { why, culprit });
    }
}

impl ResidentInstance {
    /// One in which no `startup` has run. It ends when `activation` is cancelled, if not before.
    pub(super) async fn new(
        factory: &Arc<Factory>,
        calls: &dyn InstanceCalls,
        activation: &CancellationToken,
    ) -> Result<Arc<Self>, String> {
        let mut guest = factory.take().await?;
        let background = calls.background();
        let host = guest.store.data_mut();
        host.become_resident(background.clone());
        let shared = Arc::new(Shared {
            mailbox: host.mailbox.clone(),
            end: OnceLock::new(),
            ended: CancellationToken::new(),
        });
        let stop = activation.child_token();
        tokio::spawn(drive(
            factory.clone(),
            guest,
            background.clone(),
            shared.clone(),
            stop.clone(),
        ));
        Ok(Arc::new(Self {
            factory: factory.clone(),
            shared,
            background,
            stop: stop.drop_guard(),
        }))
    }

    /// One in which `startup` has succeeded.
    pub(super) async fn started(
        factory: &Arc<Factory>,
        calls: &dyn InstanceCalls,
        activation: &CancellationToken,
    ) -> Result<Arc<Self>, String> {
        let started = Self::start(factory, calls, activation).await;
        started.map_err(|why| format!("a new instance does not start, since {why}"))
    }

    async fn start(
        factory: &Arc<Factory>,
        calls: &dyn InstanceCalls,
        activation: &CancellationToken,
    ) -> Result<Arc<Self>, String> {
        let instance = Self::new(factory, calls, activation).await?;
        for call in calls.startup() {
            call.startup_result(match instance.run(&call, true, activation).await {
                Outcome::Finished => Ok(()),
                Outcome::Failed(why) | Outcome::Harmful(why) => Err(why),
                Outcome::Interrupted => Err(instance.ended().await.why.clone()),
            })?;
        }
        Ok(instance)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.shared.end.get().is_some()
    }

    pub(super) async fn ended(&self) -> &End {
        self.shared.ended.cancelled().await;
        self.shared.end.get_or_init(|| End {
            why: VERSION_ENDED.into(),
            culprit: None,
        })
    }

    /// A text of the guest's, as it may be logged.
    pub(super) fn redacted(&self, text: &str) -> String {
        self.background.redacted(text)
    }

    /// Returns only when none of the call's code can run any more.
    pub(super) async fn run(
        &self,
        call: &Arc<Call>,
        is_blocking: bool,
        unwanted: &CancellationToken,
    ) -> Outcome {
        let mailbox = &self.shared.mailbox;
        call.join_instance(&self.background);
        let (id, mut finished) = mailbox.deliver(call.clone(), is_blocking);
        let why = tokio::select! {
            biased;
            Ok(()) = &mut finished => return Outcome::Finished,
            end = self.ended() => {
                mailbox.finish(id);
                return match &end.culprit {
                    Some((culprit, _)) if *culprit == id => Outcome::Harmful(end.why.clone()),
                    _ => Outcome::Interrupted,
                };
            }
            why = self.factory.overdue(call, || mailbox.notify(id)) => why,
            () = unwanted.cancelled() => "it is no longer wanted".into(),
        };

        mailbox.cancel(id);
        let held_up_others = is_blocking && call.grace().is_none() && !unwanted.is_cancelled();
        tokio::select! {
            _ = self.ended() => {}
            () = self.end_cancelled(id, finished, &why) => {}
        }
        mailbox.finish(id);
        let has_ended_instance = self
            .shared
            .end
            .get()
            .and_then(|end| end.culprit.as_ref())
            .is_some_and(|(culprit, _)| *culprit == id);
        if held_up_others || has_ended_instance {
            Outcome::Harmful(why)
        } else {
            Outcome::Failed(why)
        }
    }

    /// Waits for a cancelled call to finish, and drops the instance if it does not.
    async fn end_cancelled(&self, id: u32, finished: oneshot::Receiver<()>, why: &str) {
        let is_late = async {
            sleep(CANCEL_GRACE).await;
            while self.shared.mailbox.is_blocked_for(id) {
                sleep(CANCEL_GRACE).await;
            }
        };
        tokio::select! {
            _ = finished => {}
            () = is_late => {
                let culprit = self.shared.mailbox.running_for(CANCEL_GRACE).unwrap_or(id);
                self.shared.note_end(why.into(), culprit);
                self.stop.token().cancel();
                self.ended().await;
            }
        }
    }
}

async fn drive(
    factory: Arc<Factory>,
    mut guest: Instance,
    background: Arc<Call>,
    shared: Arc<Shared>,
    stop: CancellationToken,
) {
    let _ended = shared.ended.clone().drop_guard();
    let host = guest.store.data();
    let (cpu_time, console) = (host.cpu_time.clone(), host.console.clone());
    cpu_time.reset();
    let serving = async {
        if factory.declaration.has_event_loop {
            console.switch_to(Some(background.clone()));
            guest.handle(OWN_CALL, background).await?;
            return Err("its event loop has ended".into());
        }
        serve_in_turn(&mut guest, &shared.mailbox).await
    };
    let result = stop
        .run_until_cancelled(factory.within_cpu_time(&cpu_time, serving))
        .await;
    if let Some(Err(why)) = result {
        shared.note_end(why, shared.mailbox.current());
    }
    console.switch_to(None);
    drop(guest);
}

/// For a guest with no event loop.
async fn serve_in_turn(guest: &mut Instance, mailbox: &Mailbox) -> Result<Infallible, String> {
    loop {
        let Some((id, call)) = mailbox
            .take_call()
            .and_then(|id| Some((id, mailbox.call(id)?)))
        else {
            mailbox.wakeup.notified().await;
            continue;
        };
        let host = guest.store.data_mut();
        host.enter(id);
        host.cpu_time.reset();
        guest.handle(id, call).await?;
        guest.store.data_mut().enter(OWN_CALL);
        mailbox.finish(id);
    }
}
