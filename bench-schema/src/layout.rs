//! The kinds of row, and the order of their columns.

use crate::Column;

// A column that has been released keeps its place, for scripts that count. A release adds its new ones to these lists.
const JOB_ORDER: &str = "\
    schema benchmark version commit timestamp run_id label host hosts device device_name driver mpi_library command \
    ranks pes devices threads engine streams nonblocking reuse transport nic mpi_device_pointers registration \
    registration_limit stencil grid_w grid_h grid_d block_w block_h block_d chares map periodic sync exchange init \
    verify lag_us latency_us fault timeout_s traced placement warmup iters seed rep avg_iter_us p50_iter_us \
    p99_iter_us update_us comm_us wait_us verify_s floor_us sched_ns_per_chare_iter verified messages_checked \
    bad_messages bad_cells digest offrank_fraction bytes_local bytes_ipc bytes_mpi bytes_verbs bytes_staged launches \
    gate_waits max_skew acks_piggybacked acks_standalone registrations_total registrations_peak registrations_live \
    reconnects cells_compared gpudirect nic_pkey nic_service_level nic_traffic_class warnings coalesce profile \
    radius corners fields precision exchange_only halo_bytes exchange_every imbalance balancer balance_every \
    load_ratio_before load_ratio_after rank_loads duration slow_ranks transfers busy_update_us busy_copy_us idle_us \
    migrations migration_us bad_routes";
const RANK_ORDER: &str = "\
    schema run_id rep rank host gpu device_name chares avg_iter_us p50_iter_us p99_iter_us update_us comm_us wait_us \
    verify_s floor_us sched_ns_per_chare_iter verified messages_checked bad_messages bad_cells digest \
    offrank_fraction bytes_local bytes_ipc bytes_mpi bytes_verbs bytes_staged launches gate_waits max_skew \
    acks_piggybacked acks_standalone registrations_total registrations_peak registrations_live reconnects \
    cells_compared transfers busy_update_us busy_copy_us idle_us migrations migration_us bad_routes solo_ns_per_cell \
    cells threads gpu_uuid nic transport case_id label iters imbalance balancer warnings";
const PAIR_ORDER: &str = "\
    schema benchmark version commit timestamp run_id label host hosts device device_name driver mpi_library command \
    ranks transport registration completions bytes window iters rep latency_p50_us latency_p99_us bandwidth_mb_s \
    verified messages_checked bad_messages mpi_device_pointers gpudirect nic_pkey nic_service_level \
    nic_traffic_class rank_a rank_b host_a host_b gpu_a gpu_b gpu_uuid_a gpu_uuid_b device_name_a device_name_b \
    nic_a nic_b turn bad_at_a bad_at_b one_at_a_time sample seed fault duration";

/// What a row is about. A benchmark's file holds one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum RowKind {
    /// One repetition of a stencil, from `--csv`.
    Job,
    /// One rank's part in that, from `--per-rank-csv`.
    Rank,
    /// One direction between two ranks at one size, from `pingpong`.
    Pair,
}

impl RowKind {
    /// The columns of a new file, in order.
    pub fn columns(self) -> Vec<Column> {
        let released = [JOB_ORDER, RANK_ORDER, PAIR_ORDER][self as usize];
        let mut columns = Vec::from_iter(Column::ALL.iter().copied().filter(|column| column.is_in(self)));
        columns.sort_by_cached_key(|column| {
            released.split(' ').take_while(|name| *name != column.name()).count()
        });
        columns
    }

    /// Whether a header that `has` these columns can hold this kind of row. A sweep's holds jobs and pairs.
    pub fn fits(self, has: impl Fn(Column) -> bool) -> bool {
        match self {
            Self::Job => has(Column::Benchmark) && has(Column::AvgIterUs),
            Self::Rank => {
                !has(Column::Benchmark)
                    && [Column::RunId, Column::Rank, Column::AvgIterUs].map(has) == [true; 3]
            }
            Self::Pair => has(Column::Benchmark) && has(Column::LatencyP50Us),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_new_file_begins_with_the_header_of_every_release() {
        for release in test_support::RELEASES {
            for (kind, file) in [
                (RowKind::Job, "jacobi.csv"),
                (RowKind::Rank, "per-rank.csv"),
                (RowKind::Pair, "pingpong.csv"),
            ] {
                let text = std::fs::read_to_string(test_support::released(release, file)).unwrap();
                let released = Vec::from_iter(text.lines().next().unwrap().split(','));
                let today = Vec::from_iter(kind.columns().into_iter().map(Column::name));
                assert_eq!(today[..released.len()], released, "{release}");
            }
        }
    }

    #[test]
    fn no_two_columns_share_a_name() {
        let names = HashSet::<_>::from_iter(Column::ALL.iter().map(|column| column.name()));
        assert_eq!(names.len(), Column::ALL.len());
    }
}
