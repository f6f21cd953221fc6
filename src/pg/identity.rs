//! The part of a condition's meaning that cannot be handed to another session: who asks, and with which settings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Tx;
use crate::error::Result;

/// A digest of each thing that some SQL asks about its session, by `role` or the name of a setting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity(BTreeMap<String, String>);

impl Identity {
    pub async fn read(tx: &Tx, text: &str) -> Result<Self> {
        Ok(Self(tx.all::<(String, String)>(include_str!("identity.sql"), &[&text]).await?.into_iter().collect()))
    }

    /// The name of something that is not the same in `other`.
    pub fn difference<'a>(&'a self, other: &Self) -> Option<&'a str> {
        self.0
            .iter()
            .find(|(name, digest)| other.0.get(*name).is_some_and(|theirs| theirs != *digest))
            .map(|(name, _)| &**name)
    }
}
