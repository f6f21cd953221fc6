//! The files under `examples/`, as shipped.

use crate::support::*;

macro_rules! example {
    ($name:literal) => {{
        let db = Db::new(include_str!(concat!("../../examples/", $name, "/schema.sql")));
        let cli = Cli::new(&db, include_str!(concat!("../../examples/", $name, "/pgsweep.yml")));
        cli.ok("check");
        cli.ok("install");
        (db, cli)
    }};
}

#[test]
fn old_scans_are_marked_and_then_lose_their_findings() {
    let (db, cli) = example!("security_scans");
    cli.drain();
    assert_eq!(
        db.text("SELECT status, min(id), max(id) FROM security_scans GROUP BY 1 ORDER BY 1"),
        "succeeded:1:90 purged:91:120"
    );
    assert_eq!(db.text("SELECT count(*), max(scan_id) FROM security_findings"), "4500:90");
    cli.assert_idle();
}

#[test]
fn each_tenant_keeps_its_own_days_of_logs() {
    let (db, cli) = example!("web_hook_logs");
    cli.ok("purge expired_web_hook_logs");
    assert_eq!(db.text("SELECT tenant_id, count(*) FROM web_hook_logs GROUP BY 1 ORDER BY 1"), "1:7 2:30 3:90 4:1");
}
