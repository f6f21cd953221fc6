//! A sick database or a slow statement holds up no other work. The obstacle stays while that work is done.

use std::ops::RangeInclusive;

use crate::support::*;

const OWNERS: &str = "CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners SELECT generate_series(1, 200);";
const PETS: &str = "CREATE TABLE pets AS SELECT generate_series(1, 200) AS owner_id;";
const CARS: &str = "CREATE TABLE cars AS SELECT generate_series(1, 200) AS owner_id;";
const PET_LINK: &str = "  pets: [{table: owners, column: owner_id, on_delete: async_delete}]\n";
/// What pgsweep logs when it gives up on a reply. Work that resumes only then has been held up.
const GAVE_UP: &str = "stopped answering";

/// A connection that is never answered then hangs for longer than any test.
fn run_patiently(cli: &Cli) -> Process {
    Process::start(cli.command(["run"]).env("PGCONNECT_TIMEOUT", "600"))
}

/// One at a time, so that each owner is a sweep of its own.
#[track_caller]
fn sweep_pets(main: &Db, pets: &Db, owners: RangeInclusive<i32>) {
    for owner in owners {
        main.run(&format!("DELETE FROM owners WHERE id = {owner}"));
        pets.wait_until_empty(&format!("pets WHERE owner_id = {owner}"));
    }
}

/// Owners in `main` have pets in `well` and cars in `sick`.
struct Fleet {
    process: Process,
    _cli: Cli,
    main: Db,
    well: Db,
    sick: Db,
}

impl Fleet {
    /// Returns once owner 1 is swept in both.
    fn start(sick_cluster: &Cluster) -> Self {
        let (main, well, sick) = (Db::new(OWNERS), Db::new(PETS), sick_cluster.database(&format!("{CARS} {GATE}")));
        let config = format!(
            "crawl: {{every: 10ms}}\ndelete: {{every: 10ms}}\nloose_foreign_keys:\n{PET_LINK}{}",
            PET_LINK.replace("pets", "cars")
        );
        let cli = Cli::across(&[("main", &main), ("sick", &sick), ("well", &well)], &config);
        cli.ok("install");
        let fleet = Self { process: run_patiently(&cli), _cli: cli, main, well, sick };
        fleet.sweep(1..=1);
        fleet.wait_until_caught_up(1);
        fleet
    }

    #[track_caller]
    fn sweep(&self, owners: RangeInclusive<i32>) {
        sweep_pets(&self.main, &self.well, owners);
    }

    #[track_caller]
    fn wait_until_caught_up(&self, last_owner: i64) {
        self.sick.wait_until_empty(&format!("cars WHERE owner_id <= {last_owner}"));
        assert_eq!(self.sick.count("cars"), 200 - last_owner);
    }

    fn before_a_job_is_stored(&self, body: &str) {
        self.sick.run(&format!(
            "CREATE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
             CREATE TRIGGER hook BEFORE INSERT ON pgsweep.jobs FOR EACH ROW EXECUTE FUNCTION hook()"
        ));
    }
}

#[test]
fn a_child_database_that_refuses_writes_holds_up_no_other() {
    let fleet = Fleet::start(&Cluster::shared());
    fleet.sick.run("REVOKE INSERT ON ALL TABLES IN SCHEMA pgsweep FROM owner");
    fleet.sweep(2..=120);
    fleet.sick.run("GRANT INSERT ON ALL TABLES IN SCHEMA pgsweep TO owner");
    fleet.wait_until_caught_up(120);
}

#[test]
fn a_child_database_whose_tables_are_locked_holds_up_no_other() {
    let fleet = Fleet::start(&Cluster::shared());
    let holder = fleet.sick.begin("LOCK pgsweep.jobs IN SHARE MODE");
    let mut owner = 1;
    wait_until("forty sweeps have passed the locked database by", || {
        owner += 1;
        fleet.sweep(owner..=owner);
        owner == 40
    });
    holder.commit();
    fleet.wait_until_caught_up(40);
}

#[test]
fn a_hand_off_that_hangs_holds_up_no_other() {
    let fleet = Fleet::start(&Cluster::shared());
    let past_any_timeout =
        "LOOP BEGIN EXIT WHEN public.pass_gate(); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP";
    fleet.before_a_job_is_stored(past_any_timeout);
    let gate = Gate::close(&fleet.sick);
    fleet.main.run("DELETE FROM owners WHERE id = 2");
    let hand_off = gate.wait_for_statement();
    fleet.sweep(2..=3);
    assert!(gate.still_holds(&hand_off), "the healthy database waited for the hand-off to time out");
    gate.open();
    fleet.wait_until_caught_up(3);
}

#[test]
fn a_frozen_child_database_holds_up_no_other() {
    let cluster = Cluster::start(&[]);
    let fleet = Fleet::start(&cluster);
    let frozen = Frozen::new(&cluster);
    fleet.sweep(2..=4);
    assert!(!fleet.process.log().contains(GAVE_UP), "{}", fleet.process.log());
    drop(frozen);
    fleet.wait_until_caught_up(4);
}

#[test]
fn a_frozen_parent_database_holds_up_no_other_rule_of_its_children() {
    other_rule_goes_on_while_the_parent_is_frozen(Frozen::new);
}

#[test]
fn a_parent_database_that_hangs_new_connections_holds_up_no_other_rule_of_its_children() {
    other_rule_goes_on_while_the_parent_is_frozen(Frozen::to_new_connections);
}

fn other_rule_goes_on_while_the_parent_is_frozen(freeze: fn(&Cluster) -> Frozen) {
    let cluster = Cluster::start(&[]);
    let children = Db::new(&format!("{CHILDREN} {OWNERS} {PETS} {GATE}"));
    children.before_delete("children", "PERFORM pass_gate()");
    let config = link("on_delete: async_delete, delete_limit: 1") + PET_LINK;
    let family = Family::install(cluster.database(PARENTS), children, &config);
    let gate = Gate::close(&family.child);
    family.parent.run("DELETE FROM parents");
    let process = run_patiently(&family);
    gate.wait_for_statement();

    // There are batches left for every worker, and each must ask the parent first.
    let frozen = freeze(&cluster);
    gate.open();
    sweep_pets(&family.child, &family.child, 1..=3);
    assert!(family.child.count("children") > 0, "{}", process.log());
    drop(frozen);
    family.child.wait_until_empty("children");
}

#[test]
fn a_slow_last_crawl_holds_up_no_other_rule() {
    let parents = format!("{GATE} {GATED_KEY} CREATE TABLE parents (id gated_key PRIMARY KEY); {OWNERS} {PETS}");
    let children = "CREATE TABLE children (parent_id gated_key);
        INSERT INTO parents VALUES ('[1,1]'), ('[2,2]'); INSERT INTO children TABLE parents";
    let purge = "purges: {stray: {table: pets, where: owner_id NOT IN (SELECT id FROM owners), every: 100ms}}";
    for other_rule in [PET_LINK, purge] {
        let family = Family::together(&parents, children, &format!("{LINK}{other_rule}"));
        family.parent.run("DELETE FROM parents WHERE lower(id) = 1");
        family.stage();
        family.ok("run --only delete --until-idle");
        assert_eq!(family.census(), "[2,2]:1");

        let gate = Gate::close(&family.child);
        let _process = family.spawn("run");
        let last_crawl = gate.wait_for_statement();
        sweep_pets(&family.parent, &family.child, 1..=2);
        assert!(gate.still_holds(&last_crawl), "the other rule waited for the crawl to time out");
        gate.open();
        wait_until("the link's job ends", || family.rule(RULE)["state"] == "idle");
    }
}
