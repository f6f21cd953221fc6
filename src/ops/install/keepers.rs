//! Makes the triggers that keep the application's deletes match the config.

use crate::engine::survey::Site;
use crate::ops::Script;
use crate::pg::Sql;
use crate::pg::catalog::Member;
use crate::plan::Keeper;
use crate::sql::keep;
use crate::store::sources::{OwnTrigger, drop_function};

/// One statement per table, so that no lock is held while another is awaited.
pub fn add_to(script: &mut Script, site: &Site, keepers: &[Keeper], present: &[OwnTrigger]) {
    let here = keepers.iter().filter(|keeper| keeper.database == site.database.name());
    let wanted: Vec<(&Keeper, &Member)> =
        here.flat_map(|keeper| keep::triggered(&keeper.table).map(move |member| (keeper, member))).collect();
    if wanted.is_empty() {
        return script.push(present.first().map(|trigger| drop_function(&trigger.function, true)));
    }
    script.push([Sql::from(keep::FUNCTION)]);
    for trigger in present.iter().filter(|trigger| wanted.iter().all(|(_, member)| member.oid != trigger.oid)) {
        script.push([trigger.drop_statement()]);
    }
    let mut done = std::collections::BTreeSet::new();
    for (keeper, member) in wanted.into_iter().filter(|(_, member)| done.insert(member.oid)) {
        let old = present.iter().find(|trigger| trigger.oid == member.oid);
        if !old.is_some_and(|old| is_as_wanted(old, keeper)) {
            script.push(replace(old, keeper, member));
        }
    }
}

fn is_as_wanted(trigger: &OwnTrigger, keeper: &Keeper) -> bool {
    let has_level = trigger.per_row == keep::is_per_row(&keeper.table);
    trigger.fires && has_level && trigger.arguments == keep::arguments(&keeper.table, keeper.window)
}

/// Replacing one under its name needs only the TRIGGER privilege, where dropping it needs the table's owner.
fn replace(old: Option<&OwnTrigger>, keeper: &Keeper, member: &Member) -> Vec<Sql> {
    let in_the_way = old.filter(|old| old.per_row != keep::is_per_row(&keeper.table));
    let name = old.map_or_else(|| keep::trigger_name(&keeper.table), |old| old.name.clone());
    let create = keep::create_trigger(&name, &keeper.table, member, keeper.window);
    in_the_way.map(OwnTrigger::drop_statement).into_iter().chain([create]).collect()
}
