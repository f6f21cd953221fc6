//! One case, done by pgsweep and by the twin, and the properties that must then hold.

use postgres::{Client, NoTls};

use super::case::Case;
use super::counts::{miscount, miscount_of_keys};
use super::dump::{Dump, Dumper};
use super::effects::COPIES;
use super::schema::Side;
use super::sweep::{Restored, Swept, restore, sweep};
use super::twin::{self, Ending, Expected};
use crate::support::{Cli, Db};

const EMPTY: &str = "DROP SCHEMA IF EXISTS public, pgsweep CASCADE; CREATE SCHEMA public;";

/// Each describes its breach. Later ones may take the earlier ones for granted.
const PROPERTIES: [fn(&Trial) -> Option<String>; 5] =
    [wrong_rows, missed_rows, wrong_ending, wrong_counts, wrong_forecast];

pub enum Verdict {
    /// It says whether PostgreSQL refuses some root.
    Agrees {
        with_refusal: bool,
    },
    DependsOnOrder,
    /// The first line sums it up.
    Differs(String),
}

/// Two databases that serve many cases, since a new one costs more than a case does.
pub struct Bench {
    ours: Db,
    reader: Client,
    twin: Client,
    _twin_db: Db,
}

struct Trial<'a> {
    case: &'a Case,
    /// The rows before any delete.
    start: &'a Dump,
    /// The rows that pgsweep left.
    end: Dump,
    /// Of the endings that are allowed, the nearest to that.
    ending: &'a Ending,
    swept: Swept<'a>,
}

impl Bench {
    pub fn new() -> Self {
        let connect = |db: &Db| Client::connect(&db.url(), NoTls).unwrap();
        let ours = Db::new("");
        let twin = Db::new(twin::HELPERS);
        Self { reader: connect(&ours), ours, twin: connect(&twin), _twin_db: twin }
    }

    pub fn judge(&mut self, case: &Case) -> Verdict {
        let Some(Expected { start, endings }) = self.expect(case) else { return Verdict::DependsOnOrder };
        self.ours.run(&format!("{EMPTY} {}", case.sql(Side::Ours)));
        let cli = Cli::new(&self.ours, &case.config());
        case.pace.apply(&cli);
        let swept = sweep(&cli, &self.ours, case);
        let end = Dumper::new(&mut self.reader).dump(&mut self.reader);
        let distance = |ending: &&Ending| (ending.rows.differences(&end).len(), end.differences(&ending.rows).len());
        let ending = endings.iter().min_by_key(distance).unwrap();
        let trial = Trial { case, start: &start, end, ending, swept };
        let not_restored = || case.has_undo.then(|| wrong_restore(&cli, &mut self.reader, &trial)).flatten();
        match PROPERTIES.iter().find_map(|property| property(&trial)).or_else(not_restored) {
            Some(breach) => Verdict::Differs(format!("{breach}\n--- pgsweep's log\n{}", trial.swept.log)),
            None => Verdict::Agrees { with_refusal: !ending.causes.is_empty() },
        }
    }

    fn expect(&mut self, case: &Case) -> Option<Expected> {
        let side = case.twin_side();
        self.twin.batch_execute(&format!("{EMPTY} {}", case.sql(side))).unwrap();
        if let Some(migration) = &case.migration {
            self.twin.batch_execute(&migration.sql(side)).unwrap();
        }
        twin::expect(&mut self.twin, case)
    }
}

/// Rows that pgsweep deleted where PostgreSQL keeps them, or changed where PostgreSQL does not.
fn wrong_rows(trial: &Trial) -> Option<String> {
    let touched = trial.start.differences(&trial.end);
    let mut rows = trial.ending.rows.differences(&trial.end);
    rows.retain(|row| touched.contains(row));
    trial.list("wrong rows", &rows)
}

fn missed_rows(trial: &Trial) -> Option<String> {
    let mut uncopied = trial.ending.rows.differences(&trial.end);
    uncopied.retain(|(table, _)| table == COPIES);
    let missed = trial.list("missed rows", &trial.end.differences(&trial.ending.rows));
    missed.or_else(|| trial.list("missed copies", &uncopied))
}

fn wrong_ending(trial: &Trial) -> Option<String> {
    let (is_blocked, causes) = (trial.swept.is_blocked, &trial.ending.causes);
    // The twin names one cause for each root. A hold or a skip may come before that one, or after.
    let is_wrong = if trial.case.options.spares_rows() {
        is_blocked && causes.is_empty()
    } else {
        is_blocked == causes.is_empty()
    };
    is_wrong.then(|| format!("wrong ending: blocked is {is_blocked}, with causes {causes:?}"))
}

fn wrong_counts(trial: &Trial) -> Option<String> {
    let real = trial.start.changes_until(&trial.end);
    trial.swept.reports.iter().find_map(|(command, report)| {
        miscount(trial.case, report, &real).map(|fault| format!("wrong count from `{command}`: {fault}\n{report}"))
    })
}

/// A dry run does not know of refusals, or of what triggers write.
fn wrong_forecast(trial: &Trial) -> Option<String> {
    let forecast = trial.swept.forecast.as_ref().filter(|_| trial.ending.causes.is_empty())?;
    let fault = miscount_of_keys(trial.case, forecast, "deleted", &trial.start.changes_until(&trial.end))?;
    Some(format!("wrong count from a dry run: {fault}\n{forecast}"))
}

/// Delete, sweep, restore: every table is as it was at first, and the reports say what came back. Copies stay.
fn wrong_restore(cli: &Cli, reader: &mut Client, trial: &Trial) -> Option<String> {
    let Restored { reports, log } = restore(cli, trial.case, &trial.swept);
    let restored = Dumper::new(reader).dump(reader);
    let mut rows = [trial.start.differences(&restored), restored.differences(trial.start)].concat();
    rows.retain(|(table, _)| table != COPIES);
    let line = |row| format!("\n{row:?}: {}, but at first {}", restored.describe(row), trial.start.describe(row));
    if !rows.is_empty() {
        return Some(format!("wrong restore: {}{}\n{log}", rows.len(), rows.iter().map(line).collect::<String>()));
    }
    let real = trial.start.changes_until(&trial.end);
    reports.iter().find_map(|(command, report)| {
        let fault = miscount_of_keys(trial.case, report, "inserted", &real)?;
        Some(format!("wrong count of restored rows from `{command}`: {fault}\n{report}"))
    })
}

impl Trial<'_> {
    fn list(&self, what: &str, rows: &[(String, i32)]) -> Option<String> {
        let lines = rows.iter().map(|row| {
            let (ours, theirs) = (self.end.describe(row), self.ending.rows.describe(row));
            format!("\n{} {}: {ours}, but in the twin {theirs}", row.0, row.1)
        });
        let lines: String = lines.collect();
        (!rows.is_empty()).then(|| format!("{what}: {}; the twin refuses {:?}{lines}", rows.len(), self.ending.causes))
    }
}
