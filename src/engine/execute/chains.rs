//! Rows of a rule that hold each other, as a token refers to the one before it by a `NO ACTION` key.
//!
//! Page order says nothing of which can go first. So a batch takes only the rows that nothing outside it
//! holds, and stages the rows that those were holding as a new batch, which follows the chain from there.

use foldhash::HashSet;
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, Walker};

use super::Executor;
use crate::engine::keys;
use crate::error::{Error, Fault, Result};
use crate::job::tally::Tally;
use crate::pg::{Address, Keys, with_keys};
use crate::sql::chain;
use crate::store::sweeps;

impl Executor<'_> {
    /// Takes the rows that cannot go yet out of `addresses`, and returns them as resisting.
    pub(super) async fn leave_out_held(&self, addresses: &mut Vec<Address>, keys: &Keys) -> Result<Tally> {
        let mut tally = Tally::default();
        let mut cause = None;
        let mut held = Vec::new();
        let mut holds = Vec::new();
        for key in self.rule.self_references.iter().filter(|_| !addresses.is_empty()) {
            let statement = chain::holds(self.rule, self.leaf, key);
            let (from_outside, holders, their_rows): (Vec<Address>, Vec<Address>, Vec<Address>) =
                self.tx.one(statement, &with_keys(&[&*addresses], &keys.literals())).await?;
            cause = cause.or((!from_outside.is_empty()).then(|| held_by(&self.rule.table.label(), &key.name)));
            held.extend(from_outside);
            holds.extend(holders.into_iter().zip(their_rows));
        }
        let Some(cause) = cause else { return Ok(tally) };
        let holds = DiGraphMap::<Address, ()>::from_edges(holds);
        let held: HashSet<Address> = Dfs::from_parts(held, Default::default()).iter(&holds).collect();
        addresses.retain(|address| !held.contains(address));
        tally.resist(held.len() as i64, self.obstacle(&cause));
        Ok(tally)
    }

    /// Call it just before the rows at `addresses` are deleted.
    pub(super) async fn stage_freed(&self, addresses: &[Address]) -> Result<()> {
        if self.rule.self_references.is_empty() {
            return Ok(());
        }
        // The chain may run through the children of any of the job's parents.
        let keys = match &self.job.keyset {
            Some(run) => sweeps::keyset(self.tx, run).await?.unwrap_or_default(),
            None => Keys::default(),
        };
        let keys = keys::refitting(self.tx, &self.rule.key, &keys).await?.literals();
        let mut params = with_keys(&[&self.job.id], &keys);
        params.push(&addresses);
        self.tx.value::<i64>(chain::stage_held(self.rule, self.leaf, self.own_row_limit()), &params).await.map(drop)
    }
}

pub fn held_by(table: &str, key: &str) -> Error {
    Error::database(
        Fault::Referenced,
        format!("rows of {table} hold it through foreign key constraint \"{key}\""),
        None,
    )
}
