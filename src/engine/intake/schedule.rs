//! Starts the purges that are due. Any number of processes may try: the database lets one through.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::config::Purge;
use crate::engine::{Engine, Round};
use crate::error::Result;
use crate::pg::{Bounds, Database};
use crate::plan::Rule;
use crate::store::jobs::New;
use crate::store::runs::{self, Standing};
use crate::store::sweeps::Origin;

/// By database.
type Standings = BTreeMap<String, Vec<Standing>>;

/// Without `new_slots`, only purges that follow another are started.
pub(in crate::engine) async fn run_once(
    engine: &Engine,
    database: &Database,
    new_slots: bool,
    round: &mut Round,
) -> Result<()> {
    let (served, mut standings) = (engine.served(), Standings::new());
    for rule in engine.rules_in(database) {
        let Some(purge) = rule.purge().map(|purge| &purge.config) else { continue };
        if purge.after.is_none() && (purge.every.is_none() || !new_slots) {
            continue;
        }
        let predecessor = served.rules.iter().find(|earlier| Some(&earlier.name) == purge.after.as_ref());
        let started = consider(engine, &rule, purge, predecessor.map(AsRef::as_ref), &mut standings).await;
        round.worked |= round.absorb(started).unwrap_or_default();
    }
    Ok(())
}

async fn consider(
    engine: &Engine,
    rule: &Rule,
    purge: &Purge,
    predecessor: Option<&Rule>,
    standings: &mut Standings,
) -> Result<bool> {
    let (served, key) = (engine.served(), (rule.database.clone(), rule.name.clone()));
    if served.not_due.lock().get(&key).is_some_and(|&until| Instant::now() < until) {
        return Ok(false);
    }
    let Some(own) = standing(engine, standings, &rule.database, &rule.name).await? else { return Ok(false) };
    let wait = next_slot(engine, purge, &own).and_then(|next| Duration::try_from(next.duration_since(own.now)).ok());
    served.not_due.lock().extend(wait.and_then(|wait| Instant::now().checked_add(wait)).map(|until| (key, until)));
    let slot_is_due = next_slot(engine, purge, &own).map_or(purge.every.is_none(), |next| next <= own.now);
    if own.paused
        || (own.job.is_some() && !own.resting)
        || !slot_is_due
        || purge.after.is_some() != predecessor.is_some()
    {
        return Ok(false);
    }
    let mut followed = Vec::new();
    let (earlier, shards) = predecessor.map_or(("", &[][..]), |earlier| (&earlier.name, &earlier.shards));
    for shard in shards {
        if engine.is_down(shard) {
            return Ok(false);
        }
        let seen = own.followed.get(followed.len()).copied();
        match standing(engine, standings, shard, earlier).await? {
            Some(there) if there.cause.is_none() && there.jobs_done > 0 && Some(there.jobs_done) != seen => {
                followed.push(there.jobs_done)
            }
            _ => return Ok(false),
        }
    }
    let slot = purge.every.as_ref().map(|every| every.slot(own.slot, own.now));
    let tx = engine.databases.get(&rule.database)?.begin().await?;
    let origin = Origin { asked_by: Some("its schedule".into()), ..Origin::default() };
    let started = runs::take_slot(&tx, rule, &own, slot, &followed).await?
        && runs::start(&tx, rule, New { origin, ..New::default() }).await?;
    if started {
        tx.commit().await?;
    }
    Ok(started)
}

pub fn next_slot(engine: &Engine, purge: &Purge, standing: &Standing) -> Option<Timestamp> {
    purge.every.as_ref()?.next(standing.slot, standing.installed_at, &engine.config.timezone)
}

/// One statement per database, however many purges ask.
async fn standing(engine: &Engine, known: &mut Standings, database: &str, rule: &str) -> Result<Option<Standing>> {
    if !known.contains_key(database) {
        let there = engine.databases.get(database)?;
        // The first is the purge's own database, and any other is a predecessor's.
        let tx = match known.is_empty() {
            true => there.session(Bounds::USUAL.statement).await?,
            false => there.begin_promptly(Bounds::USUAL).await?,
        };
        known.insert(database.to_owned(), runs::standings(&tx).await?);
    }
    Ok(known.get(database).into_iter().flatten().find(|standing| standing.name == rule).cloned())
}
