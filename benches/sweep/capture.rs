//! What the trigger adds to the application's own `DELETE`.

use crate::report::Comparison;
use crate::scenario::{Method, Scale, Scenario};
use crate::trial::{Sample, Trial};
use crate::{Result, gitlab, links};

pub fn scenarios(scale: Scale) -> Vec<Scenario> {
    let (bulk, singles) = (scale.of(500_000), scale.of(100_000));
    vec![
        scenario(
            "capture/bulk",
            format!("One `DELETE` of {bulk} parents."),
            bulk,
            format!("DELETE FROM parents WHERE id <= {bulk}"),
        ),
        // Round trips and waits for the disk are the same for every method, and their noise would hide the trigger.
        scenario(
            "capture/single-row",
            format!(
                "{singles} transactions that delete one parent each, looped in the server with asynchronous commit."
            ),
            singles,
            one_by_one(1, singles),
        ),
    ]
}

/// Deletes these parents, one to a transaction.
pub fn one_by_one(first: u64, last: u64) -> String {
    format!(
        "DO $$ BEGIN FOR doomed IN {first}..{last} LOOP
             SET LOCAL synchronous_commit = off;
             DELETE FROM parents WHERE id = doomed;
             COMMIT;
         END LOOP; END $$"
    )
}

/// `delete` removes the first half of the parents, which is `doomed` rows.
fn scenario(name: &'static str, description: String, doomed: u64, delete: String) -> Scenario {
    let method = |name, run: fn(&Trial, &str, u64) -> Result<Sample>| {
        let delete = delete.clone();
        Method::new(name, move |trial| run(trial, &delete, doomed))
    };
    Scenario {
        name,
        description,
        setup: format!(
            "CREATE TABLE parents AS SELECT id, 'parent ' || id AS name FROM generate_series(1::bigint, 2 * {doomed}) id;
             ALTER TABLE parents ADD PRIMARY KEY (id);
             CREATE TABLE children AS SELECT id AS parent_id FROM parents;
             CREATE INDEX ON children (parent_id)"
        ),
        methods: vec![
            method("no trigger", |trial, delete, _| measure(trial, delete)),
            method(Method::PGSWEEP, pgsweep),
            method("a queue row per key", queue_row_per_key),
        ],
        check: format!("SELECT count(*) = {doomed} AND min(id) > {doomed} FROM parents"),
        comparison: Comparison::Added,
    }
}

fn measure(trial: &Trial, delete: &str) -> Result<Sample> {
    trial.measure(|| trial.sql.execute(delete).map(drop))
}

fn pgsweep(trial: &Trial, delete: &str, doomed: u64) -> Result<Sample> {
    let pgsweep = trial.install(links::CONFIG)?;
    let sample = measure(trial, delete)?;
    // Every parent has a child, so a key that the trigger missed would leave one behind.
    pgsweep.run(&["run", "--until-idle"])?;
    trial.sql.require(&format!("SELECT count(*) = {doomed} AND min(parent_id) > {doomed} FROM children"))?;
    Ok(sample)
}

fn queue_row_per_key(trial: &Trial, delete: &str, doomed: u64) -> Result<Sample> {
    trial.sql.execute(gitlab::QUEUE)?;
    let sample = measure(trial, delete)?;
    trial.sql.require(&format!("SELECT count(*) = {doomed} FROM loose_foreign_keys_deleted_records"))?;
    Ok(sample)
}
