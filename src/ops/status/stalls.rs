//! Due work that nothing is serving.

use super::{ProblemKind, RuleStatus, Status};
use crate::config::units::describe;
use crate::engine::{Engine, Stage};

pub fn describe_all(engine: &Engine, status: &mut Status) {
    let limit = engine.config.stall_after.as_secs_f64();
    let is_braked = |rule: &RuleStatus| {
        status.brakes.iter().any(|brake| brake.database == rule.database && brake.holding && !brake.is_rate())
    };
    let mut stalls = Vec::new();
    for rule in status.rules.iter().filter(|rule| rule.paused.is_empty() && !is_braked(rule)) {
        let crawl_idle = rule.waits.crawl_due.map(|due| due.min(rule.waits.crawl_served.unwrap_or(due)));
        // A crawl waits for its batches, so while those are stuck it is not to blame.
        let stages =
            [(Stage::Delete, rule.waits.delete_idle), (Stage::Crawl, crawl_idle.filter(|_| rule.staged_batches == 0))];
        if let Some((stage, idle)) =
            stages.into_iter().find_map(|(stage, idle)| Some((stage, idle.filter(|&idle| idle > limit)?)))
        {
            let message = format!(
                "{} has due work, and no {} worker has served it for {}; is `pgsweep run` running?",
                rule.name,
                stage.name(),
                describe(idle)
            );
            stalls.push((rule.database.clone(), rule.name.clone(), message));
        }
    }
    for (database, rule, message) in stalls {
        status.complain(ProblemKind::Stalled, Some(&database), Some(&rule), message);
    }
}
