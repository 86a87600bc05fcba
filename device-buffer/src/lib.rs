//! Move device bytes safely.
