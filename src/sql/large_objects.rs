//! Finds the large objects of some rows, and unlinks those that no row refers to any more.

use super::change::rows_at;
use crate::pg::{Sql, sql};
use crate::plan::ObjectColumn;

/// Those of the rows at the addresses `$1`.
pub fn at_addresses(column: &ObjectColumn, leaf: i64) -> Sql {
    let (name, rows) = (Sql::ident(&column.name), rows_at(&column.table, leaf));
    sql!("SELECT {name}::int8 FROM {rows} AND {name} IS NOT NULL", name, rows)
}

/// Unlinks those of the objects `$1` that exist, that wait for no kept row, and that are in none of `referrers`:
/// each a table and its column. Returns those that are still there.
pub fn unlink_unused(referrers: &[(Sql, Sql)]) -> Sql {
    let in_use = |(table, column): &(Sql, Sql)| {
        sql!("EXCEPT SELECT {column}::oid FROM {table} WHERE {column} = ANY ($1::oid[])", table, column)
    };
    sql!(
        "WITH present AS (SELECT oid FROM pg_largeobject_metadata WHERE oid = ANY ($1::oid[])),\n\
         unused AS MATERIALIZED (\n  SELECT oid FROM present EXCEPT SELECT object FROM pgsweep.large_objects \
         WHERE object = ANY ($1::oid[]) AND is_kept\n  {in_use}\n)\n\
         SELECT oid::int8 FROM present EXCEPT SELECT oid::int8 FROM unused WHERE lo_unlink(oid) = 1",
        in_use = Sql::join(referrers.iter().map(in_use), "\n  ")
    )
}
