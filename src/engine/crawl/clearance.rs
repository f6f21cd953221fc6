//! The step that lets the batches of a pass go, where they wait for its crawl or its guard, or asks for approval.

use super::count::Counted;
use super::step::Step;
use crate::engine::keys;
use crate::error::Result;
use crate::job::progress::Clearance;
use crate::job::{Coverage, Event, Fact, PagesBecause, Scan, State};
use crate::pg::Keys;
use crate::store::jobs::Approval;
use crate::store::{allowances, batches};

impl Step<'_> {
    pub(super) fn needed_clearance(&self) -> Clearance {
        if self.needs_count() || self.rule.stages_first() { Clearance::Pending } else { Clearance::Free }
    }

    fn needs_count(&self) -> bool {
        self.rule.guard().is_some() && self.row.approval() != Approval::All
    }

    /// For a pass whose clearance is pending. Returns whether its batches are gone.
    pub(super) async fn decide_clearance(&mut self, counted: Option<Counted>, keys: &Keys) -> Result<bool> {
        let (State::Crawling(pass) | State::Deleting(pass)) = &self.job.state else { return Ok(false) };
        let has_all = matches!(self.job.state, State::Deleting(_));
        let is_partial = pass.coverage == Coverage::Partial;
        let by_pages = Event::Recount(Scan::ByPages(PagesBecause::Cheapest, None));
        if !self.needs_count() {
            match self.rule.stages_first() {
                true if !has_all => {}
                true if is_partial => return self.discard(by_pages).await,
                _ => self.tell(Event::Cleared(Clearance::Free)),
            }
            return Ok(false);
        }
        let Some(Counted { mut count, limits, failure }) = counted else { return Ok(false) };
        count.is_exact &= !is_partial;
        let passed = match failure
            .map(|cause| format!("they could not all be counted ({cause})"))
            .or(limits.passed_by(&count))
        {
            None if !has_all => return Ok(false),
            None if is_partial => return self.discard(by_pages).await,
            None => limits.grant(self.tx, self.rule, self.row.id, &count).await?,
            passed => passed,
        };
        match passed {
            None if self.row.approval() == Approval::Rows(0) => self.tell(Event::Cleared(Clearance::Granted)),
            // Only what is beyond the approval has been charged, and that stays so.
            None => {
                allowances::settle(self.tx, self.row.id, None).await?;
                self.tell(Event::Cleared(Clearance::Free));
            }
            Some(_) if self.has_newly_returned_parents(keys).await? => {
                return self.discard(Event::Recount(Scan::Undecided)).await;
            }
            Some(limit) => return self.discard(Event::OverLimit(count, limit)).await,
        }
        Ok(false)
    }

    /// Their children were staged and counted, although none would go.
    async fn has_newly_returned_parents(&mut self, keys: &Keys) -> Result<bool> {
        if self.rule.link().is_none() || self.job.history.knows(Fact::ParentsReturned) {
            return Ok(false);
        }
        let keys = keys::refitting(self.tx, &self.rule.key, keys).await?;
        let have_returned = !self.engine.present(self.tx, self.rule, &keys).await?.is_empty();
        self.job.history.facts.extend(have_returned.then_some(Fact::ParentsReturned));
        Ok(have_returned)
    }

    async fn discard(&mut self, event: Event) -> Result<bool> {
        batches::abandon_all(self.tx, self.row.id).await?;
        batches::collect(self.tx, self.row.id).await?;
        self.tell(event);
        Ok(true)
    }
}
