//! Times that are stored as numbers or in uuids.

use super::*;

/// The time of job `n`, which is `n` days old less half a day.
const SECONDS: &str = "extract(epoch FROM now() - n * interval '1 day' + interval '12 h')";

fn uuid(seconds: &str, version: u8) -> String {
    format!("(lpad(to_hex((({seconds}) * 1000)::int8), 12, '0') || '{version}0008000000000000000')::uuid")
}

fn jobs(kind: &str, value: &str) -> Db {
    Db::new(&format!(
        "CREATE TABLE jobs (id int PRIMARY KEY, at {kind}); INSERT INTO jobs SELECT n, {value} FROM generate_series(1, 10) n"
    ))
}

fn age(stored_as: &str) -> String {
    format!("older_than: {{column: at, age: 5d, stored_as: {stored_as}}}")
}

#[test]
fn each_form_takes_the_old_rows() {
    let forms = [
        ("int", SECONDS.to_owned(), "epoch_seconds"),
        ("float8", SECONDS.to_owned(), "epoch_seconds"),
        ("bigint", format!("{SECONDS} * 1e3"), "epoch_ms"),
        ("numeric", format!("{SECONDS} * 1e6"), "epoch_us"),
        ("uuid", uuid(SECONDS, 7), "uuidv7"),
    ];
    for (kind, value, stored_as) in forms {
        let db = jobs(kind, &value);
        purge(&db, &format!("table: jobs, {}", age(stored_as)));
        assert_eq!(db.ids("jobs"), "1 2 3 4 5", "{kind} as {stored_as}");
    }
}

#[test]
fn the_index_is_used() {
    let db = jobs("int", SECONDS);
    db.run("INSERT INTO jobs SELECT n, extract(epoch FROM now()) FROM generate_series(11, 5000) n; CREATE INDEX jobs_by_time ON jobs (at); ANALYZE");
    installed(&db, &format!("table: jobs, {}", age("epoch_seconds"))).ok("explain it").says(&["jobs_by_time"]);
}

#[test]
fn expired_partitions_are_dropped_unless_a_uuid_holds_no_time() {
    let days_ago = |days: i32| format!("extract(epoch FROM now() - interval '{days} d')");
    let number = |days, _| format!("({} * 1000)::int8", days_ago(days));
    let in_uuid = |days, version| uuid(&days_ago(days), version);
    let forms: [(_, _, &dyn Fn(i32, u8) -> String, _); 2] =
        [("bigint", "epoch_ms", &number, "4 / recent"), ("uuid", "uuidv7", &in_uuid, "2 4 / old recent")];
    for (kind, stored_as, at, left) in forms {
        let db = Db::new(&format!(
            "CREATE TABLE jobs (id int, at {kind}) PARTITION BY RANGE (at);
             CREATE TABLE oldest PARTITION OF jobs FOR VALUES FROM (MINVALUE) TO ({0});
             CREATE TABLE old PARTITION OF jobs FOR VALUES FROM ({0}) TO ({1});
             CREATE TABLE recent PARTITION OF jobs FOR VALUES FROM ({1}) TO (MAXVALUE);
             INSERT INTO jobs VALUES (1, {2}), (2, {3}), (3, {4}), (4, {5})",
            at(20, 7),
            at(10, 7),
            at(30, 7),
            at(15, 4),
            at(14, 7),
            at(1, 7)
        ));
        purge(&db, &format!("table: jobs, drop_partitions: true, {}", age(stored_as)));
        let partitions = db.text("SELECT inhrelid::regclass::text FROM pg_inherits ORDER BY 1");
        assert_eq!(format!("{} / {partitions}", db.ids("jobs")), left);
    }
}

#[test]
fn a_unit_that_does_not_fit_the_values_is_refused() {
    let db = jobs("bigint", &format!("{SECONDS} * 1e3"));
    let with = |stored_as| check(&db, &format!("table: jobs, {}", age(stored_as)));
    with("epoch_us").exits(2).says(&["1970", "stored_as: epoch_ms"]);
    with("epoch_seconds").exits(2).says(&["far future", "stored_as: epoch_ms"]);
    with("uuidv7").exits(2).says(&["needs a uuid column"]);
    with("epoch_millis").exits(2).says(&["not one of"]);
    check(&db, "table: jobs, older_than: {column: at, age: 5d}").exits(2).says(&["add `stored_as: epoch_ms`"]);
    db.run("UPDATE jobs SET at = 1 WHERE id = 2");
    with("epoch_ms").exits(0).says(&["such as 1", "where: at >"]);
}

#[test]
fn a_column_of_the_wrong_kind_is_refused() {
    let with = |db: Db, stored_as| check(&db, &format!("table: jobs, {}", age(stored_as))).exits(2);
    with(jobs("timestamptz", "now()"), "epoch_ms").says(&["needs no `stored_as`"]);
    with(jobs("text", "'1'"), "epoch_ms").says(&["needs an integer"]);
    with(jobs("uuid", "gen_random_uuid()"), "uuidv7").says(&["hold no time"]);
    with(jobs("int", "n"), "epoch_seconds").says(&["1970", "right column"]);
}

#[test]
fn a_time_that_stands_for_not_yet_is_never_old() {
    let times = "'epoch', '1970-01-01 09:00', '1969-12-31 11:00', '0001-01-01', '0001-12-31 BC', '-infinity'";
    let uuids = format!("{}, {}, {}", uuid("0", 0), uuid("0", 7), uuid("1e9", 7).replace("0008", "0000"));
    let forms = [
        ("timestamptz", "", times, ["'1960-01-01'", "'2020-01-01'", "'2021-01-01'"].map(String::from)),
        ("timestamp", "", times, ["'1970-01-03'", "'2020-01-01'", "'2021-01-01'"].map(String::from)),
        ("date", "", times, ["'1970-01-02'", "'2020-01-01'", "'2021-01-01'"].map(String::from)),
        ("int", ", stored_as: epoch_seconds", "0, -1", ["1e9", "1.1e9", "1.2e9"].map(String::from)),
        ("uuid", ", stored_as: uuidv7", &uuids, ["1e9", "1.1e9", "1.2e9"].map(|seconds| uuid(seconds, 7))),
    ];
    for (kind, stored_as, not_yet, [old, middle, end]) in forms {
        let db = Db::new(&format!(
            "CREATE TABLE jobs (id int, at {kind}) PARTITION BY RANGE (at);
             CREATE TABLE first PARTITION OF jobs FOR VALUES FROM (MINVALUE) TO ({middle});
             CREATE TABLE second PARTITION OF jobs FOR VALUES FROM ({middle}) TO ({end});
             INSERT INTO jobs SELECT 1, unnest(ARRAY[{not_yet}]::{kind}[]);
             INSERT INTO jobs VALUES (2, {old}), (3, {middle})"
        ));
        let waiting = db.ids("jobs WHERE id = 1");
        let keys = format!("table: jobs, drop_partitions: true, older_than: {{column: at, age: 5d{stored_as}}}");
        installed(&db, &keys).ok("purge it");
        assert_eq!(db.ids("jobs"), waiting, "{kind}");
        assert_eq!(db.text("SELECT inhrelid::regclass::text FROM pg_inherits"), "first", "{kind}");
    }
}

#[test]
fn uuids_that_only_look_like_version_7_are_refused() {
    let with = |value: &str| {
        let db = jobs("uuid", &uuid(SECONDS, 7));
        db.run(&format!("INSERT INTO jobs SELECT n, {value} FROM generate_series(11, 40) n"));
        check(&db, &format!("table: jobs, {}", age("uuidv7")))
    };
    with("md5(n::text)::uuid").exits(2).says(&["hashes"]);
    with(&uuid(&format!("{SECONDS} * 4.096"), 7)).exits(2).says(&["draft layout"]);
    with("gen_random_uuid()").exits(0).says(&["their rows stay"]);
}

#[test]
fn a_running_worker_takes_the_sample_at_each_run() {
    let db = Db::new("CREATE TABLE jobs (id int, at bigint)");
    let cli = installed(&db, &format!("table: jobs, {}, every: 1s", age("epoch_ms")));
    let worker = cli.spawn("run");
    db.wait_for("(SELECT jobs_done > 2 FROM pgsweep.rules)");
    db.run("INSERT INTO jobs SELECT n, n FROM generate_series(1, 10) n");
    crate::support::wait_until("the rule stops", || worker.log().contains("around 1970") || db.count("jobs") == 0);
    assert_eq!(db.count("jobs"), 10);
}

#[test]
fn a_few_times_in_a_larger_unit_are_not_old() {
    let db = jobs("bigint", &format!("{SECONDS} * CASE n WHEN 1 THEN 1 WHEN 2 THEN 1e3 ELSE 1e6 END"));
    purge(&db, &format!("table: jobs, {}", age("epoch_us"))).ok("check").says(&["larger unit"]);
    assert_eq!(db.ids("jobs"), "1 2 3 4 5");
}
