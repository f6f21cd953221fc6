//! The options of a purge or a link, and what each amounts to in the twin.

use fastrand::Rng;

use super::lists::{LITIGATION, Lookup};
use super::schema::{Key, OnDelete, ROWS, Schema, Side};

/// What the rule does about `NO ACTION` and `RESTRICT` keys.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Blocking {
    #[default]
    Fail,
    FollowAll,
    /// Those that refer to `t0`.
    Nullify,
    Skip,
}

/// How the rule picks its roots.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Choice {
    #[default]
    Plainly,
    /// A link's condition is computed, and a purge's rows are old by their epoch.
    Indirectly,
    /// For a purge: all but the one with the highest id.
    KeepingNewest,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub blocking: Blocking,
    pub choice: Choice,
    /// A table and a row of it.
    pub hold: Option<(usize, u32)>,
    /// How the hold finds that row in a list, if it does.
    pub hold_lookup: Option<Lookup>,
}

impl Options {
    pub fn draw(rng: &mut Rng, schema: &Schema) -> Self {
        let blocking = [Blocking::Fail, Blocking::FollowAll, Blocking::FollowAll, Blocking::Nullify, Blocking::Skip];
        let hold = (rng.usize(..schema.partitioned.len()), rng.u32(1..=ROWS / 2));
        let hold = (rng.u8(..3) == 0).then_some(hold);
        Self {
            blocking: rng.choice(blocking).unwrap(),
            choice: match rng.choice([Choice::Plainly, Choice::Indirectly, Choice::KeepingNewest]).unwrap() {
                // `check` refuses that where the root's keys may lead back into it.
                Choice::KeepingNewest if schema.keys.iter().any(|key| key.table == 0) => Choice::Plainly,
                choice => choice,
            },
            hold,
            hold_lookup: hold.and(Lookup::draw(rng)),
        }
    }

    fn nullifies(self, key: &Key) -> bool {
        self.blocking == Blocking::Nullify && key.parent == 0 && key.action.blocks()
    }

    /// The schema as the rule is to treat it, but for the keys that it follows.
    pub fn apply(self, mut schema: Schema) -> Schema {
        schema.keys.iter_mut().filter(|key| self.nullifies(key)).for_each(|key| key.action = OnDelete::SetNull);
        schema
    }

    /// More keys for the rule, each after a comma.
    pub fn keys(self, schema: &Schema) -> String {
        let nullified: Vec<String> = schema.keys.iter().filter(|key| self.nullifies(key)).map(Key::name).collect();
        match self.blocking {
            Blocking::Fail => String::new(),
            Blocking::FollowAll => ", follow: all".into(),
            Blocking::Nullify => format!(", nullify: [{}]", nullified.join(", ")),
            Blocking::Skip => ", skip_referenced: true".into(),
        }
    }

    pub fn protect(self) -> String {
        let Some((table, id)) = self.hold else { return String::new() };
        let condition = self.hold_lookup.map_or(format!("id = {id}"), |lookup| lookup.condition("id", LITIGATION));
        format!("protect: {{case: {{table: t{table}, where: {condition}}}}}\n")
    }

    /// Puts the protected row on the hold's list.
    pub fn litigate(self) -> String {
        let listed = self.hold.filter(|_| self.hold_lookup.is_some());
        listed.map(|(_, id)| format!("INSERT INTO {LITIGATION} VALUES ({id});\n")).unwrap_or_default()
    }

    /// In the twin, a trigger defends the protected row.
    pub fn sql(self, side: Side) -> String {
        let mut sql = self.hold_lookup.map(|lookup| lookup.sql(LITIGATION)).unwrap_or_default();
        if self.choice == Choice::Indirectly {
            sql += "ALTER TABLE t0 ADD born int8; UPDATE t0 SET born = CASE owner WHEN 1 THEN 1e12 ELSE 4e12 END;\n";
        }
        if let (Some((table, id)), Side::Twin { .. }) = (self.hold, side) {
            sql += &format!(
                "CREATE FUNCTION protect() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'protected'; END $$;
                 CREATE TRIGGER protect BEFORE UPDATE OR DELETE ON t{table} FOR EACH ROW WHEN (OLD.id = {id}) EXECUTE FUNCTION protect();\n"
            );
        }
        sql
    }

    /// Whether rows can stay with no failure.
    pub fn spares_rows(self) -> bool {
        self.hold.is_some() || self.blocking == Blocking::Skip
    }
}
