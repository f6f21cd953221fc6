//! Guards for a row that is emptied over many transactions. Its descendants cannot be put back, so they
//! must not go if the row itself then stays.

use super::{SUPPRESSED, Worker};
use crate::engine::cascade::{Feller, Forest, Id, MOST_ROWS};
use crate::error::{Error, Result};
use crate::pg::{Address, Fault, Keys, with_keys};
use crate::sql::change;

impl Worker<'_> {
    /// Fails if a `BEFORE DELETE` trigger defends the row.
    pub(super) async fn require_deletable(&self, feller: &Feller<'_>, top: Address, keys: &Keys) -> Result<()> {
        let mut triggers = self.rule.table.members.iter().flat_map(|member| &member.triggers);
        // With `--follow`, a trigger may rightly refuse until the children are gone.
        if !triggers.any(|trigger| trigger.fires() && trigger.on_delete() && trigger.is_before())
            || feller.cascade.edges.iter().any(|edge| !edge.blocks() && !edge.is_native())
        {
            return Ok(());
        }
        let (statement, address, keys) = (change::rehearsal(self.rule, &self.leaf), vec![top], keys.literals());
        match self.tx.attempt(self.tx.execute(statement, &with_keys(&[&address], &keys))).await? {
            Ok(_) => Err(Error::database(Fault::Rejected, SUPPRESSED, None)),
            Err(error) if error.to_string().contains(change::REHEARSED) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Fails, with no fault of the server's, if what this transaction took from under the row has made its condition false.
    pub(super) async fn require_still_doomed(&self, feller: &Feller<'_>, top: Address, keys: &Keys) -> Result<()> {
        if self.rule.is_frozen() {
            return Ok(());
        }
        // A child's trigger may have updated the row, as one that keeps a counter does.
        let statement = "SELECT (SELECT currtid2($1::oid::regclass::text, top) FROM unnest($2) top)";
        let now: Address = self.tx.value(statement, &[&self.leaf.oid, &vec![top]]).await?;
        match self.own_rows(feller, &[now], keys).await?.len() {
            0 => Err(Error::failed("the row's condition depends on rows below it")),
            _ => Ok(()),
        }
    }

    /// Workers that empty one row together could each take a descendant that the other still counts on.
    pub(super) fn may_branch(&self) -> bool {
        self.rule.live_condition().is_none_or(|condition| !condition.to_lowercase().contains("select"))
    }

    /// All that is left of a row whose condition rests on its descendants. They can only go together with it.
    pub(super) async fn remainder(&self, feller: &Feller<'_>, forest: &mut Forest, top: Id) -> Result<Vec<Id>> {
        forest.start_over(top);
        feller.grow(forest, MOST_ROWS, false, |forest| forest.len() > MOST_ROWS).await?;
        if forest.is_whole() {
            return Ok(forest.ids().collect());
        }
        let message = format!(
            "its condition depends on rows below it, and more than {MOST_ROWS} would have to go in one transaction; \
             remove it with `pgsweep delete`"
        );
        Err(Error::database(Fault::Rejected, message, None))
    }
}
