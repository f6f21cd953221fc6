//! A private PostgreSQL server that lives as long as its owner. The demo, the tests and the benchmark share it.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, iter};

use nix::unistd::{Uid, User};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

const BIN_VARIABLE: &str = "PGSWEEP_PG_BIN";

/// Its input closes when the owner drops the server, exits or is killed, so one path cleans up after all three.
/// The removal is retried because an `initdb` that outlived the owner may still be writing.
const WATCHDOG: &str = r#"
trap '' HUP INT TERM
read -r _
"$1" stop --pgdata "$2/data" --mode immediate
rm -rf "$2" || { sleep 2; rm -rf "$2"; }
"#;

/// A running server with the superuser `postgres`. Dropping it stops it and removes its files.
#[derive(Debug)]
pub struct Server {
    bin: PathBuf,
    user: Option<User>,
    directory: PathBuf,
    data: PathBuf,
    port: u16,
    watchdog: Child,
}

impl Server {
    /// Creates a UTF8 cluster and starts it with these `postgresql.conf` settings.
    ///
    /// It asks for no password, so it listens only on a socket in a private directory unless the settings hold
    /// `listen_addresses`.
    pub fn start(settings: &[(&str, &str)]) -> io::Result<Self> {
        let bin = find_binaries()?;
        let user = unprivileged_user()?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let directory = private_directory(user.as_ref())?;
        let watchdog = command_as(user.as_ref(), Path::new("/bin/sh"), Path::new("/"))
            .args(["-c", WATCHDOG, "pgsweep-watchdog"])
            .arg(bin.join("pg_ctl"))
            .arg(directory.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let directory = directory.keep();
        let server = Self { bin, user, data: directory.join("data"), directory, port, watchdog };

        let options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"];
        succeed(server.command("initdb").args(options).arg(&server.data))?;
        server.configure(settings)?;
        server.launch()?;
        Ok(server)
    }

    /// The superuser's URL for a database, through the socket. It has no query string.
    pub fn url(&self, database: &str) -> String {
        let host = self.directory.to_string_lossy();
        let [host, database] = [&host, database].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
        format!("postgresql://postgres@{host}:{}/{database}", self.port)
    }

    /// The port, which also names the socket.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The private directory that holds the socket, `server.log` and the data directory.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The cluster's data directory.
    pub fn data_directory(&self) -> &Path {
        &self.data
    }

    /// A PostgreSQL program such as `psql`, run as the server's user, with `PG*` variables that name this server.
    pub fn command(&self, program: &str) -> Command {
        let mut command = command_as(self.user.as_ref(), &self.bin.join(program), &self.directory);
        command.env("PGHOST", &self.directory).env("PGPORT", self.port.to_string()).env("PGUSER", "postgres");
        command
    }

    /// Stops the server as a crash would: the next start has to recover.
    pub fn stop_immediately(&self) -> io::Result<()> {
        succeed(self.pg_ctl("stop").arg("--mode=immediate"))
    }

    /// Starts the server again, first stopping it cleanly if it is running, and waits until it takes connections.
    pub fn restart(&self) -> io::Result<()> {
        if self.pg_ctl("status").output()?.status.success() {
            succeed(self.pg_ctl("stop").arg("--mode=fast"))?;
        }
        self.launch()
    }

    fn configure(&self, settings: &[(&str, &str)]) -> io::Result<()> {
        let (port, sockets) = (self.port.to_string(), format!("\"{}\"", self.directory.display()));
        let defaults = [("listen_addresses", ""), ("port", &port), ("unix_socket_directories", &sockets)];
        let mut file = OpenOptions::new().append(true).open(self.data.join("postgresql.conf"))?;
        for (name, value) in defaults.iter().chain(settings) {
            writeln!(file, "{name} = '{}'", value.replace('\\', r"\\").replace('\'', "''"))?;
        }
        Ok(())
    }

    fn launch(&self) -> io::Result<()> {
        let log = self.directory.join("server.log");
        succeed(self.pg_ctl("start").arg("--log").arg(&log)).map_err(|error| {
            let log = fs::read_to_string(&log).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            io::Error::other(format!("{error}\n{}", lines[lines.len().saturating_sub(10)..].join("\n")))
        })
    }

    fn pg_ctl(&self, action: &str) -> Command {
        let mut command = self.command("pg_ctl");
        command.args([action, "--wait", "--pgdata"]).arg(&self.data);
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes the watchdog's input first.
        let _ = self.watchdog.wait();
    }
}

fn command_as(user: Option<&User>, program: &Path, directory: &Path) -> Command {
    let mut command = Command::new(program);
    // The caller's PG* variables describe some other server. On macOS, postgres refuses to start with no locale.
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command.env("LC_ALL", "C").current_dir(directory);
    if let Some(user) = user {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).env("HOME", directory);
    }
    command
}

fn succeed(command: &mut Command) -> io::Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))?;
    if output.status.success() {
        return Ok(());
    }
    Err(io::Error::other(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim())))
}

fn private_directory(owner: Option<&User>) -> io::Result<tempfile::TempDir> {
    let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let directory = tempfile::Builder::new().prefix("pgsweep-").permissions(owner_only).tempdir()?;
    if let Some(owner) = owner {
        std::os::unix::fs::chown(&directory, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))?;
    }
    Ok(directory)
}

/// Who runs the server in place of root, which PostgreSQL refuses.
fn unprivileged_user() -> io::Result<Option<User>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
    user.map(Some).ok_or_else(|| {
        io::Error::other("PostgreSQL refuses to run as root, and there is no user postgres or nobody; create one")
    })
}

fn find_binaries() -> io::Result<PathBuf> {
    // Client-only packages ship initdb or pg_config without the server.
    let has_server = |bin: &PathBuf| ["initdb", "pg_ctl", "postgres"].iter().all(|name| bin.join(name).is_file());
    let missing = |message: String| io::Error::new(io::ErrorKind::NotFound, message);

    if let Some(chosen) = env::var_os(BIN_VARIABLE).filter(|value| !value.is_empty()).map(PathBuf::from) {
        if has_server(&chosen) {
            return real_directory(&chosen);
        }
        return Err(missing(format!("{BIN_VARIABLE} is {}, which lacks initdb, pg_ctl or postgres", chosen.display())));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let homebrew = ["/opt/homebrew/opt", "/usr/local/opt", "/home/linuxbrew/.linuxbrew/opt"];
    env::split_paths(&path)
        .chain(iter::once_with(pg_config_bindir).flatten())
        .chain(newest_first("/usr/lib/postgresql", ""))
        .chain(homebrew.into_iter().flat_map(|root| newest_first(root, "postgresql@")))
        .find(has_server)
        .ok_or_else(|| {
            missing(format!(
                "found no PostgreSQL server; install one (`apt-get install postgresql` or `brew install postgresql`), \
                 or set {BIN_VARIABLE} to the directory that holds initdb"
            ))
        })
        .and_then(|bin| real_directory(&bin))
}

/// A directory on `PATH` may hold links to only some of the programs.
fn real_directory(bin: &Path) -> io::Result<PathBuf> {
    let mut path = bin.join("postgres").canonicalize()?;
    path.pop();
    Ok(path)
}

fn pg_config_bindir() -> Option<PathBuf> {
    let output = Command::new("pg_config").arg("--bindir").output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}

/// The directories `root/<prefix><major version>/bin`.
fn newest_first(root: &str, prefix: &str) -> Vec<PathBuf> {
    let version = |entry: &fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse::<u32>().ok();
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    let mut found: Vec<_> = entries.filter_map(|entry| Some((version(&entry)?, entry.path().join("bin")))).collect();
    found.sort();
    found.into_iter().rev().map(|(_, bin)| bin).collect()
}
