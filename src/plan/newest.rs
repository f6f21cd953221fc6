//! Refuses a `keep_newest` whose own deletes would come back to its table, by real keys or by links.

use super::action::Assignment;
use super::finding::Notes;
use super::rule::Rule;
use crate::pg::catalog::Table;

/// One way in which deletes reach a table.
struct Way<'a> {
    /// Such as `the key versions_prev_fkey`.
    name: String,
    database: &'a str,
    table: &'a Table,
    /// Empty if it deletes.
    assignments: &'a [Assignment],
}

/// `rules` have their cascades.
pub fn require_unreached(purge: &Rule, rules: &[Rule], notes: &mut Notes<'_>) -> Option<()> {
    let Some(ranking) = purge.ranking.as_ref().filter(|_| purge.change.deletes()) else { return Some(()) };
    let is_ranked_by = |set: &&Assignment| ranking.per.iter().chain([&ranking.by]).any(|it| it.name == set.column);
    let returns = |way: &Way<'_>| way.database == purge.database && way.table.overlaps(&purge.table);
    for Way { name, assignments, .. } in set_off(purge, rules).into_iter().flat_map(ways).filter(returns) {
        if assignments.is_empty() {
            return notes.error(format!(
                "an old row would take newer ones with it by {name}, so `keep_newest` could not keep them; \
                 make it set NULL instead, or use `where`"
            ));
        }
        if let Some(Assignment { column, .. }) = assignments.iter().find(is_ranked_by) {
            return notes.error(format!(
                "{name} changes {column} as old rows go, so `keep_newest` would rank the newest ones anew; \
                 rank by columns that stay, or use `where`"
            ));
        }
    }
    Some(())
}

/// The purge, and the links that its deletes lead to.
fn set_off<'a>(purge: &'a Rule, rules: &'a [Rule]) -> Vec<&'a Rule> {
    let (mut idle, mut unvisited, mut found): (Vec<&Rule>, _, _) = (rules.iter().collect(), vec![purge], Vec::new());
    while let Some(rule) = unvisited.pop() {
        let loses_rows = |database: &str, table: &Table| {
            rule.change.deletes() && rule.database == database && rule.deleted_tables().any(|own| own.overlaps(table))
        };
        unvisited
            .extend(idle.extract_if(.., |link| link.parents().iter().any(|it| loses_rows(&it.database, &it.table))));
        found.push(rule);
    }
    found
}

/// The rule itself if it is a link, and the real keys below it.
fn ways(rule: &Rule) -> Vec<Way<'_>> {
    let way = |name, table, assignments| Way { name, database: &rule.database, table, assignments };
    let link = rule.link().map(|_| way(format!("the link {}", rule.name), &*rule.table, &*rule.change.assignments));
    let mut ways = Vec::from_iter(link);
    if let Some(cascade) = &rule.cascade {
        for edge in cascade.edges.iter().filter(|edge| !edge.blocks()) {
            ways.push(way(format!("the key {}", edge.name), &cascade.levels[edge.child].table, edge.assignments()));
        }
    }
    ways
}
