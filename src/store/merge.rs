//! Merges a link's small waiting jobs. While a link is paused or blocked, each tick brings it one more.

use std::sync::Arc;

use super::rules::identify;
use super::{jobs, pools, sweeps};
use crate::error::Result;
use crate::job::Event;
use crate::pg::{Param, Sql, Tx, record, sql};
use crate::plan::Rule;

/// Fewer than this many are quick enough one by one.
const FEWEST_JOBS: i64 = 4;
const MOST_JOBS: i64 = 5000;

/// Jobs that have nothing staged, and that only a turn is keeping from their next crawl. Larger ones
/// are left to share a crawl as a pool, so no key is rewritten without end.
const WAITING: &str = "FROM pgsweep.jobs j JOIN pgsweep.keysets k ON k.run = j.keyset \
    WHERE (j.state = 'blocked' OR (j.state = 'ready' AND j.pass_started_at IS NULL)) \
      AND NOT j.approved AND j.leader IS NULL AND k.owner IS NULL AND k.size < $1";

record! {
    /// Jobs that can become one.
    pub struct Mergeable {
        pub rule: String,
        pub jobs: Vec<i64>,
    }
}

pub async fn find(tx: &Tx, links: &[Arc<Rule>]) -> Result<Vec<Mergeable>> {
    let (names, fingerprints) = identify(links);
    let delays: Vec<f64> = links.iter().map(|link| link.delay().as_secs_f64()).collect();
    let statement = sql!(
        "SELECT j.rule, (array_agg(j.id ORDER BY j.id))[:$6] AS jobs {waiting} AND EXISTS ( \
           SELECT FROM unnest($2, $3, $4) mine (rule, fingerprint, delay) \
           WHERE (mine.rule, mine.fingerprint) = (j.rule, j.fingerprint) AND j.newest <= now() - delay * interval '1 s') \
         GROUP BY j.rule, j.state, j.hold, j.request HAVING count(*) >= $5",
        waiting = Sql::from(WAITING)
    );
    tx.all(statement, &[&pools::FEWEST_KEYS, &names, &fingerprints, &delays, &FEWEST_JOBS, &MOST_JOBS]).await
}

/// Gives the oldest of the jobs the keys and the counts of the others.
pub async fn merge(tx: &Tx, mergeable: &Mergeable) -> Result<()> {
    let statement = sql!(include_str!("merge.sql"), waiting = Sql::from(WAITING));
    let limits: [&dyn Param; 4] = [&pools::FEWEST_KEYS, &mergeable.jobs, &sweeps::MOST_KEYS, &sweeps::MOST_BYTES];
    let Some((keyset, ids)) = tx.first::<(String, Vec<i64>)>(statement, &limits).await? else { return Ok(()) };
    let mut others = jobs::read(tx, "WHERE j.id = ANY ($1) ORDER BY j.id", &[&ids]).await?.into_iter();
    let Some(mut heir) = others.next() else { return Ok(()) };
    heir.keyset = Some(keyset);
    let mut merged = Vec::new();
    for other in others {
        heir.oldest = heir.oldest.min(other.oldest);
        heir.newest = heir.newest.max(other.newest);
        heir.due_at = heir.due_at.min(other.due_at);
        heir.job.tell(Event::Merged(Box::new(other.job.history)));
        merged.push(other.id);
    }
    jobs::remove_merged(tx, heir.id, &merged).await?;
    jobs::save(tx, &[heir]).await?;
    sweeps::drop_unused_keysets(tx).await
}
