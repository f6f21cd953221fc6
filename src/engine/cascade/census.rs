//! Counts the rows on each edge of a tree, in bounded statements. Each row is followed once,
//! however many paths lead to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Answer, ChildQuery, Order, Row, RowSet, Walker};
use crate::engine::Engine;
use crate::engine::scan;
use crate::engine::scan::step_size::shorten;
use crate::error::{Fault, Result};
use crate::job::progress::PageCursor;
use crate::job::tally::{ByTable, Counts};
use crate::pg::catalog::{self};
use crate::pg::{Databases, Sql, Tx};
use crate::plan::{Cascade, Edge};
use crate::sql::cascade::{Scope, carried};

const ROWS_AT_ONCE: usize = 5000;
const MOST_LISTED: i64 = 50_000;
const MOST_COUNTED: i64 = 1_000_000;
const PAGES_AT_ONCE: i64 = 1024;

/// What has to be known of the rows on an edge.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// How many there are, if that is less than a million.
    RoughCount,
    Count,
    Rows,
}

pub struct Census {
    pub cascade: Arc<Cascade>,
    /// By edge.
    pub needs: Vec<Need>,
    /// By level: what to list of its deleted rows.
    pub outputs: Vec<Vec<Sql>>,
    /// By edge: the rows that refer to doomed ones.
    pub rows: Vec<i64>,
    walker: Walker,
    /// The query that is to be asked next, and for one parent with very many children, how far it has come.
    current: Option<(ChildQuery, Option<PageCursor>)>,
    /// The last one is taken up first.
    postponed: Vec<Postponed>,
    /// By level.
    counts: Vec<LevelCounts>,
    /// By database: the deleted rows that may be met again.
    deleted: BTreeMap<String, RowSet>,
    /// By database: those of them that real keys alone lead to. Only if some level is below a link.
    deleted_above_links: Option<BTreeMap<String, RowSet>>,
    /// By level: the updated rows that were listed. The first of a table's levels has them all.
    updated: Vec<RowSet>,
    /// By database: those that the census of another shard has counted.
    updated_earlier: BTreeMap<String, RowSet>,
    /// By level: whether its deleted rows are remembered although no other path leads to them.
    remembers: Vec<bool>,
}

/// Queries that wait until the rows which they have found so far are followed, so that those do not pile up.
struct Postponed {
    current: Option<(ChildQuery, Option<PageCursor>)>,
    queries: Vec<ChildQuery>,
}

#[derive(Clone, Default)]
struct LevelCounts {
    deleted: i64,
    /// Apart from those that were listed.
    updated: i64,
}

/// An answer, and the cursor past it if it covers only a slice of pages.
struct Asked(Answer, Option<PageCursor>);

pub struct Step {
    pub query: ChildQuery,
    pub answer: Answer,
    /// The deleted rows among those listed that had not been met before.
    pub new_rows: Vec<Row>,
}

impl Census {
    pub fn new(cascade: &Arc<Cascade>) -> Self {
        let need = |edge: &Edge| {
            let child = &cascade.levels[edge.child];
            let has_more_below = edge.deletes() && !child.edges.is_empty();
            if !edge.blocks() && (child.shared || has_more_below) { Need::Rows } else { Need::Count }
        };
        Self {
            cascade: Arc::clone(cascade),
            needs: cascade.edges.iter().map(need).collect(),
            outputs: cascade.levels.iter().map(carried).collect(),
            rows: vec![0; cascade.edges.len()],
            walker: Walker::new(cascade, |_| true, ROWS_AT_ONCE),
            current: None,
            postponed: Vec::new(),
            counts: vec![LevelCounts::default(); cascade.levels.len()],
            deleted: BTreeMap::new(),
            deleted_above_links: cascade.levels.iter().any(|level| level.linked).then(BTreeMap::new),
            updated: vec![RowSet::default(); cascade.levels.len()],
            updated_earlier: BTreeMap::new(),
            remembers: vec![false; cascade.levels.len()],
        }
    }

    /// Lists the rows that `queries` find now, and nothing below them.
    pub fn repeating(cascade: &Arc<Cascade>, queries: Vec<ChildQuery>) -> Self {
        let walker = Walker { queries, ..Walker::new(cascade, |_| false, ROWS_AT_ONCE) };
        Self { walker, needs: vec![Need::Rows; cascade.edges.len()], ..Self::new(cascade) }
    }

    /// For one of several shards, whose links may lead to the same rows. Those of the `earlier` census are left out.
    pub fn count_once_after(&mut self, earlier: Option<&Self>) {
        let Cascade { levels, edges, .. } = &*self.cascade;
        for (need, edge) in self.needs.iter_mut().zip(edges).filter(|(_, edge)| !edge.blocks()) {
            if levels[edge.child].linked {
                (*need, self.remembers[edge.child]) = (Need::Rows, true);
            }
        }
        let Some(earlier) = earlier else { return };
        self.deleted.clone_from(&earlier.deleted);
        self.updated_earlier.clone_from(&earlier.updated_earlier);
        for (level, rows) in earlier.cascade.levels.iter().zip(&earlier.updated) {
            self.updated_earlier.entry(level.database.clone()).or_default().add_all(rows);
        }
    }

    /// Makes [`Self::count_unchanged`] work.
    pub fn remember_all(&mut self) {
        self.remembers.fill(true);
    }

    /// Lists the rows on an edge that deletes nothing, and makes [`Self::count_undeleted`] work for them.
    pub fn list_holders(&mut self, edge: usize) {
        let Cascade { levels, edges, .. } = &*self.cascade;
        let holder = &levels[edges[edge].child];
        self.needs[edge] = Need::Rows;
        for (remembers, level) in self.remembers.iter_mut().zip(levels) {
            *remembers |= level.database == holder.database && level.table.overlaps(&holder.table);
        }
        for (need, edge) in self.needs.iter_mut().zip(edges) {
            if edge.deletes() && self.remembers[edge.child] {
                *need = Need::Rows;
            }
        }
    }

    /// How many of `rows`, which are in `database`, were not listed as deleted.
    pub fn count_undeleted(&self, database: &str, rows: &RowSet) -> i64 {
        rows.count_outside(&Vec::from_iter(self.deleted.get(database)))
    }

    pub fn add_roots(&mut self, rows: &[Row]) {
        self.add_deleted(0, rows);
    }

    /// Takes one step in a transaction of its own. `None` if no level is left that `order` allows.
    pub async fn step(&mut self, databases: &Databases, order: Order) -> Result<Option<Step>> {
        while let Some(database) = self.prepare(order) {
            let census = &*self;
            let asked = databases.get(&database)?.reading(|tx| async move { census.ask(&tx).await }).await;
            if let Some(step) = self.take(asked)? {
                return Ok(Some(step));
            }
        }
        Ok(None)
    }

    /// The same for a command, which has no turn yet and waits for one.
    pub async fn paced_step(&mut self, engine: &Engine, order: Order) -> Result<Option<Step>> {
        let Some(database) = self.prepare(order) else { return Ok(None) };
        let turn = engine.pacer(engine.databases.get(&database)?).own_turn().await;
        turn.run(self.step(&engine.databases, order)).await
    }

    /// The same in the caller's transaction, for a cascade within one database. If it fails, it can be tried again.
    pub async fn step_in(&mut self, tx: &Tx) -> Result<Option<Step>> {
        while self.prepare(Order::TopFirst).is_some() {
            let asked = tx.savepoint(self.ask(tx)).await;
            if let Some(step) = self.take(asked)? {
                return Ok(Some(step));
            }
        }
        Ok(None)
    }

    /// A row that is both updated and deleted counts as deleted.
    pub fn tables(&self) -> ByTable {
        let mut tables = ByTable::new();
        for ((level, counts), listed) in self.cascade.levels.iter().zip(&self.counts).zip(&self.updated) {
            let counted =
                self.deleted.get(&level.database).into_iter().chain(self.updated_earlier.get(&level.database));
            let updated = counts.updated + listed.count_outside(&Vec::from_iter(counted));
            if counts.deleted + updated > 0 {
                *tables.entry(level.table.label()).or_default() += Counts::new(counts.deleted, updated);
            }
        }
        tables
    }

    /// How many of `rows` were not listed as deleted or updated.
    pub fn count_unchanged(&self, rows: &RowSet) -> i64 {
        rows.count_outside(&self.deleted.values().chain(&self.updated).collect::<Vec<_>>())
    }

    /// The database that the next query is for.
    fn prepare(&mut self, order: Order) -> Option<String> {
        while self.current.is_none() {
            let order = if self.postponed.is_empty() { order } else { Order::OnlyFull };
            self.current = self.walker.next(order).map(|query| (query, None));
            if self.current.is_none() {
                let Postponed { current, queries } = self.postponed.pop()?;
                self.current = current;
                self.walker.queries = queries;
            }
        }
        let edge = &self.cascade.edges[self.current.as_ref()?.0.edge];
        Some(self.cascade.levels[edge.child].database.clone())
    }

    /// `None` past the last page.
    async fn ask(&self, tx: &Tx) -> Result<Option<Asked>> {
        let Some((query, cursor)) = &self.current else { return Ok(None) };
        let edge = &self.cascade.edges[query.edge];
        let outputs = if edge.deletes() { self.outputs[edge.child].as_slice() } else { &[] };
        let outputs = (self.needs[query.edge] == Need::Rows).then_some(outputs);
        let Some(cursor) = cursor else {
            let scope = Scope::Anywhere { limit: self.limit(query), lock: false };
            let answer = query.ask(tx, &self.cascade, &scope, outputs);
            let answer = if edge.indexed { scan::by_index(tx, answer).await } else { answer.await };
            return Ok(Some(Asked(answer?, None)));
        };
        let leaves = catalog::leaves(tx, &self.cascade.levels[edge.child].table).await?;
        let ask = |leaf, range| async move {
            query.ask(tx, &self.cascade, &Scope::Pages { leaf, range: &range }, outputs).await
        };
        let mut moved = cursor.clone();
        Ok(moved.read(&leaves, cursor.stride, ask).await?.map(|answer| Asked(answer, Some(moved))))
    }

    /// `None` if the query has to be asked again, or there was nothing more to it.
    fn take(&mut self, asked: Result<Option<Asked>>) -> Result<Option<Step>> {
        match asked {
            Err(error) if error.is(Fault::TooSlow) && self.narrow() => Ok(None),
            asked => Ok(self.record(asked?)),
        }
    }

    fn record(&mut self, asked: Option<Asked>) -> Option<Step> {
        let (query, _) = self.current.take()?;
        let Asked(answer, cursor) = asked?;
        if cursor.is_some() {
            self.current = Some((query.clone(), cursor));
        } else if answer.count >= self.limit(&query) && self.needs[query.edge] != Need::RoughCount {
            self.current = Some((query, None));
            self.narrow();
            return None;
        }
        let new_rows = self.count(query.edge, &answer);
        if self.current.is_some() || new_rows.len() > 2 * ROWS_AT_ONCE {
            self.postponed
                .push(Postponed { current: self.current.take(), queries: std::mem::take(&mut self.walker.queries) });
        }
        Some(Step { query, answer, new_rows })
    }

    /// Makes the current query smaller: fewer parents, and for one parent a slice of pages at a time.
    fn narrow(&mut self) -> bool {
        // Asking about fewer parents would only read the whole table more often.
        let reads_all = |edge: &Edge| edge.keyless && !edge.indexed;
        match &mut self.current {
            Some((_, Some(cursor))) => return shorten(&mut cursor.stride, 1),
            Some((query, _)) if query.parents.len() > 1 && !reads_all(&self.cascade.edges[query.edge]) => {
                self.walker.split(query);
                self.current = None;
            }
            Some((_, cursor)) => *cursor = Some(PageCursor { stride: PAGES_AT_ONCE, ..PageCursor::default() }),
            None => return false,
        }
        true
    }

    fn count(&mut self, edge: usize, answer: &Answer) -> Vec<Row> {
        self.rows[edge] += answer.count;
        let is_listed = self.needs[edge] == Need::Rows;
        let edge = &self.cascade.edges[edge];
        match (edge.blocks(), edge.deletes(), is_listed) {
            (true, ..) => {}
            (_, true, true) => return self.add_deleted(edge.child, &answer.listing.rows),
            (_, true, false) => self.counts[edge.child].deleted += answer.count,
            (_, false, true) => {
                let updated = &mut self.updated[self.cascade.first_level_of_table(edge.child)];
                answer.listing.rows.iter().for_each(|row| _ = updated.insert(row));
            }
            (_, false, false) => self.counts[edge.child].updated += answer.count,
        }
        Vec::new()
    }

    /// Returns the rows that are new.
    fn add_deleted(&mut self, index: usize, rows: &[Row]) -> Vec<Row> {
        let level = &self.cascade.levels[index];
        let mut deleted =
            (level.shared || self.remembers[index]).then(|| self.deleted.entry(level.database.clone()).or_default());
        // The real keys act before any link, so their choices hold even for a row that a link led to first.
        let above_links = self.deleted_above_links.as_mut().filter(|_| level.shared && !level.linked);
        let mut above_links = above_links.map(|sets| sets.entry(level.database.clone()).or_default());
        let mut new_rows = Vec::new();
        for row in rows {
            let is_new = deleted.as_mut().is_none_or(|deleted| deleted.insert(row));
            if above_links.as_mut().map_or(is_new, |followed| followed.insert(row)) {
                self.walker.add(index, row);
            }
            new_rows.extend(is_new.then(|| row.clone()));
        }
        self.counts[index].deleted += new_rows.len() as i64;
        new_rows
    }

    fn limit(&self, query: &ChildQuery) -> i64 {
        if self.needs[query.edge] == Need::Rows { MOST_LISTED } else { MOST_COUNTED }
    }
}
