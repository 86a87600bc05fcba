//! How often a measurement is repeated: `--reps`, or `--duration` for a soak.

use std::time::Duration;

use bench_schema::{Column, Row};

use crate::{Failure, Result};

/// When the repetitions end.
#[derive(Clone, Copy, Debug)]
pub enum Repetitions {
    /// After this many.
    Count(u32),
    /// With the first that ends after this long.
    Soak(Duration),
}

impl Repetitions {
    /// From `--reps` and `--duration`.
    pub fn resolve(count: Option<u32>, duration: Option<Duration>) -> Result<Self> {
        match (count, duration) {
            (count, None) => Ok(Self::Count(count.unwrap_or(1))),
            (None, Some(duration)) => Ok(Self::Soak(duration)),
            (Some(_), Some(_)) => {
                Err(Failure::Usage("--reps and --duration both say when to stop; drop one of them".into()))
            }
        }
    }

    /// Whether `rep`, counted from 0, is the last if it ends now. Clocks differ, so the ranks must agree on the answer.
    pub fn end_with(self, rep: u32, elapsed: Duration) -> bool {
        match self {
            Self::Count(count) => rep + 1 >= count,
            Self::Soak(duration) => elapsed >= duration || rep == u32::MAX - 1,
        }
    }

    /// Records in a row what the run set out to do.
    pub fn set_cells(self, row: &mut Row) {
        let (count, seconds) = match self {
            Self::Count(count) => (Some(count), None),
            Self::Soak(duration) => (None, Some(duration.as_secs_f64())),
        };
        row.set(Column::Reps, count).set(Column::DurationS, seconds);
    }

    /// Whether they go on for a time.
    pub fn is_soak(self) -> bool {
        matches!(self, Self::Soak(_))
    }

    /// What a progress bar calls `rep`.
    pub(crate) fn name_of(self, rep: u32) -> String {
        match self {
            Self::Count(count) => format!("repetition {} of {count}", rep + 1),
            Self::Soak(duration) => {
                format!("repetition {} in a soak of {}", rep + 1, humantime::format_duration(duration))
            }
        }
    }
}
