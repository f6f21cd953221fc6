//! Servers, the databases on them, and sessions that speak plain SQL.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use pgsweep::cli::throwaway::Server;
use postgres::{Client, NoTls, SimpleQueryMessage};

use super::wait_until;

/// The password in every URL that pgsweep is given. No output may hold it.
pub const PASSWORD: &str = "hunter2-secret";

/// The shared server's template. A copy of its files brings along the cache that a first session would build.
const BLANK: &str = "blank";
const HAND_OVER: &str = "ALTER SCHEMA public OWNER TO owner";

static SHARED: LazyLock<Cluster> = LazyLock::new(|| {
    // Each database that is made or dropped forces a checkpoint, and this server never has to recover.
    let cluster = Cluster::start(&[("max_connections", "400"), ("full_page_writes", "off")]);
    cluster.admin("postgres").run(&format!("CREATE DATABASE {BLANK} TEMPLATE template0"));
    cluster.admin(BLANK).run(HAND_OVER);
    cluster.admin("postgres").run(&format!("ALTER DATABASE {BLANK} ALLOW_CONNECTIONS false"));
    cluster
});
static DATABASES: AtomicUsize = AtomicUsize::new(0);

/// A server with three plain roles: `owner` owns each database, and `app` and `sweeper` start with no grants.
#[derive(Clone)]
pub struct Cluster(Arc<Server>);

impl Cluster {
    pub fn shared() -> Self {
        SHARED.clone()
    }

    /// A private server, for a test that crashes it or needs its own settings.
    pub fn start(settings: &[(&str, &str)]) -> Self {
        // Tests that depend on where rows lie vacuum for themselves.
        let settings = [&[("fsync", "off"), ("autovacuum", "off")], settings].concat();
        let cluster = Self(Arc::new(Server::start(&settings).unwrap()));
        for role in ["owner", "app", "sweeper"] {
            cluster.admin("postgres").run(&format!("CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'"));
        }
        cluster
    }

    pub fn server(&self) -> &Server {
        &self.0
    }

    pub fn database(&self, schema: &str) -> Db {
        self.database_with("", schema)
    }

    /// `options` are those of `CREATE DATABASE`.
    pub fn database_with(&self, options: &str, schema: &str) -> Db {
        let db = self.create_database(&format!("TEMPLATE template0 {options}"));
        db.admin().run(HAND_OVER);
        db.run(schema);
        db
    }

    fn create_database(&self, options: &str) -> Db {
        let name = format!("test_{}", DATABASES.fetch_add(1, Ordering::Relaxed));
        self.admin("postgres").run(&format!("CREATE DATABASE {name} OWNER owner {options}"));
        Db::connect(Arc::new(Home { cluster: self.clone(), name }), "owner")
    }

    pub fn admin(&self, database: &str) -> Session {
        Session::connect(&self.server().url(database))
    }
}

/// Drops the database when its last session goes.
struct Home {
    cluster: Cluster,
    name: String,
}

impl Home {
    fn url(&self, role: &str) -> String {
        self.cluster.server().url(&self.name).replacen("//postgres@", &format!("//{role}:{PASSWORD}@"), 1)
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let url = self.cluster.server().url("postgres");
        // The test may have stopped its server.
        let _ = Client::connect(&url, NoTls)
            .and_then(|mut admin| admin.batch_execute(&format!("DROP DATABASE {} WITH (FORCE)", self.name)));
    }
}

/// A session on one test's database.
pub struct Db {
    session: Session,
    home: Arc<Home>,
    role: String,
}

impl Db {
    /// A new database on the shared server, as its owner.
    pub fn new(schema: &str) -> Self {
        // Before PostgreSQL 15, there is no other strategy.
        static STRATEGY: LazyLock<&str> =
            LazyLock::new(|| match SHARED.admin("postgres").number("SHOW server_version_num") {
                ..150_000 => "",
                _ => "STRATEGY file_copy",
            });
        let db = SHARED.create_database(&format!("TEMPLATE {BLANK} {}", *STRATEGY));
        db.run(schema);
        db
    }

    fn connect(home: Arc<Home>, role: &str) -> Self {
        Self { session: Session::connect(&home.url(role)), home, role: role.to_owned() }
    }

    pub fn name(&self) -> &str {
        &self.home.name
    }

    pub fn url(&self) -> String {
        self.home.url(&self.role)
    }

    pub fn session(&self) -> Self {
        self.as_role(&self.role)
    }

    pub fn as_role(&self, role: &str) -> Self {
        Self::connect(Arc::clone(&self.home), role)
    }

    /// A superuser's session.
    pub fn admin(&self) -> Session {
        self.home.cluster.admin(self.name())
    }

    /// Another session, left inside a transaction that has run `sql`.
    #[track_caller]
    pub fn begin(&self, sql: &str) -> Self {
        let session = self.session();
        session.run(&format!("BEGIN; {sql}"));
        session
    }

    /// Turning it off also ends every session, this one included.
    pub fn allow_connections(&self, allow: bool) {
        let (admin, name) = (self.home.cluster.admin("postgres"), self.name());
        admin.run(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS {allow}"));
        if !allow {
            admin
                .run(&format!("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"));
        }
    }

    /// Waits for a session of this database to match a condition on `pg_stat_activity`.
    #[track_caller]
    pub fn wait_for_session(&self, condition: &str) {
        self.wait_for(&format!(
            "EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND {condition})"
        ));
    }
}

impl std::ops::Deref for Db {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

pub struct Session(Mutex<Client>);

impl Session {
    pub fn connect(url: &str) -> Self {
        Self(Mutex::new(Client::connect(url, NoTls).unwrap()))
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.rows(sql);
    }

    pub fn commit(&self) {
        self.run("COMMIT");
    }

    /// Each row as text, with `:` between its columns.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        let reply = self.0.lock().simple_query(sql);
        let messages = match reply {
            Ok(messages) => messages,
            Err(error) => panic!("{sql}\nfailed: {error:?}"),
        };
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        rows.map(|row| (0..row.len()).map(|i| row.get(i).unwrap_or("null")).collect::<Vec<_>>().join(":")).collect()
    }

    /// The whole result on one line, with a space between rows.
    #[track_caller]
    pub fn text(&self, sql: &str) -> String {
        self.rows(sql).join(" ")
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.text(sql).parse().unwrap()
    }

    /// `from` is a table, with a `WHERE` if need be.
    #[track_caller]
    pub fn count(&self, from: &str) -> i64 {
        self.number(&format!("SELECT count(*) FROM {from}"))
    }

    #[track_caller]
    pub fn ids(&self, from: &str) -> String {
        self.text(&format!("SELECT id FROM {from} ORDER BY id"))
    }

    /// A digest of the rows of each table in `public`.
    #[track_caller]
    pub fn contents(&self) -> Vec<String> {
        let tables = "SELECT oid::regclass FROM pg_class WHERE relnamespace = 'public'::regnamespace
                      AND relkind IN ('r', 'p') AND NOT relispartition ORDER BY relname";
        let digest = |table: String| {
            self.text(&format!(
                "SELECT $${table}$$, count(*), md5(string_agg(whole::text, '' ORDER BY whole::text)) FROM {table} whole"
            ))
        };
        self.rows(tables).into_iter().map(digest).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, condition: &str) {
        wait_until(condition, || self.text(&format!("SELECT {condition}")) == "t");
    }

    #[track_caller]
    pub fn wait_until_empty(&self, from: &str) {
        self.wait_for(&format!("NOT EXISTS (SELECT FROM {from})"));
    }

    /// Runs PL/pgSQL `body` before each row of `table` is deleted. `RETURN NULL` keeps the row.
    pub fn before_delete(&self, table: &str, body: &str) {
        self.run(&format!(
            "CREATE OR REPLACE FUNCTION {table}_hook() RETURNS trigger LANGUAGE plpgsql SET search_path = public
               AS $$ BEGIN {body}; RETURN OLD; END $$;
             CREATE OR REPLACE TRIGGER hook BEFORE DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION {table}_hook()"
        ));
    }

    /// Logs every row deleted from `table` in `audit (step, xid, source, id)`.
    pub fn audit(&self, table: &str) {
        self.run(&format!(
            "CREATE TABLE IF NOT EXISTS audit (step serial, xid bigint DEFAULT txid_current(), source text, id bigint);
             CREATE OR REPLACE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
               $$ BEGIN INSERT INTO public.audit (source, id) VALUES (TG_TABLE_NAME, OLD.id); RETURN NULL; END $$;
             CREATE TRIGGER audit AFTER DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION audit()"
        ));
    }
}
