//! A key may come back and be deleted again while the job of its first delete is still there. Its children then belong
//! to the newer delete, and must not go under the choices of the request that made the first.

use crate::engine::Engine;
use crate::error::Result;
use crate::pg::{Keys, Tx};
use crate::plan::Rule;
use crate::store::pending::{self, Job};

/// Those of a link's `keys` that no newer delete is going to bring it.
pub async fn left_to(engine: &Engine, tx: &Tx, link: &Rule, job: i64, keys: Keys) -> Result<Keys> {
    if link.link().is_none() || keys.count() == 0 {
        return Ok(keys);
    }
    let Some(job) = Job::read(tx, job).await? else { return Ok(keys) };
    let (served, mut newer) = (engine.served(), Vec::new());
    // In the order in which keys travel, so that none slips between two readings.
    for parent in link.parents() {
        let Some(source) = served.survey()?.source(link, parent) else { continue };
        newer.extend(match parent.database == link.database {
            true => pending::others_on_their_way(tx, &source.name, link, &job).await?,
            false => {
                let parents = engine.databases.get(&parent.database)?.begin().await?;
                pending::others_on_their_way(&parents, &source.name, link, &job).await?
            }
        });
    }
    newer.extend(pending::others_in_later_jobs(tx, link, &job).await?);
    newer.retain(|others| others.width() == keys.width());
    Ok(if newer.is_empty() { keys } else { keys.without(&Keys::concat(keys.width(), &newer)) })
}
