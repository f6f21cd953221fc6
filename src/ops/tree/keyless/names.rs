//! Whether a column is named after a table, in any spelling. Pure.

use std::collections::BTreeSet;

use crate::ops::inflect::{singulars, words};

/// What may follow a table's name, and still mean one of its rows.
const KEY_WORDS: [&str; 8] = ["id", "uuid", "guid", "uid", "key", "pk", "fk", "ref"];
/// What makes a bare name a quantity, as in `seats_per_tenant`.
const COUNTING_WORDS: [&str; 7] = ["per", "max", "min", "num", "total", "count", "n"];
/// Names of tables that, on their own, more often name a plain number.
const NUMBER_WORDS: [&str; 12] =
    ["order", "version", "position", "rank", "level", "page", "line", "step", "status", "priority", "score", "rating"];
/// What begins the name of a row's second key.
const SECOND_KEY_WORDS: [&str; 5] = ["public", "external", "ext", "global", "unique"];

/// A name with no separators, as it is and as each singular that it may have.
pub fn spellings(words: &[String]) -> BTreeSet<String> {
    singulars(&words.concat()).filter(|spelling| !spelling.is_empty()).collect()
}

/// What columns may call a table.
pub struct TableWords {
    whole: BTreeSet<String>,
    /// Without an application's prefix, as Django's `app_tenant` has one.
    short: BTreeSet<String>,
    /// The first word of several.
    prefix: Option<String>,
}

/// How well a column's name fits a table's. The greater fit wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fit {
    letters: usize,
    is_whole: bool,
}

/// One way to read a column's name: as ending in `stem`, and then `suffix`.
#[derive(Clone)]
pub struct Reading {
    stem: String,
    suffix: String,
}

impl TableWords {
    /// `is_table` knows the spellings of all tables: `project_users` is no kind of user if there are projects.
    pub fn new(name: &str, is_table: impl Fn(&str) -> bool) -> Self {
        let words = words(name);
        let prefix = words.first().filter(|_| words.len() > 1).cloned();
        let has_app_prefix = prefix.as_ref().is_some_and(|prefix| !is_table(prefix));
        let short = if has_app_prefix { spellings(&words[1..]) } else { BTreeSet::new() };
        Self { whole: spellings(&words), short, prefix }
    }

    pub fn spellings(&self) -> impl Iterator<Item = &String> {
        self.whole.iter().chain(&self.short)
    }

    pub fn fit(&self, reading: &Reading) -> Option<Fit> {
        let is_whole = self.whole.contains(&reading.stem);
        (is_whole || self.short.contains(&reading.stem)).then_some(Fit { letters: reading.stem.len(), is_whole })
    }

    pub fn has_prefix_of(&self, other: &Self) -> bool {
        self.prefix.is_some() && self.prefix == other.prefix
    }

    /// Whether `column` holds the name, or begins with a short form of it, as `org_id` does for `organizations`.
    pub fn is_hinted_by(&self, column: &str) -> bool {
        let words = words(column);
        let first = words.first().filter(|first| first.len() >= 3);
        let hints = |name: &String| words.concat().contains(name) || first.is_some_and(|first| name.starts_with(first));
        self.spellings().any(hints)
    }
}

impl Reading {
    /// Every way to read the name. A prefix is passed over only where a word ends.
    pub fn all(column: &str) -> Vec<Self> {
        let words = words(column);
        let mut readings = Vec::new();
        for start in 0..words.len() {
            let is_quantity = start > 0 && COUNTING_WORDS.contains(&words[start - 1].as_str());
            for end in (start + 1..=words.len()).filter(|&end| end < words.len() || !is_quantity) {
                readings.push(Self { stem: words[start..end].concat(), suffix: words[end..].concat() });
            }
            // PostgreSQL folds an unquoted `tenantId` to one word.
            let folded = words[start..].concat();
            let split = |suffix: &str| Some(Self { stem: folded.strip_suffix(suffix)?.into(), suffix: suffix.into() });
            readings.extend(["id", "uuid"].into_iter().filter_map(split));
        }
        readings
    }

    /// Whether it names a row, and none of its columns.
    pub fn means_a_row(&self) -> bool {
        self.is_bare() || KEY_WORDS.contains(&self.suffix.as_str())
    }

    pub fn means_several_rows(&self) -> bool {
        self.is_bare() || self.suffix.strip_suffix('s').is_some_and(|suffix| KEY_WORDS.contains(&suffix))
    }

    pub fn means_column(&self, column: &str) -> bool {
        self.suffix == words(column).concat()
    }

    pub fn is_bare(&self) -> bool {
        self.suffix.is_empty()
    }

    /// A bare name may be a number instead: a count, as `tenants` is, or a rank, as `sort_order` is.
    pub fn means_a_row_of(&self, table: &TableWords) -> bool {
        let has_singular = |name: &String| self.stem.strip_suffix('s') == Some(name) && !name.ends_with('s');
        let is_plural = self.stem.ends_with("ies") || table.spellings().any(has_singular);
        let is_number = is_plural || NUMBER_WORDS.contains(&self.stem.as_str());
        self.means_a_row() && !(self.is_bare() && is_number)
    }

    pub fn stem(&self) -> &str {
        &self.stem
    }
}

/// Whether it is like `customer_id`, and not just `id`.
pub fn ends_like_a_key(column: &str) -> bool {
    matches!(words(column).as_slice(), [_, .., last] if last == "id" || last == "uuid")
}

/// Whether it is like `owner_id`, and not like `public_id`.
pub fn names_another_row(column: &str) -> bool {
    ends_like_a_key(column) && !words(column).first().is_some_and(|first| SECOND_KEY_WORDS.contains(&first.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(table: &str, column: &str) -> Option<Fit> {
        let table = TableWords::new(table, |name| name == "project");
        let readings = Reading::all(column);
        let of_a_row = readings.iter().filter(|reading| reading.means_a_row_of(&table));
        of_a_row.filter_map(|reading| table.fit(reading)).max()
    }

    #[test]
    fn a_table_is_recognised_in_any_spelling() {
        for table in ["tenants", "Tenant", "app_tenant", "tbl_Tenants"] {
            for column in
                ["tenant_id", "tenantId", "TenantID", "tenantid", "app_tenant", "tenant_uuid", "old_tenant_id"]
            {
                assert!(fit(table, column).is_some(), "{table} {column}");
            }
        }
        for (table, column) in [("companies", "companyId"), ("people", "person_id"), ("app_orderline", "order_line_id")]
        {
            assert!(fit(table, column).is_some(), "{table} {column}");
        }
    }

    #[test]
    fn quantities_and_other_words_are_not() {
        for column in ["tenant_count", "tenants", "max_tenant", "seats_per_tenant", "lieutenant_id", "tenant_plan_id"] {
            assert_eq!(fit("tenants", column), None, "{column}");
        }
        assert_eq!(fit("orders", "sort_order"), None);
        assert_eq!(fit("project_users", "user_id"), None);
    }

    #[test]
    fn the_longer_name_fits_better() {
        assert!(fit("order_items", "order_item_id") > fit("items", "order_item_id"));
        assert!(fit("items", "item_id") > fit("order_items", "item_id"));
    }
}
