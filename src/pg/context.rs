//! What a user's SQL means depends on the session that reads it. Whoever stores such SQL stores this with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::begin;
use super::bindings::Bindings;
use super::catalog::{self, Code, Table};
use super::{Database, Identity, Sql, TableName, Tx, pipeline, settings, sql};
use crate::error::Result;

/// The other settings that can change what an expression gives, and that no transaction has pinned. Each comes with
/// the value that it has before its extension is loaded.
const SETTINGS: [(&str, &str); 12] = [
    ("default_text_search_config", ""),
    ("timezone_abbreviations", ""),
    ("standard_conforming_strings", ""),
    ("transform_null_equals", ""),
    ("bytea_output", ""),
    ("xmlbinary", ""),
    ("lc_monetary", ""),
    ("lc_numeric", ""),
    ("lc_time", ""),
    ("pg_trgm.similarity_threshold", "0.3"),
    ("pg_trgm.word_similarity_threshold", "0.6"),
    ("pg_trgm.strict_word_similarity_threshold", "0.5"),
];

/// It returns no row, so that it can be queued.
const RESTORE: &str =
    "SELECT FROM json_each_text(current_setting('pgsweep.saved')::json) WHERE set_config(key, value, true) IS NULL";

/// The settings that give a meaning to times with no offset, to dates such as `01/02/24`, and to names with no
/// schema or table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SqlContext {
    pub timezone: String,
    /// `MDY`, `DMY` or `YMD`.
    #[serde(default = "year_first")]
    pub date_order: String,
    /// The schemas themselves, since `$user` is another one for each role.
    pub search_path: Vec<String>,
    /// The schema in which each table and function was found that the SQL names without one.
    #[serde(default)]
    names: BTreeMap<String, String>,
    #[serde(default)]
    settings: BTreeMap<String, String>,
    /// By schema and table that it reads: which of its `words` are columns there.
    #[serde(default)]
    columns: BTreeMap<String, BTreeMap<String, BTreeSet<String>>>,
    /// The names that it writes with no table before them, if it reads any table.
    #[serde(default)]
    words: BTreeSet<String>,
    #[serde(default)]
    bindings: Bindings,
    /// The database's own time zone, if the SQL reads local times and the config does not say whose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    database_zone: Option<String>,
    /// The settings that a rule's SQL asks for by name.
    #[serde(default, skip_serializing_if = "Identity::is_empty")]
    asked_settings: Identity,
}

/// For [`RESTORE`]: the search path, the time zone and `others`.
fn save<'a>(others: impl Iterator<Item = &'a str>) -> Sql {
    sql!(
        "SELECT FROM unnest({names}) name HAVING set_config('pgsweep.saved', \
           json_object_agg(name, nullif(current_setting(name, true), ''))::text, true) IS NULL",
        names = Sql::text_array(others.chain(["search_path", "TimeZone"]))
    )
}

impl Tx {
    /// Runs `work`, and then takes back what the application's triggers have set in it.
    pub async fn keeping_settings<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.between(save(settings::pinned_names()), work, RESTORE).await
    }
}

async fn database_zone(tx: &Tx) -> Result<String> {
    tx.value(sql!("SELECT {zone}", zone = begin::database_zone()), &[]).await
}

fn is_same_zone(one: &str, other: &str) -> bool {
    let plain = |zone: &str| match zone.trim_start_matches("Etc/").to_uppercase() {
        name if name == "GMT" => "UTC".to_owned(),
        name => name,
    };
    plain(one) == plain(other)
}

fn year_first() -> String {
    "YMD".into()
}

impl SqlContext {
    /// The one that is in force in `tx`.
    pub async fn read(tx: &Tx) -> Result<Self> {
        let statement = "SELECT current_setting('TimeZone'), right(current_setting('DateStyle'), 3), current_schemas(false)::text[], \
             ARRAY(SELECT coalesce(nullif(current_setting(name, true), ''), unset) FROM unnest($1, $2) settings (name, unset))";
        let (names, unset): (Vec<&str>, Vec<&str>) = SETTINGS.into_iter().unzip();
        let (timezone, date_order, search_path, values): (_, _, _, Vec<String>) =
            tx.one(statement, &[&names, &unset]).await?;
        let settings = names.into_iter().map(String::from).zip(values).collect();
        Ok(Self { timezone, date_order, search_path, settings, ..Self::default() })
    }

    /// The same, with what the names in `text` stand for now. It is about the rows of `table`.
    pub async fn read_for(tx: &Tx, table: &Table, text: &str) -> Result<Self> {
        let (mut context, code) = (Self::read(tx).await?, Code::read(tx, text, &[]).await?);
        context.names.extend(code.bare_names().map(|name| (name.clone(), String::new())));
        for (schema, table) in code.relations() {
            context.columns.entry(schema.to_owned()).or_default().insert(table.to_owned(), BTreeSet::new());
        }
        context.words.extend(code.bare_names().filter(|_| !context.columns.is_empty()).cloned());
        let name = |(schema, name): (&str, &str)| TableName { schema: Some(schema.into()), name: name.into() };
        let tables = code.relations().map(name).chain([table.full_name()]).collect();
        let bindings = Bindings::read(tx, text, code.bare_names().cloned(), tables, &context.search_path);
        let (context, bindings) = pipeline(context.look_up_places(tx), bindings).await?;
        Ok(Self { bindings, ..context })
    }

    /// The same, with what its names stand for now.
    async fn look_up_names(&self, tx: &Tx) -> Result<Self> {
        let (now, bindings) = pipeline(self.look_up_places(tx), self.bindings.look_up(tx, &self.search_path)).await?;
        Ok(Self { bindings, ..now })
    }

    /// The same, with the schemas and the tables in which its names are found now.
    async fn look_up_places(&self, tx: &Tx) -> Result<Self> {
        if self.names.is_empty() && self.columns.is_empty() {
            return Ok(self.clone());
        }
        let [names, words] = [Vec::from_iter(self.names.keys().cloned()), Vec::from_iter(self.words.iter().cloned())];
        let tables = serde_json::json!(self.columns);
        let (names, columns) = pipeline(
            tx.all::<(String, String)>(include_str!("schemas_of_names.sql"), &[&names, &self.search_path]),
            tx.all::<(String, String, Vec<String>)>(include_str!("named_columns.sql"), &[&tables, &words]),
        )
        .await?;
        let mut now = Self { names: names.into_iter().collect(), ..self.clone() };
        for (schema, table, columns) in columns {
            now.columns.entry(schema).or_default().insert(table, columns.into_iter().collect());
        }
        Ok(now)
    }

    /// Schema version 2 stored none. It read SQL in the config's `zone`, and dates with the year first.
    pub fn of_version_2(self, zone: &str) -> Self {
        Self { timezone: zone.into(), date_order: year_first(), ..self }
    }

    /// Puts it in force for `work` alone. If that fails, the rollback of a savepoint has to undo it.
    pub async fn apply<T>(&self, tx: &Tx, work: impl Future<Output = Result<T>>) -> Result<T> {
        let save = save(self.settings.keys().map(String::as_str).chain(["DateStyle"]));
        let value = tx.between(Sql::join([save, self.set()], "; "), work, RESTORE).await?;
        // Only now are its tables locked against a migration.
        self.verify_names(tx).await.map(|()| value)
    }

    /// Why `text` would not mean in `tx` what it meant where this was read.
    pub async fn fault(&self, tx: &Tx, text: &str) -> Result<Option<String>> {
        if let Some(schema) = self.closed_schema(tx, text).await? {
            return Ok(Some(format!("this role lacks USAGE on the schema {schema}")));
        }
        if let Some((then, now)) = self.shifts(&self.look_up_names(tx).await?).first() {
            return Ok(Some(format!("a name meant {then}, and now means {now}")));
        }
        if let Some(now) = self.replaced_name(tx).await? {
            return Ok(Some(format!("a name now means {now}")));
        }
        if !self.asked_settings.is_empty()
            && let Some(name) = self.asked_settings.difference(&Identity::read(tx, text).await?)
        {
            return Ok(Some(format!("it reads the setting {name}, which has another value now or for this role")));
        }
        if let Some(zone) = self.new_database_zone(tx).await? {
            return Ok(Some(format!(
                "it reads local times in {}, and the database's time zone is now {zone}",
                self.timezone
            )));
        }
        match tx.rehearse(tx.run(self.set())).await {
            Err(error) if error.is_rejection() => Ok(Some(error.to_string())),
            set => set.map(|()| None),
        }
    }

    /// Fails if a table, function or column that is newer than the plan has taken one of its names.
    pub async fn verify_names(&self, tx: &Tx) -> Result<()> {
        let (now, replaced) = pipeline(self.look_up_names(tx), self.replaced_name(tx)).await?;
        let is_same = self.shifts(&now).is_empty() && replaced.is_none();
        if is_same { Ok(()) } else { Err(catalog::outdated("a name in some stored SQL")) }
    }

    /// A column or an enum label that has taken the name of another, in words.
    pub async fn replaced_name(&self, tx: &Tx) -> Result<Option<String>> {
        self.bindings.replaced(tx).await
    }

    /// Makes it a fault when another column takes this one's name.
    pub fn tie_to_column(&mut self, database: &Database, table: &Table, name: &str) {
        if let Some(column) = table.column(name) {
            self.bindings.add_column(database, table.oid, column.number, name);
        }
    }

    /// Makes it a fault when a setting that `text` asks for has another value.
    pub async fn tie_to_settings(&mut self, tx: &Tx, text: &str) -> Result<()> {
        self.asked_settings = Identity::of_settings(tx, text).await?;
        Ok(())
    }

    /// If it names a column with no time zone, makes it a fault when the database moves to another.
    pub async fn tie_to_database_zone(&mut self, tx: &Tx) -> Result<()> {
        if self.bindings.kinds().contains(&"timestamp without time zone") {
            self.database_zone = Some(database_zone(tx).await?);
        }
        Ok(())
    }

    async fn new_database_zone(&self, tx: &Tx) -> Result<Option<String>> {
        let Some(then) = &self.database_zone else { return Ok(None) };
        Ok(Some(database_zone(tx).await?).filter(|now| !is_same_zone(then, now) && !self.is_in(now)))
    }

    /// Fails if it is tied to a zone that the database has left since the plan.
    pub async fn verify_zone(&self, tx: &Tx) -> Result<()> {
        self.new_database_zone(tx).await?.map_or(Ok(()), |_| Err(catalog::outdated("the database's time zone")))
    }

    /// One of its schemas that this role may not use, and that has something which `text` names, or an operator for
    /// one of its columns. PostgreSQL would pass over it in silence, and take a namesake from the next.
    async fn closed_schema(&self, tx: &Tx, text: &str) -> Result<Option<String>> {
        let statement = "SELECT nspname::text FROM pg_namespace n \
             WHERE nspname = ANY ($1) AND NOT has_schema_privilege(oid, 'USAGE') AND EXISTS ( \
               SELECT FROM pg_class WHERE relnamespace = n.oid AND strpos(lower($2), lower(relname)) > 0 UNION ALL \
               SELECT FROM pg_proc WHERE pronamespace = n.oid AND strpos(lower($2), lower(proname)) > 0 UNION ALL \
               SELECT FROM pg_operator WHERE oprnamespace = n.oid AND oprleft >= 16384 \
                 AND (pg_identify_object('pg_type'::regclass, oprleft, 0)).identity = ANY ($3))";
        let schemas: Vec<&str> = self.search_path.iter().map(String::as_str).collect();
        Ok(tx.column(statement, &[&schemas, &text, &self.bindings.kinds()]).await?.pop())
    }

    /// Its names that mean something else `now`: each as it was and as it is, in words.
    fn shifts(&self, now: &Self) -> Vec<(String, String)> {
        let moved = |(name, old): (&String, &String)| {
            let new = now.names.get(name).filter(|&new| new != old)?;
            Some((format!("{old}.{name}"), format!("{new}.{name}")))
        };
        self.names.iter().filter_map(moved).chain(self.rebindings(now)).collect()
    }

    /// Those that are of another kind, or that a table has gained or lost as a column. In a subquery, a name passes to
    /// the outer query in silence.
    pub fn rebindings(&self, now: &Self) -> Vec<(String, String)> {
        let mut shifts = self.bindings.shifts(&now.bindings);
        for (schema, tables) in &self.columns {
            for (table, old) in tables {
                let Some(new) = now.columns.get(schema).and_then(|tables| tables.get(table)) else { continue };
                let words = |columns: &BTreeSet<String>, name: &String| match columns.contains(name) {
                    true => format!("the column {name} of {schema}.{table}"),
                    false => format!("{name} outside {schema}.{table}"),
                };
                shifts.extend(old.symmetric_difference(new).map(|name| (words(old, name), words(new, name))));
            }
        }
        shifts
    }

    /// All in which `now` differs: each as it was and as it is, in words.
    pub fn differences(&self, now: &Self) -> Vec<(String, String)> {
        let zone = if self.is_in(&now.timezone) { &self.timezone } else { &now.timezone };
        let paths = [self, now].map(|context| context.search_path.join(", "));
        let settings =
            self.settings.iter().filter_map(|(name, old)| Some((name.as_str(), old, now.settings.get(name)?)));
        let all = [
            ("the time zone", &self.timezone, zone),
            ("the date order", &self.date_order, &now.date_order),
            ("the search path", &paths[0], &paths[1]),
        ];
        let databases = self.database_zone.as_ref().zip(now.database_zone.as_ref());
        let moved = databases.filter(|(old, new)| self.is_in(zone) && !is_same_zone(old, new));
        let moved = moved.map(|(old, new)| ("the database's time zone", old, new));
        let changed = all.into_iter().chain(moved).chain(settings).filter(|(_, old, new)| old != new);
        let changed = changed.map(|(what, old, new)| (format!("{what} {old}"), format!("{what} {new}")));
        let asked = self.asked_settings.difference(&now.asked_settings);
        let asked = asked.map(|name| (format!("one value of {name}"), format!("another value of {name}")));
        self.shifts(now).into_iter().chain(changed).chain(asked).collect()
    }

    /// Whether `zone` is its time zone.
    pub fn is_in(&self, zone: &str) -> bool {
        is_same_zone(&self.timezone, zone)
    }

    /// Puts it in force until the end of the transaction. It takes no snapshot.
    pub fn set(&self) -> Sql {
        let schemas = if self.search_path.is_empty() { sql!("''") } else { Sql::idents(&self.search_path) };
        let set = |(name, value): (&String, &String)| {
            sql!("; SET LOCAL {name} = {value}", name = Sql::ident(name), value = Sql::literal(value))
        };
        sql!(
            "SET LOCAL TimeZone = {timezone}; SET LOCAL DateStyle = {order}; SET LOCAL search_path = {schemas}{others}",
            others = Sql::join(self.settings.iter().map(set), ""),
            timezone = Sql::literal(&self.timezone),
            order = Sql::literal(&self.date_order),
            schemas
        )
    }
}

impl Database {
    /// The same connections. With a `context`, their transactions read SQL under that.
    pub fn within(&self, context: Option<&SqlContext>) -> Self {
        Self(Arc::clone(&self.0), context.map(|context| Arc::new(context.set())).or_else(|| self.1.clone()))
    }
}
