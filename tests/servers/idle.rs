//! An idle process reads no dead rows, and still misses nothing.

use std::time::Instant;

use super::*;

const POLLED: &str =
    "pg_stat_user_tables WHERE schemaname = 'pgsweep' AND relname IN ('deleted', 'sweeps', 'jobs', 'batches')";

/// Returns once the workers have polled the queues' sequences a hundred times, and scanned no queue meanwhile.
fn wait_until_quiet(db: &Db) {
    let scans = || db.number(&format!("SELECT sum(seq_scan + idx_scan) FROM {POLLED}"));
    let polls = || db.number("SELECT sum(blks_hit) FROM pg_statio_user_sequences WHERE schemaname = 'pgsweep'");
    let (mut last_scans, mut polls_then, mut then) = (scans(), polls(), Instant::now());
    wait_until("the queues are left alone", || {
        let (polls_now, scans_now) = (polls(), scans());
        if scans_now != last_scans {
            (last_scans, polls_then, then) = (scans_now, polls(), Instant::now());
        }
        // Each session reports its counts once a second.
        polls_now > polls_then + 100 && then.elapsed().as_millis() > 1500
    });
}

#[test]
fn empty_queues_are_not_scanned_and_new_work_is_still_seen() {
    let family = Family::usual();
    let _run = family.spawn("run");
    family.delete_parent(1);
    family.child.wait_until_empty("children WHERE parent_id = 1");
    wait_until_quiet(&family.child);
    family.delete_parent(2);
    family.child.wait_until_empty("children WHERE parent_id = 2");
}

#[test]
fn a_queue_is_not_taken_for_empty_while_a_delete_has_yet_to_commit() {
    let family = Family::usual();
    let slow = family.parent.begin("DELETE FROM parents WHERE id = 1");
    let _run = family.spawn("run");
    let scans = "(SELECT idx_scan + seq_scan FROM pg_stat_user_tables WHERE relid = 'pgsweep.deleted'::regclass)";
    // At a poll every 50 ms, that is well past the time after which an empty queue is left alone.
    family.parent.wait_for(&format!("{scans} > 100"));
    slow.commit();
    family.child.wait_until_empty("children WHERE parent_id = 1");
}
