//! A tree's frozen roots: a chain of keysets that its job takes in turn.

use crate::error::Result;
use crate::pg::{Keys, Tx};
use crate::plan::Rule;

/// Adds a keyset before `next`, and returns its name.
pub async fn freeze(tx: &Tx, rule: &Rule, keys: &Keys, next: Option<&str>) -> Result<String> {
    let statement = "INSERT INTO pgsweep.keysets (run, size, keys, owner, next) VALUES (gen_random_uuid(), $1, $2, $3, $4) RETURNING run";
    tx.value(statement, &[&(keys.count() as i64), &keys.0, &rule.name, &next]).await
}

/// The keysets that the rule's job has yet to finish, in turn.
pub async fn remaining(tx: &Tx, rule: &Rule) -> Result<Vec<String>> {
    let statement = "WITH RECURSIVE chain AS ( \
           SELECT keyset AS run FROM pgsweep.jobs WHERE rule = $1 \
           UNION SELECT next FROM chain JOIN pgsweep.keysets USING (run)) \
         SELECT run FROM chain WHERE run IS NOT NULL";
    tx.column(statement, &[&rule.name]).await
}

/// Puts `keyset` at the end of the chain, after `last`.
pub async fn requeue(tx: &Tx, keyset: &str, last: &str) -> Result<()> {
    let statement = "UPDATE pgsweep.keysets SET next = CASE run WHEN $2 THEN $1 END WHERE run IN ($1, $2)";
    tx.execute(statement, &[&keyset, &last]).await.map(drop)
}
