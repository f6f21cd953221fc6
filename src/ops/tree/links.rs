//! The last check below a tree's links. Keys that others deleted earlier may lead to more of the tree, so it waits for those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Gap, GapKind, PendingDelete};
use crate::engine::Engine;
use crate::error::Result;
use crate::job::tally::all_rows;
use crate::ops::requests::wait::{Seen, Watcher, Workers, work_and_watch};
use crate::ops::requests::{Ending, Progress, Standing};
use crate::ops::status::{self, RuleStatus};
use crate::text::plural;

/// A link that stays blocked for this long is given up on.
const BLOCKED_PATIENCE: Duration = Duration::from_secs(3);

impl PendingDelete {
    /// The links that the tree reaches.
    pub(super) fn links(&self) -> Vec<&str> {
        let edges = self.shards.iter().flat_map(|shard| &shard.tree.reach.edges);
        let links: BTreeSet<&str> = edges.filter(|edge| edge.is_link()).map(|edge| edge.name.as_str()).collect();
        links.into_iter().collect()
    }

    /// Those of them that GitLab's queue feeds, whose keys carry no request.
    pub(super) fn gitlab_links(&self) -> Vec<&str> {
        let is_gitlab_s = |name: &&str| {
            let rules = self.survey.plan.rules.iter().filter(|rule| rule.name == *name);
            rules.flat_map(|rule| rule.parents()).any(|parent| parent.gitlab)
        };
        self.links().into_iter().filter(is_gitlab_s).collect()
    }

    /// Comes once the jobs for the request's own keys have ended.
    pub(super) async fn check_links(
        &self,
        engine: &Arc<Engine>,
        seen: &mut Seen,
        progress: &mut impl FnMut(&Progress),
    ) -> Result<()> {
        let links = self.links();
        if links.is_empty() {
            return Ok(());
        }
        let done = all_rows(&seen.tables());
        let total = (self.preview.deleted + self.preview.updated).max(done);
        let mut report = |note| progress(&Progress { done, total, note });
        let left = if self.request.skips_delay && self.gitlab_links().is_empty() {
            let waiting = statuses(engine, &links).await?.into_iter().filter(|link| link.waiting_keys > 0);
            let note = |link: RuleStatus| format!("link {} still has keys that others deleted to act on", link.name);
            seen.notes.extend(waiting.map(note));
            self.count_rows_under_links().await?
        } else {
            self.drain(engine, &links, &mut seen.causes, &mut report).await?
        };
        seen.causes.extend((left > 0).then(|| format!("{left} rows under links are left; see `pgsweep status`")));
        if !seen.causes.is_empty() {
            seen.ending = Ending::Blocked;
        }
        Ok(())
    }

    /// Each round carries the deletes one link further. Returns the rows left, and gives `causes` what blocks them.
    async fn drain(
        &self,
        engine: &Arc<Engine>,
        links: &[&str],
        causes: &mut Vec<String>,
        report: &mut impl FnMut(Option<String>),
    ) -> Result<i64> {
        let (mut rounds, mut before) = (0, i64::MAX);
        loop {
            let mut backlog = Backlog {
                engine,
                links,
                report: &mut *report,
                started: Instant::now(),
                blocked_since: None,
                last: Vec::new(),
            };
            let standing = work_and_watch(engine, &mut backlog).await?;
            let left = self.count_rows_under_links().await?;
            rounds += 1;
            let is_pending = backlog.last.iter().any(|link| link.waiting_keys > 0);
            if let Standing::Finished(Ending::Blocked, blocking) = standing {
                *causes = blocking;
                return Ok(left);
            } else if !is_pending || (rounds > links.len() && (left == 0 || left >= before)) {
                return Ok(left);
            }
            before = left;
        }
    }

    async fn count_rows_under_links(&self) -> Result<i64> {
        let mut left = 0;
        for shard in &self.shards {
            let reach = &shard.tree.reach;
            let edges = reach.edges.iter().zip(shard.links.count(&self.engine, reach).await?);
            left += edges.filter(|(edge, _)| !reach.levels[edge.child].may_hold).map(|(_, rows)| rows).sum::<i64>();
        }
        Ok(left)
    }

    /// The rows that links with `skip_referenced` have left.
    pub(super) async fn skipped_rows(&self) -> Result<Vec<Gap>> {
        let mut by_link = BTreeMap::<&str, i64>::new();
        for shard in self.shards.iter().filter(|shard| shard.tree.reach.levels.iter().any(|level| level.may_hold)) {
            let reach = &shard.tree.reach;
            for (edge, rows) in reach.edges.iter().zip(shard.links.count(&self.engine, reach).await?) {
                if rows > 0 && reach.levels[edge.child].may_hold {
                    *by_link.entry(&edge.name).or_default() += rows;
                }
            }
        }
        let gap = |(link, rows): (&str, i64)| {
            let message = format!("link {link} has `skip_referenced`, and left {} that keys hold", plural(rows, "row"));
            Gap { rows: Some(rows), ..Gap::new(GapKind::Referenced, link, message) }
        };
        Ok(by_link.into_iter().map(gap).collect())
    }
}

async fn statuses(engine: &Engine, links: &[&str]) -> Result<Vec<RuleStatus>> {
    Ok(status::status(engine).await?.rules.into_iter().filter(|rule| links.contains(&rule.name.as_str())).collect())
}

/// Watches the keys that were pending at its start. The application may go on deleting, so it waits for no newer ones.
struct Backlog<'a, F> {
    engine: &'a Engine,
    links: &'a [&'a str],
    report: F,
    started: Instant,
    /// Since when nothing but blocked jobs have been left.
    blocked_since: Option<Instant>,
    last: Vec<RuleStatus>,
}

impl<F: FnMut(Option<String>)> Watcher for Backlog<'_, F> {
    async fn look(&mut self, _: Workers) -> Result<Standing> {
        let waited = self.started.elapsed().as_secs_f64();
        self.last = statuses(self.engine, self.links).await?;
        let mut behind = self.last.clone();
        // The keys of a paused request would be waited for in vain.
        let has_only_interrupted_work = |link: &RuleStatus| link.state == "paused" && link.paused.is_empty();
        behind.retain(|link| link.oldest_seconds.is_some_and(|age| age >= waited) && !has_only_interrupted_work(link));
        let is_blocked = |link: &RuleStatus| {
            matches!(link.state.as_str(), "blocked" | "awaiting_approval")
                && link.crawling_jobs + link.deleting_jobs == 0
        };
        self.blocked_since = behind.iter().all(is_blocked).then(|| self.blocked_since.unwrap_or_else(Instant::now));
        match behind.first() {
            Some(link) if self.blocked_since.is_none_or(|since| since.elapsed() < BLOCKED_PATIENCE) => {
                (self.report)(Some(format!("link {} is {}", link.name, link.state)));
                Ok(Standing::Working)
            }
            Some(_) => {
                Ok(Standing::Finished(Ending::Blocked, behind.into_iter().flat_map(|link| link.causes).collect()))
            }
            None => Ok(Standing::Finished(Ending::Done, Vec::new())),
        }
    }
}
