//! One-off commands.

use super::*;

const LOGS: &str = "CREATE TABLE logs (id int, at date) PARTITION BY RANGE (at);
    CREATE TABLE older PARTITION OF logs FOR VALUES FROM (MINVALUE) TO (now() - interval '15 d');
    CREATE TABLE recent PARTITION OF logs FOR VALUES FROM (now() - interval '15 d') TO (MAXVALUE);
    INSERT INTO logs SELECT n, now() - (n - 1) * interval '10 d' FROM generate_series(1, 4) n";

fn linked_with_undo() -> Scene {
    Scene::new(&format!("{LINK}undo: 1d\ndelete: {{every: 50ms, batch_size: 3}}"))
}

/// Each child's note names its parent.
fn install_family(scene: &Scene) {
    scene.install(PARENTS, &format!("{CHILDREN} UPDATE children SET note = 'secret ' || parent_id"));
}

fn sweep_two_parents(scene: &Scene) {
    install_family(scene);
    scene.main.run("DELETE FROM parents WHERE id < 3");
    scene.cli.drain();
}

fn has_copies(scene: &Scene, parent: i32) -> bool {
    scene.ci.count(&format!("pgsweep.kept WHERE columns::text LIKE '%secret {parent}%'")) > 0
}

#[test]
fn a_purge_that_drops_partitions_converges() {
    let scene = Scene::new("purges: {old: {table: logs, older_than: {column: at, age: 5d}, drop_partitions: true}}");
    let verify = || {
        assert_eq!((scene.main.ids("logs"), scene.main.count("pg_class WHERE relname = 'older'")), ("1".into(), 0));
        assert_eq!(scene.counted("purge", "deleted"), "logs:1");
    };
    scene.crash_request("purge", "purge old", || scene.install(LOGS, ""), verify);
}

#[test]
fn an_approved_purge_converges() {
    let scene = Scene::new("purges: {most: {table: children, where: id > 4, batch_size: 3, guard: {max_rows: 5}}}");
    let verify = || {
        assert_eq!(scene.main.ids("children"), "1 2 3 4");
        assert_eq!(scene.counted("purge", "deleted"), "children:8");
    };
    scene.crash_request("purge", "purge most --yes", || scene.install(CHILDREN, ""), verify);
}

#[test]
fn a_tree_delete_converges() {
    let scene = Scene::new("");
    let tree = format!("{PARENTS} {CHILDREN} ALTER TABLE children ADD FOREIGN KEY (parent_id) REFERENCES parents");
    let verify = || {
        assert_eq!((scene.main.ids("parents"), scene.main.ids("children")), ("3".into(), "9 10 11 12".into()));
        assert_eq!(scene.counted("tree", "deleted"), "children:8 parents:2");
    };
    let command = "delete parents --where id<3 --follow=all --batch-size=3 --yes";
    scene.crash_request("tree", command, || scene.install(&tree, ""), verify);
}

#[test]
fn a_delete_with_undo_off_leaves_no_copy() {
    let scene = linked_with_undo();
    let prepare = || {
        install_family(&scene);
        scene.cli.ok("purge --table children --where id%4=1");
    };
    let verify = || {
        assert_eq!((scene.main.ids("parents"), scene.ci.ids("children")), ("2 3".into(), "6 7 8 10 11 12".into()));
        assert_eq!([has_copies(&scene, 1), has_copies(&scene, 2)], [false, true]);
        assert_eq!(scene.main.count("pgsweep.kept"), 0);
    };
    scene.crash_request("tree", "delete parents --where id=1 --undo off --yes", prepare, verify);
}

#[test]
fn a_fix_of_orphans_converges() {
    let scene = Scene::new(&link("on_delete: async_delete, delete_limit: 3"));
    let parents = format!("{PARENTS} DELETE FROM parents WHERE id = 1");
    let verify = || {
        assert_eq!(scene.ci.ids("children"), "5 6 7 8 9 10 11 12");
        assert_eq!(scene.counted("fix", "deleted"), "children:4");
    };
    scene.crash_request("fix", "orphans --fix --yes", || scene.install(&parents, CHILDREN), verify);
}

#[test]
fn a_restore_across_two_databases_converges() {
    let scene = linked_with_undo();
    let verify = || {
        assert_eq!(scene.main.ids("parents"), "1 2 3");
        let whole = "children WHERE parent_id = (id + 3) / 4 AND note = 'secret ' || parent_id";
        assert_eq!([scene.ci.count(whole), scene.ci.count("children")], [12, 12]);
        assert_eq!(scene.counted("restore", "inserted"), "children:8 parents:2");
    };
    scene.crash_request("restore", "restore parents --yes", || sweep_two_parents(&scene), verify);
}

#[test]
fn a_forget_across_two_databases_leaves_no_copy() {
    let scene = linked_with_undo();
    let verify = || {
        assert!(!has_copies(&scene, 1));
        scene.cli.ok("restore parents --yes");
        assert_eq!((scene.main.ids("parents"), scene.ci.ids("children")), ("2 3".into(), "5 6 7 8 9 10 11 12".into()));
    };
    scene.crash_everywhere("forget parents --where id=1 --yes", || sweep_two_parents(&scene), verify);
}
