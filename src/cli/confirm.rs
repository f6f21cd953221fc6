//! Asks before a command changes data.

use std::io::{IsTerminal, Write};

use super::output::printable;
use crate::error::{Error, Result};

/// With no terminal to ask on, only `yes` lets it through.
pub fn confirm(question: &str, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    if !std::io::stdin().is_terminal() {
        return Err(Error::invalid("nothing was changed: there is no terminal to ask on; pass --yes to go ahead"));
    }
    let _ = write!(std::io::stderr(), "{} [y/N] ", printable(question));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).map_err(Error::failed)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::failed("nothing was changed")),
    }
}
