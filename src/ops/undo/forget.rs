//! `forget`: erases kept rows, and the kept rows below them, for good.

use serde::Serialize;

use super::edges::Edge;
use super::report::KeptRows;
use super::roots::Subject;
use super::selection::{self, Selection};
use super::store::{self, PATIENT, Store};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::engine::upkeep::expiry;
use crate::error::{Error, Result};
use crate::sql::kept::search::Timing;
use crate::store::history::Event;
use crate::store::kept::{self, Scope};

pub const BEING_SWEPT: &str = "nothing was erased: the links below these rows have not finished, and would keep more. \
                               Run it again when `pgsweep status` shows that they have";

/// The kept rows that `forget` erases.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Forgotten {
    /// How many they are.
    pub rows: i64,
    /// The same by table.
    pub tables: Vec<KeptRows>,
    /// The links below them have not finished, and would keep more. Nothing can be erased until they have.
    pub being_swept: bool,
}

/// A `forget` that has been counted, and has erased nothing yet.
pub struct PendingForget {
    store: Store,
    rows: Selection,
    words: String,
    preview: Forgotten,
}

pub async fn prepare(engine: &Engine, table: &str, condition: &str) -> Result<PendingForget> {
    let survey = engine.survey_upgraded().await?;
    let subject = Subject::rows(table, condition);
    let store = Store::read(&survey).await?;
    store::require_all_databases(&survey)?;
    subject.check(&survey, &store).await?;
    let roots = subject.find(&store, Scope::Stored).await?;
    let mut pending = PendingForget::new(store, &roots, &subject).await?;
    pending.preview.being_swept = is_being_swept(engine, &survey, &pending.store, &pending.rows).await?;
    Ok(pending)
}

/// Whether links may yet keep more rows below these, which could not be found once these are erased.
async fn is_being_swept(engine: &Engine, survey: &Survey, store: &Store, rows: &Selection) -> Result<bool> {
    // This starts the windows of all families whose work has ended.
    Box::pin(expiry::run_once(engine)).await;
    for (layout, rows) in store.resolve(rows).into_iter().filter(|(layout, _)| layout.shape.deletes()) {
        let mut sources = survey.sites.get(&layout.id.0).into_iter().flat_map(|site| &site.sources);
        let is_parent = sources.any(|source| layout.table().is_some_and(|table| table.has_member(source.parent)));
        if is_parent && kept::has_unstarted(&layout.begin().await?, &selection::all_at_once(rows)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Unlike a restore, it also wants the rows that went earlier, for reasons of their own.
fn edges(store: &Store) -> Vec<Edge<'_>> {
    let mut edges = store.causes();
    edges.iter_mut().filter(|edge| edge.timing == Timing::NotEarlier).for_each(|edge| edge.timing = Timing::Any);
    for layout in store.layouts.values() {
        let keys = store.real_keys(layout).into_iter().filter(|key| key.owns_rows());
        edges.extend(keys.flat_map(|key| store.real_edges(layout, key)));
        let links = store.links_from(layout).into_iter().filter(|link| link.change.deletes());
        edges.extend(links.flat_map(|link| store.link_edges(layout, link)));
        // An update keeps the whole row too.
        let updates = store.namesakes(layout).into_iter().filter(|edge| !edge.child.shape.deletes());
        edges.extend(updates.filter(|_| layout.shape.deletes()));
    }
    edges
}

impl PendingForget {
    pub(super) async fn new(store: Store, roots: &Selection, subject: &Subject) -> Result<Self> {
        let rows = store.family(roots, &edges(&store), Scope::Stored).await?.rows;
        let preview = Forgotten { rows: rows.len(), tables: KeptRows::list(&store, &rows), being_swept: false };
        Ok(Self { store, rows, words: format!("forget {}", subject.words()), preview })
    }

    /// What it would erase.
    pub fn preview(&self) -> &Forgotten {
        &self.preview
    }

    /// Erases the rows. Fails while they are being swept.
    pub async fn run(self) -> Result<Forgotten> {
        if self.preview.being_swept {
            return Err(Error::failed(BEING_SWEPT));
        }
        // Children first, so that the same command finds what an interruption left.
        let steps = super::order::steps(&self.store, &self.rows);
        let layouts: Vec<_> = steps.iter().rev().flatten().flat_map(|group| &group.layouts).collect();
        for (layout, rows) in &layouts {
            for slice in &selection::slices(rows) {
                layout.database.retrying_with(PATIENT, |tx| async move { kept::erase(&tx, slice).await }).await?;
            }
            crate::engine::unlink_released(&layout.database).await?;
        }
        if let Some((layout, _)) = layouts.last() {
            Event::new("forget", &self.words).record(&layout.database, &[]).await?;
        }
        Ok(self.preview)
    }
}

impl std::fmt::Debug for PendingForget {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("PendingForget").field("preview", &self.preview).finish_non_exhaustive()
    }
}
