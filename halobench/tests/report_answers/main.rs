//! Whether `halobench report` says only what its rows show, and says it alike in answers, tables and plots.

#[path = "../common/mod.rs"]
mod common;
mod report;
mod rows;

mod agreement;
mod balancing;
mod exchange_every;
mod halos;
mod latency;
mod layout;
mod noise;
mod plain_mpi;
mod profile;
mod scaling;
mod stored;
mod warnings;
