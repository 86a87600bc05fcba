//! What a sweep records of its launches.

/// A sweep's record of a launch that left no rows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FailedLaunch {
    pub launch: String,
    pub label: String,
    pub command: String,
    pub outcome: String,
    pub detail: String,
}
