//! Draining a backlog in GitLab's queue, until every record is marked.

use crate::report::Comparison;
use crate::scenario::{Method, Scale, Scenario};
use crate::trial::{Sample, Trial};
use crate::{Result, gitlab, links};

const PARTITIONS: u64 = 20;

pub fn scenarios(scale: Scale) -> Vec<Scenario> {
    let records = scale.of(1_000_000);
    let rows = 4 * records;
    let partition = |n| format!("CREATE TABLE queue_{n} PARTITION OF {} FOR VALUES IN ({n});", gitlab::RECORDS);
    vec![Scenario {
        name: "gitlab/backlog",
        description: format!(
            "{records} pending records over {PARTITIONS} partitions. Each has one child, scattered among {rows} rows of about 150 bytes."
        ),
        setup: format!(
            "CREATE TABLE parents (id bigint PRIMARY KEY);
             INSERT INTO parents SELECT generate_series({records} + 1, {rows});
             CREATE TABLE children AS
             SELECT row_number() OVER () AS id, n AS parent_id, now() AS created_at, rpad(n::text, 100, '.') AS payload
             FROM (SELECT n FROM generate_series(1::bigint, {rows}) n ORDER BY hashint8(n), n) shuffled;
             ALTER TABLE children ADD PRIMARY KEY (id);
             CREATE INDEX ON children (parent_id);
             {queue}; {partitions}
             INSERT INTO {table} (partition, primary_key_value, fully_qualified_table_name, created_at, consume_after)
             SELECT (n - 1) * {PARTITIONS} / {records} + 1, n, 'public.parents', at, at
             FROM generate_series(1::bigint, {records}) n, LATERAL (SELECT now() - ({records} - n) * interval '1 ms') t (at)",
            queue = gitlab::QUEUE,
            table = gitlab::RECORDS,
            partitions = (2..=PARTITIONS).map(partition).collect::<String>(),
        ),
        methods: vec![
            Method::new("GitLab's method", |trial| trial.measure(|| gitlab::drain(&trial.sql))),
            Method::new(Method::PGSWEEP, pgsweep),
        ],
        check: format!(
            "SELECT count(*) = {rows} - {records} AND min(parent_id) > {records}
               AND (SELECT count(*) FROM {} WHERE status = 2) = {records} FROM children",
            gitlab::RECORDS
        ),
        comparison: Comparison::Total,
    }]
}

/// Records are marked only after the settling crawl, so that is timed too.
fn pgsweep(trial: &Trial) -> Result<Sample> {
    let pgsweep = trial.install_with("capture: gitlab", &format!("{}\nsettle: 0s", links::CONFIG))?;
    trial.measure_command(&pgsweep, &["run", "--until-idle"])
}
