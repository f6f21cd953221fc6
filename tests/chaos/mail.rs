//! A purge and a legal hold that read lists which are rewritten under them, on a table with triggers.
//! The `parent_id` of a mail is its account. Account 0 is closed, 1 is active, and 2 is closed but in litigation.

use fastrand::Rng;

use super::ledger;
use crate::oracle::lists::{LITIGATION, Lookup, SPARED};
use crate::support::Session;

/// A mail with more attachments than fit in a batch.
const LARGE: &str = "% 200 = 0";
/// The trigger keeps these for as long as `archivist` has a row: it marks the first kind, and only vetoes the second.
const KEPT: &str = "% 100 IN (1, 2)";

pub struct Mail {
    purge: Lookup,
    hold: Lookup,
}

impl Mail {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut lookups = std::iter::repeat_with(|| Lookup::draw(rng)).flatten();
        Self { purge: lookups.next().unwrap(), hold: lookups.next().unwrap() }
    }

    /// Goes last in `purges`.
    pub fn config(&self) -> String {
        format!(
            "  closed: {{table: mail, where: NOT {}, every: 1s}}\nprotect:\n  lawsuit: {{table: mail, where: {}}}\n",
            self.purge.condition("parent_id::int", SPARED),
            self.hold.condition("parent_id::int", LITIGATION)
        )
    }

    pub fn schema(&self) -> String {
        let held = ledger::insert("mail", "SELECT -n, 2 FROM generate_series(1, 20) n");
        format!(
            "{} {} {} INSERT INTO {SPARED} VALUES (1); INSERT INTO {LITIGATION} VALUES (2); {held};
             CREATE TABLE attachments (id bigint PRIMARY KEY, parent_id bigint REFERENCES mail ON DELETE CASCADE);
             CREATE INDEX ON attachments (parent_id);
             CREATE TABLE attachments_ledger (id bigint PRIMARY KEY, parent_id bigint);
             CREATE INDEX ON attachments_ledger (parent_id);
             CREATE TABLE receipts (id bigint, attachments bigint);
             CREATE TABLE archivist AS SELECT true AS is_in;
             CREATE FUNCTION shred() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               IF OLD.id {KEPT} AND EXISTS (TABLE archivist) THEN
                 UPDATE mail SET touched = 1 WHERE id = OLD.id AND id % 100 = 1;
                 RETURN NULL;
               END IF;
               INSERT INTO receipts SELECT OLD.id, count(*) FROM attachments WHERE parent_id = OLD.id;
               RETURN OLD;
             END $$;
             CREATE TRIGGER shred BEFORE DELETE ON mail FOR EACH ROW EXECUTE FUNCTION shred();",
            ledger::keyed("mail"),
            self.purge.sql(SPARED),
            self.hold.sql(LITIGATION),
        )
    }
}

/// Ten mails from `first` on, in one transaction.
pub fn insert(first: i64) -> String {
    let ids = format!("generate_series({first}, {first} + 9) id");
    let count = format!("CASE WHEN id {LARGE} THEN 90 ELSE id % 3 END");
    let mails = ledger::insert("mail", &format!("SELECT id, (id % 5 = 4)::int FROM {ids}"));
    let attachments = format!("SELECT id * 100 + n, id FROM {ids}, generate_series(1, {count}) n");
    format!("{mails}; {}", ledger::insert("attachments", &attachments))
}

/// Counts the kept mails that are gone or marked, and then lets them go.
pub fn dismiss_the_archivist(ci: &Session) -> i64 {
    let harmed =
        ci.count(&format!("mail_ledger WHERE id {KEPT} AND id NOT IN (SELECT id FROM mail WHERE touched = 0)"));
    ci.run("DELETE FROM archivist");
    harmed
}

/// Counts the mails that are gone without exactly one receipt for all their attachments, and receipts for others.
pub fn wrong_receipts(ci: &Session) -> i64 {
    let expected = "SELECT id, (SELECT count(*) FROM attachments_ledger a WHERE a.parent_id = l.id)
                    FROM mail_ledger l WHERE parent_id = 0";
    ci.count(&format!("(({expected} EXCEPT ALL TABLE receipts) UNION ALL (TABLE receipts EXCEPT ALL {expected})) d"))
}
