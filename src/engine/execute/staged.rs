//! The rows of a batch, as a transaction works through them.

use foldhash::HashSet;

use crate::pg::Address;

/// A staged row and its key.
pub type Staged<'a> = (Address, &'a [&'a str]);

/// No row has slot 0, so a row that is given this address counts as missed.
const NOWHERE: Address = Address { page: 0, slot: 0 };

/// The other rows will count as missed.
pub fn leave_only(rows: &mut [Staged<'_>], doomed: impl IntoIterator<Item = Address>) {
    let doomed: HashSet<Address> = doomed.into_iter().collect();
    for row in rows.iter_mut().filter(|row| !doomed.contains(&row.0)) {
        row.0 = NOWHERE;
    }
}
