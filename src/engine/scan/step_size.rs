//! How much the next statement takes, of pages, keys or rows: by the time of the last one, or by why it failed. Pure.

use std::time::Duration;

use crate::error::{Error, Fault};

/// Keeps steps at about the same length of time.
#[derive(Clone, Copy)]
pub struct Strides {
    pub first: i64,
    pub longest: i64,
    /// How long a stride should take.
    pub target: Duration,
    /// A stride is at most so many times the last.
    pub growth: f64,
}

impl Strides {
    pub fn times(self, factor: u32) -> Self {
        let size = i64::from(factor);
        Self { first: self.first * size, longest: self.longest * size, target: self.target * factor, ..self }
    }

    /// Shorter ones, for a turn of this length.
    pub fn within(self, turn: Option<Duration>) -> Self {
        turn.map_or(self, |turn| Self { first: (self.first / 8).max(1), target: self.target.min(turn), ..self })
    }

    /// Not below the first stride: a statement's fixed cost would otherwise shrink it to nothing.
    pub fn after(self, stride: i64, took: Duration) -> i64 {
        let fitting = fitting(stride as f64, took.as_secs_f64(), self.target.as_secs_f64(), self.growth) as i64;
        fitting.min(self.longest).max(stride.min(self.first))
    }
}

/// The size that would take `target` seconds, up to `growth` times the one that `took` so many.
pub fn fitting(size: f64, took: f64, target: f64, growth: f64) -> f64 {
    size * (target / took.max(1e-6)).min(growth)
}

/// Why a step has to be smaller.
#[derive(Clone, Copy)]
pub enum Setback {
    /// Some row makes it fail, and is found by bisection.
    BadRow,
    /// Its rows have too many below them.
    TooMany,
    /// Each further try may run out of time too, so there should be few.
    TooSlow,
}

impl Setback {
    pub fn of(error: &Error) -> Self {
        if error.is(Fault::TooSlow) { Self::TooSlow } else { Self::BadRow }
    }

    /// The size to try next. Only a step of one stays as it is.
    pub fn smaller(self, size: usize) -> usize {
        size.div_ceil(match self {
            Self::BadRow => 2,
            Self::TooMany => 4,
            Self::TooSlow => 8,
        })
    }
}

/// After a stride ran out of time. Returns whether it was longer than `shortest`, and so could be cut.
pub fn shorten(stride: &mut i64, shortest: i64) -> bool {
    let could = *stride > shortest;
    if could {
        *stride = Setback::TooSlow.smaller(*stride as usize) as i64;
    }
    could
}
