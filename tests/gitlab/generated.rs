//! A generated file of links over three databases, against a model of what must remain.

use super::*;

const TABLES: usize = 18;
const ROWS: usize = 30;

#[derive(Clone)]
struct Row {
    /// By link.
    keys: [Option<usize>; 2],
    flagged: bool,
}

struct Table {
    /// Each link's parent and action.
    links: [(usize, &'static str); 2],
    /// By id; `None` once deleted.
    rows: Vec<Option<Row>>,
}

fn generate(random: &mut fastrand::Rng) -> Vec<Table> {
    let actions = [":async_delete", "async_delete", "async_nullify", "update_column_to"];
    let table = |number: usize| Table {
        links: [(); 2].map(|()| (random.usize(..=number / 2), actions[random.usize(..actions.len())])),
        rows: (0..ROWS)
            .map(|_| Some(Row { keys: [(); 2].map(|()| random.bool().then(|| random.usize(..ROWS))), flagged: false }))
            .collect(),
    };
    (0..TABLES).map(table).collect()
}

fn delete(tables: &mut [Table], parent: usize, id: usize) {
    if tables[parent].rows[id].take().is_none() {
        return;
    }
    for (child, link, row) in (0..TABLES).flat_map(|t| (0..2).flat_map(move |l| (0..ROWS).map(move |r| (t, l, r)))) {
        let (target, action) = tables[child].links[link];
        match tables[child].rows[row].as_mut().filter(|row| target == parent && row.keys[link] == Some(id)) {
            Some(row) if action == "async_nullify" => row.keys[link] = None,
            Some(row) if action == "update_column_to" => row.flagged = true,
            Some(_) => delete(tables, child, row),
            None => {}
        }
    }
}

fn cells(table: &Table, separator: &str) -> Vec<String> {
    let text = |(id, row): (usize, &Option<Row>)| {
        let [a, b] = row.as_ref()?.keys.map(|key| key.map_or("null".into(), |key| key.to_string()));
        Some([id.to_string(), a, b, u8::from(row.as_ref()?.flagged).to_string()].join(separator))
    };
    table.rows.iter().enumerate().filter_map(text).collect()
}

#[test]
fn deletes_spread_over_three_databases_exactly_as_the_file_says() {
    let mut tables = generate(&mut fastrand::Rng::with_seed(5));
    // The last database has pgsweep's own triggers.
    let dbs = [(); 3].map(|()| Db::new(&queue(QUEUE, "bigserial")));
    let mut file = "---\n".to_owned();
    for (n, table) in tables.iter().enumerate() {
        let trigger = if n % 3 < 2 { tracked(&format!("t{n}"), QUEUE) } else { String::new() };
        dbs[n % 3].run(&format!(
            "CREATE TABLE t{n} (id bigint PRIMARY KEY, key0 bigint, key1 int, flag int);
             INSERT INTO t{n} VALUES ({}); {trigger}",
            cells(table, ",").join("), (")
        ));
        file += &format!("t{n}:\n");
        for (link, (parent, action)) in table.links.iter().enumerate() {
            file += &format!("  - table: t{parent}\n    column: key{link}\n    on_delete: {action}\n");
            if *action == "update_column_to" {
                file += "    target_column: flag\n    target_value: 1\n";
            }
        }
    }
    let [main, ci, sec] = dbs.each_ref().map(Db::url);
    let cli = Cli::across(
        &[],
        &format!(
            "loose_foreign_keys: links.yml\n\
             databases: {{main: {{url: '{main}', capture: gitlab}}, ci: {{url: '{ci}', capture: gitlab}}, sec: '{sec}'}}"
        ),
    );
    cli.write("links.yml", file);
    cli.ok("install");
    for (n, db) in dbs.iter().enumerate() {
        db.run(&format!("DELETE FROM t{n} WHERE id < 6"));
        (0..6).for_each(|id| delete(&mut tables, n, id));
    }
    cli.drain();
    for (n, table) in tables.iter().enumerate() {
        assert_eq!(dbs[n % 3].rows(&format!("SELECT * FROM t{n} ORDER BY id")), cells(table, ":"), "t{n}");
    }
    for (n, db) in dbs.iter().enumerate().take(2) {
        let parents: Vec<_> =
            tables.iter().flat_map(|table| table.links).map(|link| format!("'public.t{}'", link.0)).collect();
        let linked = format!("{QUEUE} WHERE fully_qualified_table_name IN ({})", parents.join(", "));
        assert_eq!(db.text(&format!("SELECT DISTINCT status FROM {linked}")), "2", "database {n}");
    }
    cli.ok("orphans");
    cli.assert_idle();
}
