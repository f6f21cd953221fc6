//! Keeps what a running process serves in step with the databases.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Engine, audit};
use crate::error::Error;

const SOON: Duration = Duration::from_secs(1);
const SURVEY_EVERY: Duration = Duration::from_secs(60);

/// Follows changes to the schemas and to what is installed: soon while anything is amiss.
pub async fn resurvey(engine: &Engine) {
    let (mut known, mut pause) = (None, SOON);
    loop {
        tokio::time::sleep(SOON).await;
        let _ = tokio::time::timeout(pause.saturating_sub(SOON), engine.doubt.notified()).await;
        let mut complaints = BTreeSet::new();
        let mut any_down = false;
        match engine.survey().await {
            Ok(survey) => {
                engine.serve(&survey);
                any_down = !survey.unreachable.is_empty();
                let paired = async {
                    survey.require_paired()?;
                    survey.pair().await
                }
                .await;
                complaints.extend(survey.unreachable.values().chain(paired.as_ref().err()).map(Error::to_string));
                complaints.extend(survey.complaints().into_iter().map(|complaint| complaint.1));
                complaints.extend(audit::audit(&survey).await.faults.into_iter().map(|fault| fault.1));
            }
            Err(error) => drop(complaints.insert(error.to_string())),
        }
        // The caller has logged what was amiss at the start.
        for complaint in known.iter().flat_map(|known| complaints.difference(known)) {
            tracing::warn!(cause = complaint, "not all rules can run");
        }
        pause = match complaints.is_empty() {
            true => SURVEY_EVERY,
            false if any_down || known.as_ref() != Some(&complaints) => SOON,
            false => (pause * 2).min(SURVEY_EVERY / 2),
        };
        known = Some(complaints);
    }
}
