//! `delete --undo off`: erases what was kept earlier of the rows that go, and of their children.
//!
//! The way to a kept row may lead through any number of live ones. So the kept rows whose own row or whose
//! parent is gone are listed before the delete and after it, and those that are new on the list are erased.

use serde::{Deserialize, Serialize};

use super::conflicts::Inspection;
use super::forget::PendingForget;
use super::parents::{Parentless, Parents};
use super::roots::Subject;
use super::selection::Selection;
use super::store::{Layout, Store};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::Result;
use crate::pg::TableName;
use crate::plan::Cascade;
use crate::store::kept::Scope;

#[derive(Clone, Serialize, Deserialize)]
pub struct Unkept {
    subject: Subject,
    /// The tables that the delete reaches.
    tables: Vec<Reached>,
    /// By what is gone, and by layout. A layout may have no such rows.
    before: Vec<(String, Listed)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Reached {
    database: String,
    table: TableName,
}

#[derive(Clone, Serialize, Deserialize)]
struct Listed {
    database: String,
    shape: i64,
    rows: Selection,
}

impl Unkept {
    /// Erases the kept rows that meet the condition themselves.
    pub async fn begin(
        engine: &Engine,
        survey: &Survey,
        reach: &[&Cascade],
        table: &str,
        condition: &str,
    ) -> Result<Self> {
        let subject = Subject::rows(table, condition);
        let levels = reach.iter().flat_map(|cascade| &cascade.levels);
        let tables =
            levels.map(|level| Reached { database: level.database.clone(), table: level.table.full_name() }).collect();
        let mut unkept = Self { subject, tables, before: Vec::new() };
        let store = Store::read(survey).await?;
        for found in unkept.list(engine, &store).await? {
            let ((database, shape), rows) = (found.layout.id.clone(), Selection::of(&found.layout.id, found.rows));
            unkept.before.push((found.cause, Listed { database, shape, rows }));
        }
        let roots = unkept.subject.find(&store, Scope::Stored).await?;
        PendingForget::new(store, &roots, &unkept.subject).await?.run().await?;
        Ok(unkept)
    }

    pub async fn finish(self, engine: &Engine, survey: &Survey) -> Result<()> {
        let store = Store::read(survey).await?;
        let all = Subject::default();
        let mut roots = Selection::default();
        for mut found in self.list(engine, &store).await? {
            // A layout that is new holds only what others have deleted meanwhile.
            let id = &found.layout.id;
            let is_it =
                |(cause, it): &&(String, Listed)| (cause, &it.database, it.shape) == (&found.cause, &id.0, id.1);
            let Some((_, before)) = self.before.iter().find(is_it) else { continue };
            before.rows.get(id).into_iter().for_each(|rows| found.rows -= rows);
            if !found.is_empty() {
                // A parent that was kept went with someone else's delete.
                found.narrow(&store, &all.find_in(found.parent_layouts(), Scope::Restorable).await?).await?;
            }
            roots.add(&Selection::of(&found.layout.id, found.rows));
        }
        PendingForget::new(store, &roots, &self.subject).await?.run().await.map(drop)
    }

    async fn list<'a>(&self, engine: &Engine, store: &'a Store) -> Result<Vec<Parentless<'a>>> {
        let is_reached =
            |layout: &&Layout| self.tables.contains(&Reached { database: layout.id.0.clone(), table: layout.name() });
        let stored =
            Subject::default().find_in(store.layouts.values().filter(is_reached).collect(), Scope::Stored).await?;
        let mut found = Vec::new();
        for layout in store.layouts.values() {
            let (Some(mapping), Some(rows)) = (&layout.mapping, stored.get(&layout.id)) else { continue };
            let inspection = Inspection { layout, mapping, rows: rows.clone(), found: Vec::new() };
            found.extend(inspection.parentless(engine, store, Parents::Owners).await?);
        }
        Ok(found)
    }
}
