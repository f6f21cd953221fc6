//! The part of a condition's meaning that cannot be handed to another session: who asks, and with which settings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Tx;
use super::catalog::Code;
use crate::error::Result;

/// A setting may be a secret. The context that is stored beside the digests makes three of them the same.
const DIGESTS: &str = "SELECT name, encode(sha256(convert_to(concat(name, ' ', CASE name \
      WHEN 'role' THEN concat_ws(' ', current_user, session_user, $2) ELSE current_setting(name, true) END), 'UTF8')), 'hex') \
    FROM unnest($1) name WHERE name NOT IN ('timezone', 'search_path', 'datestyle')";

/// A digest of each thing that some SQL asks about its session, by `role` or the name of a setting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity(BTreeMap<String, String>);

impl Identity {
    pub async fn read(tx: &Tx, text: &str) -> Result<Self> {
        let code = Code::read(tx, text, &[]).await?;
        let role = code.role_word().map(|_| "role");
        let names: Vec<&str> = code.settings().map(String::as_str).chain(role).collect();
        let mut login = String::new();
        if code.session_words().any(|word| word == "system_user") {
            // Before PostgreSQL 16 that is a name like any other.
            login = tx.attempt(tx.value("SELECT concat(system_user)", &[])).await?.unwrap_or_default();
        }
        Ok(Self(tx.all::<(String, String)>(DIGESTS, &[&names, &login.as_str()]).await?.into_iter().collect()))
    }

    /// The same for its settings alone, since a rule may run under any role.
    pub async fn of_settings(tx: &Tx, text: &str) -> Result<Self> {
        let mut identity = Self::read(tx, text).await?;
        identity.0.remove("role");
        Ok(identity)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The name of something that is not the same in `other`.
    pub fn difference<'a>(&'a self, other: &Self) -> Option<&'a str> {
        self.0
            .iter()
            .find(|(name, digest)| other.0.get(*name).is_some_and(|theirs| theirs != *digest))
            .map(|(name, _)| &**name)
    }
}
