//! Has pgsweep do a case, and gathers what it reports.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::case::{Case, Rule};
use super::counts::joined;
use super::rewrite::Rewrite;
use super::schema::Side;
use crate::support::{Cli, Db, Process, wait_until};

pub struct Swept<'a> {
    pub is_blocked: bool,
    /// The JSON of a dry run beforehand.
    pub forecast: Option<Value>,
    /// Each JSON report of what was done, under the name of its command.
    pub reports: Vec<(&'a str, Value)>,
    /// The entries of the history.
    pub runs: Vec<Value>,
    pub log: String,
}

pub fn sweep<'a>(cli: &Cli, db: &Db, case: &'a Case) -> Swept<'a> {
    let forecast = (case.rule == Rule::Purge && !case.is_paused()).then(|| cli.ok("purge roots --dry-run --json"));
    if case.rule == Rule::Link || case.is_paused() || case.options.hold.is_some() {
        cli.ok("install");
    }
    if case.rule == Rule::Link {
        db.run(case.delete_of_owners());
    }
    let process = start(cli, db, case);
    let mut swept = if case.command() == ["run"] { watch(cli, db, process) } else { finish(case, process) };
    if !case.is_tree() {
        swept.reports.push(("status", cli.status()["rules"][0].clone()));
    }
    // A tree delete that is refused installs nothing.
    if !case.is_refused_at_once() {
        swept.runs = history(cli);
        swept.reports.push(("history", joined(&swept.runs)));
    }
    Swept { forecast: forecast.map(|output| output.json()), ..swept }
}

fn history(cli: &Cli) -> Vec<Value> {
    cli.ok("history --json").json()["runs"].as_array().unwrap().clone()
}

/// DDL lands once the process has read the catalog and staged its rows, and before it has changed any.
fn start(cli: &Cli, db: &Db, case: &Case) -> Process {
    if !case.is_paused() {
        return Process::start(&mut cli.command(case.command()));
    }
    cli.ok("pause --stage delete");
    let mut process = Process::start(&mut cli.command(case.command()));
    // Under `skip_referenced`, a link may have no row to stage.
    let work =
        "(SELECT FROM pgsweep.deleted UNION ALL SELECT FROM pgsweep.sweeps UNION ALL SELECT FROM pgsweep.jobs) work";
    let has_none = || case.command() == ["run"] && db.count(work) == 0;
    wait_until("the roots are staged", || db.count("pgsweep.batches") > 0 || !process.is_running() || has_none());
    let has_batches = process.is_running();
    db.run(&case.reprieve());
    if let Some(migration) = &case.migration {
        db.run(&migration.sql(Side::Ours));
    }
    match &case.rewrite {
        Some(rewrite) if has_batches => resume_during(rewrite, cli, db, &mut process),
        _ => drop(cli.ok("resume")),
    }
    process
}

/// The rewrite commits while a batch waits for it, and so after the snapshot of one that locks too late.
fn resume_during(rewrite: &Rewrite, cli: &Cli, db: &Db, process: &mut Process) {
    // `resume` would itself wait for the rewrite, so it comes first, unseen by the process.
    process.signal(Signal::SIGSTOP);
    cli.ok("resume");
    let application = db.begin(&rewrite.sql());
    process.signal(Signal::SIGCONT);
    let is_awaited = "EXISTS (SELECT FROM pg_locks WHERE NOT granted
                              AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))";
    let is_over = format!("SELECT {is_awaited} OR NOT EXISTS (SELECT FROM pgsweep.batches WHERE state <> 'done')");
    wait_until("a batch waits for the rewrite, or none needs to", || db.text(&is_over) == "t" || !process.is_running());
    application.commit();
}

fn finish(case: &Case, process: Process) -> Swept<'_> {
    let output = process.finish();
    assert!(matches!(output.code, Some(0 | 3)), "{output}");
    // A tree delete that is refused prints its preview, which counts nothing that was done.
    let reports = if case.is_refused_at_once() { Vec::new() } else { vec![(case.command()[0], output.json())] };
    // A purge that changes what its condition reads cannot tell who has spared a chosen row.
    let counts_spared = |(_, report): &(&str, Value)| {
        report["causes"] == json!([]) && report["notes"].to_string().contains("chosen rows that stay")
    };
    let is_blocked = output.code == Some(3) && !(case.has_reprieve() && reports.iter().any(counts_spared));
    Swept { is_blocked, forecast: None, reports, runs: Vec::new(), log: output.stderr }
}

/// For a process that does not end by itself.
fn watch(cli: &Cli, db: &Db, process: Process) -> Swept<'static> {
    // Far cheaper than asking `status` all the while.
    db.wait_until_empty("pgsweep.batches WHERE state <> 'done'");
    let mut state = Value::Null;
    wait_until("the link has done what it can", || {
        let mut rule = cli.status()["rules"][0].take();
        state = rule["state"].take();
        // On a slow machine the rewrite outlasts a batch's lock timeout, and the link tries again.
        let waits_for_lock = rule["causes"].to_string().contains("locked by another transaction");
        !waits_for_lock && ["idle", "settling", "protected", "blocked"].iter().any(|resting| state == *resting)
    });
    let log = process.terminate().exits(0).stderr;
    Swept { is_blocked: state == "blocked", forecast: None, reports: Vec::new(), runs: Vec::new(), log }
}

pub struct Restored {
    /// As in [`Swept`].
    pub reports: Vec<(&'static str, Value)>,
    pub log: String,
}

/// Undoes all that the case did.
pub fn restore(cli: &Cli, case: &Case, swept: &Swept) -> Restored {
    let restorable = swept.runs.iter().filter(|run| run["restorable_until"].is_string());
    let subjects: Vec<String> = match case.rule {
        Rule::Link => vec!["owners --where id=1".into()],
        _ => restorable.map(|run| format!("--run {}", run["id"].as_str().unwrap())).collect(),
    };
    if subjects.is_empty() {
        return Restored { reports: Vec::new(), log: "no run is restorable".into() };
    }
    let outputs: Vec<_> = subjects.iter().map(|subject| cli.ok(&format!("restore {subject} --yes --json"))).collect();
    let results: Vec<_> = outputs.iter().map(|output| output.json()).collect();
    let recorded = joined(history(cli).iter().filter(|run| run["kind"] == "restore"));
    Restored {
        reports: vec![("restore", joined(&results)), ("history", recorded)],
        log: outputs.iter().map(|output| output.text()).collect(),
    }
}
