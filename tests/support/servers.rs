//! What stands beside a production server: a streaming standby and a pooler.

use std::process::Command;

use pgsweep::cli::throwaway::Server;

use super::{Cluster, Db, PASSWORD, Process, Session, wait_until};

#[track_caller]
pub fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

pub struct Standby(pub Server);

impl Standby {
    /// Streams through the slot `standby`.
    pub fn of(primary: &Cluster) -> Self {
        let server = Server::start(&[("fsync", "off"), ("wal_receiver_status_interval", "1s")]).unwrap();
        let (data, file) = (server.data_directory(), server.data_directory().join("postgresql.conf"));
        let own_settings = std::fs::read(&file).unwrap();
        server.stop_immediately().unwrap();
        std::fs::remove_dir_all(data).unwrap();
        let options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--create-slot", "--slot=standby"];
        succeed(primary.server().command("pg_basebackup").args(options).arg("--pgdata").arg(data));
        std::fs::write(file, own_settings).unwrap();
        server.restart().unwrap();
        primary.admin("postgres").wait_for("EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming')");
        Self(server)
    }

    pub fn admin(&self, database: &str) -> Session {
        Session::connect(&self.0.url(database))
    }
}

/// PgBouncer in transaction mode, on a socket beside the server's.
pub struct Bouncer {
    _process: Process,
    address: String,
}

impl Bouncer {
    pub fn before(cluster: &Cluster, pool_size: u32) -> Self {
        let (directory, port) = (cluster.server().directory(), cluster.server().port());
        let home = directory.display();
        let settings = format!(
            "[databases]\n* = host={home} port={port}\n[pgbouncer]\nlisten_port = 6432\nunix_socket_dir = {home}\n\
             pool_mode = transaction\ndefault_pool_size = {pool_size}\nauth_type = scram-sha-256\nauth_file = {home}/users\n"
        );
        std::fs::write(directory.join("users"), format!("\"owner\" \"{PASSWORD}\"\n")).unwrap();
        std::fs::write(directory.join("pgbouncer.ini"), settings).unwrap();
        // Through `env`, to run it as the server's user: it refuses root too.
        let mut command = cluster.server().command("/usr/bin/env");
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        let mut process = Process::start(command.args(["pgbouncer", "pgbouncer.ini"]));
        wait_until("PgBouncer listens", || {
            assert!(process.is_running(), "{}", process.log());
            process.log().contains("process up")
        });
        Self { _process: process, address: format!("host={home} port=6432") }
    }

    pub fn url(&self, db: &Db) -> String {
        format!("{} user=owner password={PASSWORD} dbname={}", self.address, db.name())
    }
}
