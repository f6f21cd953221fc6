//! Lists a tree's roots in bounded pieces, and freezes their keys.

use crate::engine::cascade::{BY_INDEX, Listing};
use crate::error::Result;
use crate::ops::pages::Walk;
use crate::pg::{Database, Keys, Sql, with_keys};
use crate::plan::{Rule, Tree};
use crate::sql::cascade as statements;
use crate::store::{roots, sweeps};

const MOST_BY_INDEX: i64 = 20_000;
const MOST_PAGES: i64 = 512;

pub struct Roots<'a> {
    database: &'a Database,
    rule: &'a Rule,
    outputs: &'a [Sql],
    source: Source<'a>,
}

enum Source<'a> {
    /// The keysets of a run that is being resumed.
    Frozen(Vec<String>),
    Few(Option<Listing>),
    Pages(Walk<'a>, &'a Rule),
}

impl<'a> Roots<'a> {
    pub async fn new(
        database: &'a Database,
        rule: &'a Rule,
        tree: &'a Tree,
        frozen: Vec<String>,
        outputs: &'a [Sql],
    ) -> Result<Self> {
        let mut source = (!frozen.is_empty()).then_some(Source::Frozen(frozen));
        if source.is_none() && tree.roots.indexed {
            let tx = database.begin().await?;
            tx.run(BY_INDEX).await?;
            tx.run("SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '1s'").await?;
            let few = tx
                .attempt(Listing::read(&tx, statements::rows_by_index(&tree.roots, MOST_BY_INDEX, outputs), &[]))
                .await?;
            source =
                few.ok().filter(|few| (few.addresses.len() as i64) < MOST_BY_INDEX).map(|few| Source::Few(Some(few)));
        }
        let source = match source {
            Some(source) => source,
            None => Source::Pages(Walk::new(database, &rule.table).await?.at_most(MOST_PAGES), &tree.roots),
        };
        Ok(Self { database, rule, outputs, source })
    }

    pub async fn next(&mut self) -> Result<Option<Listing>> {
        let outputs = self.outputs;
        match &mut self.source {
            Source::Few(few) => Ok(few.take()),
            Source::Pages(walk, roots) => {
                let roots = *roots;
                walk.next(|slice| async move {
                    Listing::read(&slice.tx, statements::rows_on_pages(roots, &slice.leaf, &slice.range, outputs), &[])
                        .await
                })
                .await
            }
            Source::Frozen(runs) => {
                let (Some(run), tx) = (runs.pop(), self.database.begin().await?) else { return Ok(None) };
                let keys =
                    sweeps::keyset(&tx, &run).await?.unwrap_or_else(|| Keys(vec!["{}".into(); self.rule.key.len()]));
                Listing::read(
                    &tx,
                    statements::rows_by_index(self.rule, i64::MAX, outputs),
                    &with_keys(&[], &keys.literals()),
                )
                .await
                .map(Some)
            }
        }
    }
}

/// The job starts only once every key is stored, so a kill leaves either all of them or no run.
pub async fn freeze(database: &Database, rule: &Rule, tree: &Tree, estimated_rows: i64) -> Result<()> {
    let outputs: Vec<Sql> = rule.key.iter().map(|column| column.sql()).collect();
    let mut roots = Roots::new(database, rule, tree, Vec::new(), &outputs).await?;
    let (mut gathered, mut count, mut head) = (Vec::<Keys>::new(), 0, None::<String>);
    loop {
        let listing = roots.next().await?;
        let ended = listing.is_none();
        count += listing.as_ref().map_or(0, |listing| listing.addresses.len() as i64);
        gathered.extend(listing.map(|listing| listing.outputs));
        if ended || count >= sweeps::MOST_KEYS {
            let rows: Vec<_> = gathered.iter().map(Keys::rows).collect();
            let keys = Keys::from_rows(rule.key.len(), rows.iter().flat_map(|rows| rows.iter()));
            let tx = database.begin().await?;
            let run = roots::freeze(&tx, rule, &keys, head.as_deref()).await?;
            if ended {
                roots::start(&tx, rule, &run, estimated_rows).await?;
                return tx.commit().await;
            }
            tx.commit().await?;
            (gathered, count, head) = (Vec::new(), 0, Some(run));
        }
    }
}
