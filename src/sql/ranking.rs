//! `keep_newest`. To look for the newer rows of each row in turn is slow. So the crawl ranks whole groups, and
//! stages the newest rows of each as witnesses. A batch then has to rank only its own rows and those.

use super::change::aliased_target;
use super::condition::{fenced, ranked_rows};
use crate::pg::catalog::Column;
use crate::pg::{Sql, sql};
use crate::plan::{Ranking, Rule};

/// The groups whose first `per` column is in a range of values.
#[derive(Clone, Debug, Default)]
pub struct Share {
    pub after: Option<String>,
    /// `None` for the last share, which has the NULLs too.
    pub through: Option<String>,
}

/// The value of `column`, as text, at which a share ends that has about `rows` rows. No row if it is the last.
pub fn end_of_share(rule: &Rule, column: &Column, after: Option<&str>, rows: i64) -> Sql {
    let name = column.sql();
    sql!(
        "SELECT {name}::text FROM (SELECT {name} FROM {table} WHERE {start} ORDER BY {name} OFFSET {rows} LIMIT 1) found",
        name,
        table = rule.table.sql(),
        start = after.map_or_else(|| sql!("{name} IS NOT NULL", name), |after| compare(column, ">", after)),
        rows
    )
}

/// Up to `limit` of a share's witnesses and doomed rows, group by group and newest first. Three arrays: their
/// leaves, their addresses, and their positions in their groups.
pub fn witnesses_and_doomed(rule: &Rule, ranking: &Ranking, share: &Share, limit: i64) -> Sql {
    sql!(
        "SELECT coalesce(array_agg(leaf), '{{}}'), coalesce(array_agg(address), '{{}}'), coalesce(array_agg(position::int4), '{{}}')\n\
         FROM (SELECT * FROM ({ranked}) ranked WHERE position <= {kept} OR is_doomed LIMIT {limit}) bounded",
        ranked = ranked(rule, ranking, share),
        kept = ranking.kept,
        limit
    )
}

/// The leaves and addresses of a share's doomed rows.
pub fn doomed(rule: &Rule, ranking: &Ranking, share: &Share) -> Sql {
    sql!("SELECT leaf, address FROM ({ranked}) ranked WHERE is_doomed", ranked = ranked(rule, ranking, share))
}

fn ranked(rule: &Rule, ranking: &Ranking, share: &Share) -> Sql {
    let mut rest = rule.without_ranking();
    rest.filters.retain(|filter| Some(filter) != ranking.scope.as_ref());
    sql!(
        "SELECT tableoid AS leaf, ctid AS address, row_number() OVER newest AS position,\n    \
         rank() OVER newest > {kept} AND {rest} AS is_doomed\n  FROM {table} WHERE {share} AND {scope}\n  WINDOW newest AS ({window})",
        kept = ranking.kept,
        rest = fenced(&rest, 1),
        table = rule.table.sql(),
        share = ranking.per.first().map_or_else(|| sql!("true"), |column| within(column, share)),
        scope = ranked_rows(ranking),
        window = window(ranking)
    )
}

/// Ranks some rows among themselves: `$n` are their addresses in the n-th of `leaves`. Returns those of the first
/// leaf that have enough newer ones. That is proof, since the rows left out could only add to those.
pub fn outranked_among(rule: &Rule, ranking: &Ranking, leaves: &[i64]) -> Sql {
    let rows = |(&leaf, number): (&i64, usize)| {
        let (table, within) = aliased_target(&rule.table, leaf);
        sql!(
            "SELECT {number} AS pgsweep_leaf, ctid AS pgsweep_address, {columns} FROM {table}\n    \
             WHERE {within}ctid = ANY ((SELECT ${number})::tid[]) AND {scope}",
            number,
            columns = Sql::list(ranking.per.iter().chain(ranking.order()).map(Column::sql)),
            table,
            within,
            scope = ranked_rows(ranking).fenced()
        )
    };
    sql!(
        "SELECT coalesce(array_agg(pgsweep_address), '{{}}') FROM (\n  \
         SELECT pgsweep_leaf, pgsweep_address, rank() OVER ({window}) FROM ({rows}) known\n) ranked \
         WHERE pgsweep_leaf = 1 AND rank > {kept}",
        window = window(ranking),
        rows = Sql::join(leaves.iter().zip(1..).map(rows), "\n  UNION ALL "),
        kept = ranking.kept
    )
}

fn window(ranking: &Ranking) -> Sql {
    let per = Sql::list(ranking.per.iter().map(Column::sql));
    sql!(
        "{groups}ORDER BY {order} ROWS UNBOUNDED PRECEDING",
        groups = if ranking.per.is_empty() { Sql::default() } else { sql!("PARTITION BY {per} ", per) },
        order = Sql::list(ranking.order().map(|column| sql!("{name} DESC", name = column.sql())))
    )
}

fn within(column: &Column, share: &Share) -> Sql {
    let start = share.after.as_deref().map(|after| compare(column, ">", after));
    match (start, &share.through) {
        (start, Some(through)) => Sql::all(start.into_iter().chain([compare(column, "<=", through)])),
        (Some(start), None) if !column.not_null => sql!("({start} OR {name} IS NULL)", start, name = column.sql()),
        (start, None) => Sql::all(start),
    }
}

fn compare(column: &Column, operator: &'static str, text: &str) -> Sql {
    sql!(
        "{name} {operator} {text}::{base}",
        name = column.sql(),
        operator = column.operator(operator),
        text = Sql::literal(text),
        base = column.base_type()
    )
}
