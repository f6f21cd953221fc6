//! The schema's version, and the statements that create and drop it.

use crate::error::{Error, Result};
use crate::pg::{Sql, Tx, sql};

/// Forward only. A released file is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/0001_initial.sql"),
    include_str!("migrations/0002_counts_guard_undo_history.sql"),
    concat!(include_str!("migrations/0003_additions.sql"), include_str!("migrations/0003_conversion.sql")),
];
/// All of the newest migration that a logical subscriber may run while its publisher has yet to.
const NEWEST_ADDITIONS: &str = include_str!("migrations/0003_additions.sql");
/// Each claim tests for it, so that a process which is older than the schema changes nothing.
pub const VERSION: i64 = MIGRATIONS.len() as i64;
const TABLES: &str = "holds large_objects kept history allowances requests retired_links batches jobs keysets borrowed sweeps deleted gaps rules sources controls pairing";
const PUBLICATION_GUARD: &str = include_str!("publication_guard.sql");
/// "pgsweep" in ASCII. Serializes concurrent installs.
const INSTALL_LOCK: i64 = 0x0070_6773_7765_6570;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    Missing,
    Older,
    Current,
}

/// The version is a function, not a row, so that a schema-only dump carries it.
pub async fn version(tx: &Tx) -> Result<Version> {
    let exists = "SELECT EXISTS (SELECT FROM pg_proc WHERE proname = 'schema_version' \
                  AND pronamespace = to_regnamespace('pgsweep'))";
    if !tx.value::<bool>(exists, &[]).await? {
        return Ok(Version::Missing);
    }
    let (found, known) = (tx.value::<i64>("SELECT pgsweep.schema_version()::int8", &[]).await?, VERSION);
    if found > known {
        return Err(Error::failed(format!(
            "it has version {found} of pgsweep's schema, which is newer than this program's {known}; upgrade pgsweep"
        )));
    }
    Ok(if found < known { Version::Older } else { Version::Current })
}

pub fn too_old() -> Error {
    Error::invalid("it has an older version of pgsweep's schema; run `pgsweep install` to upgrade it")
}

/// For `install` and `uninstall`, which meet any version.
pub async fn has_table(tx: &Tx, name: &str) -> Result<bool> {
    let statement =
        "SELECT EXISTS (SELECT FROM pg_class WHERE relname = $1 AND relnamespace = to_regnamespace('pgsweep'))";
    tx.value(statement, &[&name]).await
}

/// Whether logical subscribers can take pgsweep's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subscribers {
    Unknown,
    /// The user has said so.
    Ready,
}

/// Fails if [`migrate`] would, for the sake of a subscriber.
pub async fn require_unpublished(tx: &Tx) -> Result<()> {
    match tx.run(atomically(&Sql::from(PUBLICATION_GUARD))).await {
        Err(error) if error.is_rejection() => Err(Error::invalid(error)),
        result => result,
    }
}

/// A PL/pgSQL fragment for a logical subscriber, which takes the rows of any version afterwards.
pub fn for_subscriber() -> Sql {
    sql!(
        "{earlier}\n{additions}{own}",
        earlier = migrate_through(&MIGRATIONS[..MIGRATIONS.len() - 1], Subscribers::Ready),
        additions = Sql::from(NEWEST_ADDITIONS),
        own = Sql::from(include_str!("subscriber.sql"))
    )
}

/// A PL/pgSQL fragment that brings the schema up to date from any version.
pub fn migrate(subscribers: Subscribers) -> Sql {
    migrate_through(MIGRATIONS, subscribers)
}

fn migrate_through(migrations: &[&'static str], subscribers: Subscribers) -> Sql {
    let guard = match subscribers {
        Subscribers::Unknown => sql!(
            "IF pgsweep.schema_version() < {version} THEN\n{guard}END IF;\n",
            version = VERSION,
            guard = Sql::from(PUBLICATION_GUARD)
        ),
        Subscribers::Ready => Sql::default(),
    };
    let migration = |(text, number): (&&'static str, usize)| {
        sql!(
            "IF pgsweep.schema_version() < {number} THEN\n{text}\
             CREATE OR REPLACE FUNCTION pgsweep.schema_version() RETURNS integer LANGUAGE sql AS 'SELECT {number}';\nEND IF;",
            number,
            text = Sql::from(*text)
        )
    };
    // IF NOT EXISTS would ask for CREATE on the database even when an administrator made the schema.
    sql!(
        "PERFORM pg_advisory_xact_lock({lock});\n\
         IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'pgsweep') THEN CREATE SCHEMA pgsweep; END IF;\n\
         IF NOT EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace \
         WHERE nspname = 'pgsweep' AND proname = 'schema_version') THEN\n  \
         CREATE FUNCTION pgsweep.schema_version() RETURNS integer LANGUAGE sql AS 'SELECT 0';\nEND IF;\n{guard}{migrations}",
        guard,
        lock = INSTALL_LOCK,
        migrations = Sql::join(migrations.iter().zip(1..).map(migration), "\n")
    )
}

/// A PL/pgSQL fragment. With no CASCADE on tables or schema, it takes nothing of the user's along.
pub fn remove() -> Sql {
    sql!(
        "DECLARE routine regprocedure; partition regclass;\nBEGIN\n\
         FOR routine IN SELECT oid FROM pg_proc WHERE pronamespace = to_regnamespace('pgsweep') \
         AND (proname LIKE 'capture\\_%' OR proname IN ('add_counts', 'job_state', 'keep_deleted', 'pooled_keys', 'run_id', 'schema_version', 'set_shape_id')) LOOP\n  \
         EXECUTE format('DROP FUNCTION %s CASCADE', routine);\nEND LOOP;\n\
         FOR partition IN SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace('pgsweep') AND relkind = 'r' \
         AND relname ~ '^kept_[0-9]+$' LOOP\n  EXECUTE format('DROP TABLE %s', partition);\nEND LOOP;\n\
         DROP TABLE IF EXISTS {tables};\nDROP SCHEMA IF EXISTS pgsweep;\nEND;",
        tables = Sql::list(TABLES.split(' ').map(|table| sql!("pgsweep.{table}", table = Sql::from(table))))
    )
}

/// Whether this role could create the schema's objects.
pub async fn may_create(tx: &Tx) -> Result<bool> {
    let statement = "SELECT coalesce(has_schema_privilege(to_regnamespace('pgsweep'), 'CREATE'), \
                     has_database_privilege(current_database(), 'CREATE'))";
    tx.value(statement, &[]).await
}

/// Wraps a PL/pgSQL fragment as one statement: atomic, and quick to give up a wait for a lock.
pub fn atomically(fragment: &Sql) -> Sql {
    let body = sql!("BEGIN\nPERFORM set_config('lock_timeout', '200ms', true);\n{fragment}\nEND", fragment);
    sql!("DO {body};", body = body.dollar_quoted())
}
