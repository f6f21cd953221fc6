//! By index or by pages, as far as the plan and the table's size can tell. Pure.

use std::ops::Range;

use super::{FIRST_STRIDE, most_by_index};
use crate::pg::Sql;
use crate::pg::catalog::{Leaf, Portion};
use crate::plan::{Ranking, Rule};
use crate::sql::crawl;

#[derive(Clone, Copy)]
pub enum Access<'a> {
    Groups(&'a Ranking),
    /// The table is small enough for one statement.
    Whole,
    /// Unless the rows turn out to be on most pages.
    Index,
    Pages,
}

impl<'a> Access<'a> {
    pub fn of(rule: &'a Rule, table_pages: Option<i64>) -> Self {
        match &rule.ranking {
            Some(ranking) => Self::Groups(ranking),
            None if table_pages.is_some_and(|pages| pages <= FIRST_STRIDE) => Self::Whole,
            None if rule.indexed => Self::Index,
            None => Self::Pages,
        }
    }
}

/// A query by which a crawl may find the rows that it stages.
pub struct Search {
    pub purpose: &'static str,
    pub found: Sql,
    pub prefers_index: bool,
}

/// Those of a rule with no `keep_newest`. Any table may come to be read by pages, such as these of `leaf`.
pub fn searches(rule: &Rule, table_pages: i64, leaf: &Leaf, pages: &Range<i64>) -> Vec<Search> {
    // A link always ends on one whole crawl, however it found its rows.
    let has_whole = rule.link().is_some() || !matches!(Access::of(rule, Some(table_pages)), Access::Pages);
    let whole = has_whole.then(|| Search {
        purpose: if rule.indexed { "find rows by index" } else { "find rows in the whole table" },
        found: crawl::all_found(rule, &Portion::Whole, most_by_index(rule)),
        prefers_index: rule.indexed,
    });
    let found = crawl::found_on(rule, leaf, pages);
    whole
        .into_iter()
        .chain([Search { purpose: "find rows in a slice of pages", found, prefers_index: false }])
        .collect()
}
