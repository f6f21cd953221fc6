//! The options that libpq knows, and the values of each that pgsweep can honour.

use super::{Environment, Parsed, Settings};

#[derive(Clone, Copy)]
enum Values {
    Any,
    Number,
    OneOf(&'static [&'static str]),
    Unsupported,
}
use Values::{Any, Number, OneOf, Unsupported};

/// From the weakest to the strictest.
pub const SSL_MODES: &[&str] = &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

/// Keyword, environment variable, values.
const KEYWORDS: &[(&str, Option<&str>, Values)] = &[
    ("host", Some("PGHOST"), Any),
    ("hostaddr", Some("PGHOSTADDR"), Any),
    ("port", Some("PGPORT"), Any),
    ("dbname", Some("PGDATABASE"), Any),
    ("user", Some("PGUSER"), Any),
    ("password", Some("PGPASSWORD"), Any),
    ("passfile", Some("PGPASSFILE"), Any),
    ("service", Some("PGSERVICE"), Any),
    ("options", Some("PGOPTIONS"), Any),
    ("application_name", Some("PGAPPNAME"), Any),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT"), Number),
    ("keepalives", None, Number),
    ("keepalives_idle", None, Number),
    ("keepalives_interval", None, Number),
    ("keepalives_count", None, Number),
    ("tcp_user_timeout", None, Number),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS"), OneOf(&["any", "read-write", "primary", "prefer-standby"])),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS"), OneOf(&["disable", "random"])),
    // TLS.
    ("sslmode", Some("PGSSLMODE"), OneOf(SSL_MODES)),
    ("sslrootcert", Some("PGSSLROOTCERT"), Any),
    ("sslcert", Some("PGSSLCERT"), Any),
    ("sslkey", Some("PGSSLKEY"), Any),
    ("sslpassword", None, Any),
    ("sslcertmode", Some("PGSSLCERTMODE"), OneOf(&["disable", "allow"])),
    ("sslcrl", Some("PGSSLCRL"), Any),
    ("sslcrldir", Some("PGSSLCRLDIR"), Any),
    ("sslsni", Some("PGSSLSNI"), OneOf(&["0", "1"])),
    ("sslnegotiation", Some("PGSSLNEGOTIATION"), OneOf(&["postgres", "direct"])),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION"), OneOf(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"])),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION"), OneOf(&["TLSv1.2", "TLSv1.3"])),
    ("channel_binding", Some("PGCHANNELBINDING"), OneOf(&["disable", "prefer", "require"])),
    // Whether these can be met depends on other options: see `ConnInfo::check_demands`.
    ("require_auth", Some("PGREQUIREAUTH"), Any),
    ("requirepeer", Some("PGREQUIREPEER"), Any),
    // The driver has no GSSAPI, OAuth or replication, and speaks protocol 3.0.
    ("gssencmode", Some("PGGSSENCMODE"), OneOf(&["disable", "prefer"])),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION"), OneOf(&["3.0"])),
    ("replication", None, OneOf(&["false", "off", "no", "0"])),
    ("scram_client_key", None, Unsupported),
    ("scram_server_key", None, Unsupported),
    ("oauth_issuer", None, Unsupported),
    ("oauth_client_id", None, Unsupported),
    ("oauth_client_secret", None, Unsupported),
    ("oauth_scope", None, Unsupported),
    ("oauth_ca_file", None, Unsupported),
    // These have no effect here.
    ("fallback_application_name", None, Any),
    ("client_encoding", None, Any),
    ("max_protocol_version", None, Any),
    ("sslcompression", None, Any),
    ("sslkeylogfile", None, Any),
    ("krbsrvname", None, Any),
    ("gsslib", None, Any),
    ("gssdelegation", None, Any),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    KEYWORDS.iter().map(|keyword| keyword.0)
}

/// An option as an error names it: with its variable, since the value may have come from there.
pub fn label(name: &str) -> String {
    match KEYWORDS.iter().find(|keyword| keyword.0 == name) {
        Some((_, Some(variable), _)) => format!("{name} ({variable})"),
        _ => name.to_owned(),
    }
}

pub fn fill_from(environment: Environment<'_>, settings: &mut Settings) {
    // An empty host asks for the local socket. Any other empty value is a gap.
    settings.retain(|&name, value| name == "host" || !value.is_empty());
    for &(name, variable, _) in KEYWORDS {
        if let Some(value) = variable.and_then(environment) {
            settings.entry(name).or_insert(value);
        }
    }
    settings.retain(|_, value| !value.is_empty());
    // The older spelling of PGSSLMODE=require. libpq reads only its first character.
    if environment("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
        settings.entry("sslmode").or_insert("require".into());
    }
}

/// Refuses what cannot be honoured, and spells each choice as the table does.
pub fn check(settings: &mut Settings) -> Parsed<()> {
    for &(name, _, values) in KEYWORDS {
        let Some(value) = settings.get_mut(name) else { continue };
        let refusal = |reason: &str| format!("{} {reason}", label(name));
        match values {
            Any => {}
            Number if value.parse::<i64>().is_ok() => {}
            Number => return Err(refusal("must be a whole number")),
            OneOf(choices) => match choices.iter().find(|choice| choice.eq_ignore_ascii_case(value)) {
                Some(&choice) => choice.clone_into(value),
                None => return Err(refusal(&format!("must be {}", choices.join(" or ")))),
            },
            Unsupported => return Err(refusal("is not supported; log in with a password or a certificate")),
        }
    }
    Ok(())
}
