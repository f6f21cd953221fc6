//! The library, as another crate sees it.

use std::future::{pending, ready};

use pgsweep::{Config, Delete, Explain, Install, Purge, Run, Sweeper};
use tokio::runtime::Builder;

use crate::support::*;

/// The compiler is the judge: each future has to be `Send`, and to fit this crate's default recursion limit.
#[test]
fn every_public_future_can_be_spawned() {
    let db = Db::new("");
    let sweeper = Sweeper::new(Config::default().with_url(&db.url()).unwrap()).unwrap();
    // Nothing drives this runtime, so its tasks are compiled and never start.
    let runtime = Builder::new_current_thread().build().unwrap();
    macro_rules! spawn_each {
        ($sweeper:ident: $($call:expr,)*) => {$(
            let $sweeper = sweeper.clone();
            runtime.spawn(async move { $call.await });
        )*};
    }
    spawn_each! { s:
        s.check(),
        s.explain(Explain::default()),
        s.install(Install::default()),
        s.install_sql(Install::default()),
        s.uninstall(false),
        s.uninstall_sql(),
        s.untrack("t"),
        s.untrack_sql("t"),
        s.run(Run::default(), pending()),
        s.purge(Purge::named("p"), |_| {}, |_| {}, pending()),
        s.purge_dry_run(Purge::named("p")),
        s.pause(None, None),
        s.resume(None, None),
        s.cancel(None, None),
        s.retry(None),
        s.status(),
        s.key_status("t", "1"),
        s.init(&[]),
        s.tighten_sql("r"),
        async { s.fix_orphans(&s.orphans(None, |_| {}).await?, false, |_| {}, pending()).await },
        async { s.prepare_delete(Delete::new("t", "true")).await?.run(|_| {}, pending()).await },
        async { s.loosen(&s.loosen_plan("r").await?).await },
        async { s.loosen_sql(&s.loosen_plan("r").await?).await },
        async { s.tighten(&s.tighten_plan("r", |_| {}).await?, false, |_| {}, ready(())).await },
    }
}

#[test]
fn a_spawned_task_installs_and_sweeps() {
    let db = Db::new(&format!("{PARENTS} {CHILDREN}"));
    let sweeper = Sweeper::new(Config::from_yaml(LINK).unwrap().with_url(&db.url()).unwrap()).unwrap();
    let (runtime, installer) = (Builder::new_multi_thread().enable_all().build().unwrap(), sweeper.clone());
    runtime.block_on(runtime.spawn(async move { installer.install(Install::default()).await })).unwrap().unwrap();
    db.run("DELETE FROM parents WHERE id <> 2");
    let workers = runtime.spawn(async move { sweeper.run(Run::default().until_idle(), pending()).await });
    assert_eq!(runtime.block_on(workers).unwrap().unwrap().rows, 8);
    assert_eq!(db.ids("children"), "5 6 7 8");
}
