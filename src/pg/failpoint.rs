//! Faults that the tests inject through the environment. A release build has none of them.

use std::collections::HashMap;
use std::io::Write;
use std::panic::Location;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, process};

use parking_lot::Mutex;

/// A commit, named by the place in the source that asks for it.
pub type Boundary = &'static Location<'static>;

/// A file that gets a line for each point passed, such as `after src/engine/delete.rs:118 #2`.
static TRACE: LazyLock<Option<String>> = LazyLock::new(|| setting("TRACE"));
/// One such line.
static ABORT_AT: LazyLock<Option<String>> = LazyLock::new(|| setting("AT"));
static VISITS: LazyLock<Mutex<HashMap<String, u64>>> = LazyLock::new(Mutex::default);

pub fn pass(side: &str, boundary: Boundary) {
    if TRACE.is_none() && ABORT_AT.is_none() {
        return;
    }
    let (name, mut visits) = (format!("{side} {}:{}", boundary.file(), boundary.line()), VISITS.lock());
    let point = format!("{name} #{}", visits.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1));
    if let Some(Ok(mut file)) = TRACE.as_ref().map(|path| fs::File::options().create(true).append(true).open(path)) {
        let _ = writeln!(file, "{point}");
    }
    if ABORT_AT.as_ref() == Some(&point) {
        process::abort();
    }
}

/// A fixed time limit, unless `PGSWEEP_FAIL_LIMIT_{name}` gives another in seconds.
pub fn limit(name: &str, usual: Duration) -> Duration {
    let seconds = setting(&format!("LIMIT_{name}")).and_then(|text| text.parse().ok());
    seconds.map_or(usual, Duration::from_secs)
}

/// Panics the first time that the stage named by `PGSWEEP_FAIL_PANIC` has work.
pub fn panic_once(stage: &str) {
    static STAGE: LazyLock<Mutex<Option<String>>> = LazyLock::new(|| setting("PANIC").into());
    let is_due = STAGE.lock().take_if(|wanted| wanted == stage).is_some();
    assert!(!is_due, "a fail point in the {stage} stage");
}

/// Whether to trust addresses and never ask the parent, to show that the checkers notice.
pub fn skips_recheck() -> bool {
    static SKIPS: LazyLock<bool> = LazyLock::new(|| setting("SKIP_RECHECK").is_some());
    *SKIPS
}

fn setting(name: &str) -> Option<String> {
    if cfg!(debug_assertions) { env::var(format!("PGSWEEP_FAIL_{name}")).ok() } else { None }
}
