//! Which databases belong together, so that a copy never drives deletes in an original.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::Result;
use crate::pg::Tx;

#[derive(Clone, Debug, Deserialize)]
pub struct Pairing {
    pub identity: String,
    /// Identities by the names that they had in the config.
    pub peers: BTreeMap<String, String>,
}

/// A database as it is now, and what it remembers.
pub struct Standing<'a> {
    pub name: &'a str,
    pub identity: &'a str,
    pub recorded: Option<&'a Pairing>,
}

impl Standing<'_> {
    pub fn is_copy(&self) -> bool {
        self.recorded.is_some_and(|recorded| recorded.identity != self.identity)
    }

    fn original(&self) -> Option<&Pairing> {
        self.recorded.filter(|_| !self.is_copy())
    }
}

/// The first original that is listed with a database it has reason to distrust.
pub fn conflict(standings: &[Standing<'_>]) -> Option<String> {
    let pairs = standings.iter().flat_map(|own| standings.iter().map(move |other| (own, other)));
    pairs.filter(|(own, other)| own.name != other.name).find_map(|(own, other)| {
        let peers = &own.original()?.peers;
        let has_own_peers = other.original().is_some_and(|pairing| pairing.peers.len() > 1);
        let suspect = other.is_copy() || peers.contains_key(other.name) || (has_own_peers && peers.len() > 1);
        (suspect && !peers.values().any(|identity| identity == other.identity)).then(|| {
            format!(
                "database {} is not the one that {} was paired with: it is a copy, a restore or another environment's. \
                 Fix the url, or run `pgsweep install --adopt` if the two do belong together",
                other.name, own.name
            )
        })
    })
}

pub async fn read(tx: &Tx) -> Result<Option<Pairing>> {
    Ok(tx.documents("SELECT to_jsonb(p) FROM pgsweep.pairing p", &[]).await?.pop())
}

/// Records the pairing. In a copy, addresses and cursors mean nothing: jobs start over on their keys.
/// Peers that the config leaves out are kept, except by an adoption: it may have replaced them.
pub async fn record(tx: &Tx, own: &Standing<'_>, all: &[Standing<'_>]) -> Result<()> {
    let adopting = conflict(all).is_some();
    if own.is_copy() {
        tx.run(super::jobs::outdate("true".into())).await?;
        tx.run("UPDATE pgsweep.batches SET state = 'done'").await?;
    }
    let peers: BTreeMap<_, _> = all.iter().map(|peer| (peer.name, peer.identity)).collect();
    let statement = "INSERT INTO pgsweep.pairing AS p (identity, peers) VALUES ($1, $2) \
         ON CONFLICT (singleton) DO UPDATE SET identity = $1, \
         peers = CASE WHEN p.identity = $1 AND NOT $3 THEN p.peers || $2 ELSE $2 END";
    tx.execute(statement, &[&own.identity, &serde_json::json!(peers), &adopting]).await.map(drop)
}
