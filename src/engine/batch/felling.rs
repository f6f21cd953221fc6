//! A batch whose rows set off real keys.
//!
//! When one row has too much below it, its batch stages that row's children as branches for all
//! workers, and waits. A branch is only a shortcut: it finds its way down from the doomed row
//! again, and whatever it leaves, the batch above takes up.

use std::time::Instant;

use super::{SUPPRESSED, Worker};
use crate::engine::cascade::{BY_INDEX, Feller, Forest, Id, Listing};
use crate::error::{Error, Result};
use crate::pg::{Address, Bounds, Fault, Keys, with_keys};
use crate::plan::Cascade;
use crate::sql::cascade::{self as statements, Scope};
use crate::store::batches::{self, Batch, Next};
use crate::store::progress::{Path, Tally, Turn};

const DEEPEST_BRANCH: usize = 6;
const MOST_BRANCHED_ROWS: i64 = 100_000;
/// Branches per worker, so that they finish at about the same time.
const BRANCHES_PER_WORKER: usize = 4;

pub enum Felled {
    /// The rows are dealt with.
    All(Tally),
    /// Nothing was changed: fewer rows may fit.
    TooMany,
    /// The one row stays, and some of what was below it is gone.
    Below(Tally),
}

impl Worker<'_> {
    fn feller<'a>(&'a self, cascade: &'a Cascade, lock: bool) -> Feller<'a> {
        Feller { tx: self.tx, rule: self.rule, cascade, lock }
    }

    pub(super) async fn own_rows(&self, feller: &Feller<'_>, addresses: &[Address], keys: &Keys) -> Result<Forest> {
        let statement = statements::seeds(self.rule, &self.leaf, &statements::carried(&feller.cascade.levels[0]));
        let mut forest = Forest::default();
        feller.plant(
            &mut forest,
            &Listing::read(self.tx, statement, &with_keys(&[&addresses], &keys.literals())).await?,
            None,
            &[],
        );
        Ok(forest)
    }

    /// Deletes the rule's rows at `addresses`, if all that they set off fits in one batch.
    pub(super) async fn fell_own(
        &self,
        cascade: &Cascade,
        addresses: &[Address],
        keys: &Keys,
        alone: bool,
    ) -> Result<Felled> {
        let feller = self.feller(cascade, self.chasing);
        let forest = self.own_rows(&feller, addresses, keys).await?;
        self.fell(&feller, forest, Some(keys), alone).await
    }

    /// `forest` holds only the rows at the top. They are the rule's own if there are `keys`.
    async fn fell(&self, feller: &Feller<'_>, mut forest: Forest, keys: Option<&Keys>, alone: bool) -> Result<Felled> {
        let (started, sizes, tops) = (Instant::now(), &self.engine.sizes, forest.ids().collect::<Vec<Id>>());
        let Some(&first) = tops.first() else { return Ok(Felled::All(Tally::default())) };
        let (level, own) = (forest.row(first).level, if keys.is_some() { tops.len() } else { 0 });
        // A row and its cascade go in one transaction whenever a batch could hold them.
        let limit = if alone && keys.is_some() { sizes.most_for_one(self.rule) } else { self.most } as usize;
        feller.grow(&mut forest, limit, feller.may_count(), |forest| forest.len() > limit).await?;
        let fits = forest.len() <= limit && forest.is_whole();
        sizes.observe_fanout(self.rule, level, forest.len() as f64 / tops.len() as f64 * if fits { 1.0 } else { 2.0 });
        let top = forest.row(first).address;
        let mut chosen = match (fits, keys) {
            (true, _) => forest.ids().collect(),
            (false, _) if !alone => return Ok(Felled::TooMany),
            (false, keys) => {
                if let Some(keys) = keys {
                    self.require_deletable(feller, top, keys).await?;
                }
                feller.bite(&mut forest, first, self.most as usize).await?
            }
        };
        let changed = match keys {
            Some(keys) if !chosen.contains(&first) => {
                let bite = async {
                    let changed = feller.change(&forest, &chosen, own).await?;
                    self.require_still_doomed(feller, top, keys).await.map(|()| changed)
                };
                match self.tx.attempt(bite).await? {
                    Err(error) if error.fault().is_none() => {
                        chosen = self.remainder(feller, &mut forest, first).await?;
                        feller.change(&forest, &chosen, own).await
                    }
                    changed => changed,
                }
            }
            _ if !fits || !feller.can_leave_to_postgres(&forest, tops.len()) => {
                feller.change(&forest, &chosen, own).await
            }
            Some(keys) => self
                .apply(&tops.iter().map(|&id| forest.row(id).address).collect::<Vec<_>>(), keys)
                .await
                .map(|own| (own, 0)),
            None => feller.change(&forest, &tops, 0).await,
        };
        if changed.as_ref().err().is_none_or(|error| error.is(Fault::TooSlow)) {
            let rows = if fits { forest.len() } else { chosen.len() };
            sizes.observe(self.rule, rows as i64, started.elapsed(), self.engine.config.batch_time);
        }
        let is_done = chosen.contains(&first);
        match changed {
            Ok((0, 0)) if is_done && own > 0 => Ok(Felled::All(Tally::default())),
            Ok((0, 0)) => Err(Error::database(Fault::Rejected, SUPPRESSED, None)),
            Ok((own, _)) if is_done => Ok(Felled::All(feller.tally(&forest, &chosen, own))),
            Ok(_) => feller
                .require_let_go(&forest, &chosen)
                .await
                .map(|()| Felled::Below(Tally { emptied: true, ..feller.tally(&forest, &chosen, 0) })),
            Err(error) => Err(error),
        }
    }

    /// Stages children of the row at the end of `path`, along the first edge that has many.
    pub(super) async fn branch_out(&self, cascade: &Cascade, batch: &Batch, keys: &Keys, path: &Path) -> Result<()> {
        if !self.may_branch() || path.turns.len() >= DEEPEST_BRANCH {
            return Ok(());
        }
        let feller = self.feller(cascade, false);
        let Some((forest, row)) = self.follow(&feller, keys, path).await? else { return Ok(()) };
        self.tx.run(BY_INDEX).await?;
        let most = MOST_BRANCHED_ROWS.min(self.rule.batch_size * 100);
        for &index in cascade.levels[forest.row(row).level].edges.iter().filter(|&&edge| !cascade.edges[edge].blocks())
        {
            let (listing, _) =
                feller.list(&forest, &[row], index, &Scope::Anywhere { limit: most, lock: false }, None).await?;
            let edge = &cascade.edges[index];
            let is_bottom = !edge.deletes() || cascade.levels[edge.child].edges.is_empty();
            let mut rows: Vec<(i64, Address)> = listing.leaves.into_iter().zip(listing.addresses).collect();
            rows.retain(|&(leaf, address)| forest.deleted_at(leaf, address).is_none());
            if rows.is_empty() || (is_bottom && rows.len() as i64 <= self.most) {
                continue;
            }
            rows.sort_unstable();
            let even = rows.len().div_ceil(self.engine.config.delete.count * BRANCHES_PER_WORKER);
            let size = if is_bottom { usize::MAX } else { even }.min(self.rule.batch_size as usize);
            for rows in
                rows.chunk_by(|left, right| left.0 == right.0).flat_map(|rows| rows.chunks(size)).collect::<Vec<_>>()
            {
                let [(leaf, address), ..] = *rows else { continue };
                let turn = Turn { child: cascade.levels[edge.child].table.oid, key: edge.name.clone(), leaf, address };
                let path = Path { top: path.top, turns: path.turns.iter().cloned().chain([turn]).collect() };
                batches::stage_branch(self.tx, batch, &path, &rows.iter().map(|row| row.1).collect::<Vec<_>>(), keys)
                    .await?;
            }
            break;
        }
        Ok(())
    }

    /// The rows along `path` and the last of them, if each still belongs to the one before and the
    /// first still meets the rule.
    async fn follow(&self, feller: &Feller<'_>, keys: &Keys, path: &Path) -> Result<Option<(Forest, Id)>> {
        let mut forest = self.own_rows(feller, &[path.top], keys).await?;
        let mut last = forest.ids().next();
        for turn in &path.turns {
            let Some(row) = last else { break };
            let Some((edge, listing)) = self.turn(feller, &forest, row, turn, &[turn.address]).await? else {
                return Ok(None);
            };
            last = feller
                .plant(&mut forest, &listing, Some(edge), &[])
                .pop()
                .filter(|_| feller.cascade.edges[edge].deletes());
        }
        Ok(last.map(|row| (forest, row)))
    }

    async fn turn(
        &self,
        feller: &Feller<'_>,
        forest: &Forest,
        row: Id,
        turn: &Turn,
        at: &[Address],
    ) -> Result<Option<(usize, Listing)>> {
        let Cascade { levels, edges } = feller.cascade;
        let is_it = |&&index: &&usize| {
            edges[index].name == turn.key
                && levels[edges[index].child].table.oid == turn.child
                && !edges[index].blocks()
        };
        let Some(&edge) = levels[forest.row(row).level].edges.iter().find(is_it) else { return Ok(None) };
        Ok(Some((edge, feller.list(forest, &[row], edge, &Scope::Addresses { leaf: turn.leaf }, Some(at)).await?.0)))
    }

    /// Takes a branch's next rows. At any trouble it gives up, and the batch above meets it in turn.
    pub async fn work_branch(&self, batch: &mut Batch, path: &Path) -> Result<Next> {
        let keys = Keys(std::mem::take(&mut batch.keys));
        let Ok(Some((tally, taken))) = self.tx.attempt(self.take_from_branch(batch, &keys, path)).await? else {
            return Ok(Next::Done);
        };
        batch.tally.0.add(tally);
        (batch.taken, batch.step) = (batch.taken + taken, (taken == 0).then_some(1));
        Ok(if batch.taken < batch.size { Next::Staged } else { Next::Done })
    }

    async fn take_from_branch(&self, batch: &Batch, keys: &Keys, path: &Path) -> Result<Option<(Tally, i64)>> {
        let (Some(cascade), Some((turn, above))) = (&self.rule.cascade, path.turns.split_last()) else {
            return Ok(None);
        };
        let (feller, above) = (self.feller(cascade, false), Path { top: path.top, turns: above.to_vec() });
        self.bound(self.statement_bound, Bounds::USUAL.lock / 4).await?;
        let followed = self.follow(&feller, keys, &above).await?;
        let Some((ancestors, parent)) = followed else { return Ok(None) };
        if !self.engine.present(self.tx, self.rule, keys).await?.is_empty() {
            return Ok(None);
        }
        let rest = batch.addresses.get(batch.taken as usize..).unwrap_or_default();
        let level = cascade.levels.iter().position(|level| level.table.oid == turn.child).unwrap_or_default();
        let mut count =
            if batch.step.is_some() { 1 } else { self.engine.sizes.tops(self.rule, level, self.most) as usize };
        loop {
            let part = &rest[..count.min(rest.len())];
            let Some((edge, listing)) = self.turn(&feller, &ancestors, parent, turn, part).await? else {
                return Ok(None);
            };
            let mut forest = Forest::default();
            feller.plant(&mut forest, &listing, Some(edge), &[]);
            let felled = self.fell(&feller, forest, None, part.len() <= 1).await?;
            self.require_still_doomed(&feller, path.top, keys).await?;
            match (felled, part) {
                (Felled::TooMany, _) => count = part.len().div_ceil(4),
                (Felled::All(tally), _) => return Ok(Some((tally, part.len() as i64))),
                (Felled::Below(tally), &[address]) if batch.step.is_some() => {
                    let turns = above.turns.iter().cloned().chain([Turn { address, ..turn.clone() }]).collect();
                    self.branch_out(cascade, batch, keys, &Path { top: path.top, turns }).await?;
                    return Ok(Some((tally, 0)));
                }
                // A row that is only a little too large is finished sooner without branches.
                (Felled::Below(tally), _) => return Ok(Some((tally, 0))),
            }
        }
    }
}
