//! Opens one connection, to the first host that is a primary.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio_postgres::Client;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};

use super::conninfo::{ConnInfo, Host};
use super::passfile;
use super::tls::Tls;
use crate::error::{Error, Result};

const OLDEST_SERVER: i32 = 140_000;

pub struct Connection {
    pub client: Client,
    pub identity: String,
    /// The shortest that any role in this database has.
    pub deadlock_timeout: Duration,
    /// As it was at the start. `None` before PostgreSQL 17, which has no such setting.
    pub has_transaction_timeout: Option<bool>,
    driver: AbortHandle,
    closed: AtomicBool,
}

impl Connection {
    pub fn is_open(&self) -> bool {
        !self.closed.load(Ordering::Relaxed) && !self.client.is_closed()
    }

    pub async fn answers(&self) -> bool {
        matches!(tokio::time::timeout(Duration::from_secs(2), self.client.check_connection()).await, Ok(Ok(())))
    }

    /// Drops the socket without waiting for replies that may never come.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        self.driver.abort();
    }
}

pub async fn connect(info: &ConnInfo) -> Result<Connection> {
    let mut hosts: Vec<&Host> = info.hosts.iter().collect();
    if info.get("load_balance_hosts") == Some("random") {
        fastrand::shuffle(&mut hosts);
    }
    let limit = info.seconds("connect_timeout").unwrap_or(Duration::from_secs(5));
    let mut causes = Vec::new();
    for host in hosts {
        match tokio::time::timeout(limit, connect_untimed(info, host)).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error)) => causes.push(format!("{host}: {error}")),
            Err(_) => causes.push(format!("{host}: no answer in {} s", limit.as_secs())),
        }
    }
    Err(Error::failed(format!("cannot connect to {}", causes.join("; "))))
}

/// `VACUUM` and a concurrent detach run outside any transaction, where `SET LOCAL` cannot lift `transaction_timeout`
/// and `SET` would leak through a pooler. A startup option does neither, though a pooler may refuse it.
async fn connect_untimed(info: &ConnInfo, host: &Host) -> Result<Connection> {
    let options = info.get("options").unwrap_or_default();
    let connection = connect_host(info, host, options).await?;
    if connection.has_transaction_timeout != Some(true) {
        return Ok(connection);
    }
    Ok(connect_host(info, host, &format!("{options} -c transaction_timeout=0")).await.unwrap_or(connection))
}

async fn connect_host(info: &ConnInfo, host: &Host, options: &str) -> Result<Connection> {
    // As in libpq, `allow` and `prefer` try the other way when the server turns the first down.
    let (mode, fallback) = match info.sslmode() {
        _ if host.is_socket() => (SslMode::Disable, None),
        "disable" => (SslMode::Disable, None),
        // Anyone can get a certificate from a public authority, so only its name proves anything.
        weak if weak != "verify-full" && info.get("sslrootcert") == Some("system") => {
            return Err(Error::failed("sslrootcert=system needs sslmode=verify-full"));
        }
        "allow" => (SslMode::Disable, Some(SslMode::Require)),
        "prefer" => (SslMode::Prefer, Some(SslMode::Disable)),
        _ => (SslMode::Require, None),
    };
    let mut connection = match (open(info, host, mode, options).await, fallback) {
        (Err(first), Some(other)) => open(info, host, other, options).await.map_err(|second| {
            let way = if other == SslMode::Disable { "without" } else { "with" };
            if second.to_string() == first.to_string() {
                first
            } else {
                second.context(format_args!("{first}; {way} TLS"))
            }
        })?,
        (result, _) => result?,
    };
    let greeting = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::bool, \
                           current_setting('server_version_num')::int, system_identifier || '/' || d.oid, \
                           (SELECT min(extract(epoch FROM (regexp_replace(value, '([0-9])$', E'\\\\1ms'))::interval))::float8 FROM ( \
                              SELECT current_setting('deadlock_timeout') AS value UNION ALL \
                              SELECT split_part(setting, '=', 2) FROM pg_db_role_setting, unnest(setconfig) setting \
                              WHERE setdatabase IN (0, d.oid) AND setting ~ '^deadlock_timeout=[0-9.]+ *(ms|s|min)?$') timeouts), \
                           current_setting('transaction_timeout', true) <> '0' \
                    FROM pg_control_system(), pg_database d WHERE datname = current_database()";
    let row = connection.client.query_typed_one(greeting, &[]).await?;
    if row.try_get(0)? {
        return Err(Error::failed("it is a standby, and pgsweep works only on a primary"));
    }
    if info.get("target_session_attrs") == Some("read-write") && row.try_get(1)? {
        return Err(Error::failed("its sessions are read-only"));
    }
    if row.try_get::<_, i32>(2)? < OLDEST_SERVER {
        return Err(Error::failed("pgsweep needs PostgreSQL 14 or newer"));
    }
    connection.identity = row.try_get(3)?;
    connection.deadlock_timeout = Duration::try_from_secs_f64(row.try_get(4)?).unwrap_or_default();
    connection.has_transaction_timeout = row.try_get(5)?;
    Ok(connection)
}

/// An address that is copied from the application has its name, which must not be taken for ours.
fn application_name(info: &ConnInfo) -> String {
    match info.get("application_name").unwrap_or("pgsweep") {
        name if name.starts_with("pgsweep") => name.to_owned(),
        name => format!("pgsweep: {name}"),
    }
}

async fn open(info: &ConnInfo, host: &Host, mode: SslMode, options: &str) -> Result<Connection> {
    let mut config = tokio_postgres::Config::new();
    config
        .host(&host.name)
        .port(host.port)
        .user(&info.user)
        .dbname(&info.dbname)
        .ssl_mode(mode)
        .application_name(application_name(info))
        .keepalives(info.get("keepalives") != Some("0"))
        .keepalives_idle(info.seconds("keepalives_idle").unwrap_or(Duration::from_secs(10)))
        .keepalives_interval(info.seconds("keepalives_interval").unwrap_or(Duration::from_secs(3)))
        .keepalives_retries(info.number("keepalives_count").unwrap_or(3))
        .tcp_user_timeout(Duration::from_millis(info.number("tcp_user_timeout").unwrap_or(20_000).into()))
        .channel_binding(match info.get("channel_binding") {
            Some("require") => ChannelBinding::Require,
            Some("disable") => ChannelBinding::Disable,
            _ => ChannelBinding::Prefer,
        });
    if let Some(address) = host.address {
        config.hostaddr(address);
    }
    if !options.is_empty() {
        config.options(options);
    }
    if info.get("sslnegotiation") == Some("direct") && mode == SslMode::Require {
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    // Files are read at each connection, so a rotated password or certificate needs no restart.
    if let Some(password) = info.get("password").map(str::to_owned).or_else(|| passfile::find(info, host)) {
        config.password(password);
    }
    let (client, driver) = config.connect(Tls::new(info, host)).await?;
    let driver = tokio::spawn(driver).abort_handle();
    Ok(Connection {
        client,
        identity: String::new(),
        deadlock_timeout: Duration::ZERO,
        has_transaction_timeout: None,
        driver,
        closed: AtomicBool::new(false),
    })
}
