//! The frozen rows of a tree delete or a purge: a chain of keysets that its job takes in turn.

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

/// The roots of `keyset` with these keys have been deleted. A crawl may be reading it, so it stays as it is for now.
pub async fn note_gone(tx: &Tx, rule: &Rule, keyset: &str, keys: &Keys) -> Result<()> {
    let statement = "INSERT INTO pgsweep.keysets (run, size, keys, owner, next) \
                     VALUES ('gone-' || gen_random_uuid(), 0, $1, $2, $3)";
    tx.execute(statement, &[&keys.0, &rule.name, &keyset]).await.map(drop)
}

/// Comes between two passes. A new row that has taken the key of a deleted root is no root.
pub async fn drop_gone(tx: &Tx, keyset: &str) -> Result<()> {
    let statement = "DELETE FROM pgsweep.keysets WHERE next = $1 AND starts_with(run, 'gone-') RETURNING keys";
    let gone: Vec<Keys> = tx.column(statement, &[&keyset]).await?.into_iter().map(Keys).collect();
    if gone.is_empty() {
        return Ok(());
    }
    let Some(keys) = super::sweeps::keyset(tx, keyset).await? else { return Ok(()) };
    let left = keys.without(&Keys::concat(keys.width(), &gone));
    let statement = "UPDATE pgsweep.keysets SET keys = $2, size = $3 WHERE run = $1";
    tx.execute(statement, &[&keyset, &left.0, &(left.count() as i64)]).await.map(drop)
}
