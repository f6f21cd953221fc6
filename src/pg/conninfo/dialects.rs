//! The options of other drivers and frameworks, put into libpq's terms.

use super::keywords::SSL_MODES;
use super::{Parsed, Settings};
use crate::pg::Sql;
use crate::pg::name::quoted;

/// Who wrote an address, as far as its scheme tells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Also Rails, Django and Prisma.
    Libpq,
    SqlAlchemy,
    Jdbc,
}

impl Dialect {
    pub fn of_scheme(scheme: &str) -> Option<Self> {
        const SCHEMES: &[&str] = &["postgres", "postgresql", "postgis", "pgsql", "psql", "timescale", "timescalegis"];
        let scheme = scheme.to_ascii_lowercase();
        match scheme.split_once('+') {
            Some((database, _driver)) => SCHEMES.contains(&database).then_some(Self::SqlAlchemy),
            None if scheme == "jdbc:postgresql" => Some(Self::Jdbc),
            None => SCHEMES.contains(&scheme.as_str()).then_some(Self::Libpq),
        }
    }
}

/// Another name for an option, and the name that it is kept under.
pub const ALIASES: &[(&str, &str)] = &[
    ("username", "user"),
    ("database", "dbname"),
    ("ApplicationName", "application_name"),
    ("connectTimeout", "connect_timeout"),
    ("channelBinding", "channel_binding"),
    ("requireAuth", "require_auth"),
    ("currentSchema", "search_path"),
    ("schema_search_path", "search_path"),
    ("schema_order", "search_path"),
];

/// What [`translate`] reads.
const TRANSLATED: &str = "search_path schema ssl requiressl sslfactory sslaccept sslidentity targetServerType \
    loadBalanceHosts readOnly";

// These tune the application's own pool, caches, timeouts and logs, and say nothing about the server or its rows.
const IGNORED_RAILS: &str = "adapter pool max_connections min_connections max_age keepalive encoding timeout \
    checkout_timeout idle_timeout reaping_frequency prepared_statements statement_limit advisory_locks min_messages \
    insert_returning reconnect connection_retries retry_deadline verify_timeout query_cache database_tasks \
    migrations_paths schema_dump schema_cache_path use_metadata_table template collation ctype statement_timeout \
    lock_timeout variables[statement_timeout] variables[lock_timeout]";
const IGNORED_PYTHON: &str = "conn_max_age conn_health_checks atomic_requests autocommit disable_server_side_cursors \
    server_side_binding isolation_level engine prepare_threshold prepared_statement_cache_size command_timeout \
    max_cached_statement_lifetime max_cacheable_statement_size async_fallback charset";
const IGNORED_PRISMA: &str = "pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size \
    max_connection_lifetime max_idle_connection_lifetime";
const IGNORED_JDBC: &str = "loginTimeout socketTimeout cancelSignalTimeout sslResponseTimeout gssResponseTimeout \
    queryTimeout tcpKeepAlive tcpNoDelay sendBufferSize receiveBufferSize maxSendBufferSize maxResultBuffer \
    prepareThreshold preparedStatementCacheQueries preparedStatementCacheSizeMiB preferQueryMode \
    databaseMetadataCacheFields databaseMetadataCacheFieldsMiB defaultRowFetchSize adaptiveFetch adaptiveFetchMinimum \
    adaptiveFetchMaximum binaryTransfer binaryTransferEnable binaryTransferDisable reWriteBatchedInserts autosave \
    cleanupSavepoints stringtype unknownLength escapeSyntaxCallMode quoteReturningIdentifiers disableColumnSanitiser \
    hideUnprivilegedObjects allowEncodingChanges characterEncoding useUnicode assumeMinServerVersion protocolVersion \
    groupStartupParameters hostRecheckSeconds readOnlyMode loggerLevel loggerFile logUnclosedConnections \
    logServerErrorDetail kerberosServerName jaasApplicationName jaasLogin useSpnego sspiServiceClass";

pub fn names() -> impl Iterator<Item = &'static str> {
    [TRANSLATED, IGNORED_RAILS, IGNORED_PYTHON, IGNORED_PRISMA, IGNORED_JDBC]
        .into_iter()
        .flat_map(str::split_whitespace)
}

/// Leaves libpq's options, and two that it lacks: `search_path`, as quoted names, and `sslidentity`.
pub fn translate(settings: &mut Settings, dialect: Dialect) -> Parsed<()> {
    // The node-postgres name, which Prisma's newer URLs use.
    if settings.get("sslmode").is_some_and(|mode| mode == "no-verify") {
        settings.insert("sslmode", "require".into());
    }
    prisma_tls(settings)?;
    jdbc_tls(settings)?;
    tls_switches(settings, dialect)?;
    jdbc_servers(settings)?;
    schemas(settings)?;
    for name in names().filter(|name| !["search_path", "sslidentity"].contains(name)) {
        settings.remove(name);
    }
    Ok(())
}

/// Where two options disagree about TLS, the stricter one holds.
fn raise_sslmode(settings: &mut Settings, least: &str) {
    let rank = |mode: &str| SSL_MODES.iter().position(|known| known.eq_ignore_ascii_case(mode));
    let mode = settings.entry("sslmode").or_default();
    // A misspelt mode stays, to be reported.
    if mode.is_empty() || rank(mode).is_some_and(|own| Some(own) < rank(least)) {
        least.clone_into(mode);
    }
}

fn prisma_tls(settings: &mut Settings) -> Parsed<()> {
    let mut prisma_names = IGNORED_PRISMA.split_whitespace().chain(["schema", "sslaccept", "sslidentity"]);
    let is_prisma = prisma_names.any(|name| settings.contains_key(name));
    let has_libpq_files = settings.contains_key("sslkey") || settings.contains_key("sslrootcert");
    // Prisma's `sslcert` is the server's authority, and not the client's certificate.
    let root = if is_prisma && !has_libpq_files { settings.remove("sslcert") } else { None };
    if root.is_some() || settings.contains_key("sslidentity") {
        raise_sslmode(settings, "require");
    }
    match settings.get("sslaccept").map(String::as_str) {
        None => settings.extend(root.map(|root| ("sslrootcert", root))),
        Some("accept_invalid_certs") => raise_sslmode(settings, "require"),
        Some("strict") => {
            raise_sslmode(settings, "verify-full");
            settings.entry("sslrootcert").or_insert(root.unwrap_or("system".into()));
        }
        Some(_) => return Err("sslaccept must be strict or accept_invalid_certs".into()),
    }
    Ok(())
}

fn jdbc_tls(settings: &mut Settings) -> Parsed<()> {
    let Some(factory) = settings.get("sslfactory") else { return Ok(()) };
    match factory.strip_prefix("org.postgresql.ssl.") {
        Some("LibPQFactory" | "jdbc4.LibPQFactory") => {}
        Some("NonValidatingFactory") => raise_sslmode(settings, "require"),
        Some("DefaultJavaSSLFactory") => {
            raise_sslmode(settings, "verify-full");
            settings.entry("sslrootcert").or_insert("system".into());
        }
        _ => return Err("sslfactory names a Java class that pgsweep cannot run; use sslmode and sslrootcert".into()),
    }
    Ok(())
}

fn tls_switches(settings: &mut Settings, dialect: Dialect) -> Parsed<()> {
    if is_on(settings, "requiressl")? {
        raise_sslmode(settings, "require");
    }
    // asyncpg's `ssl` takes a mode.
    if let Some(mode) = settings.get("ssl").and_then(|value| SSL_MODES.iter().find(|mode| *mode == value)) {
        raise_sslmode(settings, mode);
    } else if is_on(settings, "ssl")? {
        // pgJDBC verifies the server unless a mode says otherwise.
        let verifies = dialect == Dialect::Jdbc && !settings.contains_key("sslmode");
        raise_sslmode(settings, if verifies { "verify-full" } else { "require" });
    }
    Ok(())
}

fn jdbc_servers(settings: &mut Settings) -> Parsed<()> {
    if is_on(settings, "readOnly")? {
        return Err("readOnly is on, and pgsweep has to write".into());
    }
    if is_on(settings, "loadBalanceHosts")? {
        settings.insert("load_balance_hosts", "random".into());
    }
    match settings.get("targetServerType").map(String::as_str) {
        None | Some("any" | "primary" | "master" | "preferPrimary" | "preferSecondary" | "preferSlave") => Ok(()),
        Some(_) => Err("targetServerType must allow a primary".into()),
    }
}

/// A switch with no value is on, as in pgJDBC's `?ssl`.
fn is_on(settings: &Settings, name: &str) -> Parsed<bool> {
    match settings.get(name).map(|value| value.to_ascii_lowercase()).as_deref() {
        Some("" | "true" | "1" | "on" | "yes") => Ok(true),
        None | Some("false" | "0" | "off" | "no") => Ok(false),
        Some(_) => Err(format!("{name} must be true or false")),
    }
}

/// Prisma's `schema` is one name, spelled as in the catalog. The others are lists, spelled as in SQL.
fn schemas(settings: &mut Settings) -> Parsed<()> {
    let mut take = |name| settings.remove(name).filter(|value| !value.is_empty());
    let names = match (take("schema"), take("search_path")) {
        (None, None) => return Ok(()),
        (Some(name), None) => vec![name],
        (None, Some(list)) => schema_list(&list)
            .ok_or("its search path (currentSchema, schema_search_path) is not a list of names with commas between")?,
        (Some(_), Some(_)) => return Err("it has both schema and a search path; keep one".into()),
    };
    settings.insert("search_path", Sql::idents(names).to_string());
    Ok(())
}

fn schema_list(mut text: &str) -> Option<Vec<String>> {
    let mut names = Vec::new();
    loop {
        let (name, rest) = first_schema(text.trim_start()).filter(|(name, _)| !name.is_empty())?;
        names.push(name);
        match rest.trim_start() {
            "" => return Some(names),
            more => text = more.strip_prefix(',')?,
        }
    }
}

/// The name that `text` starts with, and what follows it.
fn first_schema(text: &str) -> Option<(String, &str)> {
    if let Some(quote) = text.chars().next().filter(|first| matches!(first, '"' | '\'')) {
        return quoted(text, quote);
    }
    let end = text.find(|next: char| next == ',' || next.is_whitespace()).unwrap_or(text.len());
    Some((text[..end].to_ascii_lowercase(), &text[end..]))
}
