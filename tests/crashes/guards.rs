//! A crash neither lets work past a guard nor loses an approval.

use super::*;

const GUARDED: &str = "on_delete: async_delete, delete_limit: 3, guard: {max_rows: 3}";

fn delete_too_many(scene: &Scene) {
    scene.install(PARENTS, CHILDREN);
    scene.main.run("DELETE FROM parents WHERE id = 1");
}

/// The approved rows go, and the approval covers no others.
fn assert_only_approved_rows_go(scene: &Scene) {
    scene.cli.drain();
    assert_eq!(scene.ci.ids("children"), "5 6 7 8 9 10 11 12");
    scene.main.run("DELETE FROM parents WHERE id = 2");
    scene.cli.run(DRAIN).exits(3).says(&["pgsweep approve"]);
    assert_eq!(scene.ci.count("children"), 8);
    scene.main.run("INSERT INTO parents VALUES (2)");
    scene.cli.drain();
}

#[test]
fn work_over_the_limit_still_waits() {
    let scene = Scene { exit_code: 3, ..Scene::new(&link(GUARDED)) };
    let verify = || {
        assert_eq!(scene.ci.count("children"), 12);
        scene.cli.ok("approve --yes");
        scene.cli.drain();
        assert_eq!(scene.ci.ids("children"), "5 6 7 8 9 10 11 12");
    };
    scene.crash_everywhere(DRAIN, || delete_too_many(&scene), verify);
}

#[test]
fn an_approval_converges() {
    let scene = Scene::new(&link(GUARDED));
    let prepare = || {
        delete_too_many(&scene);
        scene.cli.run(DRAIN).exits(3);
    };
    scene.crash_everywhere("approve --yes", prepare, || assert_only_approved_rows_go(&scene));
}
