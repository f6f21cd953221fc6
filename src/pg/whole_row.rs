//! A leaf is read under its table's name, but may have more columns, or the same in another order. SQL that takes the
//! row as a whole, as `to_jsonb(events)` does, has to see the table's.

use super::catalog::Table;
use super::{Sql, sql};

const SYSTEM_COLUMNS: [&str; 4] = ["ctid", "tableoid", "xmin", "xmax"];

/// `expression`, with the value that it has in a statement on `table`, whichever leaf is read.
pub fn as_in_table(table: &Table, expression: Sql) -> Sql {
    let is_column = |name: &str| table.columns.iter().any(|column| column.name.to_lowercase() == name);
    if table.members.len() == 1 || !may_use_row(expression.as_str(), &table.name, is_column) {
        return expression;
    }
    let name = Sql::ident(&table.name);
    let columns = Sql::list(table.columns.iter().map(|column| sql!("{name}.{column}", name, column = column.sql())));
    sql!("(SELECT {expression} FROM (SELECT {columns}) AS {name})", expression, columns, name)
}

/// Whether `text` has the table's name other than before a column, or as a subquery's source.
fn may_use_row(text: &str, table: &str, is_column: impl Fn(&str) -> bool) -> bool {
    let (text, table) = (text.to_lowercase().replace('"', ""), table.to_lowercase());
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    text.match_indices(&table).any(|(start, _)| {
        let (before, after) = (&text[..start], &text[start + table.len()..]);
        let is_other_word =
            before.ends_with(is_in_word) || before.ends_with(['.', '\'']) || after.starts_with(is_in_word);
        let mut words_before = before.split_whitespace().rev();
        let is_source = matches!(words_before.next(), Some("from" | "join")) && words_before.next() != Some("distinct");
        let is_row = match after.trim_start().strip_prefix('.') {
            Some(rest) => {
                let field = rest.trim_start().split(|letter| !is_in_word(letter)).next().unwrap_or_default();
                !is_column(field) && !SYSTEM_COLUMNS.contains(&field)
            }
            None => !is_source && !is_column(&table),
        };
        is_row && !is_other_word
    })
}

#[test]
fn a_row_is_told_from_its_columns_and_its_table() {
    let uses_row = |text| may_use_row(text, "Events", |name| name == "id");
    for text in
        ["events::text > ''", "ROW(\"Events\".*) IN (TABLE old)", "events.to_json IS NULL", "x IS DISTINCT FROM events"]
    {
        assert!(uses_row(text), "{text}");
    }
    for text in
        ["events.id = 1", "id IN (SELECT id FROM events)", "kind = 'events'", "old_events > 1", "events.ctid > x"]
    {
        assert!(!uses_row(text), "{text}");
    }
}
