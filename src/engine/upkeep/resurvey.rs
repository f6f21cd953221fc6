//! Keeps what a running process serves in step with the databases.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::audit;
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::Error;

/// Keeps a table that is altered all the time from causing one survey after another.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const SOON: Duration = Duration::from_secs(1);
const USUAL_PAUSE: Duration = Duration::from_secs(60);

/// Ways to bring the next survey forward.
#[derive(Default)]
pub struct Requests {
    at_once: Notify,
    soon: Notify,
    /// What was amiss at the last one.
    known: Mutex<Option<BTreeSet<String>>>,
}

impl Engine {
    /// The caller reports these itself. Any other that a later survey finds is logged.
    pub fn set_known_complaints(&self, complaints: BTreeSet<String>) {
        *self.resurvey.known.lock() = Some(complaints);
    }
}

impl Requests {
    /// A table is known to have changed.
    pub fn at_once(&self) {
        self.at_once.notify_one();
    }

    /// A failure suggests that one has.
    pub fn soon(&self) {
        self.soon.notify_one();
    }

    async fn wait(&self, pause: Duration) {
        let due = async {
            sleep(SOON).await;
            let _requested_or_due = timeout(pause.saturating_sub(SOON), self.soon.notified()).await;
        };
        let urgent = async {
            sleep(SHORTEST_PAUSE).await;
            self.at_once.notified().await;
        };
        tokio::select! {
            () = due => {}
            () = urgent => {}
        }
    }
}

/// Follows changes to the schemas and to what is installed: soon while anything is amiss.
pub async fn run(engine: &Engine) {
    let mut pause = SOON;
    loop {
        engine.resurvey.wait(pause).await;
        let (complaints, is_any_down) = match engine.serve_afresh().await {
            Ok(survey) => (complaints(&survey).await, !survey.unreachable.is_empty()),
            Err(error) => {
                engine.give_up_outdated(&error);
                (BTreeSet::from([error.to_string()]), false)
            }
        };
        let known = engine.resurvey.known.lock().replace(complaints.clone());
        for complaint in known.iter().flat_map(|known| complaints.difference(known)) {
            tracing::warn!(cause = complaint, "not all rules can run");
        }
        pause = match complaints.is_empty() {
            true => USUAL_PAUSE,
            false if is_any_down || known.as_ref() != Some(&complaints) => SOON,
            false => (pause * 2).min(USUAL_PAUSE / 2),
        };
    }
}

async fn complaints(survey: &Survey) -> BTreeSet<String> {
    let paired = match survey.require_paired() {
        Ok(()) => survey.pair().await,
        conflict => conflict,
    };
    let errors = survey.unreachable.values().chain(paired.as_ref().err()).map(Error::to_string);
    let rules = survey.complaints().into_iter().map(|complaint| complaint.1);
    let triggers = audit::audit(survey).await.faults.into_iter().map(|fault| fault.1);
    errors.chain(rules).chain(triggers).collect()
}
