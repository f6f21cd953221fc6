//! Three processes and an application, on two private servers, under random faults. `scripts/chaos` is the long run.

mod application;
mod cascades;
mod faults;
mod ledger;
mod mail;
mod migrations;
mod reports;
mod restores;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use application::{Application, Experience};
use faults::Fleet;
use ledger::Errors;
use mail::Mail;

use crate::oracle::pace::Pace;
use crate::support::{Cli, Cluster, Db, setting};

/// The positions of the two sites.
const MAIN: usize = 0;
const CI: usize = 1;
const APPLICATION_THREADS: u64 = 2;
/// Each process draws one, since they need not agree. `None` is the default.
const TIME_SHARES: [Option<&str>; 4] = [None, None, Some("50%"), Some("off")];
const CONFIG: &str = "
crawl: {every: 100ms}
delete: {every: 200ms, batch_size: 40}
loose_foreign_keys:
  issues: [{table: projects, column: parent_id, on_delete: async_delete}]
  pipelines: [{table: projects, column: parent_id, on_delete: async_delete}]
  runners: [{table: projects, column: parent_id, on_delete: async_nullify}]
  builds: [{table: pipelines, column: parent_id, on_delete: async_delete}]
  documents: [{table: folders, column: folder_id, on_delete: async_delete, undo: 1d}]
  shortcuts: [{table: folders, column: folder_id, on_delete: async_nullify, undo: 1d}]
purges:
  expired: {table: logs, where: parent_id < 0, archive_to: old_logs, every: 1s}
";

/// One server and its database.
struct Site {
    cluster: Cluster,
    /// Holds the database. Its session does not outlive the first crash.
    db: Db,
    /// Rises before each crash and after each recovery, so it is odd in between.
    era: AtomicU64,
}

impl Site {
    fn new(schema: &str) -> Self {
        let cluster = Cluster::start(&[("autovacuum", "on"), ("autovacuum_naptime", "5s")]);
        let db = cluster.database(schema);
        db.run("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app");
        Self { cluster, db, era: AtomicU64::new(0) }
    }
}

/// Stops the application even if a fault panics, which would otherwise wait for it for ever.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// With no `settle`, it has the default.
fn run(faults: u64, seed: u64, recheck: bool, settle: Option<&'static str>) -> Errors {
    let mail = Mail::draw(&mut fastrand::Rng::with_seed(seed));
    let schemas =
        [ledger::main_schema() + restores::MAIN_SCHEMA, ledger::ci_schema() + restores::CI_SCHEMA + &mail.schema()];
    let sites = schemas.map(|schema| Site::new(&schema));
    let folders = restores::contents(&sites[MAIN].db, &sites[CI].db);
    let cli = Cli::across(&[("main", &sites[0].db), ("ci", &sites[1].db)], &(CONFIG.to_owned() + &mail.config()));
    for (number, time_share) in TIME_SHARES.into_iter().enumerate() {
        cli.write(&format!("{number}.yml"), Pace { time_share, settle }.config(&cli));
    }
    Pace { time_share: None, settle }.apply(&cli);
    cli.ok("install");
    let (started, stop) = (Instant::now(), AtomicBool::new(false));
    let mut fleet = Fleet::start(&cli, &sites, seed, recheck);
    let (experience, restored) = std::thread::scope(|scope| {
        let (cli, sites, stop) = (&cli, &sites, &stop);
        let restorer = scope.spawn(move || restores::work_until(cli, sites, seed, stop));
        let start = |number| scope.spawn(move || Application::new(sites, number, seed).work_until(stop));
        let (threads, guard) = ((0..APPLICATION_THREADS).map(start).collect::<Vec<_>>(), StopOnDrop(stop));
        (0..faults).for_each(|_| fleet.strike());
        fleet.relent();
        drop(guard);
        let experiences = threads.into_iter().map(|thread| thread.join().unwrap());
        (experiences.fold(Experience::default(), Experience::merge), restorer.join().unwrap())
    });
    let (struck, swept_meanwhile) = (started.elapsed(), cli.total("rows_done"));

    let [main, ci] = sites.each_ref().map(|site| site.db.session());
    let harmed_mails = mail::dismiss_the_archivist(&ci);
    cli.ok("retry closed");

    // The survivors finish all other work unaided: no `retry`, and no new process.
    let is_purged = || ci.count("logs WHERE parent_id < 0") + ci.count("mail WHERE parent_id = 0") == 0;
    let is_done = || is_purged() && cli.is_idle() && cli.is_idle();
    while !is_done() {
        assert!(started.elapsed() < struck + Duration::from_secs(600), "never became idle: {:#}", cli.status());
        std::thread::sleep(Duration::from_millis(200));
    }
    assert_eq!(restores::contents(&main, &ci), folders, "after {restored} restores");
    let mut errors = ledger::check(&main, &ci);
    errors.wrong_rows += experience.wrong_rows + harmed_mails;
    errors.miscounts = reports::miscounts(&cli, &main, &ci);
    errors.failed_statements = experience.failures;
    println!("seed {seed}: {faults} faults in {struck:.0?}, idle {:.0?} later", started.elapsed() - struck);
    println!("faults: {:?}", fleet.finish());
    println!("application: {} statements, the slowest {:.1?}", experience.statements, experience.slowest);
    println!("pgsweep: {} rows changed, {swept_meanwhile} of them among the faults", cli.total("rows_done"));
    println!("restores: {restored}");
    println!("{errors:?}");
    let cascaded = ci.count("artifacts_ledger WHERE fate IS NOT NULL");
    assert!(cli.total("rows_done") > 0 && cascaded > 0, "the run proved nothing");
    errors
}

#[test]
fn a_short_run_leaves_no_wrong_row_and_no_orphan() {
    assert_eq!(run(35, 1, true, Some("1s")), Errors::default());
}

#[test]
#[ignore = "takes minutes; run scripts/chaos"]
fn long_run() {
    let recheck = setting("PGSWEEP_CHAOS_RECHECK", 1) == 1;
    assert!(recheck || cfg!(debug_assertions), "only a debug build can remove the re-check");
    let errors = run(setting("PGSWEEP_CHAOS_FAULTS", 1000), setting("PGSWEEP_CHAOS_SEED", 1), recheck, None);
    assert_eq!(errors, Errors::default());
}
