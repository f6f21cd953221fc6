//! YAML to typed values. Knows no database.

mod asked;
mod column_value;
mod database;
mod link;
mod node;
mod options;
mod protect;
mod purge;
mod retention;
pub mod safeguards;
mod schedule;
mod throttle;
mod tree;
pub mod units;
mod words;
mod yaml;

use std::path::Path;
use std::time::Duration;

pub use asked::{Asked, Rows, Session, Task};
pub use column_value::ColumnValue;
pub use database::{DatabaseConfig, table_matches};
use jiff::tz::TimeZone;
pub use link::{Condition, Link, OnDelete, link_name};
#[cfg(feature = "cli")]
pub use node::hide_secrets;
use node::{Fields, Node, Value};
pub use node::{Place, suggestion};
pub use options::Options;
pub use protect::LegalHold;
pub use purge::{Purge, condition};
pub use retention::{KeepNewest, OlderThan, StoredAs};
pub use safeguards::{Guard, Safeguards, Setting};
pub use schedule::Schedule;
pub use throttle::{Limit, Throttle, TimeShare};
pub use tree::{Choices, Keyless, NamedKeys, ShownKey};

use crate::error::Result;
use crate::pg::TableName;

pub const MAX_BATCH: i64 = 1_000_000;
const MAX_WORKERS: i64 = 64;
const KEYS: &[&str] = &[
    "databases",
    "loose_foreign_keys",
    "track",
    "purges",
    "protect",
    "delay",
    "settle",
    "timezone",
    "crawl",
    "delete",
    "throttle",
    "stall_after",
    "cleaner_class",
    "undo",
    "undo_tables",
    "guard",
    "history",
];

/// A parsed `pgsweep.yml`. Reading one touches no database.
#[derive(Clone, Debug)]
pub struct Config {
    /// Empty when the environment names the only database.
    databases: Vec<DatabaseConfig>,
    pub(crate) links: Vec<Link>,
    pub(crate) skipped_links: Vec<Link>,
    pub(crate) purges: Vec<Purge>,
    pub(crate) holds: Vec<LegalHold>,
    pub(crate) track: Vec<(TableName, Place)>,
    pub(crate) delay: Duration,
    pub(crate) settle: Duration,
    /// For schedules and windows. Unless it is set, SQL runs in each database's own.
    pub(crate) timezone: TimeZone,
    timezone_is_set: bool,
    pub(crate) crawl: Workers,
    pub(crate) delete: Workers,
    pub(crate) batch_size: i64,
    pub(crate) batch_size_is_set: bool,
    pub(crate) batch_time: Duration,
    pub(crate) throttle: Throttle,
    pub(crate) stall_after: Duration,
    pub(crate) subscribers_ready: bool,
    /// For the rules that have none of their own.
    pub(crate) safeguards: Safeguards,
    pub(crate) undo_tables: Vec<(TableName, Place)>,
    /// How long history is kept.
    pub(crate) history: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Workers {
    pub count: usize,
    pub every: Duration,
}

/// No rules, and the database that `DATABASE_URL` or the `PG*` variables name.
impl Default for Config {
    fn default() -> Self {
        let every = Duration::from_secs(1);
        Self {
            databases: Vec::new(),
            links: Vec::new(),
            skipped_links: Vec::new(),
            purges: Vec::new(),
            holds: Vec::new(),
            track: Vec::new(),
            delay: Duration::ZERO,
            settle: Duration::from_secs(60),
            timezone: TimeZone::UTC,
            timezone_is_set: false,
            crawl: Workers { count: 1, every },
            delete: Workers { count: 2, every },
            batch_size: 10_000,
            batch_size_is_set: false,
            batch_time: Duration::from_millis(100),
            throttle: Throttle::default(),
            stall_after: Duration::from_secs(300),
            subscribers_ready: false,
            safeguards: Safeguards::default(),
            undo_tables: Vec::new(),
            history: Duration::from_secs(365 * 86_400),
        }
    }
}

impl Config {
    /// Reads a config file. A path inside it is relative to the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_node(&yaml::read(path)?, path.parent().unwrap_or(Path::new(".")))
    }

    /// Reads a config from text. A path inside it is relative to the working directory.
    pub fn from_yaml(text: &str) -> Result<Self> {
        Self::from_node(&yaml::parse(text, "config")?, Path::new("."))
    }

    /// Names the only database, for a config that has no `databases`.
    pub fn with_url(mut self, url: &str) -> Result<Self> {
        if !self.databases.is_empty() {
            return Err(Place::file("--url").error("the config has `databases` too; give one or the other"));
        }
        self.databases = vec![DatabaseConfig::unnamed(Some(url))?];
        Ok(self)
    }

    /// Says that every logical subscriber has run [`Script::for_subscriber`](crate::Script::for_subscriber), so that
    /// pgsweep may create its tables although a publication takes them in.
    #[must_use]
    pub fn subscribers_ready(self, ready: bool) -> Self {
        Self { subscribers_ready: ready, ..self }
    }

    pub(crate) fn databases(&self) -> Result<Vec<DatabaseConfig>> {
        if self.databases.is_empty() { Ok(vec![DatabaseConfig::unnamed(None)?]) } else { Ok(self.databases.clone()) }
    }

    /// The same databases and settings, with `purge` as the only rule.
    pub(crate) fn only(&self, purge: Purge) -> Self {
        // The purge's cascades may have to fill a link's archive, and no link may lead back to the rows that it keeps.
        let matters = |link: &&Link| link.archive_to.is_some() || purge.keep_newest.is_some();
        let links = self.links.iter().filter(matters).cloned().collect();
        Self { links, track: Vec::new(), undo_tables: Vec::new(), purges: vec![purge], ..self.clone() }
    }

    /// For a purge or a tree delete from the command line. Only a tree reaches through the links.
    pub(crate) fn with_one_off(&self, purge: Purge) -> Self {
        if purge.tree.is_some() { Self { purges: vec![purge], ..self.clone() } } else { self.only(purge) }
    }

    /// Apart from those of the command line.
    pub(crate) fn has_rules(&self) -> bool {
        !self.links.is_empty() || !self.undo_tables.is_empty() || self.purges.iter().any(|purge| !purge.adhoc)
    }

    pub(crate) fn without_rules(&self) -> Self {
        Self { links: Vec::new(), track: Vec::new(), undo_tables: Vec::new(), ..self.without_purges() }
    }

    pub(crate) fn without_purges(&self) -> Self {
        Self { purges: Vec::new(), ..self.clone() }
    }

    pub(crate) fn timezone_name(&self) -> &str {
        self.timezone.iana_name().unwrap_or("UTC")
    }

    /// The time zone that SQL runs in, if it is not each database's own.
    pub(crate) fn sql_timezone(&self) -> Option<&str> {
        self.timezone_is_set.then(|| self.timezone_name())
    }

    fn from_node(root: &Node, directory: &Path) -> Result<Self> {
        let fields = root.fields(KEYS)?;
        let mut config = Self::default();
        for (name, entry) in fields.get("databases").map_or(Ok(&[][..]), Node::entries)? {
            config.databases.push(DatabaseConfig::parse(name, entry)?);
        }
        config.links = match fields.get("loose_foreign_keys") {
            Some(Node { value: Value::Text(path), place }) if !directory.join(path).exists() => {
                return Err(place.error(format!("there is no file {path}; the path is relative to the config")));
            }
            Some(Node { value: Value::Text(path), .. }) => link::parse_all(&yaml::read(&directory.join(path))?)?,
            Some(inline) => link::parse_all(inline)?,
            None => Vec::new(),
        };
        config.skipped_links = link::skipped(&mut config.links, fields.written("cleaner_class"))?;
        for table in fields.get("track").map_or(&[][..], Node::items) {
            config.track.push((table.parse(TableName::parse)?, table.place.clone()));
        }
        config.purges = fields.get("purges").map(purge::parse_all).transpose()?.unwrap_or_default();
        config.holds = fields.get("protect").map(protect::parse_all).transpose()?.unwrap_or_default();
        config.delay = fields.parse("delay", units::duration)?.unwrap_or(config.delay);
        config.throttle = fields.get("throttle").map(Throttle::parse).transpose()?.unwrap_or_default();
        config.stall_after = fields.parse("stall_after", units::positive_duration)?.unwrap_or(config.stall_after);
        config.settle = fields.parse("settle", units::duration)?.unwrap_or(config.settle);
        config.timezone = fields.parse("timezone", timezone)?.unwrap_or(config.timezone);
        config.timezone_is_set = fields.get("timezone").is_some();
        config.read_safeguards(&fields)?;
        if let Some(crawl) = fields.get("crawl") {
            config.crawl.read(&crawl.fields(&["workers", "every"])?)?;
        }
        if let Some(delete) = fields.get("delete") {
            let fields = delete.fields(&["workers", "every", "batch_size", "batch_time"])?;
            config.delete.read(&fields)?;
            config.batch_size = fields.parse("batch_size", units::count(1, MAX_BATCH))?.unwrap_or(config.batch_size);
            config.batch_size_is_set = fields.get("batch_size").is_some();
            config.batch_time = fields.parse("batch_time", batch_time)?.unwrap_or(config.batch_time);
        }
        Ok(config)
    }

    fn read_safeguards(&mut self, fields: &Fields<'_>) -> Result<()> {
        self.safeguards = Safeguards::parse(fields)?;
        for table in fields.get("undo_tables").map_or(&[][..], Node::items) {
            if self.safeguards.undo.value().is_none() {
                return Err(table.place.error("`undo_tables` needs a window; add `undo: 7d` at the top of the config"));
            }
            self.undo_tables.push((table.parse(TableName::parse)?, table.place.clone()));
        }
        if let Some(history) = fields.parse("history", safeguards::window)? {
            self.history = history.value().unwrap_or_default();
        }
        Ok(())
    }
}

impl Workers {
    fn read(&mut self, fields: &Fields<'_>) -> Result<()> {
        self.count = fields.parse("workers", units::count(1, MAX_WORKERS))?.map_or(self.count, |count| count as usize);
        self.every = fields.parse("every", units::positive_duration)?.unwrap_or(self.every);
        Ok(())
    }
}

fn batch_time(text: &str) -> Result<Duration, String> {
    match units::positive_duration(text)? {
        long if long > Duration::from_secs(60) => Err(format!("`{text}` is too long for a batch; the limit is 1m")),
        time => Ok(time),
    }
}

fn timezone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name.trim()).ok().filter(|zone| zone.iana_name().is_some()).ok_or_else(|| {
        let known = jiff::tz::db().available().map(|name| name.as_str().to_owned());
        format!("`{name}` is not a time zone such as UTC or Europe/Berlin{}", suggestion(name, known))
    })
}
