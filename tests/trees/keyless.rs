//! Columns that hold doomed keys with no foreign key on them.

use serde_json::Value;

use super::{census, delete, largest_transaction, start, tenants};
use crate::support::{Cli, Db, GATE, Gate};

const UUID_TENANTS: &str = r#"CREATE TABLE "Tenant" (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), name text);
    INSERT INTO "Tenant" (name) VALUES ('a'), ('b');"#;

fn scene(schema: &str) -> (Db, Cli) {
    let db = Db::new(schema);
    let cli = Cli::new(&db, "");
    (db, cli)
}

/// Each as `kind:name`, with `:rows` if they were counted.
pub fn gaps(report: &Value) -> String {
    let gap = |gap: &Value| {
        let rows = gap["rows"].as_i64().map(|rows| format!(":{rows}")).unwrap_or_default();
        format!("{}:{}{rows}", gap["kind"].as_str().unwrap(), gap["name"].as_str().unwrap())
    };
    report["not_covered"].as_array().unwrap().iter().map(gap).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn foreseen(cli: &Cli, table: &str, condition: &str) -> String {
    gaps(&delete(cli, table, condition, "--dry-run --json").exits(0).json())
}

#[test]
fn an_integer_column_needs_a_matching_name() {
    let (db, cli) = tenants(
        r#"CREATE TABLE a ("tenantId" int, quantity int, tenant_count int, seats_per_tenant int);
           CREATE TABLE b ("TenantID" bigint); CREATE TABLE c (app_tenant int); CREATE TABLE d (tenant_id text);
           CREATE TABLE e (issue_id int); CREATE TABLE other (quantity int, issue int);
           INSERT INTO a VALUES (1, 2, 2, 2), (2, 1, 1, 1); INSERT INTO b VALUES (1), (2); INSERT INTO c VALUES (1), (2);
           INSERT INTO d VALUES ('1'), ('2'), ('x'); INSERT INTO e VALUES (0), (11), (12); INSERT INTO other VALUES (1, 1)"#,
        "",
    );
    let expected = "survivors:a.tenantId:1 survivors:b.TenantID:1 survivors:c.app_tenant:1 \
                    survivors:d.tenant_id:1 survivors:e.issue_id:2";
    assert_eq!(foreseen(&cli, "tenants", "closed"), expected);
    let receipt = delete(&cli, "tenants", "closed", "--also all --strict --yes --json").exits(0).json();
    assert_eq!((gaps(&receipt), &receipt["nothing_left"]), (String::new(), &Value::Bool(true)));
    assert_eq!(["a", "b", "c", "d", "e", "other"].map(|table| db.count(table)), [1, 1, 1, 2, 1, 1]);
    assert_eq!((db.count(r#"a WHERE "tenantId" = 2"#), db.count("e WHERE issue_id = 12")), (1, 1));
}

#[test]
fn a_uuid_is_found_by_its_value() {
    let (db, cli) = scene(&format!(
        r#"{UUID_TENANTS} CREATE TABLE events AS SELECT id AS owner, gen_random_uuid() AS trace FROM "Tenant";
           CREATE TABLE audit AS SELECT id::text AS subject, name FROM "Tenant""#
    ));
    let expected = "survivors:audit.subject:1 survivors:events.owner:1";
    delete(&cli, "Tenant", "name = 'a'", "--strict --yes").exits(3).says(&["audit.subject", "--also events.owner"]);
    delete(&cli, "Tenant", "name = 'a'", "--strict --dry-run").exits(3);
    let receipt = delete(&cli, "Tenant", "name = 'a'", "--yes --json").exits(0).json();
    assert_eq!((gaps(&receipt), &receipt["nothing_left"]), (expected.into(), &Value::Bool(false)));
    let flags = "--also events.owner --ignore audit.subject --strict --yes --json";
    let receipt = delete(&cli, "Tenant", "name = 'b'", flags).exits(0).json();
    assert_eq!((gaps(&receipt), &receipt["nothing_left"]), ("ignored:audit.subject".into(), &Value::Bool(true)));
    assert_eq!([r#""Tenant""#, "events", "audit"].map(|table| db.count(table)), [0, 1, 2]);
}

#[test]
fn a_text_key_is_found_by_its_value_only_if_it_is_random() {
    for (key, expected) in [("'c' || md5(n::text)", "survivors:events.owner:1"), ("'team' || n", "")] {
        let (_db, cli) = scene(&format!(
            "CREATE TABLE teams (id text PRIMARY KEY, n int); INSERT INTO teams SELECT {key}, n FROM generate_series(1, 5) n;
             CREATE TABLE events AS SELECT id AS owner FROM teams"
        ));
        assert_eq!(foreseen(&cli, "teams", "n = 1"), expected);
    }
}

#[test]
fn a_key_that_the_root_has_from_another_table_is_not_searched_for() {
    let (db, cli) = scene(
        "CREATE TABLE users (id uuid PRIMARY KEY); INSERT INTO users VALUES (gen_random_uuid());
         CREATE TABLE profiles (id uuid PRIMARY KEY REFERENCES users); INSERT INTO profiles TABLE users;
         CREATE TABLE teams (id int PRIMARY KEY, owner_id uuid UNIQUE, public_id uuid UNIQUE DEFAULT gen_random_uuid());
         INSERT INTO teams SELECT 1, id FROM users; CREATE TABLE events AS SELECT public_id AS subject FROM teams",
    );
    for table in ["profiles", "teams"] {
        delete(&cli, table, "true", "--also all --strict --yes").exits(0);
    }
    assert_eq!(["users", "profiles", "teams", "events"].map(|table| db.count(table)), [1, 0, 0, 0]);
}

#[test]
fn a_root_with_a_composite_key_is_searched_for_by_its_uuid_or_said_not_to_be() {
    let (_db, cli) = scene(
        "CREATE TABLE runs (id uuid, day int, PRIMARY KEY (id, day)); INSERT INTO runs VALUES (gen_random_uuid(), 1);
         CREATE TABLE events AS SELECT id AS owner FROM runs;
         CREATE TABLE seats (id int, day int, PRIMARY KEY (id, day)); INSERT INTO seats VALUES (1, 1)",
    );
    assert_eq!(foreseen(&cli, "runs", "true"), "survivors:events.owner:1");
    delete(&cli, "seats", "true", "--yes").exits(0).says(&["seats has no key of one column"]);
}

#[test]
fn a_polymorphic_uuid_is_searched_for_the_parents_that_have_no_link() {
    let (_db, cli) = scene(&format!(
        r#"{UUID_TENANTS} CREATE TABLE docs (id uuid PRIMARY KEY); INSERT INTO docs VALUES (gen_random_uuid());
           CREATE TABLE tags AS SELECT id AS subject, 'tenant' AS kind FROM "Tenant" UNION SELECT id, 'doc' FROM docs"#
    ));
    cli.configure(
        "loose_foreign_keys:
           tags: [{table: docs, column: subject, on_delete: async_delete, conditions: [{column: kind, value: doc}]}]",
    );
    cli.ok("install");
    assert_eq!(foreseen(&cli, "Tenant", "name = 'a'"), "survivors:tags.subject:1");
    assert_eq!(foreseen(&cli, "docs", "true"), "");
}

#[test]
fn rows_that_another_edge_takes_are_no_survivors() {
    let (_db, cli) = tenants(
        "CREATE TABLE logs (tenant_id int, issue_id int REFERENCES issues ON DELETE CASCADE);
         INSERT INTO logs VALUES (1, 0), (1, 1), (1, NULL), (2, 20)",
        "",
    );
    assert_eq!(foreseen(&cli, "tenants", "closed"), "survivors:logs.tenant_id:1");
}

#[test]
fn a_column_belongs_to_the_table_that_its_name_fits_best() {
    let (db, cli) = scene(
        "CREATE TABLE shop_account (id int PRIMARY KEY); CREATE TABLE blog_account (id int PRIMARY KEY);
         CREATE TABLE shop_cart (account_id int); CREATE TABLE blog_post (account_id int);
         CREATE TABLE stats (account_id int, blog_account_id int); INSERT INTO stats VALUES (1, 1);
         INSERT INTO shop_account VALUES (1); INSERT INTO shop_cart VALUES (1); INSERT INTO blog_post VALUES (1)",
    );
    delete(&cli, "shop_account", "true", "--also blog_post.account_id").exits(2).says(&["named after blog_account"]);
    delete(&cli, "shop_account", "true", "--also all --yes").exits(0).says(&["or of blog_account", "incomplete"]);
    assert_eq!(["shop_cart", "blog_post", "stats"].map(|table| db.count(table)), [0, 1, 1]);
}

#[test]
fn all_goes_on_below_the_columns_that_it_follows_in_bounded_batches_and_can_be_undone() {
    let (db, cli) = tenants(
        "CREATE TABLE jobs (id int PRIMARY KEY, tenant_id int); CREATE TABLE outputs (job_id text, id int) PARTITION BY HASH (id);
         CREATE TABLE outputs0 PARTITION OF outputs FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE outputs1 PARTITION OF outputs FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE TABLE steps (job_id int REFERENCES jobs, id int);
         INSERT INTO jobs SELECT n, n % 2 + 1 FROM generate_series(1, 40) n; INSERT INTO steps SELECT id FROM jobs;
         INSERT INTO outputs SELECT id, n FROM jobs, generate_series(1, 5) n",
        "",
    );
    let counts = || ["jobs", "outputs", "steps", "jobs WHERE tenant_id = 2"].map(|table| db.count(table));
    delete(&cli, "tenants", "closed", "--also all --yes").exits(3).says(&["--follow steps.job_id"]);
    ["tenants", "jobs", "outputs", "steps"].into_iter().for_each(|table| db.audit(table));
    let flags = "--also all --follow all --batch-size 10 --undo 1h --yes --json";
    let receipt = delete(&cli, "tenants", "closed", flags).exits(0).json();
    assert_eq!(counts(), [20, 100, 20, 20]);
    assert!(largest_transaction(&db) <= 10);
    cli.ok(&format!("restore --run {} --yes", receipt["id"].as_str().unwrap()));
    assert_eq!((counts(), census(&db)), ([40, 200, 40, 20], [2, 6, 24, 120]));
}

#[test]
fn keys_that_a_column_cannot_hold_are_passed_over() {
    let (db, cli) = scene(
        "CREATE TABLE teams (id text PRIMARY KEY); CREATE TABLE seats (team_id int);
         INSERT INTO teams VALUES ('x'), ('007'), ('1'), ('2'), ('7'); INSERT INTO seats VALUES (1), (1), (1), (2), (7)",
    );
    delete(&cli, "teams", "id <> '7'", "--also seats.team_id --batch-size 2 --yes").exits(0);
    assert_eq!(
        (db.rows("SELECT id FROM teams"), db.count("seats WHERE team_id = 7"), db.count("seats")),
        (vec!["7".into()], 1, 1)
    );
}

#[test]
fn what_cannot_be_searched_is_named() {
    let (db, cli) = scene(&format!(
        r#"{UUID_TENANTS} CREATE TABLE events AS SELECT id AS owner FROM "Tenant"; CREATE TABLE plans (tenant_ids uuid[]);
           CREATE MATERIALIZED VIEW totals AS SELECT id AS tenant_id FROM "Tenant""#
    ));
    db.admin().run("UPDATE pg_class SET relpages = 100000 WHERE relname = 'events'");
    let expected = "unsearched:events.owner unsearched:plans.tenant_ids unsearched:totals.tenant_id";
    assert_eq!(foreseen(&cli, "Tenant", "name = 'a'"), expected);
    delete(&cli, "Tenant", "name = 'a'", "--also all --strict --yes").exits(3).says(&["array", "materialized view"]);
    delete(&cli, "Tenant", "name = 'a'", "--also all --strict --ignore plans.* --ignore totals.tenant_id --yes")
        .exits(0);
    assert_eq!(db.count("events"), 1);
    assert_eq!(delete(&cli, "Tenant", "name = 'b'", "--yes --json").exits(0).json()["nothing_left"], false);
}

#[test]
fn a_key_that_is_written_during_the_delete_is_found_after_it() {
    for (flags, code) in [("", 0), ("--strict", 3), ("--also trail.tenant_id", 3)] {
        let (db, cli) = tenants("CREATE TABLE trail (tenant_id int)", "");
        db.before_delete("tenants", "INSERT INTO trail VALUES (OLD.id)");
        let receipt = delete(&cli, "tenants", "closed", &format!("--yes --json {flags}")).exits(code).json();
        assert_eq!(
            (gaps(&receipt), &receipt["nothing_left"]),
            ("survivors:trail.tenant_id:1".into(), &Value::Bool(false))
        );
    }
}

#[test]
fn a_resumed_delete_remembers_the_survivors_of_rows_that_are_gone() {
    let (db, cli) = tenants(
        &format!(
            "{GATE} CREATE TABLE logs (tenant_id int); INSERT INTO logs VALUES (1), (2);
             CREATE TABLE pipelines (project_id int); INSERT INTO pipelines VALUES (0)"
        ),
        "loose_foreign_keys: {pipelines: [{table: projects, column: project_id, on_delete: async_delete}]}",
    );
    cli.ok("install");
    db.before_delete("pipelines", "PERFORM pass_gate()");
    let gate = Gate::close(&db);
    let first = start(&cli, "tenants", "closed", "--yes");
    gate.wait_for_statement();
    first.signal(nix::sys::signal::Signal::SIGKILL);
    first.finish();
    gate.open();
    let receipt = delete(&cli, "tenants", "closed", "--yes --strict --json").exits(3).json();
    assert_eq!((gaps(&receipt), &receipt["matched"]), ("survivors:logs.tenant_id:1".into(), &Value::Bool(true)));
    assert_eq!(db.count("pipelines"), 0);
}

#[test]
fn a_column_in_another_database_needs_a_link() {
    let (main, _) = tenants("", "");
    let ci = Db::new("CREATE TABLE builds (tenant_id int); INSERT INTO builds VALUES (1), (2)");
    let cli = Cli::across(&[("main", &main), ("ci", &ci)], "");
    delete(&cli, "tenants", "closed", "--also builds.tenant_id").exits(2).says(&["another database", "add a link"]);
    let receipt = delete(&cli, "tenants", "closed", "--also all --yes --json").exits(0).json();
    assert_eq!((gaps(&receipt), ci.count("builds")), ("survivors:builds.tenant_id:1".into(), 2));
    ci.allow_connections(false);
    assert_eq!(foreseen(&cli, "tenants", "id = 2"), "unsearched:ci");
}

#[test]
fn each_wrong_name_has_its_error() {
    let (db, cli) = tenants("CREATE TABLE logs (tenant_id int, at timestamptz, tenant_ids int[])", "");
    for (flags, words) in [
        ("--also logs.tenantid", "did you mean `logs.tenant_id`"),
        ("--ignore log.tenant_id", "did you mean `logs.tenant_id`"),
        ("--ignore all", "give --ignore one as child.column"),
        ("--also projects.tenant_id", "has a foreign key"),
        ("--ignore projects.tenant_id", "has a foreign key"),
        ("--also logs.tenant_id --ignore logs.*", "both --also and --ignore"),
        ("--also logs.at", "its type, timestamptz"),
        ("--also logs.tenant_ids", "it is an array"),
        ("--follow logs.tenant_id", "to --also"),
    ] {
        delete(&cli, "tenants", "closed", &format!("--yes {flags}")).exits(2).says(&[words]);
    }
    assert_eq!(census(&db), [2, 6, 24, 120]);
}

#[test]
fn run_finishes_an_also_after_a_dump() {
    let (db, cli) = tenants("CREATE TABLE logs AS SELECT id AS tenant_id FROM tenants", "track: [tenants]");
    cli.ok("install");
    cli.configure("track: [tenants]\nthrottle: {query: SELECT true}");
    let command = cli.spawn("delete tenants --where closed --also logs.tenant_id --yes");
    db.wait_for("EXISTS (SELECT FROM pgsweep.jobs)");
    drop(command);
    let copy = Db::new("");
    copy.session().run(&crate::upgrades::fixture::pg_dump(&db, &[]));
    Cli::new(&copy, "track: [tenants]").drain();
    assert_eq!([db.text("TABLE logs"), copy.text("TABLE logs"), copy.ids("tenants")], ["1 2", "2", "2"]);
}

#[test]
fn also_is_refused_for_rows_that_a_trigger_above_them_would_see() {
    let logs = "CREATE TABLE logs (id int PRIMARY KEY, project_id int); INSERT INTO logs VALUES (1, 0), (2, 5);
        CREATE TABLE lines (log int REFERENCES logs ON DELETE CASCADE); CREATE TABLE queue (id int)";
    for (table, body) in [
        ("projects", "UPDATE logs SET project_id = 5 WHERE project_id = OLD.id"),
        ("tenants", "INSERT INTO queue SELECT id FROM logs"),
        ("projects", "INSERT INTO queue TABLE lines"),
    ] {
        let (db, cli) = tenants(logs, "");
        db.before_delete(table, body);
        let refusal = delete(&cli, "tenants", "closed", "--yes --also logs.project_id").exits(2);
        refusal.says(&[&format!("trigger hook on {table}"), "--ignore logs.project_id"]);
        assert_eq!((db.count("tenants"), db.count("logs")), (2, 2), "{body}");
        delete(&cli, "tenants", "closed", "--yes --ignore logs.project_id").exits(0);
    }
    let (db, cli) = tenants(logs, "");
    db.before_delete("projects", "INSERT INTO queue VALUES (OLD.id)");
    db.before_delete("notes", "PERFORM FROM logs");
    delete(&cli, "tenants", "closed", "--yes --also logs.project_id").exits(0);
    assert_eq!(db.ids("logs"), "2");
}

#[test]
fn also_is_refused_if_a_row_that_stays_has_the_key_of_one_that_goes() {
    let (db, cli) = scene(
        "CREATE TABLE users (id int PRIMARY KEY, old bool); CREATE TABLE past () INHERITS (users);
         INSERT INTO users VALUES (2, false); INSERT INTO past VALUES (2, true); CREATE TABLE posts AS SELECT 2 AS user_id",
    );
    delete(&cli, "users", "old", "--yes --also posts.user_id").exits(3).says(&["the key 2"]);
    assert_eq!([db.count("users"), db.count("posts")], [2, 1]);
    delete(&cli, "users", "id = 2", "--yes --also posts.user_id").exits(0);
    assert_eq!([db.count("users"), db.count("posts")], [0, 0]);
}

#[test]
fn rows_that_a_real_key_covers_are_left_to_it() {
    const TO_USERS: &str = "REFERENCES users ON DELETE SET NULL";
    for bills in [
        "CREATE TABLE bills (id int, user_id int, org int, FOREIGN KEY (org, user_id) REFERENCES users (org, id) ON DELETE SET NULL);
         INSERT INTO bills VALUES (1, 1, 1), (2, 1, NULL)".to_owned(),
        "CREATE TABLE guests (org int, id int, PRIMARY KEY (org, id)); INSERT INTO guests VALUES (9, 1);
         CREATE TABLE bills (id int, user_id int, org int, FOREIGN KEY (org, user_id) REFERENCES guests);
         INSERT INTO bills VALUES (1, 1, 9), (2, 1, NULL)".to_owned(),
        format!("CREATE TABLE bills (id int, user_id int) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF bills DEFAULT;
         CREATE TABLE first PARTITION OF bills (FOREIGN KEY (user_id) {TO_USERS}) FOR VALUES IN (1); INSERT INTO bills VALUES (1, 1), (2, 1)"),
        format!("CREATE TABLE bills (id int, user_id int {TO_USERS}); CREATE TABLE past () INHERITS (bills);
         INSERT INTO bills VALUES (1, 1); INSERT INTO past VALUES (2, 1)"),
    ] {
        let users = "CREATE TABLE users (id int PRIMARY KEY, org int, UNIQUE (org, id)); INSERT INTO users VALUES (1, 1)";
        let (db, cli) = scene(&format!("{users}; {bills}"));
        assert_eq!(foreseen(&cli, "users", "true"), "survivors:bills.user_id:1", "{bills}");
        delete(&cli, "users", "true", "--also all --strict --yes").exits(0);
        assert_eq!(db.ids("bills"), "1", "{bills}");
    }
}

#[test]
fn a_column_whose_table_has_a_namesake_is_reported_as_also_takes_it() {
    let (db, cli) = tenants(
        "CREATE TABLE logs (tenant_id int); INSERT INTO logs VALUES (1), (2);
         CREATE SCHEMA app; CREATE TABLE app.logs AS TABLE logs",
        "",
    );
    db.run(&format!("ALTER DATABASE {} SET search_path = app, public", db.name()));
    let expected = "survivors:app.logs.tenant_id:1 survivors:public.logs.tenant_id:1";
    assert_eq!(foreseen(&cli, "tenants", "closed"), expected);
    delete(&cli, "tenants", "closed", "--also public.logs.tenant_id --yes").exits(0);
    assert_eq!([db.count("app.logs"), db.count("public.logs")], [2, 1]);
}

#[test]
fn the_rows_of_a_root_that_stays_are_not_called_survivors() {
    let (db, cli) = tenants("CREATE TABLE logs AS SELECT 1 AS tenant_id", "");
    db.before_delete("tenants", "IF OLD.id = 1 THEN RAISE 'not this one'; END IF");
    let receipt = delete(&cli, "tenants", "true", "--yes --json").exits(3).json();
    assert_eq!((gaps(&receipt), db.ids("tenants")), ("unsearched:logs.tenant_id".into(), "1".into()));
}

#[test]
fn also_is_refused_if_its_column_takes_another_row_s_key_for_the_same() {
    let caseless = "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";
    for (setup, kind) in [("CREATE EXTENSION citext", "citext"), (caseless, "text COLLATE caseless")] {
        let (db, cli) = scene(&format!(
            "{setup}; CREATE TABLE links (id text PRIMARY KEY); INSERT INTO links VALUES ('ab'), ('AB'), ('cd');
             CREATE TABLE clicks (link_id {kind}); INSERT INTO clicks TABLE links"
        ));
        delete(&cli, "links", "id = 'ab'", "--yes --also clicks.link_id").exits(3).says(&["several rows"]);
        delete(&cli, "links", "id = 'cd'", "--yes --also clicks.link_id").exits(0);
        assert_eq!([db.count("links"), db.count("clicks")], [2, 2]);
    }
}
