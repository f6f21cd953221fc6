//! Conditions that read another table: a list of ids.

use fastrand::Rng;

/// The owners whose rows a purge leaves. If it looked empty, every row would go.
pub const SPARED: &str = "spared";
/// The rows that a legal hold protects. If it looked empty, none would be.
pub const LITIGATION: &str = "litigation";

/// How a condition gets at its list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lookup {
    Subquery,
    View,
    /// The planner sees its body.
    SqlFunction,
    /// Nothing tells what it reads until it runs.
    OpaqueFunction,
}

impl Lookup {
    /// `None` is a condition with no list.
    pub fn draw(rng: &mut Rng) -> Option<Self> {
        let lookup = rng.choice([Self::Subquery, Self::View, Self::SqlFunction, Self::OpaqueFunction]);
        lookup.filter(|_| rng.u8(..3) > 0)
    }

    /// Creates the empty list, and the way to it.
    pub fn sql(self, list: &str) -> String {
        let test = format!("wanted IN (SELECT id FROM public.{list})");
        let function = format!("CREATE FUNCTION in_{list}(wanted int) RETURNS bool STABLE");
        let way = match self {
            Self::Subquery => String::new(),
            Self::View => format!("CREATE VIEW {list}_view AS TABLE {list};"),
            Self::SqlFunction => format!("{function} RETURN {test};"),
            Self::OpaqueFunction => format!("{function} LANGUAGE plpgsql AS $$ BEGIN RETURN {test}; END $$;"),
        };
        format!("CREATE TABLE {list} (id int NOT NULL); {way}\n")
    }

    /// True where `column` is in the list.
    pub fn condition(self, column: &str, list: &str) -> String {
        match self {
            Self::Subquery => format!("{column} IN (SELECT id FROM {list})"),
            Self::View => format!("{column} IN (SELECT id FROM {list}_view)"),
            Self::SqlFunction | Self::OpaqueFunction => format!("in_{list}({column})"),
        }
    }
}
