//! What a migration asks of a GPU's driver. cuda-sim counts the calls.

use test_support::{Need, Row, cuda_seed, need, simulator};

use crate::{SMALL, on, rank_rows, small_digest};

/// The calls that wait for the GPU or are slow, over all ranks. Each free is of one of these allocations.
#[derive(Debug)]
struct Calls {
    blocking_copies: i64,
    waits: i64,
    allocations: i64,
    streams: i64,
}

impl Calls {
    fn beyond(&self, other: &Self) -> Self {
        Self {
            blocking_copies: self.blocking_copies - other.blocking_copies,
            waits: self.waits - other.waits,
            allocations: self.allocations - other.allocations,
            streams: self.streams - other.streams,
        }
    }
}

/// A run on two GPUs with this many balancings, and the chares that each rank ends with. No chare has to go home.
fn run(flags: &str, ranks: u32, balancings: u32) -> (Calls, Vec<Row>) {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("{flags} -a --transport ipc --verify messages -u 0 -l 1 -i {}", balancings + 1);
    let launch = on("cuda", &flags).ranks(ranks).env("CUDA_SIM_DEVICES", "2");
    let (_, rows) = rank_rows(launch.env("CUDA_SIM_CALLS", folder.path().to_str().unwrap()), 0);
    assert!(rows.iter().all(|row| row.text("verified") == "pass"), "{rows:?}");
    let files = folder.path().read_dir().unwrap();
    let text: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let count = |is_wanted: fn(&str) -> bool| {
        let calls = text.lines().filter_map(|line| line.split_once(' ')).filter(|(name, _)| is_wanted(name));
        calls.map(|(_, count)| count.parse::<i64>().unwrap()).sum()
    };
    let calls = Calls {
        blocking_copies: count(|name| {
            (name.starts_with("cuMemcpy") || name.starts_with("cuMemset")) && !name.contains("Async")
        }),
        waits: count(|name| name.ends_with("Synchronize")),
        allocations: count(|name| name.starts_with("cuMem") && name.contains("Alloc")),
        streams: count(|name| name.starts_with("cuStreamCreate")),
    };
    assert!(calls.blocking_copies > 0 && calls.allocations > 0 && calls.streams > 0, "{text}");
    (calls, rows)
}

/// For each PE: its loads, two digests and its checks' results come back, and two tables go out.
const BLOCKING_COPIES: i64 = 6;
/// It waits for each of those, for the two digests, the arrivals' second fields, the fills and the pack.
const WAITS: i64 = BLOCKING_COPIES + 5;
/// A rank also waits for each sample of its solo update, and takes more of them when the machine is quick.
const MAX_SOLO_SAMPLES: i64 = 16;

/// Each seed takes one mode.
#[test]
fn a_migration_asks_as_little_for_many_chares_as_for_few_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let mode = ["--radius 2 --corners --fields 2", "--engine per-chare", ""][cuda_seed() as usize % 3];
    for across in [2, 8] {
        let flags = format!("-W {0} -H {0} -w 4 -h 4 --balancer rotate {mode}", 4 * across);
        let [(still, _), (moved, rows)] = [0, 2].map(|balancings| run(&flags, 2, balancings));
        assert_eq!(rows[0].number("migrations"), f64::from(across * across), "{flags}");
        // Two PEs take part in two migrations.
        let Calls { blocking_copies, waits, allocations, streams } = moved.beyond(&still);
        assert_eq!([blocking_copies, allocations, streams], [4 * BLOCKING_COPIES, 0, 0], "{flags}");
        assert!(waits <= 4 * WAITS + 2 * MAX_SOLO_SAMPLES, "{flags}: {waits}");
    }
}

/// Of three ranks on two GPUs, the one with a GPU to itself is dealt half the chares.
#[test]
fn a_rank_that_grows_fills_its_new_memory_on_the_device_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let engine = ["per-chare", "batched", "batched"][cuda_seed() as usize % 3];
    let flags = format!("-W 1024 -H 768 -w 64 -h 32 --balancer greedy --engine {engine}");
    let [(still, _), (grown, rows)] = [0, 1].map(|balancings| run(&flags, 3, balancings));
    let mut chares = Vec::from_iter(rows.iter().map(|row| row.number("chares") as u32));
    chares.sort_unstable();
    assert_eq!(chares, [96, 96, 192]);
    let added = grown.beyond(&still);
    assert!(added.blocking_copies == 3 * BLOCKING_COPIES && added.streams == 0, "{engine}: {added:?}");
    // At most a new arena for each rank's fields and slabs.
    assert!(added.allocations <= 3, "{engine}: {added:?}");
}

/// Rank 0 has a GPU to itself, and gets twice its share of the chares. So it needs larger tables, and its chares share streams.
#[test]
fn a_rank_that_outgrows_all_that_it_has_spare_keeps_the_bits_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let see = r#"CUDA_VISIBLE_DEVICES=$((${OMPI_COMM_WORLD_RANK:-$PMI_RANK} > 0)) exec "$@""#;
    let launch = on("cuda", &format!("{SMALL} -a --engine per-chare --balancer greedy -l 4")).ranks(4);
    let (ran, rows) = rank_rows(launch.wrapped(&["bash", "-c", see, "bash"]).env("CUDA_SIM_DEVICES", "2"), 0);
    assert!(rows[0].number("chares") > 14.0, "{rows:?}");
    assert_eq!(
        ["verified", "digest"].map(|column| ran.rows()[0].text(column).to_owned()),
        ["pass".into(), small_digest()]
    );
}

#[test]
fn the_start_makes_no_more_blocking_copies_for_more_memory_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let [small, large] = [16, 512].map(|side| {
        run(
            &format!("-W {side} -H {side} --block {} --balancer rotate --coalesce off", side.min(64) / 2),
            2,
            0,
        )
        .0
    });
    assert_eq!(small.blocking_copies, large.blocking_copies);
}
