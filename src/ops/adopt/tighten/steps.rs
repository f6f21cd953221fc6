//! The statements that give a link its real keys. Each does nothing if it has been done.

use crate::config::OnDelete;
use crate::error::{Error, Result};
use crate::ops::Script;
use crate::ops::adopt::pair::Pair;
use crate::ops::adopt::real_key::RealKey;
use crate::pg::catalog::Kind;
use crate::pg::{Sql, TableName, sql};
use crate::sql::change::adopt::{add_key, validate_key};

#[derive(Clone, Debug)]
pub struct Steps {
    /// The keys that are added or validated, as `name on table`.
    pub keys: Vec<String>,
    /// `NOT VALID`, which reads no row and stops new orphans.
    pub add: Script,
    /// Reads every row, under a lock that lets writes through.
    pub validate: Script,
    /// A partitioned table takes over the valid keys of its partitions, which reads no row.
    pub attach: Script,
}

impl Steps {
    pub fn plan(pair: &Pair) -> Result<Self> {
        let script = Script::new(&pair.database);
        let mut steps = Self { keys: Vec::new(), add: script.clone(), validate: script.clone(), attach: script };
        let wanted = pair.wanted();
        // A key that somebody made by hand stands in for a missing one.
        let is_there = |key: &RealKey| {
            let on_its_table = pair.keys.iter().filter(|real| real.child_name == pair.table_of(key));
            on_its_table
                .map(|real| &real.name)
                .any(|name| *name == key.name || wanted.iter().all(|key| key.name != *name))
        };
        let mut unproven: Vec<_> = pair
            .keys
            .iter()
            .filter(|key| !key.validated)
            .map(|key| (key.child_name.clone(), key.name.clone()))
            .collect();
        for key in wanted.iter().filter(|key| !is_there(key)) {
            let (table, definition) = (pair.table_of(key), definition(pair, key)?);
            let not_valid = sql!("{definition} NOT VALID", definition);
            let leaves = partitions(pair, &table);
            for leaf in leaves.as_deref().unwrap_or(std::slice::from_ref(&table)) {
                let comment = key.comment.as_deref().filter(|_| leaves.is_none());
                steps.add.push([add_key(leaf, &pair.parent.table, &key.name, &not_valid, comment)]);
                unproven.push((leaf.clone(), key.name.clone()));
            }
            if leaves.is_some() {
                steps.attach.push([add_key(
                    &table,
                    &pair.parent.table,
                    &key.name,
                    &definition,
                    key.comment.as_deref(),
                )]);
                steps.keys.push(format!("{} on {}", key.name, table.short()));
            }
        }
        unproven.sort();
        unproven.dedup();
        let attached = steps.keys.clone();
        for (table, name) in unproven {
            steps.validate.push([validate_key(&table, &name)]);
            if !attached.iter().any(|key| key.starts_with(&format!("{name} on "))) {
                steps.keys.push(format!("{name} on {}", table.short()));
            }
        }
        Ok(steps)
    }
}

/// The leaves of a partitioned table, which itself takes no `NOT VALID` key before PostgreSQL 18.
fn partitions(pair: &Pair, table: &TableName) -> Option<Vec<TableName>> {
    let declared_on = pair.tables.get(table).filter(|table| table.kind == Kind::Partitioned)?;
    Some(declared_on.leaves().map(|leaf| leaf.full_name()).collect())
}

fn definition(pair: &Pair, key: &RealKey) -> Result<Sql> {
    let refuse = |why: &str| Err(Error::invalid(format!("{}: {why}", pair.link.name)));
    let parent = &pair.parent.table;
    if parent.kind == Kind::Plain && parent.members.len() > 1 && pair.remembered.is_empty() {
        return refuse("its parent has inheritance children, whose rows a real key would not see");
    }
    let mut columns: Vec<(&String, String)> = pair.link.columns.iter().zip(pair.parent.columns()).collect();
    columns.sort_by_key(|(column, _)| key.columns.iter().position(|name| name == *column));
    let own = Sql::idents(columns.iter().map(|pair| pair.0));
    let on_delete = match pair.action() {
        OnDelete::Delete => sql!("CASCADE"),
        OnDelete::Nullify if key.lists_columns => sql!("SET NULL ({own})", own),
        OnDelete::Nullify => sql!("SET NULL"),
        OnDelete::Update { column, value: None } if pair.link.columns.contains(&column) => {
            sql!("SET NULL ({column})", column = Sql::ident(&column))
        }
        OnDelete::Update { .. } => {
            return refuse("no real key does what its `update_column_to` does; use async_delete or async_nullify");
        }
    };
    Ok(sql!(
        "FOREIGN KEY ({own}) REFERENCES {parent} ({references}) {options}",
        own,
        parent = parent.sql(),
        references = Sql::idents(columns.iter().map(|pair| &pair.1)),
        options = key.options(&on_delete)
    ))
}
