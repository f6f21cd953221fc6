//! The last check for roots that could not be frozen, that an earlier command froze, that a trigger may have put back,
//! or that may have been given another key.

use crate::engine::Engine;
use crate::error::Result;
use crate::job::tally::ByTable;
use crate::ops::count;
use crate::plan::{Retest, Rule, Selection};
use crate::text::plural;

/// Rows still meet the condition. Each has that in words.
pub enum RootsLeft {
    /// The delete is not complete.
    Missed(String),
    /// Its own changes may have made them.
    PerhapsNew(String),
}

/// `foreseen` and `done` are the counts of the whole delete.
pub async fn find(
    engine: &Engine,
    rule: &Rule,
    foreseen: &ByTable,
    done: &ByTable,
    resumes: bool,
) -> Result<Option<RootsLeft>> {
    let [foreseen, done] = [foreseen, done].map(|tables| tables.get(&rule.table.label()).copied().unwrap_or_default());
    let is_refilled = done.by_triggers.inserted > 0;
    if rule.is_frozen() && !resumes && !is_refilled && done.deleted >= foreseen.deleted {
        return Ok(None);
    }
    let left = count::exactly(&engine.pacer(&engine.database_of(rule)?), rule.chooser()).await?;
    let found = format!("the condition is still true of {}", plural(left, "row"));
    Ok(Some(match rule.selection() {
        _ if left == 0 => return Ok(None),
        _ if is_refilled => RootsLeft::Missed(format!("{found}, and triggers or rules have inserted rows there")),
        Selection::Live | Selection::StagedFirst => RootsLeft::Missed(format!("{found}; run it again")),
        _ if rule.retest == Retest::PossiblyNewer => {
            RootsLeft::Missed(format!("{found}, with other keys than the chosen roots; run it again"))
        }
        _ => RootsLeft::PerhapsNew(format!(
            "{found}, perhaps because others have gone; the same command would delete those too"
        )),
    }))
}
