//! All that one seed stands for: a schema, a rule that deletes its roots, and perhaps DDL in the middle of the run.

use std::collections::BTreeSet;
use std::fmt;

use fastrand::Rng;

use super::effects::Effect;
use super::lists::{LITIGATION, Lookup, SPARED};
use super::migration::Migration;
use super::options::{Blocking, Choice, Options};
use super::pace::Pace;
use super::refusals::Refusal;
use super::rewrite::Rewrite;
use super::schema::{Key, OnDelete, Schema, Side};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Link,
    Purge,
    /// A purge whose condition reads the root's children, through a function.
    PurgeByChildren,
    Tree,
    TreeFollowingAll,
}

pub struct Case {
    pub schema: Schema,
    refusals: Vec<Refusal>,
    effects: Vec<Effect>,
    pub migration: Option<Migration>,
    pub rewrite: Option<Rewrite>,
    pub rule: Rule,
    /// How its condition finds the owners that it spares, if they are in a list.
    lookup: Option<Lookup>,
    /// The condition that pgsweep is given.
    filter: String,
    pub options: Options,
    batch_size: u32,
    workers: u32,
    pub has_undo: bool,
    pub pace: Pace,
}

impl Case {
    pub fn draw(seed: u64) -> Self {
        use Rule::*;
        let rng = &mut Rng::with_seed(seed);
        let rule =
            rng.choice([Link, Link, Link, Purge, Purge, PurgeByChildren, Tree, TreeFollowingAll, TreeFollowingAll]);
        let rule = rule.unwrap();
        let cycles = rng.bool();
        let schema = Schema::draw(rng, cycles);
        let has_options = matches!(rule, Link | Purge) && rng.u8(..3) > 0;
        let options = if has_options { Options::draw(rng, &schema) } else { Options::default() };
        let follows = rule == TreeFollowingAll || options.blocking == Blocking::FollowAll;
        let refusals = Refusal::draw_all(rng, &schema, follows || options.blocking == Blocking::Nullify);
        // Nothing says what a tree delete does about a blocking key that its preview did not show.
        let migration =
            (rule != Tree && !has_options && rng.u8(..5) < 2).then(|| Migration::draw(rng, &schema, !follows));
        let batch_size = if rng.u8(..4) == 0 { rng.u32(10..80) } else { rng.u32(2..10) };
        let (workers, has_undo, pace) = (rng.u32(1..4), rng.bool(), Pace::draw(rng));
        // `check` refuses a rewrite rule where pgsweep needs the rows that it changes.
        let allows_rules = !has_undo && !follows && options.blocking != Blocking::Nullify;
        // Their code names tables and columns, which a migration may rename.
        let effects = if migration.is_none() { Effect::draw_all(rng, &schema, allows_rules) } else { Vec::new() };
        let lookup = Lookup::draw(rng).filter(|_| rule != Link);
        let read =
            [(rule == Link).then_some("owners"), lookup.and(Some(SPARED)), options.hold_lookup.and(Some(LITIGATION))];
        let read: Vec<_> = read.into_iter().flatten().collect();
        let rewrite = (migration.is_none() && rng.u8(..5) < 2).then(|| Rewrite::draw(rng, &schema, &read));
        let filter = filter(rule, lookup);
        Self {
            schema,
            refusals,
            effects,
            migration,
            rewrite,
            rule,
            lookup,
            filter,
            options,
            batch_size,
            workers,
            has_undo,
            pace,
        }
    }

    pub fn is_tree(&self) -> bool {
        matches!(self.rule, Rule::Tree | Rule::TreeFollowingAll)
    }

    /// Whether the application acts between the crawl and the first batch.
    pub fn is_paused(&self) -> bool {
        self.migration.is_some() || self.rewrite.is_some()
    }

    /// Whether the rows of owner 3 are staged too, and then spared. A tree delete would have frozen them.
    pub fn has_reprieve(&self) -> bool {
        self.rewrite.is_some() && !self.is_tree()
    }

    /// What the application does once the rows are staged. Only a batch that reads it rightly leaves those rows.
    pub fn reprieve(&self) -> String {
        if self.has_reprieve() { self.sparing() } else { String::new() }
    }

    fn sparing(&self) -> String {
        let owner = match (self.rule, self.lookup) {
            (Rule::Link, _) => "INSERT INTO owners VALUES (3) ON CONFLICT DO NOTHING;\n".into(),
            (_, Some(_)) => format!("INSERT INTO {SPARED} VALUES (3);\n"),
            (_, None) => String::new(),
        };
        owner + &self.options.litigate()
    }

    pub fn delete_of_owners(&self) -> &'static str {
        if self.has_reprieve() { "DELETE FROM owners WHERE id <> 2" } else { "DELETE FROM owners WHERE id = 1" }
    }

    pub fn twin_side(&self) -> Side {
        Side::Twin { follows: self.rule == Rule::TreeFollowingAll || self.options.blocking == Blocking::FollowAll }
    }

    /// The database before the run.
    pub fn sql(&self, side: Side) -> String {
        let mut sql = match side {
            Side::Ours => self.schema.sql(side),
            Side::Twin { .. } => self.options.apply(self.schema.clone()).sql(side),
        };
        sql += &self.options.sql(side);
        sql.extend(self.refusals.iter().map(|refusal| refusal.sql(side)));
        sql.extend(self.migration.iter().map(Migration::preparation));
        if let Side::Twin { follows: true } = side {
            sql.extend(
                self.unshown_keys()
                    .into_iter()
                    .map(|key| Migration::ChangeAction(key).sql(Side::Twin { follows: false })),
            );
        }
        sql += &Effect::all_sql(&self.effects, side);
        sql.extend(self.lookup.map(|lookup| format!("{}INSERT INTO {SPARED} VALUES (2);\n", lookup.sql(SPARED))));
        sql += match self.rule {
            Rule::Link => "CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners VALUES (1), (2), (3);\n",
            Rule::PurgeByChildren => {
                "CREATE FUNCTION is_busy(root int) RETURNS bool STABLE \
                       RETURN (SELECT count(*) > 1 FROM t1 WHERE a = root) OR root % 4 = 0;\n"
            }
            _ => "",
        };
        if self.has_reprieve() { sql } else { sql + &self.sparing() }
    }

    /// The blocking keys that no delete reaches at the preview. `all` does not follow them, even once a migration has
    /// brought them into reach.
    fn unshown_keys(&self) -> Vec<Key> {
        let mut keys = self.schema.keys.clone();
        if let Some(Migration::AddKey(later)) = &self.migration {
            keys.retain(|key| key.name() != later.name());
        }
        let mut unvisited = vec![0];
        while let Some(table) = unvisited.pop() {
            let shown = keys.extract_if(.., |key| key.parent == table);
            unvisited.extend(
                shown.filter(|key| key.action == OnDelete::Cascade || key.action.blocks()).map(|key| key.table),
            );
        }
        keys.retain(|key| key.action.blocks());
        keys
    }

    /// True of the rows of `t0` that are to go.
    pub fn condition(&self) -> &'static str {
        match (self.rule, self.options.choice) {
            (Rule::PurgeByChildren, _) => "owner = 1 AND public.is_busy(id)",
            (Rule::Purge, Choice::KeepingNewest) => "owner = 1 AND id < (SELECT max(id) FROM t0 WHERE owner = 1)",
            _ => "owner = 1",
        }
    }

    pub fn config(&self) -> String {
        let choice = match (self.rule, self.options.choice) {
            (Rule::Link, Choice::Indirectly) => "conditions: [{column: born, value: {sql: SELECT 1e12}}]".into(),
            (Rule::Link, _) => "settings: {app.purging: 1}".into(),
            (_, Choice::Indirectly) => "older_than: {column: born, age: 1d, stored_as: epoch_ms}".into(),
            (_, Choice::KeepingNewest) => {
                format!("where: {}, keep_newest: {{rows: 1, per: owner, by: id}}", self.filter)
            }
            (_, Choice::Plainly) => format!("where: {}", self.filter),
        };
        let (keys, protect) = (choice + &self.options.keys(&self.schema), self.options.protect());
        let rule = match self.rule {
            Rule::Link => format!(
                "loose_foreign_keys: {{t0: [{{table: owners, column: owner, on_delete: async_delete, {keys}}}]}}"
            ),
            // A tree delete has one too, so that there is something to install before a pause.
            _ => format!("purges: {{roots: {{table: t0, {keys}}}}}"),
        };
        let undo = if self.has_undo { "1d" } else { "off" };
        format!(
            "{protect}{rule}\nundo: {undo}\ndelete: {{batch_size: {}, workers: {}, every: 20ms}}",
            self.batch_size, self.workers
        )
    }

    pub fn command(&self) -> Vec<&str> {
        let tree = ["delete", "t0", "--where", &self.filter, "--yes", "--json"];
        match self.rule {
            // `--until-idle` would not wait through the pause.
            Rule::Link if self.is_paused() => vec!["run"],
            Rule::Link => vec!["run", "--until-idle", "--json"],
            Rule::Purge | Rule::PurgeByChildren => vec!["purge", "roots", "--json"],
            Rule::Tree => tree.to_vec(),
            Rule::TreeFollowingAll => [&tree[..], &["--follow", "all"]].concat(),
        }
    }

    /// The keys under which rows are deleted.
    pub fn keys(&self) -> Vec<Key> {
        match &self.migration {
            Some(migration) => migration.keys_after(&self.schema),
            None => self.options.apply(self.schema.clone()).keys,
        }
    }

    /// A tree delete stops for a blocking key that holds any row of the tree, even if the holder would go too.
    pub fn is_refused_at_once(&self) -> bool {
        let mut doomed: BTreeSet<_> = self.schema.roots.iter().map(|&id| (0, id)).collect();
        loop {
            let below = self.schema.keys.iter().flat_map(|key| {
                let references = key.references.iter().filter(|(_, parent)| doomed.contains(&(key.parent, *parent)));
                references.map(|(id, _)| (key.action, (key.table, *id)))
            });
            let (cascading, others): (Vec<_>, Vec<_>) = below.partition(|(action, _)| *action == OnDelete::Cascade);
            let known = doomed.len();
            doomed.extend(cascading.into_iter().map(|(_, row)| row));
            if doomed.len() == known {
                return self.rule == Rule::Tree && others.iter().any(|(action, _)| action.blocks());
            }
        }
    }

    /// Whether each of these roots holds another, and is held by another, through a blocking key of `t0` to itself.
    pub fn hold_each_other(&self, roots: &[u32]) -> bool {
        let keys = self.keys().into_iter().filter(|key| key.table == 0 && key.parent == 0 && key.action.blocks());
        let holds: Vec<_> = keys
            .flat_map(|key| key.references)
            .filter(|(holder, held)| holder != held && roots.contains(holder) && roots.contains(held))
            .collect();
        roots.iter().all(|root| holds.iter().any(|hold| hold.0 == *root) && holds.iter().any(|hold| hold.1 == *root))
    }

    /// One line.
    pub fn outline(&self) -> String {
        let refusals = self.refusals.iter().map(|refusal| format!("t{}: {}", refusal.table, refusal.name()));
        let migration = self.migration.iter().map(|migration| migration.name().to_owned());
        [format!("{:?}; {:?}", self.rule, self.options)]
            .into_iter()
            .chain(refusals)
            .chain(migration)
            .chain(self.effects.iter().map(|effect| format!("{effect:?}")))
            .chain(self.lookup.map(|lookup| format!("{lookup:?}")))
            .chain(self.rewrite.iter().map(|rewrite| format!("{rewrite:?}")))
            .collect::<Vec<_>>()
            .join("; ")
    }
}

fn filter(rule: Rule, lookup: Option<Lookup>) -> String {
    let owner = lookup.map_or("owner = 1".into(), |lookup| format!("NOT {}", lookup.condition("owner", SPARED)));
    if rule == Rule::PurgeByChildren { owner + " AND public.is_busy(id)" } else { owner }
}

/// Enough to repeat it by hand.
impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "--- schema\n{}--- pgsweep.yml\n{}", self.sql(Side::Ours), self.config())?;
        write!(formatter, "{}", self.pace.keys())?;
        if self.rule == Rule::Link {
            writeln!(formatter, "--- after `pgsweep install`\n{};", self.delete_of_owners())?;
        }
        let quoted = |word: &str| if word.contains(' ') { format!("'{word}'") } else { word.to_owned() };
        let words: Vec<_> = self.command().into_iter().map(quoted).collect();
        writeln!(formatter, "--- command\npgsweep {}", words.join(" "))?;
        if self.is_paused() {
            let migration = self.migration.as_ref().map(|migration| migration.sql(Side::Ours)).unwrap_or_default();
            write!(formatter, "--- once staged, with deletes paused\n{}{migration}", self.reprieve())?;
        }
        match &self.rewrite {
            Some(rewrite) => write!(formatter, "--- then, committed once a batch waits for it\n{}", rewrite.sql()),
            None => Ok(()),
        }
    }
}
