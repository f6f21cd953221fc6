//! The conversions in which PostgreSQL drops a part of a value, and raises no error.

use crate::pg::catalog::Column;

/// Whether a value could change on its way from one column to the other. Arrays go element by element.
pub fn rounds(from: &Column, to: &Column) -> bool {
    let has_fewer_digits = scale(to).is_some_and(|to| scale(from).is_none_or(|from| from > to));
    match (element(from), element(to)) {
        _ if from.stored_type == to.stored_type => false,
        ("numeric", "int2" | "int4" | "int8") => scale(from) != Some(0),
        ("numeric", "numeric") | ("time", "time" | "timetz") | ("timetz", "timetz") => has_fewer_digits,
        ("timestamp" | "timestamptz", "timestamp" | "timestamptz") => has_fewer_digits,
        ("interval" | "time", "interval") => to.stored_type.trim_end_matches("[]") != "interval",
        // A float becomes a `numeric` of 15 digits at most.
        ("float4" | "float8", "int2" | "int4" | "int8" | "numeric") => true,
        ("numeric" | "int8", "float4" | "float8") | ("int4" | "float8", "float4") | ("numeric", "money") => true,
        ("timestamp" | "timestamptz", "date" | "time" | "timetz") | ("timetz" | "interval", "time") => true,
        ("inet", "cidr") | ("text" | "varchar" | "bpchar", "name" | "char") => true,
        // An array of a domain hides its element's type.
        (_, theirs) => {
            to.category == 'A' && !["text", "varchar", "int4", "int8", "numeric", "float8"].contains(&theirs)
        }
    }
}

fn element(column: &Column) -> &str {
    if column.category == 'A' { column.type_name.trim_start_matches('_') } else { &column.type_name }
}

/// How many digits it keeps after the point, if its type says so.
fn scale(column: &Column) -> Option<i64> {
    match column.stored_type.split(['(', ')']).nth(1) {
        Some(modifier) => modifier.rsplit(',').next()?.parse().ok(),
        None => element(column).starts_with("time").then_some(6),
    }
}
