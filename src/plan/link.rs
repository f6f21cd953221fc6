//! Checks one link against the schemas.

use super::finding::Notes;
use super::homes::Schemas;
use super::key::{self, KeyColumn};
use super::rule::{Kind, Link, Parent, Rule, fingerprint};
use super::schemas::{Schema, column, columns};
use super::trial::Draft;
use super::{blocking, change, computed, gitlab};
use crate::config::{self, ColumnValue, Condition, Config, OnDelete};
use crate::pg::catalog::{self, Column, ForeignKey, Member, Table};
use crate::pg::trial::Trial;
use crate::pg::{Sql, sql};

/// One draft per shard of the child that can be reached.
pub fn plan(config: &Config, link: &config::Link, schemas: &Schemas<'_>, notes: &mut Notes<'_>) -> Option<Vec<Draft>> {
    let (children, parents) = (schemas.homes(&link.child, notes), schemas.homes(&link.parent, notes));
    let (children, parents) = (children?, parents?);
    let shards: Vec<String> = children.iter().map(|home| home.database.to_owned()).collect();
    let fingerprint = fingerprint(&(link, &shards, parents.iter().map(|home| home.database).collect::<Vec<_>>()));
    let mut drafts = Vec::new();
    for (database, (schema, table)) in children.iter().filter_map(|home| Some((home.database, home.found?))) {
        let own = columns(table, &link.columns, notes)?;
        let (mut key, mut planned_parents) = (Vec::new(), Vec::new());
        for home in &parents {
            let (parent_schema, parent) = home.found?;
            if parent_schema.skips_triggers {
                notes.warn(format!(
                    "some sessions of database {} start with session_replication_role = replica, and their deletes \
                     fire no trigger; reset it, or run `pgsweep orphans`",
                    home.database
                ));
            }
            let find_key = if home.gitlab { gitlab::parent_key } else { parent_key };
            let referenced = find_key(parent, link.references.as_deref(), notes)?;
            let (child_side, parent_side) = pair(table, &own, parent, &referenced, notes)?;
            if let Some(zone) = schema.implied_zone(config).or(parent_schema.implied_zone(config)) {
                require_no_conversion(&own, &referenced, zone, notes)?;
            }
            key = child_side;
            let names: Vec<String> = referenced.iter().map(|column| column.name.clone()).collect();
            planned_parents.push(Parent {
                database: home.database.to_owned(),
                table: parent.clone(),
                indexed: parent.is_indexed(&names),
                key: parent_side,
                gitlab: home.gitlab,
            });
        }
        let mut trials = Vec::new();
        let values = match &link.on_delete {
            OnDelete::Delete => Vec::new(),
            OnDelete::Nullify => link.columns.iter().map(|name| (name.clone(), ColumnValue::Plain(None))).collect(),
            OnDelete::Update { column, value } => vec![(column.clone(), ColumnValue::Plain(value.clone()))],
        };
        let mut change = change::plan(table, &values, &mut trials, notes)?;
        if let Some(name) = &link.archive_to {
            change.archive = Some(change::archive(schema, table, name, &mut trials, notes)?);
        }
        let filters = link.conditions.iter().map(|condition| filter(table, condition, &mut trials, notes));
        let filters = filters.collect::<Option<Vec<_>>>()?;
        let fixed: Vec<String> = link.conditions.iter().map(|condition| condition.column.clone()).collect();
        let indexed = check_index(table, &link.columns, &fixed, notes);
        warn_of_real_keys(schema, table, link, notes);
        let enforced = real_keys(schema, table, link).any(|key| key.validated && key.child == table.oid);
        let kind = Kind::Link(Link { parents: planned_parents, delay: link.delay.unwrap_or(config.delay), enforced });
        let rule = Rule {
            shards: shards.clone(),
            key,
            filters,
            options: link.options.clone(),
            indexed,
            batch_size: link.delete_limit.unwrap_or(i64::MAX).min(config.batch_size),
            ..Rule::new(&link.name, &fingerprint, database, table, change, kind)
        };
        drafts.push(Draft { rule, trials });
    }
    Some(drafts)
}

/// The unique columns that children refer to.
pub fn parent_key<'t>(
    parent: &'t Table,
    references: Option<&[String]>,
    notes: &mut Notes<'_>,
) -> Option<Vec<&'t Column>> {
    change::check_access(parent, &["SELECT"], false, notes)?;
    let label = parent.label();
    let Some(names) = references.or(parent.primary_key()) else {
        return notes.error(format!("{label} has no primary key; name its unique column with `references`"));
    };
    let found = columns(parent, names, notes)?;
    let unique = parent.unique_keys().any(|index| index.columns.iter().all(|name| names.contains(name)));
    notes.require(unique, || {
        format!("{label} ({}) is not unique; add a unique index, or reference columns that have one", names.join(", "))
    })?;
    notes.require(found.iter().all(|column| column.category != 'A'), || format!("the key of {label} is an array"))?;
    if parent.members.iter().any(|member| member.subscribed) {
        notes.warn(format!(
            "{label} is fed by logical replication, whose deletes fire no trigger; track it on the publisher, or run `pgsweep orphans`"
        ));
    }
    Some(found)
}

fn pair(
    child: &Table,
    own: &[&Column],
    parent: &Table,
    referenced: &[&Column],
    notes: &mut Notes<'_>,
) -> Option<(Vec<KeyColumn>, Vec<KeyColumn>)> {
    notes.require(own.len() == referenced.len(), || {
        let names: Vec<&str> = referenced.iter().map(|column| column.name.as_str()).collect();
        format!(
            "the key of {} is ({}); give `column` as many columns, or set `references`",
            parent.label(),
            names.join(", ")
        )
    })?;
    let compare = |(own, other): (&&Column, &&Column)| {
        let describe =
            |table: &Table, column: &Column| format!("{}.{} ({})", table.label(), column.name, column.full_type());
        let (left, right) = (describe(child, own), describe(parent, other));
        let Some(sides) = KeyColumn::new(own, other).zip(KeyColumn::new(other, own)) else {
            return notes.error(format!("the types of {left} and {right} cannot be compared; is it the right column?"));
        };
        if key::is_text(own) != key::is_text(other) || sides.0.case_insensitive != sides.1.case_insensitive {
            notes.warn(format!(
                "{left} and {right} differ in type: only keys that are spelled alike on both sides match"
            ));
        }
        Some(sides)
    };
    own.iter().zip(referenced).map(compare).collect()
}

/// The parent's database and the child's could each convert a key in a zone of its own, and so disagree on who is gone.
fn require_no_conversion(own: &[&Column], referenced: &[&Column], zone: &str, notes: &mut Notes<'_>) -> Option<()> {
    let has_zone = |column: &Column| column.type_name == "timestamptz";
    own.iter().zip(referenced).try_for_each(|(own, other)| {
        notes.require(has_zone(own) == has_zone(other), || {
            format!(
                "only one of {} and {} has a time zone; say what the other is in, with `timezone: UTC` or `timezone: {zone}`",
                own.name, other.name
            )
        })
    })
}

fn filter(table: &Table, condition: &Condition, trials: &mut Vec<Trial>, notes: &mut Notes<'_>) -> Option<Sql> {
    let column = column(table, &condition.column, notes)?;
    let name = column.sql();
    let test = |value: &ColumnValue| {
        let value = match value {
            ColumnValue::Plain(None) => return sql!("{name} IS NULL", name),
            ColumnValue::Plain(Some(text)) => {
                let value = sql!("{text}::{base}", text = Sql::literal(text), base = column.base_type());
                trials.push(Trial::value(column, text, &column.has_value(&value)));
                value
            }
            ColumnValue::Computed { sql } => computed::comparand(column, sql, trials),
        };
        match column.has_equality() {
            true => sql!("{name} {equals} {value}", name, equals = column.equals(), value),
            false => sql!("{name}::text = {value}::text", name, value),
        }
    };
    Some(sql!("({any})", any = Sql::join(condition.values.iter().map(test), " OR ")))
}

fn check_index(table: &Table, key: &[String], fixed: &[String], notes: &mut Notes<'_>) -> bool {
    let bare: Vec<&Member> = table.leaves().filter(|leaf| !leaf.is_indexed(key, fixed)).collect();
    let create = |leaf: &&Member| format!("CREATE INDEX CONCURRENTLY ON {} ({});", leaf.sql(), Sql::idents(key));
    if !bare.is_empty() {
        notes.warn(format!(
            "no index on {} ({}), so every sweep reads the whole {}table: {}",
            table.label(),
            key.join(", "),
            if table.kind == catalog::Kind::Partitioned { "partitioned " } else { "" },
            bare.iter().map(create).collect::<Vec<_>>().join(" ")
        ));
    }
    bare.is_empty()
}

/// Those on the link's own columns.
fn real_keys<'a>(schema: &'a Schema, table: &'a Table, link: &'a config::Link) -> impl Iterator<Item = &'a ForeignKey> {
    let same_columns = |columns: &[String]| {
        columns.len() == link.columns.len() && columns.iter().all(|name| link.columns.contains(name))
    };
    schema
        .foreign_keys
        .iter()
        .filter(move |key| table.has_member(key.child) && !key.period && same_columns(&key.columns))
}

fn warn_of_real_keys(schema: &Schema, table: &Table, link: &config::Link, notes: &mut Notes<'_>) {
    for key in real_keys(schema, table, link) {
        let bypasses_archive = link.archive_to.is_some() && key.on_delete == catalog::KeyAction::Cascade;
        let fix = match key.on_delete {
            catalog::KeyAction::Cascade | catalog::KeyAction::SetNull => "`pgsweep loosen` replaces it with the link",
            _ => "drop it once the link is installed",
        };
        notes.warn(format!(
            "the real key {} is on the same column and acts first{}; {fix}",
            key.name,
            if bypasses_archive { ", so the application's own deletes bypass `archive_to`" } else { "" }
        ));
    }
    if link.on_delete == OnDelete::Delete {
        blocking::warn(table, &schema.foreign_keys, &link.options, notes);
    }
}
