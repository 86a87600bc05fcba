//! The example application, which uses `device-buffer` alone.

use test_support::{Need, need};

use super::example;

#[test]
fn the_example_application_runs_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    example("ring", "").ranks(3).exits(0).says(&["rank 0 received 10 rounds intact", "rank 2 received 10"]);
}
