//! Sets of keys of any type, as the text that PostgreSQL prints for an array.

use foldhash::HashSet;

use super::Literal;

/// How many keys a report gives as examples.
pub const SAMPLED_KEYS: usize = 5;

/// One array literal per key column, all of one length.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keys(pub Vec<String>);

/// The same keys row by row. Cells keep their array quoting, so they go back unchanged.
pub struct KeyRows<'a> {
    width: usize,
    cells: Vec<&'a str>,
}

impl Keys {
    pub fn from_rows<T: AsRef<str>, R: AsRef<[T]>>(width: usize, rows: impl IntoIterator<Item = R>) -> Self {
        let mut columns = vec![String::from("{"); width];
        for row in rows {
            for (column, cell) in columns.iter_mut().zip(row.as_ref()) {
                column.push_str(if column.len() > 1 { "," } else { "" });
                column.push_str(cell.as_ref());
            }
        }
        Self(columns.into_iter().map(|column| column + "}").collect())
    }

    /// Each key once, in the order of first appearance.
    pub fn distinct<'a>(width: usize, rows: impl IntoIterator<Item = &'a [&'a str]>) -> Self {
        let (mut seen, mut last) = (HashSet::default(), None);
        Self::from_rows(width, rows.into_iter().filter(|&row| last.replace(row) != Some(row) && seen.insert(row)))
    }

    /// All the keys of `sets`, in order.
    pub fn concat(width: usize, sets: &[Self]) -> Self {
        let sets: Vec<KeyRows<'_>> = sets.iter().map(Self::rows).collect();
        Self::from_rows(width, sets.iter().flat_map(KeyRows::iter))
    }

    pub fn without(&self, others: &Self) -> Self {
        let (rows, others) = (self.rows(), others.rows());
        let others: HashSet<&[&str]> = others.iter().collect();
        Self::from_rows(self.width(), rows.iter().filter(|row| !others.contains(row)))
    }

    /// Numbers come out in order, so that neighbours in an index are neighbours here.
    pub fn sorted(&self) -> Self {
        let rows = self.rows();
        let mut sorted: Vec<&[&str]> = rows.iter().collect();
        sorted.sort_by_key(|&row| (row.first().map(|cell| cell.len()), row));
        sorted.dedup();
        Self::from_rows(self.width(), sorted)
    }

    pub fn width(&self) -> usize {
        self.0.len()
    }

    pub fn count(&self) -> usize {
        self.0.first().map_or(0, |column| cells(column).count())
    }

    pub fn rows(&self) -> KeyRows<'_> {
        let mut columns: Vec<_> = self.0.iter().map(|column| cells(column)).collect();
        let mut all = Vec::new();
        while !columns.is_empty() {
            let before = all.len();
            all.extend(columns.iter_mut().filter_map(Iterator::next));
            if all.len() < before + columns.len() {
                all.truncate(before);
                break;
            }
        }
        KeyRows { width: self.width(), cells: all }
    }

    /// The first few, as a report shows them.
    pub fn spelled(&self, most: usize) -> Vec<String> {
        let spell = |key: &[&str]| key.iter().map(|cell| unquote(cell)).collect::<Vec<_>>().join(",");
        self.rows().iter().take(most).map(spell).collect()
    }

    pub fn literals(&self) -> Vec<Literal> {
        self.0.iter().cloned().map(Literal).collect()
    }
}

impl<'a> KeyRows<'a> {
    pub fn iter(&self) -> std::slice::ChunksExact<'_, &'a str> {
        self.cells.chunks_exact(self.width.max(1))
    }

    /// Empty past the end, and for a rule that has no key.
    pub fn get(&self, index: usize) -> &[&'a str] {
        self.cells.get(index * self.width..(index + 1) * self.width).unwrap_or_default()
    }
}

fn cells(literal: &str) -> impl Iterator<Item = &str> {
    let body = literal.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
    let (mut quoted, mut escaped) = (false, false);
    body.split(move |character| {
        quoted ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        character == ',' && !quoted
    })
    .filter(|cell| !cell.is_empty())
}

/// The value that a cell stands for.
pub fn unquote(cell: &str) -> String {
    let Some(inner) = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else { return cell.to_owned() };
    let mut escaped = false;
    let kept = inner.chars().filter(|&character| {
        escaped = character == '\\' && !escaped;
        !escaped
    });
    kept.collect()
}

pub fn quote(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}

#[test]
fn cells_survive_commas_quotes_and_backslashes() {
    let keys = Keys(vec![r#"{a,"b,\"c\\","",a}"#.into(), "{1,2,3,1}".into()]);
    let rows = keys.rows();
    assert_eq!(unquote(rows.get(1)[0]), r#"b,"c\"#);
    assert_eq!(Keys::distinct(2, rows.iter()).0, [r#"{a,"b,\"c\\",""}"#, "{1,2,3}"]);
}
