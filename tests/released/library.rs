//! The library's calls. The compiler is the judge of every item whose name starts with `_`.

use std::future::pending;
use std::path::Path;
use std::time::Duration;

use pgsweep::*;
use serde_json::json;

const _: fn(&Error) -> ErrorKind = Error::kind;
const _: [ErrorKind; 2] = [ErrorKind::Invalid, ErrorKind::Failed];

const _: fn(&Path) -> Result<Config, Error> = |path| Config::load(path);
const _: fn(String) -> Result<Config, Error> = Config::load;
const _: fn(&str) -> Result<Config, Error> = Config::from_yaml;
const _: fn(Config, &str) -> Result<Config, Error> = Config::with_url;
const _: fn(Config) -> Result<Sweeper, Error> = Sweeper::new;

const _: fn(Explain, bool) -> Explain = Explain::analyze;
const _: [fn(Install, bool) -> Install; 2] = [Install::force, Install::adopt];
const _: fn(Run, Stage) -> Run = Run::only;
const _: fn(Run) -> Run = Run::until_idle;
const _: fn(Purge, u32) -> Purge = Purge::batch_size;
const _: fn(Purge, Duration) -> Purge = Purge::interval;
const _: fn(Delete, u32) -> Delete = Delete::batch_size;
const _: fn(&PendingDelete) -> &Preview = PendingDelete::preview;

/// Text is taken as anything that becomes a `String`.
fn _requests(text: impl Into<String> + Copy) -> (Explain, Purge, Purge, Delete) {
    let delete = Delete::new(text, text).follow(text).nullify(text);
    (Explain::default().rule(text), Purge::named(text), Purge::rows(text, text), delete)
}

fn _gives<T>(_: impl Future<Output = Result<T, Error>> + Send) {}

fn _setting_up(sweeper: &Sweeper, name: &str, split: &[String], loosening: &Loosening) {
    _gives::<Check>(sweeper.check());
    _gives::<Explained>(sweeper.explain(Explain::default()));
    _gives::<Installed>(sweeper.install(Install::default()));
    _gives::<Vec<Script>>(sweeper.install_sql(Install::default()));
    _gives::<()>(sweeper.uninstall(true));
    _gives::<Vec<Script>>(sweeper.uninstall_sql());
    _gives::<()>(sweeper.untrack(name));
    _gives::<Vec<Script>>(sweeper.untrack_sql(name));
    _gives::<Starter>(sweeper.init(split));
    _gives::<Loosening>(sweeper.loosen_plan(name));
    _gives::<()>(sweeper.loosen(loosening));
    _gives::<Vec<Script>>(sweeper.loosen_sql(loosening));
    _gives::<Vec<Script>>(sweeper.tighten_sql(name));
}

fn _steering(sweeper: &Sweeper, name: &str, rule: Option<&str>, stage: Option<Stage>) {
    _gives::<Ran>(sweeper.run(Run::default(), pending::<()>()));
    _gives::<Status>(sweeper.status());
    _gives::<KeyStatus>(sweeper.key_status(name, name));
    _gives::<Vec<String>>(sweeper.pause(rule, stage));
    _gives::<Vec<String>>(sweeper.resume(rule, stage));
    _gives::<i64>(sweeper.cancel(rule, stage));
    _gives::<i64>(sweeper.retry(rule));
}

/// The callbacks are no more than the release asked for, and `Send` so that the futures are.
fn _purging(
    sweeper: &Sweeper,
    planned: impl FnOnce(&PurgePlan) + Send,
    mut progress: impl FnMut(&Progress) + Send,
    pending_delete: PendingDelete,
) {
    _gives::<Purged>(sweeper.purge(Purge::named(""), planned, &mut progress, pending::<()>()));
    _gives::<PurgePlan>(sweeper.purge_dry_run(Purge::named("")));
    _gives::<PendingDelete>(sweeper.prepare_delete(Delete::new("", "")));
    _gives::<Receipt>(pending_delete.run(&mut progress, pending::<()>()));
}

fn _fixing(
    sweeper: &Sweeper,
    name: &str,
    found: &Orphans,
    mut progress: impl FnMut(&Progress) + Send,
    plan: &Tightening,
) {
    _gives::<Orphans>(sweeper.orphans(Some(name), &mut progress));
    _gives::<Fixed>(sweeper.fix_orphans(found, true, &mut progress, pending::<()>()));
    _gives::<Tightening>(sweeper.tighten_plan(name, &mut progress));
    _gives::<Tightened>(sweeper.tighten(plan, true, &mut progress, pending::<()>()));
}

#[test]
fn every_variant_keeps_its_word() {
    use ProblemKind::{Blocked, Brake, Broken, Gap, Held, Stalled, Trigger, Unreachable};
    assert_eq!(
        json!([Unreachable, Broken, Trigger, Gap, Blocked, Held, Stalled, Brake]),
        json!(["unreachable", "broken", "trigger", "gap", "blocked", "held", "stalled", "brake"])
    );
    let endings = [Ending::Done, Ending::Blocked, Ending::Interrupted, Ending::Cancelled];
    assert_eq!(json!(endings), json!(["done", "blocked", "interrupted", "cancelled"]));
    assert_eq!(json!([Stage::Crawl, Stage::Delete]), json!(["crawl", "delete"]));
}
