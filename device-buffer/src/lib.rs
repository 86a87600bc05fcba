//! Move device bytes safely.

#[allow(dead_code, unused_imports)]
mod transport;
