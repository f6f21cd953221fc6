//! Holds a report's `tables` against what really went.

use std::collections::BTreeMap;

use serde_json::Value;

use super::case::Case;
use super::dump::Change;
use super::effects::COPIES;
use super::schema::OnDelete;

/// Describes the first count that is wrong.
pub fn miscount(case: &Case, report: &Value, real: &BTreeMap<String, Change>) -> Option<String> {
    let copies = real.get(COPIES).map_or(0, |change| change.inserted);
    let reported = reported(report, COPIES, "inserted");
    let miscounted_copies = (reported != copies).then(|| format!("{COPIES} has {reported} inserted, for {copies}"));
    miscount_of_keys(case, report, "deleted", real).or(miscounted_copies)
}

/// The same for the tables that keys reach. `gone` is the counter that stands for their deleted rows.
pub fn miscount_of_keys(case: &Case, report: &Value, gone: &str, real: &BTreeMap<String, Change>) -> Option<String> {
    let keys = case.keys();
    case.schema.names().enumerate().find_map(|(table, name)| {
        let changes = || real.iter().filter(|(table, _)| table.starts_with(&name)).map(|(_, change)| change);
        let deleted: i64 = changes().map(|change| change.deleted).sum();
        let updated: i64 = changes().map(|change| change.updated).sum();
        // Each key may update a row in a transaction of its own, and may do so before the row is deleted.
        let setters = keys.iter().filter(|key| key.table == table);
        let setters = setters.filter(|key| matches!(key.action, OnDelete::SetNull | OnDelete::SetDefault)).count();
        let updates = updated..=(updated + deleted) * setters as i64;
        let (said_gone, said_updated) = (reported(report, &name, gone), reported(report, &name, "updated"));
        (said_gone != deleted || !updates.contains(&said_updated))
            .then(|| format!("{name} has {said_gone} {gone} and {said_updated} updated, for {deleted} and {updates:?}"))
    })
}

/// A table's partitions, and its name after a migration, all begin with its name.
pub fn reported(report: &Value, table: &str, counter: &str) -> i64 {
    let lines = report["tables"].as_array().unwrap_or_else(|| panic!("there is no `tables` in {report}"));
    let lines = lines.iter().filter(|line| line["table"].as_str().unwrap().starts_with(table));
    lines.filter_map(|line| line[counter].as_i64()).sum()
}

/// One report with the `tables` of them all.
pub fn joined<'a>(reports: impl IntoIterator<Item = &'a Value>) -> Value {
    let lines: Vec<_> = reports.into_iter().flat_map(|report| report["tables"].as_array().unwrap()).collect();
    serde_json::json!({ "tables": lines })
}
