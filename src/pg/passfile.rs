//! Looks a password up in `.pgpass`.

use std::os::unix::fs::PermissionsExt;

use super::conninfo::{ConnInfo, Host};

pub fn find(info: &ConnInfo, host: &Host) -> Option<String> {
    let path = info.file("passfile", ".pgpass")?;
    if std::fs::metadata(&path).ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!(file = ?path, "ignoring a password file that others can read; chmod 600 it");
        return None;
    }
    let text = std::fs::read(path).ok()?;
    let port = host.port.to_string();
    let find = |name: &str| lookup(&String::from_utf8_lossy(&text), [name, &port, &info.dbname, &info.user]);
    find(&host.name).or_else(|| host.is_socket().then(|| find("localhost"))?)
}

fn lookup(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
    let matches =
        |fields: &Vec<String>| fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
    lines.map(fields).filter(matches).find_map(|fields| fields.into_iter().nth(4))
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => field.push(characters.next().unwrap_or('\\')),
            ':' => fields.push(std::mem::take(&mut field)),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}

#[test]
fn the_first_matching_line_wins() {
    let text = "# note\r\n\r\nother:*:*:*:no\r\n*:5432:app:me:a\\:b\\\\\r\n*:*:*:*:late";
    assert_eq!(lookup(text, ["db", "5432", "app", "me"]).as_deref(), Some("a:b\\"));
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::fuzz::seeded())]

    #[test]
    fn a_password_is_found_below_any_other_lines(
        noise in crate::fuzz::soup(":|::|\\|\n|\r\n|#|a"),
        user in "[:\\\\ #aé]{1,6}",
        password in "[:\\\\ #*aé]{0,6}",
    ) {
        let [escaped_user, escaped] = [&user, &password].map(|field| field.replace('\\', r"\\").replace(':', r"\:"));
        let text = format!("{noise}\ndb:*:app:{escaped_user}:{escaped}\n");
        proptest::prop_assert_eq!(lookup(&text, ["db", "5432", "app", &user]), Some(password));
    }
}
