//! Reads a table's pages in slices, for the crawl, for walks and for counting cascades.

use std::ops::Range;

use super::step_size::Strides;
use crate::error::Result;
use crate::job::progress::PageCursor;
use crate::pg::catalog::Leaf;

impl PageCursor {
    pub fn at_start(leaves: &[Leaf], strides: Strides) -> Self {
        let files = leaves.iter().map(|leaf| (leaf.oid, leaf.filenode)).collect();
        Self { stride: strides.first, files, ..Self::default() }
    }

    /// What `read` makes of the next slice, or `None` at the end. The cursor moves only if it succeeds.
    pub async fn read<'a, T, F: Future<Output = Result<T>>>(
        &mut self,
        leaves: &'a [Leaf],
        most_pages: i64,
        read: impl FnOnce(&'a Leaf, Range<i64>) -> F,
    ) -> Result<Option<T>> {
        let Some((leaf, pages)) = self.next_slice(leaves, most_pages) else { return Ok(None) };
        let value = read(leaf, pages.clone()).await?;
        self.move_past(leaf, &pages);
        Ok(Some(value))
    }

    pub fn has_more(&self, leaves: &[Leaf]) -> bool {
        self.next_slice(leaves, 1).is_some()
    }

    /// Up to `pages` of the next leaf that has any left.
    fn next_slice<'a>(&self, leaves: &'a [Leaf], pages: i64) -> Option<(&'a Leaf, Range<i64>)> {
        let behind = leaves.partition_point(|leaf| leaf.oid < self.leaf);
        leaves[behind..].iter().find_map(|leaf| {
            let start = if leaf.oid == self.leaf { self.page } else { 0 };
            (start < leaf.pages).then(|| (leaf, start..leaf.pages.min(start + pages)))
        })
    }

    pub fn move_past(&mut self, leaf: &Leaf, pages: &Range<i64>) {
        self.leaf = leaf.oid;
        self.page = pages.end;
    }
}

#[test]
fn every_page_is_read_once_across_leaves() {
    let leaf = |oid, pages| Leaf { oid, pages, schema: String::new(), name: String::new(), filenode: 0 };
    let leaves = [leaf(1, 5), leaf(2, 0), leaf(3, 2)];
    let mut cursor = PageCursor::default();
    let mut read = Vec::new();
    while let Some((leaf, pages)) = cursor.next_slice(&leaves, 3) {
        cursor.move_past(leaf, &pages);
        read.push((leaf.oid, pages));
    }
    assert_eq!(read, [(1, 0..3), (1, 3..5), (3, 0..2)]);
}
