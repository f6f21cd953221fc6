//! The settings of a transaction: those that pgsweep pins, and those of the user's that it follows.

use std::time::Duration;

use tokio_postgres::SimpleQueryMessage;

use super::{Sql, failpoint, record, sql};

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub statement: Duration,
    pub lock: Duration,
    /// REPEATABLE READ: every statement sees the same rows, and a changed row is an error.
    pub one_snapshot: bool,
    /// Whether the commit waits for the disk.
    pub durable: bool,
}

impl Bounds {
    pub const USUAL: Self = Self {
        statement: Duration::from_secs(10),
        lock: Duration::from_millis(200),
        one_snapshot: false,
        durable: true,
    };
}

/// A frozen process is cut off after this, which frees what it holds.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// What a role or a database may have set otherwise, and that would change a result or ruin a plan.
const PINNED: [(&str, &str); 15] = [
    // Hidden rows are an error, and an error is not the end of the session.
    ("row_security", "off"),
    ("exit_on_error", "off"),
    ("gin_fuzzy_search_limit", "0"),
    // Values travel as text. ISO dates read the same under any order of fields, so that stays the session's own.
    ("DateStyle", "ISO"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("array_nulls", "on"),
    ("xmloption", "content"),
    ("quote_all_identifiers", "off"),
    // Keys are searched by hash only in a plan that is made for them, and with memory to spare.
    ("plan_cache_mode", "auto"),
    ("work_mem", "'64MB'"),
    ("enable_tidscan", "on"),
    ("enable_partition_pruning", "on"),
    ("jit", "off"),
    ("max_parallel_workers_per_gather", "0"),
];

/// Those of [`PINNED`] under which a value is written so that it reads back the same.
const OUTPUT_STYLES: [&str; 3] = ["DateStyle", "IntervalStyle", "extra_float_digits"];

/// `SHOW` takes no snapshot, so a transaction can still lock its tables first.
const SHOW_INHERITED: &str = "SHOW in_hot_standby; SHOW transaction_read_only; SHOW synchronous_commit; \
                              SHOW session_replication_role; SHOW track_counts";

/// With no `READ WRITE`, which would override the freeze of a cutover or of a full disk.
pub fn prologue(bounds: Bounds, is_frozen: bool) -> Sql {
    let pin = |(name, value)| sql!("SET LOCAL {name} = {value}", name = Sql::from(name), value = Sql::from(value));
    sql!(
        "BEGIN ISOLATION LEVEL {isolation}{access}; SET LOCAL statement_timeout = {statement}; \
         SET LOCAL lock_timeout = {lock}; SET LOCAL idle_in_transaction_session_timeout = {silence}; \
         SET LOCAL tcp_user_timeout = {silence}; {pinned}; {show}",
        isolation = Sql::from(if bounds.one_snapshot { "REPEATABLE READ" } else { "READ COMMITTED" }),
        access = Sql::from(if is_frozen { " READ ONLY" } else { "" }),
        statement = bounds.statement.as_millis(),
        lock = bounds.lock.as_millis(),
        silence = failpoint::limit("SILENCE", LONGEST_SILENCE).as_millis(),
        pinned = Sql::join(PINNED.map(pin), "; "),
        show = Sql::from(SHOW_INHERITED),
    )
}

pub fn pinned(name: &str) -> &'static str {
    PINNED.into_iter().find(|(pinned, _)| *pinned == name).map_or("", |(_, value)| value)
}

pub fn pinned_names() -> impl Iterator<Item = &'static str> {
    PINNED.into_iter().map(|(name, _)| name)
}

/// A true condition that pins the output styles again, once, for a statement whose triggers may have set others.
pub fn in_own_styles() -> Sql {
    let set = |(name, value)| {
        sql!("set_config({name}, {value}, true)", name = Sql::literal(name), value = Sql::literal(value))
    };
    let styles = PINNED.into_iter().filter(|(name, _)| OUTPUT_STYLES.contains(name));
    sql!("(SELECT concat({all}) IS NOT NULL)", all = Sql::list(styles.map(set)))
}

/// What a transaction found on the server.
pub struct Inherited {
    pub on_standby: bool,
    pub read_only: bool,
    pub commits_asynchronously: bool,
    pub skips_triggers: bool,
    pub counts_rows: bool,
}

impl Inherited {
    /// `None` unless these are the replies to a prologue.
    pub fn read(replies: &[SimpleQueryMessage]) -> Option<Self> {
        let mut values = replies.iter().filter_map(|reply| match reply {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten(),
            _ => None,
        });
        Some(Self {
            on_standby: values.next()? == "on",
            read_only: values.next()? == "on",
            commits_asynchronously: values.next()? == "off",
            skips_triggers: values.next()? == "replica",
            counts_rows: values.next()? == "on",
        })
    }
}

record! {
    /// What `ALTER ROLE` and `ALTER DATABASE` have set. An open session does not notice when that changes.
    #[derive(Clone, Default, PartialEq, Eq)]
    pub struct Defaults {
        all: String,
        pub read_only: bool,
    }
}
