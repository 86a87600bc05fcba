//! The exit statuses that the whole suite shares.

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It ran, and every check that was on passed.
    Success = 0,
    /// It could not run, or what it found settles nothing.
    CouldNotRun = 1,
    /// The flags or the plan are wrong.
    BadUsage = 2,
    /// A value was wrong. From `halobench`, also a slowdown or a culprit.
    WrongOrSlower = 3,
    /// A peer was lost or timed out.
    TimedOut = 4,
    /// A signal ended a sweep.
    Interrupted = 130,
}
