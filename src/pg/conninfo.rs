//! Connection strings, read as libpq reads them. No message quotes a value: a stray character
//! in a password can move any part of it into any other field.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;

type Settings = BTreeMap<&'static str, String>;
type Parsed<T> = Result<T, String>;

const ANY: &[&str] = &[];
const NUMBER: &[&str] = &["a whole number"];
/// Keyword, environment variable, allowed values.
const KEYWORDS: &[(&str, &str, &[&str])] = &[
    ("host", "PGHOST", ANY),
    ("hostaddr", "PGHOSTADDR", ANY),
    ("port", "PGPORT", ANY),
    ("dbname", "PGDATABASE", ANY),
    ("user", "PGUSER", ANY),
    ("password", "PGPASSWORD", ANY),
    ("passfile", "PGPASSFILE", ANY),
    ("service", "PGSERVICE", ANY),
    ("options", "PGOPTIONS", ANY),
    ("application_name", "PGAPPNAME", ANY),
    ("fallback_application_name", "", ANY),
    ("client_encoding", "", ANY),
    ("connect_timeout", "PGCONNECT_TIMEOUT", NUMBER),
    ("keepalives", "", NUMBER),
    ("keepalives_idle", "", NUMBER),
    ("keepalives_interval", "", NUMBER),
    ("keepalives_count", "", NUMBER),
    ("tcp_user_timeout", "", NUMBER),
    ("sslmode", "PGSSLMODE", &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]),
    ("sslrootcert", "PGSSLROOTCERT", ANY),
    ("sslcert", "PGSSLCERT", ANY),
    ("sslkey", "PGSSLKEY", ANY),
    ("sslcrl", "PGSSLCRL", ANY),
    ("sslsni", "PGSSLSNI", &["0", "1"]),
    ("sslcompression", "", ANY),
    ("sslnegotiation", "PGSSLNEGOTIATION", &["postgres", "direct"]),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]),
    ("channel_binding", "PGCHANNELBINDING", &["disable", "prefer", "require"]),
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", &["any", "read-write", "primary", "prefer-standby"]),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", &["disable", "random"]),
];

#[derive(Clone, PartialEq, Eq)]
pub struct ConnInfo {
    pub(super) hosts: Vec<Host>,
    pub(super) user: String,
    pub(super) dbname: String,
    settings: Settings,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.name.starts_with('/') && self.address.is_none()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} port {}", self.name, self.port)
    }
}

impl fmt::Debug for ConnInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ConnInfo")
            .field("hosts", &self.hosts)
            .field("dbname", &self.dbname)
            .finish_non_exhaustive()
    }
}

impl ConnInfo {
    /// Reads a URL or a key-value string. The service file and then `environment` fill the gaps.
    pub fn parse(text: &str, environment: &dyn Fn(&str) -> Option<String>) -> Parsed<Self> {
        if text.contains('\0') {
            return Err("it holds a NUL character".into());
        }
        let text = text.trim();
        let mut settings = match text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://")) {
            Some(rest) => parse_url(rest)?,
            None => parse_pairs(text)?,
        };
        if let Some(service) = settings.get("service").cloned().or_else(|| environment("PGSERVICE")) {
            for (keyword, value) in read_service(&service, environment)? {
                settings.entry(keyword).or_insert(value);
            }
        }
        for &(keyword, variable, allowed) in KEYWORDS {
            if let Some(value) = Some(variable).filter(|name| !name.is_empty()).and_then(environment) {
                settings.entry(keyword).or_insert(value);
            }
            settings.retain(|_, value| !value.is_empty());
            let fits = |value: &String| match allowed {
                ANY => true,
                NUMBER => value.parse::<u32>().is_ok(),
                _ => allowed.contains(&value.as_str()),
            };
            if !settings.get(keyword).is_none_or(fits) {
                return Err(format!("{keyword} must be {}", allowed.join(" or ")));
            }
        }
        let user = settings.get("user").cloned().or_else(|| whoami::username().ok()).ok_or("it names no user")?;
        let dbname = settings.get("dbname").unwrap_or(&user).clone();
        Ok(Self { hosts: hosts(&settings)?, user, dbname, settings })
    }

    pub(super) fn get(&self, keyword: &str) -> Option<&str> {
        self.settings.get(keyword).map(String::as_str)
    }

    pub(super) fn number(&self, keyword: &str) -> Option<u32> {
        self.get(keyword)?.parse().ok().filter(|&number| number > 0)
    }

    pub(super) fn seconds(&self, keyword: &str) -> Option<Duration> {
        Some(Duration::from_secs(self.number(keyword)?.into()))
    }

    pub(super) fn sslmode(&self) -> &str {
        let system_roots = self.get("sslrootcert") == Some("system");
        self.get("sslmode").unwrap_or(if system_roots { "verify-full" } else { "prefer" })
    }

    /// The file that `keyword` names, or else libpq's default under the home directory if it exists.
    pub(super) fn file(&self, keyword: &str, default: &str) -> Option<PathBuf> {
        let default = || Some(std::env::home_dir()?.join(default)).filter(|path| path.exists());
        self.get(keyword).map(PathBuf::from).or_else(default)
    }
}

fn keyword(name: &str) -> Parsed<&'static str> {
    let known = KEYWORDS.iter().map(|entry| entry.0);
    known.clone().find(|&keyword| keyword == name).ok_or_else(|| {
        match known.clone().find(|keyword| strsim::damerau_levenshtein(keyword, name) <= 2) {
            Some(near) => format!("it has an unknown option; did you mean {near}?"),
            None => format!("it has an option that is not one of: {}", known.collect::<Vec<_>>().join(", ")),
        }
    })
}

fn parse_url(text: &str) -> Parsed<Settings> {
    let decode = |part: &str| match percent_decode_str(part).decode_utf8() {
        Ok(decoded) if !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err(String::from("it has a bad %-escape")),
    };
    let mut settings = Settings::new();
    let before_path = text.split('/').next().unwrap_or_default();
    // A password may hold `?`, and a query may hold `@`: only the query has `?name=`.
    let login_end = before_path.rmatch_indices('@').map(|found| found.0).find(|&at| {
        let query = before_path[..at].split_once('?').and_then(|(_, query)| query.split_once('='));
        query.is_none_or(|(name, _)| keyword(name).is_err())
    });
    let rest = match login_end {
        Some(at) => {
            let (user, password) = text[..at].split_once(':').unwrap_or((&text[..at], ""));
            settings.extend([("user", decode(user)?), ("password", decode(password)?)]);
            &text[at + 1..]
        }
        None => text,
    };
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    if location.contains('@') {
        return Err("it has an @ after a /; write / as %2F in a password, and @ as %40 in a database name".into());
    }
    let (authority, dbname) = location.split_once('/').unwrap_or((location, ""));
    let (mut names, mut ports) = (Vec::new(), Vec::new());
    for host in authority.split(',') {
        let (name, port) = match host.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']').ok_or("an IPv6 address lacks its ]")?,
            None => host.split_once(':').unwrap_or((host, "")),
        };
        names.push(decode(name)?);
        ports.push(port.trim_start_matches(':'));
    }
    settings.extend([("host", names.join(",")), ("port", ports.join(",")), ("dbname", decode(dbname)?)]);
    settings.retain(|_, value| !value.is_empty());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').ok_or("an option after the ? lacks its =")? {
            ("ssl", "true") => settings.insert("sslmode", "require".into()),
            (name, value) => settings.insert(keyword(&decode(name)?)?, decode(value)?),
        };
    }
    Ok(settings)
}

fn parse_pairs(mut text: &str) -> Parsed<Settings> {
    let mut settings = Settings::new();
    while !text.is_empty() {
        let expected = "expected postgres://user@host/dbname, or pairs such as host=localhost dbname=app";
        let (name, rest) = text.split_once('=').filter(|(name, _)| !name.contains("://")).ok_or(expected)?;
        let rest = rest.trim_start();
        let quoted = rest.starts_with('\'');
        let mut characters = rest[usize::from(quoted)..].chars();
        let mut value = String::new();
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if quoted => break,
                Some(space) if space.is_whitespace() && !quoted => break,
                Some(other) => value.push(other),
                None if quoted => return Err("a quoted value lacks its closing '".into()),
                None => break,
            }
        }
        settings.insert(keyword(name.trim())?, value);
        text = characters.as_str().trim_start();
    }
    Ok(settings)
}

fn read_service(name: &str, environment: &dyn Fn(&str) -> Option<String>) -> Parsed<Settings> {
    let own = environment("PGSERVICEFILE")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".pg_service.conf")));
    let system = environment("PGSYSCONFDIR").map(|directory| Path::new(&directory).join("pg_service.conf"));
    for text in own.into_iter().chain(system).filter_map(|path| std::fs::read_to_string(path).ok()) {
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        if lines.any(|line| line == format!("[{name}]")) {
            let section = lines.take_while(|line| !line.starts_with('[')).filter(|line| !line.starts_with('#'));
            let pairs = section.filter_map(|line| line.split_once('='));
            return pairs.map(|(name, value)| Ok((keyword(name.trim())?, value.trim().to_owned()))).collect();
        }
    }
    Err("its service is in neither PGSERVICEFILE nor ~/.pg_service.conf".into())
}

fn hosts(settings: &Settings) -> Parsed<Vec<Host>> {
    let list = |keyword| settings.get(keyword).map_or(Vec::new(), |list| list.split(',').map(str::trim).collect());
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if ![0, count].contains(&names.len())
        || ![0, count].contains(&addresses.len())
        || ![0, 1, count].contains(&ports.len())
    {
        return Err("its lists of hosts, addresses and ports differ in length".into());
    }
    let host = |index: usize| {
        let port = match ports.get(index).or(ports.first()).filter(|port| !port.is_empty()) {
            Some(port) => port.parse().ok().filter(|&port| port > 0).ok_or("a port is not a number from 1 to 65535")?,
            None => 5432,
        };
        let address = addresses.get(index).filter(|address| !address.is_empty());
        let name = names.get(index).filter(|name| !name.is_empty()).or(address);
        Ok(Host {
            name: name.map_or_else(|| default_socket_directory(port), |name| (*name).to_owned()),
            address: address.map(|address| address.parse()).transpose().map_err(|_| "hostaddr is not an IP address")?,
            port,
        })
    };
    (0..count).map(host).collect()
}

/// libpq has this compiled in, and packagers differ.
fn default_socket_directory(port: u16) -> String {
    let has_socket = |directory: &&str| Path::new(directory).join(format!(".s.PGSQL.{port}")).exists();
    ["/var/run/postgresql", "/tmp"].into_iter().find(has_socket).unwrap_or("/var/run/postgresql").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Parsed<ConnInfo> {
        ConnInfo::parse(text, &|name| (name == "PGPORT").then(|| "7000".to_owned()))
    }

    #[test]
    fn a_url_and_pairs_mean_the_same() {
        let url = parse("postgres://me:p%40ss'%20w@one:1,[::1]:2/my%20db?sslmode=require").unwrap();
        let pairs =
            parse(r"user=me password = 'p@ss\' w' host=one,::1 port=1,2 dbname=my\ db sslmode=require").unwrap();
        assert_eq!(url, pairs);
        assert_eq!(url.get("password"), Some("p@ss' w"));
        assert_eq!(url.hosts[1], Host { name: "::1".into(), address: None, port: 2 });
    }

    #[test]
    fn the_environment_fills_only_gaps() {
        assert_eq!(parse("postgresql://host/db").unwrap().hosts[0].port, 7000);
        assert_eq!(parse("postgresql://host:1/db").unwrap().hosts[0].port, 1);
        assert!(parse("postgresql:///db?host=%2Ftmp").unwrap().hosts[0].is_socket());
    }

    #[test]
    fn an_at_sign_belongs_to_the_password_or_the_query() {
        assert_eq!(parse("postgres://me:a@b?c@host/db").unwrap().get("password"), Some("a@b?c"));
        assert_eq!(parse("postgres://host?user=me@corp").unwrap().user, "me@corp");
    }

    #[test]
    fn no_error_quotes_a_password() {
        for text in [
            "postgres://me:hunter2/x@host/db",
            "postgres://me:hunter2",
            "password=a hunter2=b",
            "mysql://me:hunter2@h?a=b",
        ] {
            assert!(!parse(text).unwrap_err().contains("hunter2"), "{text}");
        }
    }
}
