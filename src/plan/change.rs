//! Checks that a table can be read and changed as a rule asks.

use super::action::{Archive, Assignment, Change};
use super::age::Age;
use super::cascade::Cascade;
use super::finding::Notes;
use super::rounding::rounds;
use super::schemas::{Schema, column};
use super::{computed, key};
use crate::config::{ColumnValue, suggestion};
use crate::pg::catalog::{Column, Event, Kind, Member, Table};
use crate::pg::trial::Trial;
use crate::pg::{Sql, TableName, sql};

/// The table is real, wholly visible, and grants `privileges`; on every leaf too if `on_leaves`.
pub fn check_access(table: &Table, privileges: &[&str], on_leaves: bool, notes: &mut Notes<'_>) -> Option<()> {
    notes.require(table.schema != "pgsweep", || format!("{} belongs to pgsweep", table.label()))?;
    for member in &table.members {
        let name = member.label();
        match member.kind {
            Kind::Foreign => {
                return notes.error(format!("{name} is a foreign table; add its own database to `databases` instead"));
            }
            Kind::View => return notes.error(format!("{name} is a view; name the table under it")),
            Kind::Plain if on_leaves => {}
            _ if member.oid == table.oid => {}
            _ => continue,
        }
        if let Some(reason) = member.unaddressable.as_ref().filter(|_| on_leaves) {
            return notes.error(format!(
                "{name} {reason}, so pgsweep cannot find its rows by address; use the extension's own retention, or a plain table"
            ));
        }
        notes.require(!member.row_security, || {
            format!("row-level security hides rows of {name} from this role; connect as a role with BYPASSRLS")
        })?;
        let missing: Vec<&str> = privileges.iter().copied().filter(|privilege| !member.may(privilege)).collect();
        notes.require(missing.is_empty(), || {
            let missing = missing.join(", ");
            format!(
                "missing privileges on {name}: GRANT {missing} ON {} (and USAGE on its schema) to this role",
                member.sql()
            )
        })?;
    }
    Some(())
}

/// A delete if `values` is empty, or else an update to them.
pub fn plan(
    table: &Table,
    values: &[(String, ColumnValue)],
    trials: &mut Vec<Trial>,
    notes: &mut Notes<'_>,
) -> Option<Change> {
    // Skipping locked rows takes FOR UPDATE, and that takes the UPDATE privilege.
    let privileges: &[&str] = if values.is_empty() { &["SELECT", "UPDATE", "DELETE"] } else { &["SELECT", "UPDATE"] };
    check_access(table, privileges, true, notes)?;
    let assign = |(name, value): &(String, ColumnValue)| {
        let column = column(table, name, notes)?;
        let label = format!("{}.{name}", table.label());
        notes.require(!column.generated, || format!("{label} is generated and cannot be set"))?;
        notes.require(column.may_update, || format!("missing privileges: GRANT UPDATE on {label} to this role"))?;
        notes.require(*value != ColumnValue::Plain(None) || !column.refuses_null, || {
            format!("{label} cannot be null; drop its NOT NULL, or choose another action")
        })?;
        Some(match value {
            ColumnValue::Plain(text) => assignment(table, column, text.as_deref(), trials),
            ColumnValue::Computed { sql } => computed::assignment(table, column, sql, trials),
        })
    };
    let assignments = values.iter().map(assign).collect::<Option<Vec<_>>>()?;
    if let Some(objection) = lacks_replica_identity(table, values.is_empty()) {
        return notes.error(objection);
    }
    let change = Change::new(table, assignments);
    if !change.deletes() {
        require_no_rule(table, &change, "an update", notes)?;
    }
    Some(change)
}

/// Why PostgreSQL would refuse to delete the table's rows, or else to update them, for a publication's sake.
pub fn lacks_replica_identity(table: &Table, deletes: bool) -> Option<String> {
    table.leaves().find_map(|leaf| {
        let publication = leaf.needs_identity.iter().find(|it| if deletes { it.deletes } else { it.updates })?;
        let fix = match table.columns.iter().any(|column| column.generated) {
            true => format!("and ALTER TABLE {} REPLICA IDENTITY DEFAULT", leaf.sql()),
            false => format!("or ALTER TABLE {} REPLICA IDENTITY FULL", leaf.sql()),
        };
        Some(format!(
            "{} is in publication {} and has no usable replica identity, so its rows cannot be changed; \
             give it a primary key, {fix}",
            leaf.label(),
            publication.name
        ))
    })
}

/// For a change whose rows have to be returned inside `WITH`, which PostgreSQL does not allow beside most rules.
pub fn require_no_rule(table: &Table, change: &Change, what: &str, notes: &mut Notes<'_>) -> Option<()> {
    let is_named =
        |member: &&Member| if change.through_root { member.oid == table.oid } else { member.kind == Kind::Plain };
    for member in table.members.iter().filter(is_named) {
        if let Some(rule) = member.rule_on(change.event()) {
            let (name, rule) = (member.label(), &rule.name);
            return notes.error(format!(
                "{name} has the rewrite rule {rule}, beside which pgsweep cannot make {what}; \
                 replace the rule with a trigger"
            ));
        }
    }
    Some(())
}

/// Where PostgreSQL's own cascade cannot do all the work, the rest and the top's rows are named inside `WITH`.
pub fn require_no_rule_below(cascade: &Cascade, notes: &mut Notes<'_>) -> Option<()> {
    for edge in cascade.edges.iter().filter(|edge| !edge.blocks() && (!edge.is_native() || edge.archive.is_some())) {
        let what = format!("the change that {} needs", cascade.label(edge));
        let (top, child) = (&cascade.levels[0].table, &cascade.levels[edge.child].table);
        require_no_rule(top, &Change::new(top, Vec::new()), &what, notes)?;
        require_no_rule(child, &Change::new(child, edge.assignments().to_vec()), &what, notes)?;
    }
    Some(())
}

fn assignment(table: &Table, column: &Column, value: Option<&str>, trials: &mut Vec<Trial>) -> Assignment {
    let name = column.sql();
    let (value, pending) = match value {
        None => (sql!("NULL"), column.has_value(&name)),
        // The time never equals itself later, so such a mark is made once.
        Some(word) if column.category == 'D' && ["now", "now()"].contains(&word.to_lowercase().as_str()) => {
            (sql!("'now'"), is_unmarked(table, column))
        }
        Some(text) => {
            let value = Sql::literal(text);
            // Cast to the full type, or 1.25 would never equal itself in numeric(4,1).
            let stored = sql!("{value}::{full}", value, full = column.full_type());
            let whole = match key::is_text(column) {
                true => sql!("{stored} = {value}::{base}", stored, value, base = column.base_type()),
                false => column.has_value(&stored),
            };
            trials.push(Trial::value(column, text, &whole));
            (value, column.differs_from(&stored))
        }
    };
    Assignment { column: column.name.clone(), value, pending }
}

/// True of a time that is NULL or stands for "not yet". An index of the rows with NULL shows that the application
/// writes NULL, and only the plain test can use it.
fn is_unmarked(table: &Table, column: &Column) -> Sql {
    let name = column.sql();
    let mut indexes = table.leaves().flat_map(|leaf| &leaf.indexes);
    match Age::not_yet(column).filter(|_| !indexes.any(|index| index.null_columns.contains(&column.name))) {
        Some(not_yet) => sql!("({name} IS NULL OR {not_yet} OR {name} >= '9999-01-01')", name, not_yet),
        None => sql!("{name} IS NULL", name),
    }
}

/// Matches the archive's columns with the table's by name.
pub fn archive(
    schema: &Schema,
    table: &Table,
    name: &TableName,
    trials: &mut Vec<Trial>,
    notes: &mut Notes<'_>,
) -> Option<Archive> {
    let Some(archive) = schema.tables.get(name) else {
        let hint = suggestion(&name.to_string(), schema.all_names.iter().map(|name| name.short().to_string()));
        return notes
            .error(format!("the archive table {name} does not exist in the database of {}{hint}", table.label()));
    };
    let overlaps =
        table.has_member(archive.oid) || (archive.kind == Kind::Partitioned && archive.has_member(table.oid));
    notes.require(!overlaps, || format!("{name} would put the rows back where they were; archive to another table"))?;
    check_access(archive, &["INSERT"], false, notes)?;
    require_no_rule(table, &Change::new(table, Vec::new()), "an archive", notes)?;
    let (shared, own): (Vec<&Column>, Vec<&Column>) = archive
        .columns
        .iter()
        .filter(|column| !column.generated)
        .partition(|column| table.column(&column.name).is_some());
    notes.require(!shared.is_empty(), || {
        format!("the archive table {name} shares no column name with {}", table.label())
    })?;
    if let Some(required) = own.iter().find(|column| column.refuses_null && !column.has_default) {
        return notes.error(format!(
            "column {} of the archive table {name} is not in {}; give it a default",
            required.name,
            table.label()
        ));
    }
    let mut pairs = shared.iter().filter_map(|theirs| Some((table.column(&theirs.name)?, theirs)));
    if let Some((ours, theirs)) = pairs.find(|(ours, theirs)| rounds(ours, theirs)) {
        return notes.error(format!(
            "the archive table {name} would round or cut the values of {}: ALTER TABLE {} ALTER {} TYPE {};",
            theirs.name,
            archive.sql(),
            theirs.sql(),
            ours.full_type()
        ));
    }
    let archive = Archive {
        table: archive.sql(),
        label: archive.label(),
        runs_code: archive.runs_code_on(Event::Insert),
        names: shared.iter().map(|column| column.name.clone()).collect(),
        columns: Sql::list(shared.iter().map(|column| column.sql())),
        defaults: Sql::list(own.iter().map(|column| column.default_value())),
        filters: Vec::new(),
        stamp: archive.members.first().map(Member::stamp),
    };
    let insert = archive.insert_from(&sql!("ONLY {table}", table = table.sql()));
    trials.push(Trial::substatement(&insert, format!("the archive table {name} cannot take the rows")));
    Some(archive)
}
