//! The rows that are about one part of a machine: a rank in a per-rank file, or a pair of ranks in `pingpong`'s.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;

use super::Column;
use super::Setup;
use super::case::{Case, Run, Verdict};
use super::cells::{self, Row};
use super::table::Table;

/// A rank on its hardware. What the rows do not say is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub rank: u32,
    pub host: String,
    pub gpu: String,
    pub gpu_uuid: String,
    pub device_name: String,
    pub nic: String,
}

/// An index of [`Parts::places`].
pub type PlaceId = usize;

/// One rank in one repetition.
pub struct RankRow {
    pub place: PlaceId,
    pub launch: String,
    pub rep: u32,
    /// The same for launches of one command line. A file that does not say has a case for each launch.
    pub case: String,
    pub label: String,
    pub threads: Option<u32>,
    /// The paths to its neighbours.
    pub transport: String,
    /// Its cells, or else its chares.
    pub share: Option<f64>,
    pub iterations: Option<f64>,
    pub iteration_us: Option<f64>,
    pub wait_us: Option<f64>,
    pub floor_us: Option<f64>,
    pub busy_update_us: Option<f64>,
    pub solo_ns_per_cell: Option<f64>,
    /// Whether `--imbalance` or a balancer gave it other work than its share.
    pub has_uneven_load: bool,
    /// Whether ranks had to take turns on their cores or GPUs.
    pub is_crowded: bool,
    pub verdict: Verdict,
    pub bad_messages: u64,
    pub bad_cells: u64,
    pub bad_routes: Vec<[u32; 2]>,
}

/// One direction of one pair, at one size.
pub struct PairRow {
    /// The sender of the windows, and their receiver.
    pub ends: [PlaceId; 2],
    /// An index of [`Parts::setups`].
    pub setup: usize,
    pub rep: u32,
    pub latency_us: Option<f64>,
    pub bandwidth_mb_s: Option<f64>,
    pub verdict: Verdict,
    /// The bad messages that each end read, if the row says.
    pub bad_messages: Option<[u64; 2]>,
}

#[derive(Default)]
pub struct Parts {
    pub places: Vec<Place>,
    pub ranks: Vec<RankRow>,
    pub pairs: Vec<PairRow>,
    pub setups: Vec<Setup>,
    place_ids: HashMap<(u32, String), Vec<PlaceId>>,
    setup_ids: HashMap<Setup, usize>,
    /// By launch, the rows of ranks so far, and then those of pairs. One that is given twice counts once.
    seen: HashMap<String, HashSet<(Option<u32>, PlaceId)>>,
    seen_pairs: HashSet<(String, usize, Verdict, Option<u64>)>,
}

impl Parts {
    /// Whether the rows can tell one part of a machine from another.
    pub fn has_several(&self) -> bool {
        !self.ranks.is_empty() || self.setups.iter().any(|setup| !setup[Column::Pairs].is_empty())
    }

    /// Whether every launch of a case has rows of its ranks here.
    pub fn has_ranks_of(&self, case: &Case) -> bool {
        case.run_ids.len() == case.launches && case.run_ids.iter().all(|id| self.seen.contains_key(id))
    }

    /// The rank whose columns end in `suffix`. It is one place in all files, unless they give it different GPUs.
    fn place(&mut self, row: &Row, rank: u32, host: String, suffix: &str) -> Result<PlaceId> {
        let text = |name: &str| row.canonical(Column::named(&format!("{name}{suffix}")).unwrap());
        let (uuid, known) = (text("gpu_uuid")?, self.place_ids.entry((rank, host.clone())).or_default());
        let is_it =
            |id: &&PlaceId| [&uuid[..], ""].contains(&&self.places[**id].gpu_uuid[..]) || uuid.is_empty();
        let id = known.iter().find(is_it).copied().unwrap_or_else(|| {
            known.push(self.places.len());
            self.places.push(Place { rank, host, ..Place::default() });
            self.places.len() - 1
        });
        let Place { gpu, gpu_uuid, device_name, nic, .. } = &mut self.places[id];
        for (cell, name) in [(gpu_uuid, "gpu_uuid"), (device_name, "device_name"), (nic, "nic")] {
            if cell.is_empty() {
                *cell = text(name)?;
            }
        }
        if gpu.is_empty() {
            *gpu = text("gpu")?;
        }
        Ok(id)
    }

    pub(super) fn read_ranks(&mut self, table: &Table) -> Result<()> {
        cells::for_each_row(table, |row| {
            let text = |name| row.canonical(name);
            let count = |name| row.measure(name).map(|count| count.unwrap_or(0.0) as u64);
            let place = self.place(row, rank_in(row, Column::Rank)?, text(Column::Host)?, "")?;
            let (launch, rep) = (text(Column::RunId)?, row.index(Column::Rep)?);
            if !self.seen.entry(launch.clone()).or_default().insert((rep, place)) && rep.is_some() {
                return Ok(());
            }
            let balancer = row.canonical(Column::Balancer)?;
            self.ranks.push(RankRow {
                place,
                case: Some(text(Column::CaseId)?).filter(|case| !case.is_empty()).unwrap_or(launch.clone()),
                launch,
                rep: rep.unwrap_or(0),
                label: text(Column::Label)?,
                threads: row.index(Column::Threads)?,
                transport: row.canonical(Column::Transport)?,
                share: row.measure(Column::Cells)?.or(row.measure(Column::Chares)?),
                iterations: row.measure(Column::Iters)?,
                iteration_us: row.measure(Column::AvgIterUs)?,
                wait_us: row.measure(Column::WaitUs)?,
                floor_us: row.measure(Column::FloorUs)?,
                busy_update_us: row.measure(Column::BusyUpdateUs)?,
                solo_ns_per_cell: row.measure(Column::SoloNsPerCell)?,
                has_uneven_load: count(Column::Imbalance)? > 0 || !["", "none"].contains(&&balancer[..]),
                is_crowded: row.warns(bench_schema::Warning::Oversubscribed)
                    || row.warns(bench_schema::Warning::TimeSliced),
                verdict: row.verdict()?,
                bad_messages: count(Column::BadMessages)?,
                bad_cells: count(Column::BadCells)?,
                bad_routes: row.bad_routes()?,
            });
            Ok(())
        })
    }

    /// Keeps a `pingpong` row's pair. Of a job with many pairs, those within hosts make one case and those between
    /// hosts another, so this completes the row's `setup`, and the identity of its `run`.
    pub(super) fn read_pair(&mut self, row: &Row, setup: &mut Setup, run: &mut Run) -> Result<()> {
        // A row that names no pair is of ranks 0 and 1, and gives only the first one's host.
        let (ranks, hosts) = if row.text(Column::RankA).is_empty() && row.text(Column::RankB).is_empty() {
            let host = &setup[Column::Host];
            ([0, 1], [host.into(), if setup.is_usual(Column::Hosts) { host.into() } else { String::new() }])
        } else {
            let host = |name| row.canonical(name);
            (
                [rank_in(row, Column::RankA)?, rank_in(row, Column::RankB)?],
                [host(Column::HostA)?, host(Column::HostB)?],
            )
        };
        if ranks[0] == ranks[1] {
            return Err(row.bad(row.required(Column::RankB)?, "is also rank_a; correct it or delete the row"));
        }
        if setup.number(Column::Ranks).map_or(ranks != [0, 1], |all| all > 2.0) {
            setup.set(Column::Pairs, if hosts[0] == hosts[1] { "within hosts" } else { "between hosts" });
            if !run.identity.is_empty() {
                run.identity += &format!(":{}>{}", ranks[0], ranks[1]);
            }
        }
        let [host_a, host_b] = hosts;
        let ends = [self.place(row, ranks[0], host_a, "_a")?, self.place(row, ranks[1], host_b, "_b")?];
        let id = self.setup_ids.get(setup).copied().unwrap_or_else(|| {
            self.setup_ids.insert(setup.clone(), self.setups.len());
            self.setups.push(setup.clone());
            self.setups.len() - 1
        });
        let seen = (run.identity.clone(), id, run.verdict, run.time_us.map(f64::to_bits));
        if !run.identity.is_empty() && !self.seen_pairs.insert(seen) {
            return Ok(());
        }
        self.pairs.push(PairRow {
            ends,
            setup: id,
            rep: row.index(Column::Rep).ok().flatten().unwrap_or(0),
            latency_us: run.time_us,
            bandwidth_mb_s: run.bandwidth_mb_s,
            verdict: run.verdict,
            bad_messages: row
                .measure(Column::BadAtA)?
                .zip(row.measure(Column::BadAtB)?)
                .map(|(a, b)| [a as u64, b as u64]),
        });
        Ok(())
    }
}

fn rank_in(row: &Row, name: Column) -> Result<u32> {
    let position = row.required(name)?;
    row.index(name)?.ok_or_else(|| row.bad(position, "is not a rank; correct it or delete the row"))
}
