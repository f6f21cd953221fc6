//! GitLab's loose foreign keys as a baseline: its statements, with none of its rate caps or Ruby.

use std::collections::BTreeMap;

use crate::Result;
use crate::connection::Connection;

pub const RECORDS: &str = "loose_foreign_keys_deleted_records";
pub const PARENTS_AT_A_TIME: usize = 500;
const ROWS_AT_A_TIME: usize = 1000;

/// A queue in the shape of GitLab's (partitioned, two indexes), and a trigger on `parents` that adds a row per key.
pub const QUEUE: &str = "
    CREATE TABLE loose_foreign_keys_deleted_records (
        id bigserial,
        partition bigint NOT NULL DEFAULT 1,
        primary_key_value bigint NOT NULL,
        status smallint NOT NULL DEFAULT 1,
        created_at timestamptz NOT NULL DEFAULT now(),
        fully_qualified_table_name text NOT NULL CHECK (char_length(fully_qualified_table_name) <= 150),
        consume_after timestamptz DEFAULT now(),
        cleanup_attempts smallint DEFAULT 0,
        PRIMARY KEY (partition, id)
    ) PARTITION BY LIST (partition);
    CREATE TABLE queue_1 PARTITION OF loose_foreign_keys_deleted_records FOR VALUES IN (1);
    CREATE INDEX ON loose_foreign_keys_deleted_records (partition, fully_qualified_table_name, consume_after, id)
        WHERE status = 1;

    CREATE FUNCTION queue_keys() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO loose_foreign_keys_deleted_records (primary_key_value, fully_qualified_table_name)
        SELECT gone.id, tg_table_schema || '.' || tg_table_name FROM gone;
        RETURN NULL;
    END $$;
    CREATE TRIGGER queue_keys AFTER DELETE ON parents REFERENCING OLD TABLE AS gone
        FOR EACH STATEMENT EXECUTE FUNCTION queue_keys()";

/// Deletes these parents' rows from `children`. The keys come from memory, so the queue's upkeep is not charged.
pub fn delete_children(sql: &Connection, parents: &[i64]) -> Result<()> {
    for keys in parents.chunks(PARENTS_AT_A_TIME) {
        let values = keys.iter().map(|key| format!("({key}::bigint)")).collect::<Vec<_>>().join(",");
        for locking in ["FOR UPDATE SKIP LOCKED", ""] {
            let statement = format!(
                "DELETE FROM children WHERE id IN (
                     SELECT c.id FROM (VALUES {values}) p (id),
                     LATERAL (SELECT id FROM children WHERE parent_id = p.id LIMIT {ROWS_AT_A_TIME} {locking}) c
                     LIMIT {ROWS_AT_A_TIME})"
            );
            while sql.execute(&statement)? > 0 {}
        }
    }
    Ok(())
}

/// Reads the oldest pending records, deletes their children and marks them, until none is left.
pub fn drain(sql: &Connection) -> Result<()> {
    let oldest = format!(
        "SELECT concat_ws(' ', partition, id, primary_key_value) FROM {RECORDS}
         WHERE fully_qualified_table_name = 'public.parents' AND status = 1
         ORDER BY partition, consume_after, id LIMIT {PARENTS_AT_A_TIME}"
    );
    loop {
        let (mut ids, mut parents) = (BTreeMap::<&str, Vec<&str>>::new(), Vec::new());
        let records = sql.column::<String>(&oldest)?;
        for record in &records {
            let [partition, id, parent] = record.split(' ').collect::<Vec<_>>()[..] else {
                return Err(format!("not a record: {record}").into());
            };
            ids.entry(partition).or_default().push(id);
            parents.push(parent.parse()?);
        }
        if parents.is_empty() {
            return Ok(());
        }
        delete_children(sql, &parents)?;
        for (partition, ids) in ids {
            let ids = ids.join(",");
            sql.execute(&format!("UPDATE {RECORDS} SET status = 2 WHERE partition = {partition} AND id IN ({ids})"))?;
        }
    }
}
