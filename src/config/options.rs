//! The keys that purges and links have in common.

use serde::Serialize;

use super::Choices;
use super::node::{Fields, Node, suggestion};
use crate::error::Result;

pub const SHARED_KEYS: &[&str] =
    &["follow", "nullify", "skip_referenced", "large_objects", "settings", "undo", "guard"];
/// Built-in settings that change no result, and on which no promise rests. So do all that start with `log_`.
const HARMLESS_SETTINGS: &[&str] = &["client_min_messages", "work_mem"];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Options {
    /// `NO ACTION` and `RESTRICT` keys whose rows are deleted too, each as `child.column`.
    pub follow: Vec<String>,
    /// As in [`Choices`]. It comes from `install`, and not from the config.
    #[serde(skip)]
    pub all: Option<Vec<super::tree::ShownKey>>,
    pub nullify: Vec<String>,
    /// A row that any other key holds stays, and that is no failure.
    pub skip_referenced: bool,
    /// Each a column of the rule's table, or `child.column`.
    pub large_objects: Vec<String>,
    pub settings: Vec<(String, String)>,
}

impl Options {
    pub(super) fn parse(fields: &Fields<'_>, deletes: bool) -> Result<Self> {
        for key in ["follow", "nullify", "skip_referenced", "large_objects"] {
            if let Some(stray) = fields.written(key).filter(|_| !deletes) {
                return Err(stray
                    .place
                    .error(format!("this rule deletes no rows, so `{key}` does nothing; remove it")));
            }
        }
        let options = Self {
            follow: names(fields, "follow")?,
            all: None,
            nullify: names(fields, "nullify")?,
            skip_referenced: fields.written("skip_referenced").map_or(Ok(false), Node::flag)?,
            large_objects: names(fields, "large_objects")?,
            settings: fields.written("settings").map(settings).transpose()?.unwrap_or_default(),
        };
        for name in fields.get("nullify").map_or(&[][..], Node::items) {
            let text = name.text()?.trim();
            if text == "all" {
                return Err(name.place.error("`nullify` takes no `all`; name each key as child.column"));
            }
            if options.follow.iter().any(|followed| followed == text) {
                return Err(name.place.error(format!("{text} is in both `follow` and `nullify`; choose one")));
            }
        }
        Ok(options)
    }

    pub fn choices(&self) -> Choices {
        let (follow, nullify) = (self.follow.clone(), self.nullify.clone());
        Choices { follow, all: self.all.clone(), nullify, skips_referenced: self.skip_referenced, ..Choices::default() }
    }

    /// Whether it says what to do about some `NO ACTION` or `RESTRICT` key.
    pub fn handles_blocking_keys(&self) -> bool {
        self.skip_referenced || !self.follow.is_empty() || !self.nullify.is_empty()
    }
}

/// Sorted, so that their order is no part of the rule's definition.
fn names(fields: &Fields<'_>, key: &str) -> Result<Vec<String>> {
    let Some(list) = fields.written(key) else { return Ok(Vec::new()) };
    if fields.get(key).is_none() {
        return Err(list.place.error(format!("`{key}` is empty; list its names, as in [steps.run_id], or remove it")));
    }
    let name = |text: &str| match text.trim() {
        "" => Err("a name cannot be empty".to_owned()),
        text => Ok(text.to_owned()),
    };
    let mut names = list.items().iter().map(|item| item.parse(name)).collect::<Result<Vec<_>>>()?;
    names.sort();
    names.dedup();
    Ok(names)
}

fn settings(node: &Node) -> Result<Vec<(String, String)>> {
    let value = |text: &str| match text.contains('\0') {
        true => Err("the value holds a NUL character".to_owned()),
        false => Ok(text.to_owned()),
    };
    node.entries()?.iter().map(|(name, text)| Ok((name.parse(setting_name)?, text.parse(value)?))).collect()
}

fn setting_name(text: &str) -> Result<String, String> {
    let name = text.trim().to_lowercase();
    if name.starts_with("pgsweep.") {
        return Err(format!("{name} is pgsweep's own setting; choose another prefix, as in app.purging"));
    }
    if name.contains('.') || name.starts_with("log_") || HARMLESS_SETTINGS.contains(&name.as_str()) {
        return Ok(name);
    }
    Err(format!(
        "{name} cannot be set, because pgsweep's promises rest on PostgreSQL's own settings. A rule may set a name \
         with a dot, such as app.purging, as well as log_*, {}{}",
        HARMLESS_SETTINGS.join(" and "),
        suggestion(&name, HARMLESS_SETTINGS)
    ))
}
