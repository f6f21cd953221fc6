//! Whether a method slows down as it goes. A trigger logs every batch, in the same way for each method.

use serde::Serialize;

use crate::Result;
use crate::connection::Connection;

/// Wall time for the first and the last tenth of the rows, so that finding a batch counts too.
#[derive(Serialize)]
pub struct Tenths {
    pub first_seconds: f64,
    pub last_seconds: f64,
}

pub fn logging(table: &str) -> String {
    format!(
        "CREATE UNLOGGED TABLE batch_log (started timestamptz, ended timestamptz, rows bigint);
         CREATE FUNCTION log_batch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           INSERT INTO public.batch_log SELECT statement_timestamp(), clock_timestamp(), count(*) FROM gone;
           RETURN NULL;
         END $$;
         CREATE TRIGGER log_batch AFTER DELETE ON {table} REFERENCING OLD TABLE AS gone EXECUTE FUNCTION log_batch()"
    )
}

/// Each figure is scaled to exactly a tenth, since a tenth seldom ends where a batch does.
pub fn read(sql: &Connection) -> Result<Tenths> {
    let tenth = |direction: &str| {
        sql.value(&format!(
            "SELECT extract(epoch FROM max(ended) - min(started)) * max(tenth) / sum(rows) FROM (
               SELECT *, sum(rows) OVER (ORDER BY ended {direction}) - rows AS earlier, sum(rows) OVER () / 10 AS tenth
               FROM batch_log WHERE rows > 0) batches
             WHERE earlier < tenth"
        ))
    };
    Ok(Tenths { first_seconds: tenth("ASC")?, last_seconds: tenth("DESC")? })
}
