//! A table is written anew in the middle of a run, with the same rows. To an older snapshot it then looks empty.

use fastrand::Rng;

use super::schema::Schema;

#[derive(Debug)]
pub enum Rewrite {
    /// By an `ALTER TABLE`.
    Alter(String),
    /// By a `TRUNCATE` and an insert in another order. Tables that refer to each other can only do that together.
    Reload(Vec<String>),
}

impl Rewrite {
    /// `read` are the tables that the rule reads and does not change.
    pub fn draw(rng: &mut Rng, schema: &Schema, read: &[&str]) -> Self {
        let tables: Vec<String> = match rng.choice(read).filter(|_| rng.u8(..4) > 0) {
            Some(table) => vec![(*table).to_owned()],
            None => schema.names().collect(),
        };
        if rng.bool() { Self::Alter(rng.choice(tables).unwrap()) } else { Self::Reload(tables) }
    }

    /// For one transaction.
    pub fn sql(&self) -> String {
        match self {
            Self::Alter(table) => {
                format!("ALTER TABLE {table} ADD spare float8 DEFAULT random(); ALTER TABLE {table} DROP spare;\n")
            }
            Self::Reload(tables) => {
                let copy = |table| format!("CREATE TEMP TABLE old_{table} ON COMMIT DROP AS TABLE {table};\n");
                let insert = |table| format!("new_{table} AS (INSERT INTO {table} TABLE old_{table} ORDER BY id DESC)");
                let copies: String = tables.iter().map(copy).collect();
                let inserts: Vec<_> = tables.iter().map(insert).collect();
                let names = tables.join(", ");
                format!("LOCK {names};\n{copies}TRUNCATE {names};\nWITH {} SELECT;\n", inserts.join(", "))
            }
        }
    }
}
