//! A `BEFORE DELETE` trigger or a rule may read a row's children, so those must not go ahead of it. Nor may the
//! rows of two tables go apart if a trigger on one uses the other.
//!
//! Below a large row, such rows go first, each in one statement with its cascade. Only then does the rest go from
//! the bottom up. The children of a key that is followed may go ahead: a plain `DELETE` would need them gone too.

use std::sync::Arc;

use super::cascades::RootKind;
use super::{Executor, Locking};
use crate::engine::cascade::{ChildQuery, MOST_ROWS, Roots};
use crate::engine::scan;
use crate::engine::scan::step_size::Setback;
use crate::error::{Error, Result};
use crate::job::tally::Tally;
use crate::plan::Cascade;
use crate::sql::cascade::Scope;

/// Ends the way down in a cycle, or in a long chain of one table's rows.
const MOST_STEPS: usize = 200;

pub enum Descent {
    /// Rows that go whole have gone.
    Deleted(Tally),
    /// No row below these has to go whole.
    Reached(Roots),
}

impl Executor<'_> {
    /// Goes down from the rule's `root` to the rows that have to go next. It is a rejection if that is the root itself.
    pub(super) async fn descend(&self, cascade: &Arc<Cascade>, root: &Roots) -> Result<Descent> {
        let mut roots = root.clone();
        for _ in 0..MOST_STEPS {
            let level = roots.level(cascade);
            if roots.edge.is_some_and(|edge| !cascade.edges[edge].deletes()) {
                return Ok(Descent::Reached(roots));
            }
            if !cascade.goes_whole(level) {
                match self.next_towards_whole_rows(cascade, &roots).await? {
                    Some(children) => roots = children,
                    None => return Ok(Descent::Reached(roots)),
                }
                continue;
            }
            if let Some(tally) = self.delete_as_many_as_fit(cascade, &mut roots).await? {
                return Ok(Descent::Deleted(tally));
            }
            let mut graph = self.list_all_below(cascade, &roots, self.row_limit).await?;
            if !graph.has_followed_rows {
                graph = self.list_all_below(cascade, &roots, MOST_ROWS as i64).await?;
            }
            match graph.first_followed_rows() {
                Some(followed) => roots = followed,
                None if roots.edge.is_some() && graph.is_whole() && graph.len() <= MOST_ROWS => {
                    return self.delete_graph(cascade, &graph, RootKind::Below).await.map(Descent::Deleted);
                }
                None => return Err(must_go_whole(cascade, level)),
            }
        }
        Err(Error::rejected("its rows refer to each other too deeply to find those whose triggers need their children"))
    }

    /// If none goes, only the first of `roots` is left.
    async fn delete_as_many_as_fit(&self, cascade: &Arc<Cascade>, roots: &mut Roots) -> Result<Option<Tally>> {
        if roots.edge.is_none() {
            return Ok(None);
        }
        let mut count = self.engine.sizes.roots_per_batch(self.rule, roots.level(cascade), self.row_limit) as usize;
        loop {
            roots.rows.truncate(count);
            let deleted = self.delete_if_it_fits(cascade, roots, RootKind::Below, self.row_limit).await?;
            if deleted.is_some() || roots.rows.len() <= 1 {
                return Ok(deleted);
            }
            count = Setback::TooMany.smaller(roots.rows.len());
        }
    }

    /// Some children that go whole, or that may have such rows below them.
    async fn next_towards_whole_rows(&self, cascade: &Cascade, roots: &Roots) -> Result<Option<Roots>> {
        let level = roots.level(cascade);
        let scope = Scope::Anywhere { limit: self.row_limit, lock: self.locking == Locking::NoWait };
        for edge in cascade.edges_towards_whole_rows(level) {
            let query = ChildQuery::new(cascade, level, edge, &roots.rows);
            let rows = scan::by_index(self.tx, self.list_children(cascade, &query, &scope)).await?.listing.rows;
            if !rows.is_empty() {
                return Ok(Some(Roots { edge: Some(edge), rows }));
            }
        }
        Ok(None)
    }
}

pub fn must_go_whole(cascade: &Cascade, level: usize) -> Error {
    let table = cascade.levels[level].table.label();
    let code = cascade.ties.get(&level).map_or("a trigger or rule".to_owned(), |tie| format!("{tie}, and so"));
    Error::rejected(format!(
        "{code} needs a row of {table} to go together with its children; delete some of those first"
    ))
}
