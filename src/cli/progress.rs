//! Shows progress on stderr: a bar on a terminal, and otherwise a line now and then.

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::output;
use crate::Progress;
use crate::config::units::{describe, thousands};

const LINE_EVERY: Duration = Duration::from_secs(2);
/// The rate is that of the recent past, because the time share changes with the load.
const RATE_OVER: Duration = Duration::from_secs(15);

/// What a command reports its progress to. The bar goes when it is dropped.
pub fn meter(unit: &'static str) -> impl FnMut(&Progress) {
    let mut meter = Meter { bar: None, unit, readings: VecDeque::new(), printed: None };
    move |progress| meter.show(progress)
}

struct Meter {
    bar: Option<ProgressBar>,
    unit: &'static str,
    /// Oldest first. A run that was resumed does not start from zero.
    readings: VecDeque<(Instant, i64)>,
    printed: Option<(Instant, i64, Option<String>)>,
}

impl Meter {
    fn rate(&mut self, done: i64) -> f64 {
        self.readings.push_back((Instant::now(), done));
        while self.readings.get(1).is_some_and(|(at, _)| at.elapsed() > RATE_OVER) {
            self.readings.pop_front();
        }
        self.readings
            .front()
            .map_or(0.0, |(since, from)| (done - from) as f64 / since.elapsed().as_secs_f64().max(0.001))
    }

    fn show(&mut self, progress: &Progress) {
        let rate = self.rate(progress.done);
        let mut line = format!("{} of about {} {}", thousands(progress.done), thousands(progress.total), self.unit);
        if rate > 0.0 {
            line += &format!(
                ", {}/s, {} left",
                thousands(rate as i64),
                describe((progress.total - progress.done) as f64 / rate)
            );
        }
        line.extend(progress.note.iter().map(|note| format!(" ({note})")));
        if std::io::stderr().is_terminal() {
            let style =
                || ProgressStyle::with_template("{bar:30} {wide_msg}").unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = self.bar.get_or_insert_with(|| output::BARS.add(ProgressBar::no_length().with_style(style())));
            bar.set_length(progress.total.unsigned_abs());
            bar.set_position(progress.done.unsigned_abs());
            bar.set_message(output::printable(&line));
        } else if self.printed.as_ref().is_none_or(|(at, done, note)| {
            at.elapsed() >= LINE_EVERY && (*done, note) != (progress.done, &progress.note)
        }) {
            output::note(line);
            self.printed = Some((Instant::now(), progress.done, progress.note.clone()));
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
