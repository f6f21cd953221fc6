//! An `UPDATE` can move a row from ahead of a page cursor to behind it, and `VACUUM FULL` moves them all.
//! So before a reading by pages counts as complete, it asks here what it may have missed.

use crate::error::Result;
use crate::job::progress::{PageCursor, ReadingSpan};
use crate::job::verdict::Moved;
use crate::pg::activity::{self, Evidence};
use crate::pg::{Tx, stats};
use crate::plan::Rule;
use crate::store::controls;

pub const UNCHECKED: &str = "the table is too large to read in one snapshot, so a row that was updated during \
                             this run may be left for the next";

pub const UNCHECKED_WITH_NO_KEY: &str = "the table has no unique key, so a row that was updated while the rows were \
                                         being chosen may be left";

/// Call it before the first slice is read.
pub async fn begin_span(tx: &Tx, cursor: &mut PageCursor) -> Result<()> {
    let leaves: Vec<i64> = cursor.files.iter().map(|file| file.0).collect();
    let (began_at, oldest_xid, writes) = activity::start_of_reading(tx, &leaves).await?;
    cursor.span = Some(ReadingSpan { began_at, ended_at: began_at, oldest_xid, writes });
    Ok(())
}

/// Call it after the last.
pub async fn end_span(tx: &Tx, cursor: &mut PageCursor) -> Result<()> {
    if let Some(span) = &mut cursor.span {
        span.ended_at = stats::clock(tx).await?;
    }
    Ok(())
}

/// For a reading that wrote nothing itself.
pub async fn during_walk(tx: &Tx, cursor: &PageCursor) -> Result<Moved> {
    judge(tx, cursor, |evidence| evidence.any_commit).await
}

/// A crawl commits all the time, so it has to ask who else was at work. Call it after the pass's last batch.
pub async fn during_crawl(tx: &Tx, cursor: &PageCursor) -> Result<Moved> {
    let mut cursor = cursor.clone();
    if cursor.has_ranges {
        end_span(tx, &mut cursor).await?;
    }
    // pgsweep's sessions are always busy, so their counts are late. Its jobs tell what they may have done.
    let has_own_writes = match &cursor.span {
        Some(span) if !cursor.moves_own_rows => controls::others_worked_since(tx, span.began_at).await?,
        _ => true,
    };
    judge(tx, &cursor, |evidence| evidence.may_be_written || has_own_writes).await
}

/// Apart from the rows that it sets, which are then done.
pub fn may_update_own_table(rule: &Rule) -> bool {
    rule.sets_off_code() || rule.cascade.as_ref().is_some_and(|cascade| cascade.levels[0].shared)
}

async fn judge(tx: &Tx, cursor: &PageCursor, shows_writes: impl Fn(&Evidence) -> bool) -> Result<Moved> {
    let Some(span) = &cursor.span else { return Ok(Moved::Any) };
    let evidence =
        activity::evidence(tx, &cursor.files, span.oldest_xid, span.writes, span.began_at..span.ended_at).await?;
    Ok(match evidence {
        Evidence { rewritten: true, .. } => Moved::Any,
        _ if shows_writes(&evidence) => Moved::Since(span.oldest_xid),
        _ => Moved::None,
    })
}
