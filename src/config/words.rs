//! A rule's definition in words, for `install` and `history`.

use super::link::describe;
use super::safeguards::exactly;
use super::{ColumnValue, KeepNewest, Link, OlderThan, OnDelete, Options, Purge, Safeguards, Schedule};
use crate::pg::TableName;

impl Link {
    /// Those of its conditions and its action, with the values that they are to have.
    pub fn named_columns(&self) -> Vec<String> {
        let target = if let OnDelete::Update { column, .. } = &self.on_delete { Some(column.clone()) } else { None };
        let tested = self.conditions.iter().flat_map(|it| it.values.iter().map(|value| with_value(&it.column, value)));
        tested.flatten().chain(target).collect()
    }

    pub fn words(&self, safeguards: Safeguards) -> String {
        let (child, columns) = (&self.child, self.columns.join(", "));
        let action = match &self.on_delete {
            OnDelete::Delete => format!("delete from {child}"),
            OnDelete::Nullify => format!("set {columns} to NULL in {child}"),
            OnDelete::Update { column, value } => {
                format!("set {} in {child}", assignment(column, &ColumnValue::Plain(value.clone())))
            }
        };
        let references = self.references.as_ref().map(|names| format!(" ({})", names.join(", ")));
        let mut text =
            format!("{action} where {columns} is gone from {}{}", self.parent, references.unwrap_or_default());
        if !self.conditions.is_empty() {
            text += &format!(" and {}", describe(&self.conditions));
        }
        let delay = self.delay.filter(|delay| !delay.is_zero()).map(|delay| format!("after {}", exactly(delay)));
        sentence(text, [archive(self.archive_to.as_ref()), delay], &self.options, safeguards)
    }
}

impl Purge {
    /// Those that it names outside its SQL, with the values that they are to have.
    pub fn named_columns(&self) -> Vec<String> {
        let ranked = self.keep_newest.iter().flat_map(|keep| keep.per.iter().chain([&keep.by]));
        let tested = ranked.chain(self.older_than.iter().map(|age| &age.column)).cloned();
        tested.chain(self.set.iter().flat_map(|(column, value)| with_value(column, value))).collect()
    }

    pub fn words(&self, safeguards: Safeguards) -> String {
        let table = &self.table;
        let set: Vec<String> = self.set.iter().map(|(column, value)| assignment(column, value)).collect();
        let action =
            if set.is_empty() { format!("delete from {table}") } else { format!("set {} in {table}", set.join(", ")) };
        let age = self.older_than.as_ref().map(OlderThan::words);
        let rank = self.keep_newest.as_ref().map(KeepNewest::words);
        let stands_alone = age.is_none() && rank.is_none();
        let condition =
            self.condition.as_ref().map(|text| if stands_alone { text.clone() } else { format!("({text})") });
        let conditions: Vec<String> = [age, condition, rank].into_iter().flatten().collect();
        let every = self.every.as_ref().map(|every| match every {
            Schedule::Every(period) => format!("every {}", exactly(*period)),
            Schedule::Cron(cron) => format!("at \"{cron}\""),
        });
        let extras = [
            self.tree.as_ref().map(|_| "with all that is below".to_owned()),
            archive(self.archive_to.as_ref()),
            self.drop_partitions.then(|| "dropping expired partitions".to_owned()),
            every,
            self.after.as_ref().map(|earlier| format!("after {earlier}")),
        ];
        sentence(format!("{action} where {}", conditions.join(" and ")), extras, &self.options, safeguards)
    }
}

impl OlderThan {
    fn words(&self) -> String {
        let unit = self.stored_as.map(|stored_as| format!(" ({})", stored_as.name())).unwrap_or_default();
        format!("{}{unit} is older than {:#}", self.column, self.age)
    }
}

impl KeepNewest {
    fn words(&self) -> String {
        let group = if self.per.is_empty() { String::new() } else { format!(" of its {}", self.per.join(", ")) };
        format!("it is not among the {} newest{group} by {}", self.rows, self.by)
    }
}

impl Options {
    fn words(&self) -> [Option<String>; 5] {
        let list = |verb: &str, names: &[String]| (!names.is_empty()).then(|| format!("{verb} {}", names.join(", ")));
        // A setting's value may be a secret that a trigger asks for.
        let settings: Vec<String> = self.settings.iter().map(|(name, _)| name.clone()).collect();
        [
            list("following", &self.follow),
            list("nullifying", &self.nullify),
            self.skip_referenced.then(|| "skipping referenced rows".to_owned()),
            list("unlinking the large objects in", &self.large_objects),
            list("with the setting", &settings),
        ]
    }
}

fn with_value(column: &str, value: &ColumnValue) -> impl Iterator<Item = String> + use<> {
    let plain = if let ColumnValue::Plain(text) = value { text.clone() } else { None };
    [column.to_owned()].into_iter().chain(plain)
}

fn assignment(column: &str, value: &ColumnValue) -> String {
    match value {
        ColumnValue::Plain(None) => format!("{column} to NULL"),
        value => format!("{column} to {value}"),
    }
}

fn archive(table: Option<&TableName>) -> Option<String> {
    table.map(|table| format!("archived to {table}"))
}

fn sentence(
    rule: String,
    extras: impl IntoIterator<Item = Option<String>>,
    options: &Options,
    safeguards: Safeguards,
) -> String {
    let undo = safeguards.undo.value().map(|window| format!("undo for {}", exactly(window)));
    let guard = safeguards.guard.value().map(|guard| format!("guard at {guard}"));
    [Some(rule)]
        .into_iter()
        .chain(extras)
        .chain(options.words())
        .chain([undo, guard])
        .flatten()
        .collect::<Vec<_>>()
        .join("; ")
}
