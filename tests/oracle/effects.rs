//! The application's code that runs on a delete: it copies the row, reads its children, or quietly keeps it.

use fastrand::Rng;

use super::schema::{OnDelete, ROWS, Schema, Side};

/// Where that code writes. An `id` tells the table and the row.
pub const COPIES: &str = "copies";

#[derive(Debug)]
pub struct Effect {
    table: usize,
    action: Action,
    by: Code,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Copy,
    /// The copy says how many children the row has in this table.
    CountChildren(usize),
    /// This row stays, with no error.
    Veto(u32),
    /// This row is marked instead.
    SoftDelete(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Code {
    BeforeTrigger,
    AfterTrigger,
    Rule,
}

impl Effect {
    /// Up to one for each table.
    pub fn draw_all(rng: &mut Rng, schema: &Schema, allows_rules: bool) -> Vec<Self> {
        let percent = rng.choice([0, 40, 80]).unwrap();
        let draw = |table| (rng.u8(..100) < percent).then(|| Self::draw(rng, schema, table, allows_rules));
        (0..schema.partitioned.len()).filter_map(draw).collect()
    }

    fn draw(rng: &mut Rng, schema: &Schema, table: usize, allows_rules: bool) -> Self {
        let row = if table == 0 { *rng.choice(&schema.roots).unwrap() } else { rng.u32(1..=ROWS) };
        let action = match (only_child(schema, table), rng.u8(..6)) {
            (Some(child), 0..4) => Action::CountChildren(child),
            (_, 4) => Action::Veto(row),
            (_, 5) => Action::SoftDelete(row),
            _ => Action::Copy,
        };
        // A partition's deletes pass by the rules of its table.
        let by = match rng.u8(..3) {
            0 if allows_rules && !schema.partitioned[table] => Code::Rule,
            1 if action == Action::Copy => Code::AfterTrigger,
            _ => Code::BeforeTrigger,
        };
        Self { table, action, by }
    }

    pub fn all_sql(effects: &[Self], side: Side) -> String {
        let copies = format!("CREATE TABLE {COPIES} (id int PRIMARY KEY, children int);\n");
        copies + &effects.iter().map(|effect| effect.sql(side)).collect::<String>()
    }

    fn sql(&self, side: Side) -> String {
        let table = self.table;
        let copy = |children: &str| format!("INSERT INTO {COPIES} VALUES ({table} * 1000 + OLD.id, {children})");
        let mark = format!("UPDATE t{table} SET owner = 9 WHERE id = OLD.id");
        match (self.action, side) {
            (Action::Copy, _) => self.also(&copy("NULL")),
            (Action::CountChildren(child), _) => {
                self.also(&copy(&format!("(SELECT count(*) FROM t{child} child WHERE child.a = OLD.id)")))
            }
            // To pgsweep, a row that is kept has refused. So nothing above it goes, and no mark is left.
            (Action::Veto(row) | Action::SoftDelete(row), Side::Twin { .. }) => {
                self.trigger(&format!("IF OLD.id = {row} THEN RAISE 't{table} keeps a row'; END IF"))
            }
            (Action::Veto(row), Side::Ours) => self.instead(row, None),
            (Action::SoftDelete(row), Side::Ours) => self.instead(row, Some(&mark)),
        }
    }

    fn also(&self, statement: &str) -> String {
        match self.by {
            Code::Rule => format!("CREATE RULE effect AS ON DELETE TO t{} DO ALSO {statement};\n", self.table),
            Code::BeforeTrigger | Code::AfterTrigger => self.trigger(statement),
        }
    }

    fn instead(&self, row: u32, statement: Option<&str>) -> String {
        match self.by {
            Code::Rule => format!(
                "CREATE RULE effect AS ON DELETE TO t{} WHERE OLD.id = {row} DO INSTEAD {};\n",
                self.table,
                statement.unwrap_or("NOTHING")
            ),
            Code::BeforeTrigger | Code::AfterTrigger => {
                self.trigger(&format!("IF OLD.id = {row} THEN {}; RETURN NULL; END IF", statement.unwrap_or("NULL")))
            }
        }
    }

    fn trigger(&self, body: &str) -> String {
        let (table, timing) = (self.table, if self.by == Code::AfterTrigger { "AFTER" } else { "BEFORE" });
        format!(
            "CREATE FUNCTION effect_{table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN OLD; END $$;\n\
             CREATE TRIGGER effect {timing} DELETE ON t{table} FOR EACH ROW EXECUTE FUNCTION effect_{table}();\n"
        )
    }
}

/// A table whose rows change only with their parent in `table`. How many of any other are left is a matter of order.
fn only_child(schema: &Schema, table: usize) -> Option<usize> {
    (table + 1..schema.partitioned.len()).find(|&child| match schema.keys_of(child).collect::<Vec<_>>()[..] {
        [only] => only.parent == table && matches!(only.action, OnDelete::Cascade | OnDelete::SetNull),
        _ => false,
    })
}
