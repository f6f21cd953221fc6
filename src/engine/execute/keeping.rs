//! Puts the rows of a change into the undo store, in the change's own transaction.

use std::collections::BTreeMap;

use super::Executor;
use super::parts::{assignments, fates};
use crate::config::Setting;
use crate::engine::cascade::{RowGraph, RowId};
use crate::error::{Error, Result};
use crate::pg::catalog::Table;
use crate::pg::keys::{quote, unquote};
use crate::pg::{Address, Sql, Tx, sql};
use crate::plan::{Assignment, Cascade, Rule, Shape};
use crate::sql::change::keep_listed;
use crate::sql::keep::{self, Chunk, Label};
use crate::store::batches::Batch;
use crate::store::requests::Tag;

/// Listed rows of one leaf, which have to be kept before they change.
pub struct Kept<'a> {
    table: &'a Table,
    leaf: i64,
    addresses: Vec<Address>,
    chunk: Chunk<'a>,
}

/// `None` if the batch's rows are not to be kept. It also tells the tables' own triggers what to leave out.
pub fn begin(tx: &Tx, rule: &Rule, batch: &Batch) -> Result<Option<Label>> {
    let chosen = batch.request.as_deref().map(|text| Tag::parse(text).undo).unwrap_or_default();
    let leave_out = |lineages: Vec<&str>| {
        let cells = lineages.into_iter().map(quote).collect::<Vec<_>>().join(",");
        tx.queue(sql!("SET LOCAL pgsweep.kept_tables = {array}", array = Sql::literal(&format!("{{{cells}}}"))));
    };
    if chosen == Setting::Off {
        leave_out(vec![""]);
    }
    let Some(window) = chosen.or(rule.safeguards.undo).value() else { return Ok(None) };
    if let Some(obstacle) = &rule.blind_cascade {
        return Err(Error::rejected(format!("`--undo` has to see the rows that real cascades take: {obstacle}")));
    }
    leave_out(rule.deleted_tables().map(|table| table.lineage.as_str()).collect());
    let parents_went = rule.link().map(|_| (batch.oldest, batch.as_of));
    Ok(Some(Label { run: batch.run_id.clone(), window, parents_went }))
}

impl<'a> Executor<'a> {
    /// For the rule's own rows.
    pub(super) fn own_chunk(&self) -> Option<Chunk<'a>> {
        self.job.undo.as_ref().map(|label| Chunk::of_own_rows(self.rule, self.leaf.oid, label))
    }

    /// Groups the rows by table and by the key that takes them. Empty if undo is off.
    pub(super) fn chunks_to_keep<'b>(&self, cascade: &'b Cascade, graph: &RowGraph, ids: &[RowId]) -> Vec<Kept<'b>>
    where
        'a: 'b,
    {
        let Some(label) = &self.job.undo else { return Vec::new() };
        let mut groups = BTreeMap::<(usize, i64, Vec<usize>), Vec<Address>>::new();
        for (id, updates) in fates(graph, ids) {
            let node = graph.node(id);
            let by_edges = match updates.as_slice() {
                [] => vec![Vec::from_iter(node.reached_by)],
                // Each column can then return with its own parent. Without a key, a row is known only by all its values.
                _ if cascade.levels[node.level].table.identity().is_some() => {
                    updates.iter().map(|&edge| vec![edge]).collect()
                }
                _ => vec![updates],
            };
            for edges in by_edges {
                groups.entry((node.level, node.row.leaf, edges)).or_default().push(node.row.address);
            }
        }
        let mut kept = Vec::new();
        for ((level, leaf, edges), addresses) in groups {
            let table = &*cascade.levels[level].table;
            kept.extend(addresses.chunks(keep::MOST_ROWS).map(|addresses| Kept {
                table,
                leaf,
                addresses: addresses.to_vec(),
                chunk: self.chunk(label, cascade, table, leaf, &edges),
            }));
        }
        kept
    }

    fn chunk(&self, label: &'a Label, cascade: &Cascade, table: &Table, leaf: i64, edges: &[usize]) -> Chunk<'a> {
        let changes = assignments(cascade, edges);
        let mut others = new_values(table, &changes);
        let mut shape = Shape::new(self.rule, table, leaf, &changes);
        shape = edges.iter().fold(shape, |shape, &edge| shape.caused_by_key(cascade, edge));
        if edges.is_empty() {
            shape = shape.caused_by_link(self.rule);
        } else if let Some(key) = self.large_row_key {
            shape = shape.ahead_of_root(self.rule);
            let cells = key.rows().get(0).iter().map(|cell| Sql::literal(&unquote(cell))).collect::<Vec<_>>();
            others.extend(cells.iter().take(shape.root_key.len()).map(|cell| sql!("{cell}::text", cell)));
        }
        Chunk { label, shape, others }
    }

    /// They were listed in this snapshot or are locked, so these are the values that the change will meet.
    pub(super) async fn keep_rows(&self, rows: &[Kept<'_>]) -> Result<()> {
        for Kept { table, leaf, addresses, chunk } in rows {
            self.tx.execute(keep_listed(table, *leaf, chunk), &[addresses]).await?;
        }
        Ok(())
    }
}

fn new_values(table: &Table, assignments: &[Assignment]) -> Vec<Sql> {
    assignments.iter().map(|assignment| keep::new_value(table, assignment)).collect()
}
