//! A crash just before and just after every commit that a command makes.

#![cfg(debug_assertions)]

mod guards;
mod requests;
mod scene;

use scene::{DRAIN, Scene};

use crate::support::{CHILDREN, LINK, PARENTS, link};

#[test]
fn a_link_across_two_databases_converges() {
    // Rows that a crash made the guard count twice would wait.
    let scene = Scene::new(&link("on_delete: async_delete, delete_limit: 3, archive_to: kept, guard: {max_rows: 4}"));
    let prepare = || {
        scene.reset(PARENTS, &format!("{CHILDREN} CREATE TABLE kept (id int)"));
        scene.cli.ok("install");
        scene.main.run("DELETE FROM parents WHERE id < 3; INSERT INTO parents VALUES (2)");
    };
    scene.crash_everywhere(DRAIN, prepare, || {
        assert_eq!((scene.ci.ids("children"), scene.ci.ids("kept")), ("5 6 7 8 9 10 11 12".into(), "1 2 3 4".into()));
        assert_eq!(scene.cli.total("rows_done"), 4);
    });
}

#[test]
fn links_that_settle_together_converge() {
    let links: String = (1..=4)
        .map(|n| format!("  late_{n}: [{{table: parents, column: parent_id, on_delete: async_delete}}]\n"))
        .collect();
    let tables: String = (1..=4).map(|n| format!("CREATE TABLE late_{n} (parent_id int UNIQUE);")).collect();
    let scene = Scene::new("");
    let prepare = || {
        scene.reset(PARENTS, &format!("{CHILDREN} {tables}"));
        scene.cli.configure(&format!("{LINK}{links}settle: 1h"));
        scene.cli.ok("install");
        scene.main.run("DELETE FROM parents WHERE id = 1");
        scene.cli.drain();
        scene.ci.run("INSERT INTO late_1 VALUES (1), (3)");
        scene.main.run("DELETE FROM parents WHERE id = 2");
        scene.cli.configure(&format!("{LINK}{links}"));
    };
    scene.crash_everywhere(DRAIN, prepare, || {
        assert_eq!(scene.ci.ids("children"), "9 10 11 12");
        assert_eq!(scene.ci.text("SELECT parent_id FROM late_1"), "3");
    });
}

#[test]
fn gitlab_s_queue_converges() {
    let scene = Scene::new("");
    let (main, ci) = (scene.main.url(), scene.ci.url());
    scene.cli.configure(&format!("{LINK}databases: {{main: {{url: '{main}', capture: gitlab}}, ci: '{ci}'}}"));
    let queue = "loose_foreign_keys_deleted_records";
    let prepare = || {
        scene.reset(&crate::gitlab::tracked_parents(), CHILDREN);
        scene.cli.ok("install");
        scene.main.run("DELETE FROM parents WHERE id < 3");
    };
    scene.crash_everywhere(DRAIN, prepare, || {
        assert_eq!(scene.ci.ids("children"), "9 10 11 12");
        assert_eq!(scene.main.text(&format!("SELECT primary_key_value, status FROM {queue} ORDER BY 1")), "1:2 2:2");
    });
}

#[test]
fn an_install_converges() {
    let scene = Scene { later_visits: usize::MAX, ..Scene::new(LINK) };
    let verify = || {
        scene.main.run("DELETE FROM parents WHERE id < 3");
        scene.cli.drain();
        assert_eq!(scene.ci.ids("children"), "9 10 11 12");
    };
    scene.crash_everywhere("install", || scene.reset(PARENTS, CHILDREN), verify);
}
