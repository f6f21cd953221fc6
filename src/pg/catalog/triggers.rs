//! The application's triggers and rewrite rules: the code that a change to a table sets off.

use serde::Deserialize;

use super::{Member, Table};

/// What a statement does to rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Trigger {
    pub name: String,
    pub oid: i64,
    /// Changes whenever the trigger is altered, even if it is put back as it was.
    pub version: String,
    /// Its function's name, if that is in pgsweep's schema.
    pub function: Option<String>,
    bits: u8,
    enabled: char,
}

/// One that `CREATE RULE` made, and that is enabled.
#[derive(Clone, Debug, Deserialize)]
pub struct RewriteRule {
    pub name: String,
    pub event: Event,
}

impl Event {
    pub fn of_change(deletes: bool) -> Self {
        if deletes { Self::Delete } else { Self::Update }
    }
}

impl Trigger {
    /// Whether it records deletes for loose foreign keys, pgsweep's or GitLab's.
    pub fn feeds_links(&self) -> bool {
        self.on_delete() && (self.function.is_some() || self.has_gitlabs_name())
    }

    pub fn has_gitlabs_name(&self) -> bool {
        self.name.contains("_loose_fk")
    }

    pub fn per_row(&self) -> bool {
        self.bits & 1 != 0
    }

    pub fn is_before(&self) -> bool {
        self.bits & 2 != 0
    }

    pub fn is_on(&self, event: Event) -> bool {
        let bit = match event {
            Event::Insert => 4,
            Event::Delete => 8,
            Event::Update => 16,
        };
        self.bits & bit != 0
    }

    pub fn on_delete(&self) -> bool {
        self.is_on(Event::Delete)
    }

    pub fn on_truncate(&self) -> bool {
        self.bits & 32 != 0
    }

    pub fn fires(&self) -> bool {
        matches!(self.enabled, 'O' | 'A')
    }

    /// A real key acts by an `AFTER` trigger of its own, and those of one row fire in the order of their names.
    fn precedes_real_keys(&self) -> bool {
        self.is_before() || (self.per_row() && self.name.as_str() < "RI_ConstraintTrigger")
    }
}

impl Member {
    pub fn rule_on(&self, event: Event) -> Option<&RewriteRule> {
        self.rules.iter().find(|rule| rule.event == event)
    }
}

impl Table {
    /// The application's, on any member.
    pub fn triggers_on(&self, event: Event) -> impl Iterator<Item = &Trigger> {
        let all = self.members.iter().flat_map(|member| &member.triggers);
        all.filter(move |trigger| trigger.function.is_none() && trigger.fires() && trigger.is_on(event))
    }

    pub fn has_rule_on(&self, event: Event) -> bool {
        self.members.iter().any(|member| member.rule_on(event).is_some())
    }

    /// Whether any trigger or rule fires.
    pub fn runs_code_on(&self, event: Event) -> bool {
        self.has_rule_on(event) || self.triggers_on(event).next().is_some()
    }

    /// Whether a trigger or rule can leave a row out of a change, with no error.
    pub fn may_skip_rows_on(&self, event: Event) -> bool {
        self.has_rule_on(event) || self.triggers_on(event).any(|trigger| trigger.is_before() && trigger.per_row())
    }

    /// Whether a delete runs a trigger or rule while the row still has the children that real keys then take.
    pub fn sees_children(&self) -> bool {
        self.has_rule_on(Event::Delete) || self.triggers_on(Event::Delete).any(Trigger::precedes_real_keys)
    }
}
