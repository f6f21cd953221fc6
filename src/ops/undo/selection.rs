//! A set of kept rows, in any databases. It takes about a bit for each.

use std::collections::BTreeMap;

use openssl::base64;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::pg::Address;
use crate::sql::kept::Positions;

/// How many rows a statement unpacks, and from how many chunks.
pub const ROWS_PER_STATEMENT: i64 = 100_000;
pub const CHUNKS_PER_STATEMENT: usize = 2000;

/// A database's name, and the id of a shape there.
pub type LayoutId = (String, i64);
/// The numbers of kept rows' addresses, in one database.
pub type Rows = RoaringTreemap;

/// No entry is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Vec<Stored>", try_from = "Vec<Stored>")]
pub struct Selection(BTreeMap<LayoutId, Rows>);

/// The rows of one layout, as a request stores them.
#[derive(Serialize, Deserialize)]
struct Stored {
    database: String,
    shape: i64,
    /// The bitmap's portable form, in Base64.
    rows: String,
}

impl From<Selection> for Vec<Stored> {
    fn from(selection: Selection) -> Self {
        let stored = |((database, shape), rows): (LayoutId, Rows)| {
            let mut bytes = Vec::new();
            let _cannot_fail = rows.serialize_into(&mut bytes);
            Stored { database, shape, rows: base64::encode_block(&bytes) }
        };
        selection.0.into_iter().map(stored).collect()
    }
}

impl TryFrom<Vec<Stored>> for Selection {
    type Error = std::io::Error;

    fn try_from(stored: Vec<Stored>) -> std::io::Result<Self> {
        let entry = |Stored { database, shape, rows }| {
            Ok(((database, shape), Rows::deserialize_from(base64::decode_block(&rows)?.as_slice())?))
        };
        stored.into_iter().map(entry).collect::<std::io::Result<_>>().map(Self)
    }
}

impl Selection {
    pub fn of(layout: &LayoutId, rows: Rows) -> Self {
        Self(BTreeMap::from_iter((!rows.is_empty()).then(|| (layout.clone(), rows))))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> i64 {
        self.0.values().map(|rows| rows.len() as i64).sum()
    }

    pub fn get(&self, layout: &LayoutId) -> Option<&Rows> {
        self.0.get(layout)
    }

    pub fn iter(&self) -> std::collections::btree_map::Iter<'_, LayoutId, Rows> {
        self.0.iter()
    }

    pub fn chunks_in(&self, database: &str) -> Vec<i64> {
        let rows = self.iter().filter(|(layout, _)| layout.0 == database).flat_map(|(_, rows)| rows);
        by_chunk(rows).filter_map(|chunk| Some(chunk.first()?.page.into())).collect()
    }

    pub fn pop(&mut self) -> Option<(LayoutId, Rows)> {
        self.0.pop_first()
    }

    pub fn add(&mut self, other: &Self) {
        for (layout, rows) in &other.0 {
            *self.0.entry(layout.clone()).or_default() |= rows;
        }
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.0.retain(|layout, rows| {
            other.get(layout).into_iter().for_each(|theirs| *rows -= theirs);
            !rows.is_empty()
        });
        rest
    }

    #[must_use]
    pub fn within(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }
}

pub fn from_numbers(numbers: Vec<i64>) -> Rows {
    numbers.into_iter().map(i64::unsigned_abs).collect()
}

pub fn from_ranges(ranges: &[(i64, i64)]) -> Rows {
    let mut rows = Rows::new();
    for (start, end) in ranges {
        rows.insert_range(start.unsigned_abs()..end.unsigned_abs());
    }
    rows
}

/// The rows of one chunk after another.
pub fn by_chunk(numbers: impl Iterator<Item = u64>) -> impl Iterator<Item = Vec<Address>> {
    let mut addresses = numbers.map(Address::from_number).peekable();
    std::iter::from_fn(move || {
        let chunk = addresses.peek()?.page;
        Some(std::iter::from_fn(|| addresses.next_if(|address| address.page == chunk)).collect())
    })
}

/// The rows in shares that one statement can read. A chunk is unpacked whole, so its last position counts.
pub fn shares(rows: &Rows) -> Vec<Rows> {
    let mut shares = Vec::new();
    let mut share = Rows::new();
    let (mut chunks, mut unpacked) = (0, 0);
    for chunk in by_chunk(rows.iter()) {
        chunks += 1;
        unpacked += chunk.last().map_or(0, |last| i64::from(last.slot));
        share.extend(chunk.into_iter().map(Address::number));
        if unpacked >= ROWS_PER_STATEMENT || chunks >= CHUNKS_PER_STATEMENT {
            shares.push(std::mem::take(&mut share));
            (chunks, unpacked) = (0, 0);
        }
    }
    shares.extend((!share.is_empty()).then_some(share));
    shares
}

pub fn slices(rows: &Rows) -> Vec<Positions> {
    shares(rows).iter().map(all_at_once).collect()
}

pub fn all_at_once(rows: &Rows) -> Positions {
    let mut positions = Positions::default();
    by_chunk(rows.iter()).for_each(|chunk| positions.push_chunk(&chunk));
    positions
}

#[test]
fn a_chunk_is_never_split_between_slices() {
    let ranges: Vec<_> = (1..=5).map(|chunk| ((chunk << 16) + 1, (chunk << 16) + 40_001)).collect();
    let sizes: Vec<_> = slices(&from_ranges(&ranges)).iter().map(|slice| (slice.chunks(), slice.rows)).collect();
    assert_eq!(sizes, [(3, 120_000), (2, 80_000)]);
}
