//! Removing the children of deleted parents: a quarter of a table, in three shapes.

use crate::report::Comparison;
use crate::scenario::{Method, Scale, Scenario};
use crate::trial::{Sample, Trial};
use crate::{Result, gitlab};

pub const CONFIG: &str = "
loose_foreign_keys:
  children:
    - {table: parents, column: parent_id, on_delete: async_delete}";

const CHILDREN_PER_PARENT: u64 = 10;
/// A fixed shuffle, the same in every run.
const SHUFFLED: &str = "hashint8(n), n";

pub fn scenarios(scale: Scale) -> Vec<Scenario> {
    let doomed_parents = scale.of(100_000);
    let (parents, doomed) = (4 * doomed_parents, doomed_parents * CHILDREN_PER_PARENT);
    let rows = 4 * doomed;
    let own_parent = format!("n / {CHILDREN_PER_PARENT} + 1");
    let one_parent = format!("CASE WHEN n < {doomed} THEN 1 ELSE {own_parent} END");

    let shape = |name, layout: &str, parent: &str, order: &str, last_doomed: u64| Scenario {
        name,
        description: format!("{doomed} of {rows} rows of about 150 bytes, {layout}."),
        setup: format!(
            "CREATE TABLE parents (id bigint PRIMARY KEY);
             INSERT INTO parents SELECT generate_series(1, {parents});
             CREATE TABLE children (id bigint, parent_id bigint NOT NULL, created_at timestamptz, payload text);
             INSERT INTO children SELECT row_number() OVER (), {parent}, now(), rpad(n::text, 100, '.')
             FROM (SELECT n FROM generate_series(0::bigint, {rows} - 1) n ORDER BY {order}) ordered;
             ALTER TABLE children ADD PRIMARY KEY (id);
             CREATE INDEX ON children (parent_id)"
        ),
        methods: vec![
            Method::new("one unbounded `DELETE`", move |trial| unbounded(trial, last_doomed)),
            Method::new(Method::PGSWEEP, move |trial| pgsweep(trial, last_doomed)),
            Method::new("GitLab's method", move |trial| gitlab(trial, last_doomed)),
        ],
        check: format!("SELECT count(*) = {rows} - {doomed} AND min(parent_id) > {last_doomed} FROM children"),
        comparison: Comparison::Total,
    };
    let many = format!("under {doomed_parents} parents");
    vec![
        shape("links/scattered", &format!("scattered, {many}"), &own_parent, SHUFFLED, doomed_parents),
        shape("links/clustered", &format!("side by side, {many}"), &own_parent, "n", doomed_parents),
        shape("links/one-parent", "scattered, under one parent", &one_parent, SHUFFLED, 1),
    ]
}

/// Not timed here: the capture scenarios measure it.
fn delete_parents(trial: &Trial, last: u64) -> Result<Vec<i64>> {
    trial.sql.column(&format!("DELETE FROM parents WHERE id <= {last} RETURNING id"))
}

fn unbounded(trial: &Trial, last_doomed: u64) -> Result<Sample> {
    let keys: Vec<_> = delete_parents(trial, last_doomed)?.iter().map(i64::to_string).collect();
    // With the keys as constants, the planner knows how many rows match.
    let statement = format!("DELETE FROM children WHERE parent_id = ANY ('{{{}}}')", keys.join(","));
    trial.measure(|| trial.sql.execute(&statement).map(drop))
}

fn pgsweep(trial: &Trial, last_doomed: u64) -> Result<Sample> {
    let pgsweep = trial.install(CONFIG)?;
    delete_parents(trial, last_doomed)?;
    let sample = trial.measure_command(&pgsweep, &["run", "--until-idle"])?;
    Ok(Sample { settling: Some(trial.measure_settling(CONFIG)?), ..sample })
}

fn gitlab(trial: &Trial, last_doomed: u64) -> Result<Sample> {
    let keys = delete_parents(trial, last_doomed)?;
    trial.measure(|| gitlab::delete_children(&trial.sql, &keys))
}
