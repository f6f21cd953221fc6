//! Carries keys from one column to another, whose type may differ.

use std::borrow::Cow;

use crate::error::{Fault, Result};
use crate::pg::keys::{quote, unquote};
use crate::pg::{Keys, Sql, Tx, with_keys};
use crate::plan::{Fit, KeyColumn};
use crate::sql::probe;

/// Some of a set of keys, and where each stood in it.
pub struct Subset<'a> {
    pub keys: Cow<'a, Keys>,
    /// `None` if it is all of them.
    positions: Option<Vec<usize>>,
}

impl Subset<'_> {
    pub fn original(&self, position: usize) -> Option<usize> {
        self.positions.as_ref().map_or(Some(position), |positions| positions.get(position).copied())
    }
}

/// The keys that `columns` could hold, spelled as their types read them.
pub async fn fitting<'a>(tx: &Tx, columns: &[KeyColumn], keys: &'a Keys) -> Result<Subset<'a>> {
    fitting_as(tx, columns, keys, spell).await
}

/// As [`fitting`], for asking whether a parent exists.
pub async fn fitting_loosely<'a>(tx: &Tx, columns: &[KeyColumn], keys: &'a Keys) -> Result<Subset<'a>> {
    fitting_as(tx, columns, keys, spell_loosely).await
}

async fn fitting_as<'a>(
    tx: &Tx,
    columns: &[KeyColumn],
    keys: &'a Keys,
    spell: fn(&KeyColumn, &str) -> Option<String>,
) -> Result<Subset<'a>> {
    let ascii = keys.0.iter().all(|column| column.is_ascii());
    let ask = !ascii || columns.iter().any(|column| column.fit == Fit::AskServer);
    if !ask && columns.iter().all(|column| column.fit == Fit::Always && !column.padded) {
        return Ok(Subset { keys: Cow::Borrowed(keys), positions: None });
    }
    let rows = keys.rows();
    let respell =
        |row: &[&str]| columns.iter().zip(row).map(|(column, cell)| spell(column, cell)).collect::<Option<Vec<_>>>();
    let mut kept: Vec<(usize, Vec<String>)> =
        rows.iter().enumerate().filter_map(|(position, row)| Some((position, respell(row)?))).collect();
    if ask {
        kept = accepted(tx, &probe::readable(columns), columns.len(), kept).await?;
    }
    let keys = Keys::from_rows(columns.len(), kept.iter().map(|entry| &entry.1));
    Ok(Subset { keys: Cow::Owned(keys), positions: Some(kept.into_iter().map(|entry| entry.0).collect()) })
}

/// As [`fitting`], for keys that may have been captured under another type than the parent has now.
pub async fn refitting(tx: &Tx, columns: &[KeyColumn], keys: &Keys) -> Result<Keys> {
    let fit = |column: &KeyColumn| match column.element.as_str() {
        "int8" => Fit::Integer,
        "uuid" => Fit::Uuid,
        _ => Fit::AskServer,
    };
    let wary: Vec<KeyColumn> = columns.iter().map(|column| KeyColumn { fit: fit(column), ..column.clone() }).collect();
    Ok(fitting(tx, &wary, keys).await?.keys.into_owned())
}

/// The keys that this database's encoding can hold.
pub async fn storable<'a>(tx: &Tx, keys: &'a Keys) -> Result<Cow<'a, Keys>> {
    if keys.0.iter().all(|column| column.is_ascii()) {
        return Ok(Cow::Borrowed(keys));
    }
    let rows = keys.rows();
    let rows = rows.iter().map(|row| row.iter().map(|&cell| cell.to_owned()).collect()).enumerate().collect();
    let kept = accepted(tx, &probe::storable(keys.width()), keys.width(), rows).await?;
    Ok(Cow::Owned(Keys::from_rows(keys.width(), kept.iter().map(|entry| &entry.1))))
}

/// Only the spelling that PostgreSQL prints counts. Were `007` to match 7, the child's key would
/// come back as `7`, and the parent would look absent although it is there.
fn spell(column: &KeyColumn, cell: &str) -> Option<String> {
    let value = unquote(cell);
    let value = if column.padded { value.trim_end_matches(' ') } else { &value };
    match column.fit {
        Fit::Integer => {
            let whole = value.split_once('.').filter(|(_, scale)| scale.bytes().all(|digit| digit == b'0'));
            let whole = whole.map_or(value, |(whole, _)| whole);
            whole.parse::<i64>().ok().map(|number| number.to_string()).filter(|printed| printed == whole)
        }
        Fit::Uuid => {
            let is_hex = |group: &str| group.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
            (value.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && value.split('-').all(is_hex))
                .then(|| value.to_owned())
        }
        Fit::Always | Fit::AskServer => Some(quote(value)),
    }
}

/// When asking whether a parent exists, any spelling that PostgreSQL would read counts: doubt must spare a child.
fn spell_loosely(column: &KeyColumn, cell: &str) -> Option<String> {
    spell(column, cell).or_else(|| {
        let value = unquote(cell);
        if column.fit == Fit::Integer {
            return value.trim().parse::<i64>().ok().map(|number| number.to_string());
        }
        let digits = value.trim().replace(['-', '{', '}'], "");
        (digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(digits)
    })
}

/// Halves the rows until those that make `test` fail are alone, and leaves them out.
async fn accepted(
    tx: &Tx,
    test: &Sql,
    width: usize,
    rows: Vec<(usize, Vec<String>)>,
) -> Result<Vec<(usize, Vec<String>)>> {
    let (mut kept, mut untried) = (Vec::new(), vec![rows]);
    while let Some(mut rows) = untried.pop() {
        let literals = Keys::from_rows(width, rows.iter().map(|entry| &entry.1)).literals();
        match tx.attempt(tx.execute(test, &with_keys(&[], &literals))).await? {
            Ok(_) => kept.extend(rows),
            Err(error) if !error.is(Fault::Data) => return Err(error),
            Err(_) if rows.len() > 1 => untried.extend([rows.split_off(rows.len() / 2), rows]),
            Err(_) => {}
        }
    }
    Ok(kept)
}
