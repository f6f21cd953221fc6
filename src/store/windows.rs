//! When kept rows expire. A chunk's window starts once no unfinished work can add to its family.

use super::{kept, sweeps};
use crate::error::Result;
use crate::pg::{Param, Sql, Tx, record, sql};

const EXPIRED_AT_ONCE: i64 = 5000;
const EXPIRED_BYTES_AT_ONCE: i64 = 64 << 20;

record! {
    /// Rows of a table were deleted between these ages, in seconds, and the work on them has not ended.
    /// Ages mean the same in every database, whatever its clock.
    #[derive(Clone, Debug)]
    pub struct Unfinished {
        pub lineage: String,
        pub oldest: f64,
        pub newest: f64,
    }
}

/// Which way to look from unfinished work.
#[derive(Clone, Copy)]
pub enum Towards {
    Parents,
    Children,
}

record! {
    pub struct Due {
        pub has_unstarted: bool,
        pub has_expired: bool,
        pub snapshot: String,
    }
}

pub async fn due(tx: &Tx) -> Result<Due> {
    let statement = "SELECT EXISTS (SELECT FROM pgsweep.kept WHERE ends_at IS NULL) AS has_unstarted, \
           EXISTS (SELECT FROM pgsweep.kept WHERE ends_at <= now()) AS has_expired, pg_current_snapshot()::text AS snapshot";
    tx.one(statement, &[]).await
}

/// Each link whose parent is here, and that parent's lineage.
pub async fn parents(tx: &Tx) -> Result<Vec<(String, String)>> {
    let statement = "SELECT r.name, relname::text FROM pgsweep.rules r JOIN pgsweep.sources s ON s.name = r.source \
                     JOIN pg_class c ON c.oid = coalesce(pg_partition_root(parent), parent)";
    tx.all(statement, &[]).await
}

/// The keys in the inbox, in sweeps and in jobs, but for those that are only settling. `links` and `lineages` come
/// from [`parents`], in all databases.
pub async fn unfinished(tx: &Tx, links: &[String], lineages: &[String]) -> Result<Vec<Unfinished>> {
    let statement = sql!(
        "{unhanded}, link (rule, lineage) AS (SELECT * FROM unnest($1, $2)), source AS ( \
           SELECT DISTINCT source, lineage FROM link JOIN pgsweep.rules ON name = rule WHERE source IS NOT NULL \
         ), work AS ( \
           SELECT lineage, (SELECT min(at) FROM pgsweep.deleted d WHERE d.source = s.source) AS oldest, now() AS newest FROM source s \
           UNION ALL SELECT lineage, oldest, newest FROM pgsweep.sweeps JOIN source USING (source) \
             WHERE settling = '{{}}' OR run IN (SELECT run FROM unhanded WHERE settling_since IS NULL) \
           UNION ALL SELECT lineage, oldest, newest FROM pgsweep.jobs JOIN link USING (rule) \
             WHERE state <> 'settling' AND hold IS DISTINCT FROM 'protected') \
         SELECT DISTINCT lineage, extract(epoch FROM now() - oldest)::float8 AS oldest, \
           extract(epoch FROM now() - newest)::float8 AS newest FROM work WHERE oldest IS NOT NULL",
        unhanded = Sql::from(sweeps::WITH_UNHANDED)
    );
    tx.all(statement, &[&links, &lineages]).await
}

/// What else is unfinished, one link away, by the chunks in this database.
pub async fn spread(tx: &Tx, known: &[Unfinished], towards: Towards) -> Result<Vec<Unfinished>> {
    let times = Sql::from(match towards {
        Towards::Parents => {
            "SELECT source AS lineage, parents_went AS went FROM held WHERE is_parent AND source IS NOT NULL"
        }
        Towards::Children => "SELECT lineage, tstzrange(at, at + interval '1 s') AS went FROM held WHERE NOT is_parent",
    });
    let statement = sql!(
        "{held} SELECT lineage, extract(epoch FROM now() - lower(went))::float8 AS oldest, \
           extract(epoch FROM now() - upper(went))::float8 AS newest \
         FROM (SELECT lineage, unnest(range_agg(went)) AS went FROM ({times}) times GROUP BY 1) merged",
        held = Sql::from(include_str!("held_chunks.sql")),
        times
    );
    let (lineages, oldest, newest) = as_arrays(known);
    tx.all(statement, &[&lineages, &oldest, &newest]).await
}

/// Starts the windows of the chunks that `snapshot` saw, and that no unfinished work holds.
pub async fn start(tx: &Tx, known: &[Unfinished], snapshot: &str) -> Result<()> {
    // A restored dump has transactions that no snapshot of this server will ever see.
    let statement = sql!(
        "{held} UPDATE pgsweep.kept SET ends_at = now() + keep_for WHERE id IN ( \
           SELECT id FROM pgsweep.kept k WHERE ends_at IS NULL AND NOT EXISTS (SELECT FROM held WHERE held.id = k.id) \
             AND (pg_visible_in_snapshot(transaction, $4::pg_snapshot) OR at < now() - interval '1 d') \
           LIMIT 200000 FOR NO KEY UPDATE SKIP LOCKED)",
        held = Sql::from(include_str!("held_chunks.sql"))
    );
    let (lineages, oldest, newest) = as_arrays(known);
    let params: [&dyn Param; 4] = [&lineages, &oldest, &newest, &snapshot];
    tx.execute(statement, &params).await.map(drop)
}

fn as_arrays(known: &[Unfinished]) -> (Vec<&str>, Vec<f64>, Vec<f64>) {
    known.iter().map(|work| (work.lineage.as_str(), work.oldest, work.newest)).collect()
}

/// Removes some expired chunks, and returns whether there were any. Those that a restore is putting back stay.
pub async fn expire(tx: &Tx) -> Result<bool> {
    kept::lock_expiry(tx).await?;
    let statement = sql!(
        "WITH due AS ( \
           SELECT id, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before FROM ( \
             SELECT id, pg_column_size(columns) AS bytes FROM pgsweep.kept WHERE ends_at <= now() AND id NOT IN {pinned} \
             LIMIT $1 FOR UPDATE SKIP LOCKED) expired) \
         DELETE FROM pgsweep.kept WHERE id IN (SELECT id FROM due WHERE bytes_before < $2) \
         RETURNING (SELECT relname::text FROM pg_class WHERE oid = detached)",
        pinned = Sql::from(kept::PINNED)
    );
    let partitions: Vec<Option<String>> = tx.column(statement, &[&EXPIRED_AT_ONCE, &EXPIRED_BYTES_AT_ONCE]).await?;
    for name in partitions.iter().flatten() {
        tx.run(sql!("DROP TABLE {table}", table = Sql::qualified("pgsweep", name))).await?;
    }
    Ok(!partitions.is_empty())
}
