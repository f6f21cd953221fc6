//! The part of `status` that is about legal holds.

use std::time::Duration;

use super::report::{HoldStatus, ProblemKind, Status};
use crate::engine::survey::{Site, Survey};
use crate::error::Result;
use crate::pg::{Bounds, failpoint};
use crate::plan::Protection;
use crate::sql::holds;

const MOST_COUNTED: i64 = 100_000;
/// A dashboard asks every few seconds.
const LONGEST_COUNT: Duration = Duration::from_millis(250);

pub async fn describe(survey: &Survey, site: &Site, status: &mut Status) {
    let database = site.database.name();
    let in_force = survey.plan.holds.get(database).map_or(&[][..], |holds| &holds.in_force);
    for hold in in_force {
        let counted = count(site, hold).await;
        let raised = counted.as_ref().err().filter(|error| error.is_rejection()).map(ToString::to_string);
        if let Some(fault) = hold.fault.clone().or(raised) {
            let fix = match site.holds.iter().any(|stored| stored.name == hold.name && stored.context.is_none()) {
                true => "Run `pgsweep install`".to_owned(),
                false => format!("Correct it, and run `pgsweep install --lift {}`", hold.name),
            };
            let message = format!(
                "the hold {} cannot be evaluated, so it holds all of {}: {fault}. {fix}",
                hold.name,
                hold.table.label()
            );
            status.complain(ProblemKind::Broken, Some(database), None, message);
        } else if !hold.is_installed {
            let message = format!("the hold {} binds only this config; run `pgsweep install`", hold.name);
            status.complain(ProblemKind::Broken, Some(database), None, message);
        }
        status.holds.push(HoldStatus {
            name: hold.name.clone(),
            database: database.to_owned(),
            table: hold.table.label(),
            condition: hold.text.clone(),
            rows: counted.as_ref().ok().copied(),
            exact: counted.is_ok_and(|rows| rows < MOST_COUNTED),
        });
    }
    for stored in site.holds.iter().filter(|stored| in_force.iter().all(|hold| hold.name != stored.name)) {
        let message = format!(
            "the table of the hold {0} is gone, so it holds every table; if that is right, run `pgsweep install --lift {0}`",
            stored.name
        );
        status.complain(ProblemKind::Broken, Some(database), None, message);
    }
}

async fn count(site: &Site, hold: &Protection) -> Result<i64> {
    let bounds = Bounds { statement: failpoint::limit("HOLD_COUNT", LONGEST_COUNT), ..Bounds::USUAL };
    let tx = site.database.begin_with(bounds).await?;
    tx.queue("SET TRANSACTION READ ONLY");
    hold.context.apply(&tx, tx.value(holds::count(hold, MOST_COUNTED), &[])).await
}
