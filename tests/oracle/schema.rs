//! Random tables `t0`, `t1`, … with rows, and keys that point anywhere.
//! The roots are the rows of `t0` with `owner = 1`. Its last few belong to owner 3.

use fastrand::Rng;

pub const ROWS: u32 = 25;
const OF_OWNER_3: u32 = 2;
/// A partitioned table's first partition holds the ids below this.
const LOW: u32 = 12;
/// A table has up to one key on each of these: its columns, and the parent's.
pub const SLOTS: [(&str, &str); 3] = [("a", "id"), ("b, b_code", "id, code"), ("c", "code")];

#[derive(Clone, Copy, PartialEq)]
pub enum OnDelete {
    Cascade,
    SetNull,
    SetDefault,
    NoAction,
    Restrict,
}

impl OnDelete {
    pub fn draw(rng: &mut Rng) -> Self {
        let others = [Self::SetNull, Self::SetNull, Self::SetDefault, Self::NoAction, Self::Restrict];
        if rng.bool() { Self::Cascade } else { rng.choice(others).unwrap() }
    }

    pub fn blocks(self) -> bool {
        matches!(self, Self::NoAction | Self::Restrict)
    }
}

/// Which database the SQL is for.
#[derive(Clone, Copy)]
pub enum Side {
    Ours,
    /// Its keys can be deferred. If it `follows`, those that would block cascade, as under `--follow all`.
    Twin {
        follows: bool,
    },
}

#[derive(Clone)]
pub struct Key {
    pub table: usize,
    pub slot: usize,
    pub parent: usize,
    pub action: OnDelete,
    /// It is declared on the first partition alone.
    low_only: bool,
    indexed: bool,
    /// Each row that refers to a parent, with that parent. Both are ids.
    pub references: Vec<(u32, u32)>,
}

impl Key {
    pub fn name(&self) -> String {
        format!("key_{}_{}", self.table, self.slot)
    }

    pub fn declared_on(&self) -> String {
        format!("t{}{}", self.table, if self.low_only { "_low" } else { "" })
    }

    pub fn sql(&self, side: Side) -> String {
        let action = match (self.action, side) {
            (OnDelete::Cascade, _) => "CASCADE",
            (OnDelete::SetNull, _) => "SET NULL",
            (OnDelete::SetDefault, _) => "SET DEFAULT",
            (_, Side::Twin { follows: true }) => "CASCADE",
            (OnDelete::Restrict, Side::Ours) => "RESTRICT",
            // RESTRICT cannot be deferred, and differs in nothing else here.
            (OnDelete::NoAction | OnDelete::Restrict, _) => "NO ACTION",
        };
        let timing = if matches!(side, Side::Ours) { "" } else { " DEFERRABLE" };
        let (columns, referenced) = SLOTS[self.slot];
        format!(
            "ALTER TABLE {} ADD CONSTRAINT {} FOREIGN KEY ({columns}) REFERENCES t{} ({referenced}) \
             ON DELETE {action}{timing};\n",
            self.declared_on(),
            self.name(),
            self.parent
        )
    }
}

#[derive(Clone)]
pub struct Schema {
    /// For each table, whether it is partitioned.
    pub partitioned: Vec<bool>,
    pub keys: Vec<Key>,
    pub roots: Vec<u32>,
}

impl Schema {
    /// Without `cycles`, no row leads back to itself.
    pub fn draw(rng: &mut Rng, cycles: bool) -> Self {
        let partitioned = (0..rng.usize(2..6)).map(|_| rng.u8(..4) == 0).collect();
        // Few, because the twin tries them in every order. Low ids have the most children.
        let mut roots: Vec<u32> = (0..rng.usize(2..5)).map(|_| low_id(rng, LOW + 4)).collect();
        roots.sort_unstable();
        roots.dedup();
        let mut schema = Self { partitioned, keys: Vec::new(), roots };
        for table in 0..schema.partitioned.len() {
            for slot in 0..SLOTS.len() {
                if (table > 0 && slot == 0) || rng.bool() {
                    let key = schema.draw_key(rng, table, slot, cycles);
                    schema.keys.extend(key);
                }
            }
        }
        schema
    }

    fn draw_key(&self, rng: &mut Rng, table: usize, slot: usize, cycles: bool) -> Option<Key> {
        // The first key leads upwards, and mostly cascades, so that the roots have deep trees.
        let is_trunk = table > 0 && slot == 0;
        let parent = match (is_trunk, cycles) {
            (true, _) => rng.usize(..table),
            (false, true) => rng.usize(..self.partitioned.len()),
            (false, false) => rng.usize(..=table),
        };
        // A partitioned table cannot have `code` unique by itself.
        if SLOTS[slot].1 == "code" && self.partitioned[parent] {
            return None;
        }
        let action = if is_trunk && rng.bool() { OnDelete::Cascade } else { OnDelete::draw(rng) };
        let low_only = self.partitioned[table] && rng.u8(..3) == 0;
        let mut key = Key { table, slot, parent, action, low_only, indexed: rng.bool(), references: Vec::new() };
        key.references = self.draw_references(rng, &key, cycles);
        Some(key)
    }

    fn draw_references(&self, rng: &mut Rng, key: &Key, cycles: bool) -> Vec<(u32, u32)> {
        // A blocking key on most rows would leave no root that can go.
        let percent = if key.action.blocks() { rng.choice([8, 8, 60]).unwrap() } else { 80 };
        let mut references = Vec::new();
        for id in 1..=if key.low_only { LOW - 1 } else { ROWS } {
            let last = if key.parent == key.table && !cycles { id - 1 } else { ROWS };
            let is_root = key.table == 0 && self.roots.contains(&id);
            let root = rng.choice(&self.roots).copied().filter(|&root| key.parent == 0 && root <= last);
            if let Some(root) = root.filter(|_| is_root || rng.u8(..200) < percent) {
                references.push((id, root));
            } else if last > 0 && rng.u8(..100) < percent {
                references.push((id, low_id(rng, last)));
            }
        }
        references
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        (0..self.partitioned.len()).map(|table| format!("t{table}"))
    }

    pub fn keys_of(&self, table: usize) -> impl Iterator<Item = &Key> {
        self.keys.iter().filter(move |key| key.table == table)
    }

    pub fn sql(&self, side: Side) -> String {
        let mut sql = String::new();
        for table in 0..self.partitioned.len() {
            let mut rows: Vec<_> = (1..=ROWS).map(|id| self.row(table, id)).collect();
            // So that the first batch has the rows of owner 3, if they are staged.
            rows.rotate_right(OF_OWNER_3 as usize);
            sql += &self.create(table);
            sql += &format!("INSERT INTO t{table} VALUES {};\n", rows.join(", "));
        }
        for key in &self.keys {
            sql += &key.sql(side);
            if key.indexed && matches!(side, Side::Ours) {
                sql += &format!("CREATE INDEX ON t{} ({});\n", key.table, SLOTS[key.slot].0);
            }
        }
        sql
    }

    fn create(&self, table: usize) -> String {
        let columns = "id int PRIMARY KEY, code varchar(20), owner int, a int, b int, b_code varchar(20), \
                       c varchar(20), UNIQUE (id, code)";
        if !self.partitioned[table] {
            return format!("CREATE TABLE t{table} ({columns}, UNIQUE (code));\n");
        }
        format!(
            "CREATE TABLE t{table} ({columns}) PARTITION BY RANGE (id);\n\
             CREATE TABLE t{table}_low PARTITION OF t{table} FOR VALUES FROM (0) TO ({LOW});\n\
             CREATE TABLE t{table}_high PARTITION OF t{table} FOR VALUES FROM ({LOW}) TO (100);\n"
        )
    }

    fn row(&self, table: usize, id: u32) -> String {
        let [a, b, c] = [0, 1, 2].map(|slot| {
            let key = self.keys_of(table).find(|key| key.slot == slot)?;
            key.references.iter().find(|(row, _)| *row == id).map(|(_, parent)| *parent)
        });
        let owner = match table {
            0 if self.roots.contains(&id) => 1,
            0 if id > ROWS - OF_OWNER_3 => 3,
            _ => 2,
        };
        format!("({id},{},{owner},{},{},{},{})", code(Some(id)), number(a), number(b), code(b), code(c))
    }
}

fn low_id(rng: &mut Rng, last: u32) -> u32 {
    rng.u32(1..=last).min(rng.u32(1..=last))
}

fn number(id: Option<u32>) -> String {
    id.map_or("NULL".into(), |id| id.to_string())
}

/// It needs quoting in an array.
fn code(id: Option<u32>) -> String {
    id.map_or("NULL".into(), |id| format!("'k, \"{id}'"))
}
