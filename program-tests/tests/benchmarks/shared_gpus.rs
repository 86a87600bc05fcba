//! Ranks that share a GPU cannot tell their own busy time from each other's, so none is given.

use test_support::{Launch, Need, need};

use crate::{SMALL, on, rank_rows, small_digest};

/// Two ranks on the first GPU that the tests were given.
fn on_one_gpu(flags: &str) -> Launch {
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0".into());
    let first = visible.split(',').next().unwrap();
    on("cuda", &format!("{SMALL} -a {flags}")).ranks(2).env("CUDA_VISIBLE_DEVICES", first)
}

#[test]
fn the_profile_and_the_loads_are_withheld_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let (ran, ranks) = rank_rows(on_one_gpu("--profile -m 32 -l 2 --balancer refine"), 0);
    ran.says(&[
        "2 ranks share a GPU",
        "--profile gives no times",
        "refine moves nothing",
        "Balancing: 0 moves",
    ]);
    let job = &ran.rows()[0];
    for row in ranks.iter().chain([job]) {
        assert_eq!(["busy_update_us", "busy_copy_us", "idle_us"].map(|column| row.text(column)), [""; 3]);
        assert!(row.text("warnings").contains("busy-time-withheld"), "{row:?}");
    }
    assert_eq!(
        ["load_ratio_before", "load_ratio_after", "rank_loads"].map(|column| job.text(column)),
        [""; 3]
    );
    assert_eq!(job.text("digest"), small_digest());
    // They take turns at the solo update, so that is each one's own.
    assert!(ranks.iter().all(|rank| rank.number("solo_ns_per_cell") > 0.0), "{ranks:?}");
}

#[test]
fn greedy_still_moves_chares_and_a_run_that_needs_no_busy_time_is_not_warned_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let dealt = on_one_gpu("--balancer greedy -l 4").passes();
    assert!(dealt.number("migrations") > 0.0 && dealt.text("digest") == small_digest(), "{dealt:?}");
    let warned =
        [dealt, on_one_gpu("").passes()].map(|row| row.text("warnings").contains("busy-time-withheld"));
    assert_eq!(warned, [true, false]);
}
