//! What a user's expression may read, and ask of its session, through any views and functions. It errs towards too much.

use std::collections::BTreeSet;

use super::Table;
use crate::error::Result;
use crate::pg::{Tx, record};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sources {
    /// It has no subquery, and calls no function of the user's.
    OwnRow,
    /// With their partitions.
    Tables(BTreeSet<i64>),
    /// It builds statements as it runs, or calls a function whose code cannot be read.
    Unknown,
}

impl Sources {
    pub fn include(&self, relation: i64) -> bool {
        match self {
            Self::OwnRow => false,
            Self::Tables(tables) => tables.contains(&relation),
            Self::Unknown => true,
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::OwnRow => true,
            Self::Tables(tables) => tables.is_empty(),
            Self::Unknown => false,
        }
    }

    pub fn overlap(&self, table: &Table) -> bool {
        table.members.iter().any(|member| self.include(member.oid))
    }

    pub fn intersect(&self, other: &Self) -> bool {
        match self {
            Self::OwnRow => false,
            Self::Tables(tables) => tables.iter().any(|&table| other.include(table)),
            Self::Unknown => *other != Self::OwnRow,
        }
    }

    /// The relations that this transaction may have changed, by any trigger or key, and those that it may have altered.
    pub async fn written(tx: &Tx) -> Result<(Vec<i64>, Vec<i64>)> {
        let statement = "SELECT coalesce(array_agg(relation::int8), '{}'), \
                           coalesce(array_agg(relation::int8) FILTER (WHERE mode <> 'RowExclusiveLock'), '{}') \
                         FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' \
                           AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'SIReadLock')";
        tx.one(statement, &[]).await
    }
}

/// One of the application's tables to which this transaction has written.
pub async fn first_written(tx: &Tx) -> Result<Option<String>> {
    let statement = "SELECT relation::regclass::text FROM pg_locks JOIN pg_class c ON c.oid = relation \
         WHERE pid = pg_backend_pid() AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND relkind IN ('r', 'p', 'f') \
           AND relpersistence <> 't' AND relnamespace <> 'pgsweep'::regnamespace LIMIT 1";
    Ok(tx.column(statement, &[]).await?.pop())
}

/// The relations, and all that they are partitions or inheritance children of.
pub async fn with_ancestors(tx: &Tx, relations: &[i64]) -> Result<Vec<i64>> {
    let statement = "WITH RECURSIVE family (oid) AS ( \
                       SELECT unnest($1)::oid UNION SELECT inhparent FROM family JOIN pg_inherits ON inhrelid = oid) \
                     SELECT oid::int8 FROM family";
    tx.column(statement, &[&relations]).await
}

record! {
    /// The expression itself, or one table, view or function that it reaches.
    struct Piece {
        is_query: bool,
        /// Otherwise it is only a namesake, in a schema that is neither searched nor named.
        is_in_sight: bool,
        /// It is a materialized view, or is read through one.
        is_materialized: bool,
        /// An immutable function that reaches it, and whose result a cached plan may keep.
        folded_by: Option<String>,
        /// It has rows that `postgres_fdw` fetches.
        is_remote: bool,
        /// A crash empties it, or one of its partitions.
        is_unlogged: bool,
        is_opaque: bool,
        /// Such as roles, comments and large objects.
        reads_catalog: bool,
        /// It turns `row_security` on, under which a policy hides rows and raises no error.
        allows_hidden_rows: bool,
        tests_depth: bool,
        reads_clock: bool,
        reads_sequence: bool,
        is_random: bool,
        has_writes: bool,
        /// Among them a lock timeout, or a missing privilege.
        catches_errors: bool,
        is_volatile: bool,
        tables: Vec<i64>,
        /// Its schema and name, if it is a table or a view.
        relation: Vec<String>,
        /// Its bare name, if it is a table, a view or a function.
        name: Option<String>,
        bare_names: Vec<String>,
        session_words: Vec<String>,
        settings: Vec<String>,
    }
}

/// An expression, and all that it reaches.
pub struct Code(Vec<Piece>);

impl Code {
    /// An empty `search_path` stands for the session's.
    pub async fn read(tx: &Tx, expression: &str, search_path: &[String]) -> Result<Self> {
        if !tx.value::<bool>(include_str!("may_reach.sql"), &[&expression]).await? {
            return Ok(Self(Vec::new()));
        }
        let search_path: Vec<&str> = search_path.iter().map(String::as_str).collect();
        tx.all(include_str!("sources.sql"), &[&expression, &search_path]).await.map(Self)
    }

    pub fn sources(&self) -> Sources {
        sources(self.0.iter())
    }

    /// Those that it reads through a materialized view, so that a change to them shows only after a refresh.
    pub fn materialized_sources(&self) -> Sources {
        sources(self.0.iter().filter(|piece| piece.is_materialized && piece.is_in_sight))
    }

    /// The tables that it names, if it reads the clock too, so that a change to them may show only later.
    pub fn timed_sources(&self) -> Sources {
        match self.running().any(|piece| piece.reads_clock) {
            true => Sources::Tables(self.running().flat_map(|piece| piece.tables.clone()).collect()),
            false => Sources::OwnRow,
        }
    }

    pub fn reads_catalog(&self) -> bool {
        self.running().any(|piece| piece.reads_catalog)
    }

    pub fn reads_sequence(&self) -> bool {
        self.running().any(|piece| piece.reads_sequence)
    }

    /// Whether it may call `pg_trigger_depth()`, or read its `PG_CONTEXT`.
    pub fn tests_depth(&self) -> bool {
        self.0.iter().any(|piece| piece.tests_depth)
    }

    pub fn catches_errors(&self) -> bool {
        self.0.iter().any(|piece| piece.catches_errors)
    }

    /// Whether it may pick other rows each time, although nothing has changed.
    pub fn is_random(&self) -> bool {
        self.running().any(|piece| piece.is_random)
    }

    /// Whether it calls a function that may write to a table.
    pub fn may_write(&self) -> bool {
        self.0.iter().any(|piece| piece.has_writes && piece.is_volatile)
    }

    /// Why it could take a rewritten table, an old result, a lock timeout or a missing privilege for an answer.
    pub fn hidden_failure(&self) -> Option<String> {
        if let Some(table) = self.running().filter(|piece| piece.is_remote).find_map(|piece| piece.name.as_ref()) {
            return Some(format!(
                "the foreign table {table} would look empty after a TRUNCATE or a rewrite on its server, where pgsweep \
                 cannot lock it; read a materialized view of it instead"
            ));
        }
        if let Some(function) = self.running().filter(|piece| piece.allows_hidden_rows).find_map(|it| it.name.as_ref())
        {
            return Some(format!(
                "{function} turns row_security on, so rows that a policy hides would pass for no rows; remove that setting"
            ));
        }
        let mut tables = self.running().filter(|piece| !piece.relation.is_empty());
        if let Some((function, table)) = tables.find_map(|piece| piece.folded_by.as_ref().zip(piece.name.as_ref())) {
            return Some(format!(
                "{function} is marked IMMUTABLE although it reads {table}, so its caller may go on using an old result; \
                 mark it STABLE"
            ));
        }
        let function = self.running().find(|piece| piece.catches_errors)?.name.as_ref()?;
        let (_, table) = self.relations().next()?;
        Some(format!(
            "{function} catches every error, so a lock on {table} or a missing grant would pass for an answer; \
             let it catch only the errors that it expects"
        ))
    }

    /// One that it reads, other than `own`, and that a crash or a failover would empty.
    pub fn unlogged_table(&self, own: &Table) -> Option<&String> {
        let is_own = |piece: &Piece| piece.tables.iter().any(|&table| own.has_member(table));
        self.running().filter(|piece| piece.is_unlogged && !is_own(piece)).find_map(|piece| piece.name.as_ref())
    }

    /// The relations that it names, unless it may also call a function of the user's.
    pub fn only_relations(&self) -> Option<Vec<i64>> {
        let has_code = self.0.iter().filter(|piece| piece.relation.is_empty()).count() > 1;
        let named = self.0.iter().filter(|piece| piece.is_in_sight).flat_map(|piece| piece.tables.clone());
        (!has_code && self.sources() != Sources::Unknown).then(|| BTreeSet::from_iter(named).into_iter().collect())
    }

    /// Those of the tables, views and functions.
    pub fn names(&self) -> Vec<String> {
        self.0.iter().filter_map(|piece| piece.name.clone()).collect()
    }

    /// The names that the search path gives a meaning to.
    pub fn bare_names(&self) -> impl Iterator<Item = &String> {
        self.running().flat_map(|piece| &piece.bare_names)
    }

    /// The schema and name of each table or view whose columns it may name.
    pub fn relations(&self) -> impl Iterator<Item = (&str, &str)> {
        let in_sight = self.0.iter().filter(|piece| piece.is_in_sight);
        in_sight.filter_map(|piece| Some((piece.relation.first()?.as_str(), piece.relation.get(1)?.as_str())))
    }

    /// The words by which it asks about its role or its settings.
    pub fn session_words(&self) -> impl Iterator<Item = &String> {
        self.running().flat_map(|piece| &piece.session_words)
    }

    /// One of those by which it asks about its role.
    pub fn role_word(&self) -> Option<&String> {
        self.session_words().find(|&word| word != "current_setting")
    }

    /// The settings that it reads by name.
    pub fn settings(&self) -> impl Iterator<Item = &String> {
        self.running().flat_map(|piece| &piece.settings)
    }

    /// The pieces that run in the session which evaluates it.
    fn running(&self) -> impl Iterator<Item = &Piece> {
        self.0.iter().filter(|piece| piece.is_in_sight && !piece.is_materialized)
    }
}

fn sources<'a>(mut pieces: impl Iterator<Item = &'a Piece> + Clone) -> Sources {
    let tables = pieces.clone().flat_map(|piece| piece.tables.clone()).collect();
    if pieces.clone().any(|piece| piece.is_opaque) {
        Sources::Unknown
    } else if pieces.any(|piece| piece.is_query) {
        Sources::Tables(tables)
    } else {
        Sources::OwnRow
    }
}
