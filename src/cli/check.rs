//! `pgsweep check`

use super::output::{Exit, Output, plural};
use crate::error::Result;
use crate::{Finding, Sweeper};

pub async fn run(sweeper: &Sweeper, output: Output) -> Result<Exit> {
    let check = sweeper.check().await?;
    output.report(&check, |check| {
        let errors = check.findings.iter().filter(|finding| finding.is_error()).count();
        let (rules, warnings) = (plural(check.rules, "rule"), plural(check.findings.len() - errors, "warning"));
        check
            .findings
            .iter()
            .map(line)
            .chain([format!("{rules} can run; {}, {warnings}", plural(errors, "error"))])
            .collect()
    });
    Ok(if check.ok { Exit::Done } else { Exit::Invalid })
}

pub fn line(finding: &Finding) -> String {
    format!("{}: {finding}", if finding.is_error() { "error" } else { "warning" })
}
