//! The text of the config that `init` writes.

use std::collections::BTreeMap;

use super::purges::{DAYS, ProposedPurge, Yield};
use super::{Guesses, Listed};
use crate::config::units::thousands;
use crate::ops::adopt::entry::{columns, one_line, scalar, table};
use crate::pg::catalog::ForeignKey;
use crate::text::{plural, size};

const HEAD: &str = "\
# Written by `pgsweep init`. After a change, run `pgsweep check` and then `pgsweep install`.

# With no `databases`, the database is the one that --url, DATABASE_URL or the PG* variables name.
# databases:
#   main:
#     url: ${DATABASE_URL}
";

const SETTINGS: &str = "
# The time to put a deleted parent back before its children go.
delay: 10m

# How long `pgsweep restore` can bring back what was deleted.
undo: 7d

# A rule that would change more than this waits for `pgsweep approve`.
guard: {max_rows: 100000, max_share: 20%, per: 1h}

throttle:
  # Per second. A cautious start: raise it once you have watched your replicas and WAL archive keep up.
  max_wal_rate: 10MB

";

const ALL_KEYS: &str = "\
# The real keys, and guesses for *_id columns that have none. Uncomment a link with its child's line to use it.
# `pgsweep loosen CHILD.COLUMN` then replaces a real key with its link.
";

const CROSSING_KEYS: &str = "\
# The real keys that would cross the two databases, in either direction.
# Replace each with its link before the tables move: `pgsweep loosen CHILD.COLUMN`.
";

const PURGES: &str = "
# The largest tables with a time column. Only you know whether their old rows may go: choose an age, and uncomment one.
# `pgsweep purge NAME --dry-run` then counts exactly. The space is reused after a vacuum.
purges:
";

const KEYS_BELOW: &str = "Keys below would block its deletes. Uncomment these only if their rows may go or change too:";
const KEYS_BELOW_IF_DELETING: &str = "For async_delete only. Take out any key whose rows must stay as they are:";

/// `keys` are those that stay real.
pub fn config(split: &[String], real: &[Listed], guesses: &Guesses, keys: &[ForeignKey]) -> String {
    let mut text = String::from(HEAD);
    if !split.is_empty() {
        let patterns = split.iter().map(|pattern| scalar(pattern)).collect::<Vec<_>>().join(", ");
        text += &format!(
            "#   split:  # once the tables have moved\n#     url: ${{SPLIT_URL}}\n#     tables: [{patterns}]\n"
        );
    }
    text.extend([SETTINGS, if split.is_empty() { ALL_KEYS } else { CROSSING_KEYS }, "loose_foreign_keys:\n"]);
    let mut children = BTreeMap::<_, Vec<&Listed>>::new();
    for listed in real.iter().chain(&guesses.links) {
        children.entry(&listed.entry.child).or_default().push(listed);
    }
    for (child, links) in children {
        text += &line(links.iter().any(|listed| listed.active), &format!("{}:", table(child)));
        for listed in links {
            text.extend(entry_lines(listed, keys).iter().map(|text| line(listed.active, text)));
        }
    }
    if !guesses.unmatched.is_empty() {
        text += "\n# These columns have no real key, and their names point to no one table:\n";
        text.extend(guesses.unmatched.iter().map(|column| format!("#   {}\n", one_line(column))));
    }
    text
}

fn entry_lines(listed: &Listed, keys: &[ForeignKey]) -> Vec<String> {
    let below = listed.keys_below(keys);
    let mut lines: Vec<String> = listed.notes.iter().map(|note| format!("  # {}", one_line(note))).collect();
    for (index, field) in listed.entry.fields().iter().enumerate() {
        lines.push(format!("  {} {field}", if index == 0 { '-' } else { ' ' }));
    }
    if !below.fields.is_empty() {
        // These keys protect their rows today, so uncommenting an entry must not be enough to lose them.
        // An entry with no action cannot run until someone has read it and chosen one.
        let (note, comment) =
            if listed.entry.action.is_some() { (KEYS_BELOW, "# ") } else { (KEYS_BELOW_IF_DELETING, "") };
        lines.push(format!("    # {note}"));
        lines.extend(below.fields.iter().map(|field| format!("    {comment}{field}")));
    }
    lines.extend(below.warnings.iter().map(|warning| format!("    # {}", one_line(warning))));
    lines
}

pub fn purges(purges: &[ProposedPurge]) -> String {
    let entries: String = purges.iter().flat_map(purge_lines).map(|text| line(false, &text)).collect();
    if entries.is_empty() { entries } else { format!("{PURGES}{entries}") }
}

fn purge_lines(purge: &ProposedPurge) -> Vec<String> {
    let yields = match purge.yields {
        Some(Yield { rows, of_rows, bytes }) => {
            format!("Would free about {} of {}, and {}.", thousands(rows), plural(of_rows, "row"), size(bytes))
        }
        None => "The table could not be sampled.".into(),
    };
    let mut lines = vec![format!("{}:", purge.name), format!("  # {yields}")];
    if !purge.cascades_to.is_empty() {
        let keys = Vec::from_iter(purge.cascades_to.iter().cloned()).join(", ");
        lines.push(format!("  # Real keys would delete or change more rows, by {}.", one_line(&keys)));
    }
    lines.push(format!("  table: {}", table(&purge.table)));
    lines.push(format!("  older_than: {{column: {}, age: {DAYS}d}}", columns(std::slice::from_ref(&purge.column))));
    lines.push("  every: 1d".into());
    if !purge.keys_below.is_empty() {
        lines.push(format!("  # {KEYS_BELOW}"));
        lines.extend(purge.keys_below.iter().map(|field| format!("  # {}", one_line(field))));
    }
    lines
}

fn line(active: bool, text: &str) -> String {
    format!("  {}{text}\n", if active { "" } else { "# " })
}
