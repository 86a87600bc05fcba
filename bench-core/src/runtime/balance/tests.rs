use device_buffer::{Path, Rank};
use halo_pattern::{BlockId, Owners};

use super::history::LoadHistory;
use super::prices::{Prices, Timing, Traffic};
use super::synthetic::GivenLoads;
use super::{Trigger, load_ratio};
use crate::config::{Machine, Placement, Settings};
use crate::{Balancer, Benchmark, Jacobi2d, Options};

/// `across` by `across` chares of 16 by 16 cells.
fn at_home(across: u64, ranks: u32, pes: u32) -> Placement {
    of_blocks(across, 16, ranks, pes)
}

fn of_blocks(across: u64, side: u64, ranks: u32, pes: u32) -> Placement {
    let mut benchmark = Benchmark::new(Jacobi2d, Options { pes: Some(pes), ..Options::default() });
    (benchmark.grid, benchmark.block) = ([Some(side * across); 3], [Some(side); 3]);
    Placement::at_home(
        Settings::resolve(&benchmark, Machine { ranks, on_gpu: false, cores: 1 }).unwrap().decomposition,
    )
}

fn ratio(loads: &GivenLoads) -> f64 {
    load_ratio(&Vec::from_iter(loads.devices.iter().map(|device| device.seconds)))
}

fn faces_between_ranks(placement: &Placement) -> usize {
    let edges = (0..placement.home.chares()).flat_map(|id| placement.home.pattern.outgoing(BlockId(id)));
    edges.filter(|edge| placement.pe_of(edge.sender).rank != placement.pe_of(edge.receiver).rank).count() / 2
}

fn rank_1_is_slow(rank: Rank) -> f64 {
    if rank == Rank(1) { 3.0 } else { 1.0 }
}

#[test]
fn refine_moves_the_fewest_chares_and_keeps_a_straight_border() {
    let before = at_home(16, 2, 1);
    let loads = GivenLoads::new(&before, |_| 1.0, rank_1_is_slow);
    let [refined, dealt] =
        [Balancer::Refine, Balancer::Greedy].map(|balancer| loads.moves(balancer, &before, 100));
    assert_eq!((refined.len(), faces_between_ranks(&before.after(&refined))), (64, 16));
    assert!(dealt.len() > 100 && faces_between_ranks(&before.after(&dealt)) > 100);
    for moves in [refined, dealt] {
        assert!(ratio(&GivenLoads::new(&before.after(&moves), |_| 1.0, rank_1_is_slow)) < 1.01);
    }
}

#[test]
fn refine_moves_nothing_that_would_not_repay() {
    let placement = at_home(16, 2, 1);
    let moves = |slowness: f64, iterations_left| {
        let loads = GivenLoads::new(&placement, |_| 1.0, |rank| [1.0, slowness][rank.index()]);
        loads.moves(Balancer::Refine, &placement, iterations_left).len()
    };
    assert_eq!([moves(1.0, 1000), moves(1.03, 1000), moves(3.0, 2)], [0; 3]);
    assert!(moves(1.3, 1000) > 0);
    // One chare for each rank leaves nothing to gain.
    let coarse = at_home(2, 4, 1);
    assert_eq!(
        GivenLoads::new(&coarse, |_| 1.0, |rank| 1.0 + 0.2 * f64::from(rank.0)).moves(
            Balancer::Refine,
            &coarse,
            1000
        ),
        []
    );
}

/// The times of one update of a cell that follow from the manual's floors: on an H100, and on a core.
const GPU_CELL_S: f64 = 5.3e-12;
const CORE_CELL_S: f64 = 0.5e-9;

/// Two ranks, of which the second is three times as slow.
fn with_a_slow_rank(placement: &Placement, cell_s: f64, path: Path) -> GivenLoads {
    let mut loads = GivenLoads::new(placement, |_| 1.0, |rank| rank_1_is_slow(rank) * cell_s / 1e-6);
    (loads.path, loads.prices) = (path, Prices::assumed(cell_s == GPU_CELL_S, false));
    loads
}

/// The fewest iterations for which `refine` moves anything.
fn break_even(loads: &GivenLoads, placement: &Placement) -> usize {
    Vec::from_iter(0..100_000)
        .partition_point(|&left| loads.moves(Balancer::Refine, placement, left).is_empty())
}

fn timing(traffic: &[(Path, u64)], travel_s: f64) -> Timing {
    Timing { traffic: traffic.iter().copied().collect(), travel_s, rebuild_s: 1e-3 }
}

#[test]
fn the_first_move_is_priced_by_its_path() {
    // 64 chares of 2 MiB move, and an iteration gains 267 us.
    let placement = of_blocks(16, 512, 2, 1);
    let over = |path| with_a_slow_rank(&placement, GPU_CELL_S, path);
    let [ipc, verbs, mpi] =
        [Path::Ipc, Path::Verbs, Path::Mpi].map(|path| break_even(&over(path), &placement));
    assert!(ipc < verbs && verbs < mpi && (100..120).contains(&mpi), "{ipc} {verbs} {mpi}");
    let mut between_hosts = over(Path::Mpi);
    between_hosts.prices = Prices::assumed(true, true);
    assert!(break_even(&between_hosts, &placement) > 4 * mpi);
}

#[test]
fn it_pays_to_balance_the_cases_of_the_manual() {
    for (side, cell_s) in [(64, CORE_CELL_S), (512, GPU_CELL_S)] {
        let placement = of_blocks(16, side, 2, 1);
        let imbalance_32 = |chare: BlockId| f64::from(1 + chare.0 % 16 + chare.0 / 16);
        for path in [Path::Ipc, Path::Verbs, Path::Mpi] {
            let slow = with_a_slow_rank(&placement, cell_s, path);
            let mut uneven = GivenLoads::new(&placement, imbalance_32, |_| cell_s / 1e-6);
            (uneven.path, uneven.prices) = (path, slow.prices.clone());
            let needed = [slow, uneven].map(|loads| break_even(&loads, &placement));
            assert!(needed[0] < 120 && needed[1] < 50, "{side} over {path}: {needed:?}");
        }
    }
}

#[test]
fn a_timed_move_sets_the_price_of_its_own_path() {
    let placement = of_blocks(16, 512, 2, 1);
    let after_mpi_took = |seconds: f64, path| {
        let mut loads = with_a_slow_rank(&placement, GPU_CELL_S, path);
        loads.prices.learn(&[timing(&[(Path::Mpi, 128 << 20)], seconds)]);
        break_even(&loads, &placement)
    };
    // The same move again must repay that time, and the rebuild's millisecond.
    assert!((3700..3800).contains(&after_mpi_took(1.0, Path::Mpi)));
    assert!((7..10).contains(&after_mpi_took(1e-3, Path::Mpi)));
    assert_eq!(after_mpi_took(1.0, Path::Ipc), after_mpi_took(1e-3, Path::Ipc));
}

#[test]
fn waiting_and_latency_do_not_count_as_a_slow_path() {
    let rate_after = |timings: &[Timing]| {
        let mut prices = Prices::assumed(false, false);
        prices.learn(timings);
        1.0 / prices.travel_s(&Traffic::from([(Path::Ipc, 1_000_000_000)]))
    };
    // The first device sent one chare to the second, which was busy with many. The third only made room.
    let (few, many) = ([(Path::Ipc, 1 << 20)], [(Path::Ipc, 2_000_000_000)]);
    let rate = rate_after(&[timing(&few, 1.01), timing(&many, 1.0), timing(&[], 9.0)]);
    assert!((rate - 2.0).abs() < 0.01, "{rate}");
    assert!(rate_after(&[timing(&[(Path::Ipc, 2048)], 50e-6)]) > 5.0);
}

#[test]
fn every_balancer_keeps_each_chare_once_and_within_the_memory() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut limited = 0;
    for case in 0..300 {
        let balancer = [Balancer::Refine, Balancer::Greedy, Balancer::Rotate][case % 3];
        let before = at_home(random.u64(1..14), random.u32(1..7), random.u32(1..3));
        let (weights, speeds): ([f64; 169], [f64; 6]) = (
            std::array::from_fn(|_| 1.0 + 3.0 * random.f64()),
            std::array::from_fn(|_| 1.0 + 3.0 * random.f64()),
        );
        let given = |placement| {
            GivenLoads::new(placement, |chare| weights[chare.0 as usize], |rank| speeds[rank.index()])
        };
        let mut loads = given(&before);
        let unlimited = loads.moves(balancer, &before, 1000);
        loads.devices.iter_mut().for_each(|device| device.most_chares = device.chares + random.u32(..3));
        let moves = loads.moves(balancer, &before, 1000);
        limited += usize::from(moves != unlimited);

        let after = before.after(&moves);
        let mut held: Vec<_> =
            (0..after.home.pes()).flat_map(|pe| after.blocks_of(pe)).map(|chare| chare.0).collect();
        held.sort_unstable();
        assert!(held.into_iter().eq(0..after.home.chares()), "case {case}");
        let longest =
            |loads: &GivenLoads| loads.devices.iter().map(|device| device.seconds).fold(0.0, f64::max);
        assert!(
            given(&after).devices.iter().zip(&loads.devices).all(|(new, old)| new.chares <= old.most_chares),
            "case {case}"
        );
        assert!(balancer != Balancer::Refine || longest(&given(&after)) <= longest(&loads), "case {case}");
        assert!(after.after(&after.homecoming()).homecoming().is_empty());
    }
    assert!(limited > 50, "the limits changed only {limited} cases");
}

#[test]
fn on_many_ranks_refine_tells_only_of_the_chares_that_move() {
    let before = at_home(256, 256, 1);
    let slowness = |rank: Rank| if rank.0 % 20 == 7 { 3.0 } else { 1.0 };
    let loads = GivenLoads::new(&before, |_| 1.0, slowness);
    let situation = loads.situation(Balancer::Refine, &before, 1000);
    let proposals = loads.proposals(&situation);
    // Each of the 13 slow ranks must shed two thirds of its 256 chares.
    assert!((2000..2400).contains(&proposals.len()), "{}", proposals.len());
    assert!(ratio(&GivenLoads::new(&before.after(&situation.decide(proposals)), |_| 1.0, slowness)) < 1.1);
}

#[test]
fn one_disturbed_epoch_triggers_nothing_and_fruitless_looks_grow_rare() {
    let (mut trigger, even, uneven) =
        (Trigger::default(), [0.5f64.powi(10); 2], [1.0, 3.0].map(|load| load / 1024.0));
    assert!([uneven, even, uneven, even].iter().all(|loads| trigger.uneven_loads(loads, 10).is_none()));
    let mut looks =
        |_: &u32| trigger.uneven_loads(&uneven, 10).inspect(|_| trigger.on_decided(false)).is_some();
    assert_eq!(Vec::from_iter((0..20).filter(&mut looks)), [1, 3, 7, 15]);
    assert_eq!(Trigger::default().uneven_loads(&uneven, 1000), Some(uneven.into()));
}

#[test]
fn a_slight_imbalance_must_last_on_one_device() {
    let first_look = |epochs: &[[f64; 2]]| {
        let mut trigger = Trigger::default();
        epochs.iter().cycle().take(100).position(|loads| trigger.uneven_loads(loads, 10).is_some())
    };
    // It loses 0.6 ms in an epoch.
    let (first, second) = ([5.6e-4, 4.4e-4], [4.4e-4, 5.6e-4]);
    assert_eq!(first_look(&[first]), Some(16));
    assert_eq!(first_look(&[[first; 12], [second; 12]].concat()), None);
}

#[test]
fn the_history_is_thinned_evenly() {
    let mut history = LoadHistory::default();
    (0..100)
        .for_each(|epoch| history.add(10 * epoch, &[vec![1e-6], vec![1e-6, f64::from(epoch + 1) * 1e-6]]));
    assert!(
        history.text().starts_with("0:1.0 1.0;40:1.0 5.0;80:1.0 9.0;")
            && history.text().ends_with(";960:1.0 97.0")
    );
    assert!(history.ratios.is_some_and(|[before, after]| (before - 1.0).abs() < 1e-9 && after > 2.9));
}
