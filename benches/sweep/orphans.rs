//! Proving that a large table has no orphans.

use crate::links;
use crate::report::Comparison;
use crate::scenario::{Method, Scale, Scenario};

const NO_ORPHANS: &str =
    "SELECT count(*) = 0 FROM children c WHERE NOT EXISTS (SELECT FROM parents p WHERE p.id = c.parent_id)";

pub fn scenarios(scale: Scale) -> Vec<Scenario> {
    let parents = scale.of(400_000);
    let rows = 10 * parents;
    vec![Scenario {
        name: "orphans",
        description: format!("{rows} children of about 150 bytes, scattered under {parents} parents that all exist."),
        setup: format!(
            "CREATE TABLE parents (id bigint PRIMARY KEY);
             INSERT INTO parents SELECT generate_series(1, {parents});
             CREATE TABLE children AS
             SELECT row_number() OVER () AS id, n / 10 + 1 AS parent_id, now() AS created_at, rpad(n::text, 100, '.') AS payload
             FROM (SELECT n FROM generate_series(0::bigint, {rows} - 1) n ORDER BY hashint8(n), n) shuffled;
             ALTER TABLE children ADD PRIMARY KEY (id);
             CREATE INDEX ON children (parent_id)"
        ),
        methods: vec![
            Method::new("one anti-join", |trial| trial.measure(|| trial.sql.require(NO_ORPHANS))),
            // It exits 0 only if it finds none.
            Method::new(Method::PGSWEEP, |trial| trial.measure_command(&trial.install(links::CONFIG)?, &["orphans"])),
        ],
        check: format!("SELECT count(*) = {rows} FROM children"),
        comparison: Comparison::Total,
    }]
}
