//! GitLab's queue, as inboxes.

use std::collections::BTreeMap;

use crate::engine::survey::{Site, Survey};
use crate::error::Result;
use crate::pg::Tx;
use crate::plan::recorded_names;
use crate::store::backlog::{COUNTED_RECORDS, Inbox};
use crate::store::gitlab::{self, Stream};

/// A table with no link has no source, and appears under the name that GitLab recorded.
pub async fn inboxes(tx: &Tx, survey: &Survey, site: &Site) -> Result<Vec<Inbox>> {
    let Some(queues) = survey.plan.queues.get(site.database.name()) else { return Ok(Vec::new()) };
    let streams = gitlab::streams(tx, queues).await?;
    let mut by_table = BTreeMap::<(i64, &str), Vec<&Stream>>::new();
    streams.iter().for_each(|stream| by_table.entry((stream.queue, &stream.table)).or_default().push(stream));
    let mut inboxes = Vec::new();
    for ((queue, table), streams) in by_table {
        let Some(queue) = queues.get(queue as usize) else { continue };
        let (keys, estimated, oldest_seconds) = gitlab::backlog(tx, queue, &streams, COUNTED_RECORDS).await?;
        let mut parents = survey.plan.tracked.iter().filter(|tracked| tracked.database == site.database.name());
        let parent = parents.find(|tracked| recorded_names(&tracked.table).any(|name| name == table));
        let source = site.sources.iter().find(|source| parent.is_some_and(|parent| parent.table.oid == source.parent));
        let source = source.map_or(table, |source| &source.name).to_owned();
        inboxes.extend((keys > 0).then_some(Inbox { source, keys, estimated, oldest_seconds }));
    }
    Ok(inboxes)
}
