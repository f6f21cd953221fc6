//! Finds one key among captured ones, comparing as the parent's types.

use crate::pg::{Sql, sql};
use crate::plan::Parent;
use crate::sql::condition::{key_names, key_table};

const RECORDS_PER_PAGE: i64 = 20_000;
const KEYS_PER_PAGE: i64 = 500_000;

/// Whether the key in the first parameters is among the keys in the rest.
pub fn among(parent: &Parent) -> Sql {
    sql!(
        "SELECT EXISTS (SELECT FROM {keys} WHERE {same})",
        keys = key_table(&parent.key, parent.key.len() + 1, false),
        same = is_the_key(parent, 1)
    )
}

/// Searches the records of source `$1` after the time `$2` and id `$3` for the key from `$4`.
pub fn inbox_page(parent: &Parent) -> Sql {
    let arrays = parent.key.iter().zip(1_usize..).map(|(column, number)| {
        sql!("coalesce(keys[{number}], ARRAY[key]::text)::{element}[]", number, element = column.element)
    });
    sql!(
        "WITH page AS MATERIALIZED (SELECT * FROM ( \
           SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS keys_before FROM ( \
             SELECT at, id, size, keys, key FROM pgsweep.deleted WHERE source = $1 AND (at, id) > ($2, $3) \
             ORDER BY at, id LIMIT {records}) next) counted WHERE keys_before < {most}) \
         SELECT at AS last_at, id AS last_id, ( \
           SELECT extract(epoch FROM now() - min(at))::float8 FROM page \
           WHERE EXISTS (SELECT FROM unnest({arrays}) AS pgsweep_keys ({names}) WHERE {same})) AS found_age \
         FROM page ORDER BY at DESC, id DESC LIMIT 1",
        records = RECORDS_PER_PAGE,
        most = KEYS_PER_PAGE,
        arrays = Sql::list(arrays),
        names = Sql::list(key_names(parent.key.len())),
        same = is_the_key(parent, 4)
    )
}

/// Whether a row of keys is the one in the parameters from `first`.
fn is_the_key(parent: &Parent, first: usize) -> Sql {
    Sql::all(parent.key.iter().zip(key_names(parent.key.len())).zip(first..).map(|((column, name), number)| {
        sql!(
            "{name} {equals} (${number}::{element}[])[1]",
            name,
            equals = column.equals,
            number,
            element = column.element
        )
    }))
}
