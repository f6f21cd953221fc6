//! Saves a database so that it loads as the original. In a copy, pgsweep would drop every batch and cursor.
//!
//! The application's rows are not dumped. They are made anew, and those that were gone are deleted again, so each
//! has its old address. What else differs between two databases is saved as a placeholder, such as `<oid of logs>`.

use super::fixture::{aged, pg_dump};
use crate::support::*;

pub const TABLES: &str = include_str!("../fixtures/states_tables.sql");
/// Placeholders stand only below this line, because some are for the triggers that are made above it.
const ROWS_BEGIN: &str = "-- pgsweep's rows.\n";
const ADDRESSES: &str = "(SELECT md5(string_agg(concat(name, address, id), ',' ORDER BY name, id)) FROM all_rows)";
const TRIGGERS: &str = "pg_trigger t JOIN pg_proc p ON p.oid = tgfoid AND pronamespace = 'pgsweep'::regnamespace";
/// A list of at least this many consecutive numbers is saved as `<first..last>`.
const SHORTEST_RANGE: usize = 5;

/// `tables` is the script that made the application's tables in `db`.
pub fn save(db: &Db, tables: &str) -> String {
    let section = |name| pg_dump(db, &["--schema=pgsweep", "--section", name]);
    let triggers = db.rows(&format!("SELECT pg_get_triggerdef(t.oid) || E';\\n' FROM {TRIGGERS} ORDER BY 1")).concat();
    let hide = |text: String, (placeholder, value): (String, String)| replace_word(&text, &value, &placeholder);
    let rows = placeholders(db).into_iter().fold(aged(db, &section("data")), hide);
    [
        shorten_ranges(&deletes(db, tables)),
        address_check(db),
        section("pre-data"),
        "RESET search_path;\n".into(),
        triggers,
        ROWS_BEGIN.into(),
        shorten_ranges(&rows),
        section("post-data"),
    ]
    .concat()
}

pub fn load(saved: &str) -> Db {
    load_onto(TABLES, saved)
}

pub fn load_onto(tables: &str, saved: &str) -> Db {
    let db = Db::new(tables);
    let saved = expand_ranges(saved);
    let (schema, rows) = saved.split_once(ROWS_BEGIN).unwrap();
    db.session().run(schema);
    let fill = |rows: String, (placeholder, value): (String, String)| rows.replace(&placeholder, &value);
    db.session().run(&placeholders(&db).into_iter().fold(rows.to_owned(), fill));
    db
}

/// Each with its value in `db`.
fn placeholders(db: &Db) -> Vec<(String, String)> {
    let tables = "pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p')";
    let rewritten = db.count(&format!("{tables} AND relfilenode NOT IN (0, oid)"));
    assert_eq!(rewritten, 0, "an oid has to stand for a filenode too");
    let rows = db.rows(&format!(
        "SELECT '<identity>', system_identifier || '/' || oid
           FROM pg_control_system(), pg_database WHERE datname = current_database()
         UNION ALL SELECT format('<trigger %s>', tgname), format('%s, \"%s\"', t.oid, t.xmin) FROM {TRIGGERS}
         UNION ALL SELECT format('<oid of %s>', relname), oid::text FROM {tables}"
    ));
    rows.iter().map(|row| row.split_once(':').unwrap()).map(|(name, value)| (name.into(), value.into())).collect()
}

/// Leaves out the matches that are part of a longer number, a time, a hash or a uuid.
fn replace_word(text: &str, word: &str, with: &str) -> String {
    let joins = |c: char| c.is_alphanumeric() || c == '.' || c == '-';
    let mut replaced = text.to_owned();
    for (start, _) in text.rmatch_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(joins) && !text[end..].starts_with(joins) {
            replaced.replace_range(start..end, with);
        }
    }
    replaced
}

/// The statements that take new tables to those of `db`.
fn deletes(db: &Db, tables: &str) -> String {
    let new = Db::new(tables);
    let mut statements = String::new();
    for table in new.rows("SELECT DISTINCT name FROM all_rows ORDER BY 1") {
        if db.text(&format!("SELECT to_regclass('{table}')")) == "null" {
            statements += &format!("DROP TABLE {table};\n");
            continue;
        }
        let left = db.ids(&table).replace(' ', ",");
        let gone = new.ids(&format!("{table} WHERE id NOT IN (SELECT unnest('{{{left}}}'::int[]))")).replace(' ', ",");
        if !gone.is_empty() {
            statements += &format!("DELETE FROM {table} WHERE id = ANY ('{{{gone}}}');\n");
        }
    }
    statements
}

fn address_check(db: &Db) -> String {
    let digest = db.text(&format!("SELECT {ADDRESSES}"));
    format!("DO $$ BEGIN ASSERT {ADDRESSES} = '{digest}', 'rows are not at their old addresses'; END $$;\n")
}

/// A pool has tens of thousands of keys.
fn shorten_ranges(text: &str) -> String {
    let follows = |left: &&str, right: &&str| left.parse::<u64>().is_ok_and(|left| (left + 1).to_string() == *right);
    let shorten = |run: &[&str]| match run {
        [first, .., last] if run.len() >= SHORTEST_RANGE => format!("<{first}..{last}>"),
        _ => run.join(","),
    };
    text.split(',').collect::<Vec<_>>().chunk_by(follows).map(shorten).collect::<Vec<_>>().join(",")
}

fn expand_ranges(text: &str) -> String {
    let expand = |item: &str| {
        let (first, last) = item.strip_prefix('<')?.strip_suffix('>')?.split_once("..")?;
        let numbers = first.parse::<u64>().ok()?..=last.parse().ok()?;
        Some(numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(","))
    };
    text.split(',').map(|item| expand(item).unwrap_or_else(|| item.to_owned())).collect::<Vec<_>>().join(",")
}
