//! Statements on a table or a partition as a whole.

use crate::pg::catalog::Table;
use crate::pg::{Sql, sql};

pub fn drop(table: &Sql) -> Sql {
    sql!("DROP TABLE {table}", table)
}

/// Truncating the file would lock the application out.
pub fn vacuum(table: &Table) -> Sql {
    sql!("VACUUM (SKIP_LOCKED, TRUNCATE false, ANALYZE) {table}", table = table.sql())
}

pub enum Lock {
    ShareUpdateExclusive,
    Share,
    AccessExclusive,
}

pub fn lock(table: &Sql, mode: Lock) -> Sql {
    let mode = Sql::from(match mode {
        Lock::ShareUpdateExclusive => "SHARE UPDATE EXCLUSIVE",
        Lock::Share => "SHARE",
        Lock::AccessExclusive => "ACCESS EXCLUSIVE",
    });
    sql!("LOCK TABLE {table} IN {mode} MODE", table, mode)
}

pub fn detach(table: &Sql, partition: &Sql, how: &'static str) -> Sql {
    sql!("ALTER TABLE {table} DETACH PARTITION {partition}{how}", table, partition, how = Sql::from(how))
}

pub fn attach(table: &Sql, partition: &Sql, bound: &Sql) -> Sql {
    sql!("ALTER TABLE {table} ATTACH PARTITION {partition} {bound}", table, partition, bound)
}

pub fn rows(table: &Sql) -> Sql {
    sql!("SELECT FROM {table}", table)
}

pub fn rows_where(table: &Sql, condition: &Sql) -> Sql {
    sql!("SELECT FROM {table} WHERE {condition}", table, condition)
}

pub fn exists(rows: &Sql) -> Sql {
    sql!("SELECT EXISTS ({rows})", rows)
}

pub fn count(table: &Sql) -> Sql {
    sql!("SELECT count(*) FROM {table}", table)
}

pub fn create_partition(name: &Sql, table: &Sql, bound: &Sql) -> Sql {
    sql!("CREATE TABLE {name} PARTITION OF {table} {bound}", name, table, bound)
}
