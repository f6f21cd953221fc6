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

#[test]
fn an_install_is_of_the_rules_as_they_were_shown() {
    let rules = "undo: 1d\nprotect: {case: {table: children, where: id = 1}}
purges: {old: {table: parents, where: id IN (SELECT id FROM closed), follow: all, every: 1d}}";
    let runtime = Builder::new_multi_thread().enable_all().build().unwrap();
    for migration in
        ["", "ALTER TABLE closed RENAME id TO parent", "ALTER TABLE closed ADD FOREIGN KEY (id) REFERENCES parents"]
    {
        let db = Db::new(&format!("{PARENTS} {CHILDREN} CREATE TABLE closed (id int)"));
        let config = Config::from_yaml(&format!("{LINK}\n{rules}")).unwrap().with_url(&db.url()).unwrap();
        let sweeper = Sweeper::new(config).unwrap();
        let plan = runtime.block_on(sweeper.install_dry_run(Install::default())).unwrap();
        db.run(migration);
        match runtime.block_on(sweeper.install(Install::default().as_shown(&plan))) {
            Ok(_) => assert_eq!(migration, ""),
            Err(error) => {
                assert!(!migration.is_empty() && error.to_string().contains("since the rules were shown"), "{error}")
            }
        }
    }
}

#[test]
fn a_delete_takes_no_table_that_got_its_name_after_the_preview() {
    let db = Db::new(PARENTS);
    let sweeper = Sweeper::new(Config::default().with_url(&db.url()).unwrap()).unwrap();
    let runtime = Builder::new_multi_thread().enable_all().build().unwrap();
    let delete = runtime.block_on(sweeper.prepare_delete(Delete::new("parents", "id = 1"))).unwrap();
    db.run("ALTER TABLE parents RENAME TO former; CREATE TABLE parents AS TABLE former");
    let error = runtime.block_on(delete.run(|_| {}, pending())).unwrap_err();
    assert_mentions(&error.to_string(), &["no longer the table that was shown"]);
    assert_eq!(db.ids("parents"), db.ids("former"));
}

#[test]
fn a_delete_stops_if_a_new_key_would_spare_the_rows_of_a_followed_column() {
    let db = Db::new(&format!("{PARENTS} {CHILDREN}"));
    let sweeper = Sweeper::new(Config::default().with_url(&db.url()).unwrap()).unwrap();
    let runtime = Builder::new_multi_thread().enable_all().build().unwrap();
    let delete = runtime.block_on(sweeper.prepare_delete(Delete::new("parents", "id = 1").also("children.parent_id")));
    db.run("ALTER TABLE children ADD FOREIGN KEY (parent_id) REFERENCES parents ON DELETE SET NULL");
    let error = runtime.block_on(delete.unwrap().run(|_| {}, pending())).unwrap_err();
    assert_mentions(&error.to_string(), &["children.parent_id has changed meanwhile"]);
    assert_eq!(db.count("children WHERE parent_id = 1"), 4);
}
