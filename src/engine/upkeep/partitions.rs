//! Puts back the partitions whose drop was stopped after their detach had begun.

use crate::engine::survey::Survey;
use crate::error::Result;
use crate::pg::{Database, Tx};
use crate::store::partitions::{self, Missing};
use crate::store::schema::Version;

/// Those that no job is going to drop. It does not wait: `status` names them until a later try succeeds.
pub async fn put_back_abandoned(database: &Database) {
    let attempt = async {
        let tx = database.begin().await?;
        put_back(&tx, |partition| !partition.is_awaited).await?;
        tx.commit().await
    };
    if let Err(error) = attempt.await {
        tracing::warn!(database = database.name(), "{error}");
    }
}

/// Before a change to the rules or holds, under which they might have to stay.
pub async fn put_back_all(survey: &Survey) -> Result<()> {
    for site in survey.sites.values().filter(|site| site.version == Version::Current) {
        site.database.retrying(|tx| async move { put_back(&tx, |_| true).await }).await?;
    }
    Ok(())
}

async fn put_back(tx: &Tx, is_wanted: impl Fn(&Missing) -> bool) -> Result<()> {
    for partition in partitions::missing(tx).await?.into_iter().filter(is_wanted) {
        let failure = format!("{} is half dropped, and cannot return to {} yet", partition.name, partition.table);
        partitions::put_back(tx, &partition).await.map_err(|error| error.context(&failure))?;
    }
    Ok(())
}
