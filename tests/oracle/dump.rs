//! Every row of the random tables, as text.

use std::collections::BTreeMap;

use postgres::Client;

/// Each row's text, by its table and id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dump(BTreeMap<(String, i32), String>);

/// What became of one table's rows between two dumps.
#[derive(Clone, Copy, Default)]
pub struct Change {
    pub deleted: i64,
    pub updated: i64,
    pub inserted: i64,
}

/// Good until a table is added or renamed.
pub struct Dumper(postgres::Statement);

impl Dumper {
    pub fn new(client: &mut Client) -> Self {
        let query = "SELECT string_agg(format('SELECT %1$L::text, id, %1$I::text FROM %1$I', relname), ' UNION ALL ')
                     FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p')
                     AND NOT relispartition AND relname NOT IN ('owners', 'spared', 'litigation')";
        let query: String = client.query_one(query, &[]).unwrap().get(0);
        Self(client.prepare(&query).unwrap())
    }

    pub fn dump(&self, client: &mut Client) -> Dump {
        let rows = client.query(&self.0, &[]).unwrap();
        Dump(rows.iter().map(|row| ((row.get(0), row.get(1)), row.get(2))).collect())
    }
}

impl Dump {
    pub fn has(&self, table: &str, id: u32) -> bool {
        self.0.contains_key(&(table.to_owned(), id.cast_signed()))
    }

    /// The rows that `other` lacks, or has with other values.
    pub fn differences(&self, other: &Self) -> Vec<(String, i32)> {
        self.0.iter().filter(|(row, text)| other.0.get(row) != Some(text)).map(|(row, _)| row.clone()).collect()
    }

    pub fn changes_until(&self, later: &Self) -> BTreeMap<String, Change> {
        let mut changes = BTreeMap::<String, Change>::new();
        for row in self.differences(later) {
            let change = changes.entry(row.0.clone()).or_default();
            if later.0.contains_key(&row) {
                change.updated += 1;
            } else {
                change.deleted += 1;
            }
        }
        for (table, _) in later.0.keys().filter(|row| !self.0.contains_key(row)) {
            changes.entry(table.clone()).or_default().inserted += 1;
        }
        changes
    }

    pub fn describe(&self, row: &(String, i32)) -> &str {
        self.0.get(row).map_or("gone", String::as_str)
    }
}
