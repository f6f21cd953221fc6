//! Rails' polymorphic keys: `owner_id` beside `owner_type`.

use super::ParentType;
use crate::ops::adopt::entry::scalar;
use crate::ops::inflect::{plurals, underscore};
use crate::pg::catalog::{Column, Table};

pub fn type_column<'t>(child: &'t Table, id: &Column) -> Option<&'t Column> {
    child.column(&format!("{}_type", id.name.strip_suffix("_id")?))
}

/// `Ci::BuildJob` is in `ci_build_jobs`, or in `build_jobs` if its module sets no prefix.
pub fn parent_type(class: &str) -> ParentType {
    let names = std::iter::successors(Some(class), |name| Some(name.split_once("::")?.1));
    ParentType {
        label: class.to_owned(),
        likely_tables: names.flat_map(|name| Vec::from_iter(plurals(&underscore(name)))).collect(),
        value: scalar(class),
    }
}
