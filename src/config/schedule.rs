//! When a purge is due.

use std::sync::Arc;
use std::time::Duration;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::units;

#[derive(Clone, Debug)]
pub enum Schedule {
    Every(Duration),
    Cron(Arc<Cron>),
}

impl Schedule {
    pub fn parse(text: &str) -> Result<Self, String> {
        let looks_like_cron = text.contains(['*', '@']) || text.split_whitespace().count() >= 5;
        match units::positive_duration(text) {
            Ok(every) => Ok(Self::Every(every)),
            Err(cause) if !looks_like_cron => Err(format!("{cause}, or give a cron expression such as \"0 3 * * *\"")),
            Err(_) => {
                let cron: Cron =
                    text.trim().parse().map_err(|cause| format!("`{text}` is not a cron expression: {cause}"))?;
                let first = cron.find_next_occurrence(&Timestamp::now().to_zoned_datetime(TimeZone::UTC), false);
                first.map(|_| Self::Cron(Arc::new(cron))).map_err(|_| format!("`{text}` names a time that never comes"))
            }
        }
    }

    /// When the next slot begins. With no slot yet, a duration is due at once, and a cron
    /// expression at its first time after `installed`.
    pub fn next(&self, last_slot: Option<Timestamp>, installed: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Every(every) => last_slot.map_or(Some(installed), |slot| slot.checked_add(*every).ok()),
            Self::Cron(cron) => {
                let from = Timestamp::from_second(last_slot.unwrap_or(installed).as_second()).ok()?;
                cron.find_next_occurrence(&from.to_zoned_datetime(zone.clone()), false)
                    .ok()
                    .map(|next| next.timestamp())
            }
        }
    }

    /// The slot that `now` is in. Those that were missed since `last_slot` collapse into it.
    pub fn slot(&self, last_slot: Option<Timestamp>, now: Timestamp) -> Timestamp {
        let (Self::Every(every), Some(last)) = (self, last_slot) else { return now };
        let late = now.duration_since(last).unsigned_abs().as_micros() % every.as_micros().max(1);
        now.checked_sub(Duration::from_micros(late as u64)).unwrap_or(now)
    }
}

#[test]
fn slots_keep_their_phase_and_their_zone() {
    let at = |text: &str| text.parse::<Timestamp>().unwrap();
    let (start, berlin) = (at("2026-03-01T10:20:00Z"), TimeZone::get("Europe/Berlin").unwrap());
    let hourly = Schedule::parse("1 hour").unwrap();
    assert_eq!(hourly.slot(Some(start), at("2026-03-01T15:50:00Z")), at("2026-03-01T15:20:00Z"));
    assert_eq!(Schedule::parse("0 3 * * *").unwrap().next(None, start, &berlin), Some(at("2026-03-02T02:00:00Z")));
    assert!(Schedule::parse("0 0 30 2 *").is_err());
}
