//! The rows that are about one part of a machine: a rank in a per-rank file, or a pair of ranks in `pingpong`'s.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use bench_schema::Column::{self, *};
use bench_schema::{RowKind, Warning};

use super::Setup;
use super::case::{Case, Run, Verdict};
use super::cells::{self, Row};
use super::logs::{LogId, RunLogs};
use super::places::{OF_PAIR, OF_RANK, PlaceId, Places};
use super::table::Table;

/// One rank in one repetition.
pub struct RankRow {
    pub place: PlaceId,
    pub log: LogId,
    pub rep: u32,
    /// The same for launches of one command line. A file that does not say has a case for each launch.
    pub case: String,
    pub label: String,
    pub threads: Option<u32>,
    /// The paths to its neighbours.
    pub transport: String,
    pub cells: Option<f64>,
    pub chares: Option<f64>,
    pub iterations: Option<f64>,
    pub iteration_us: Option<f64>,
    pub wait_us: Option<f64>,
    pub floor_us: Option<f64>,
    pub busy_update_us: Option<f64>,
    pub solo_ns_per_cell: Option<f64>,
    /// The number of blocks in the solo update, and their three sides. Empty if the row does not say.
    pub solo_blocks: Vec<u32>,
    /// Whether `--imbalance` or a balancer gave it other work than its share.
    pub has_uneven_load: bool,
    /// Whether ranks had to take turns on their cores or GPUs.
    pub is_crowded: bool,
    pub reconnects: u64,
    pub verdict: Verdict,
    pub bad_messages: u64,
    pub bad_cells: u64,
    pub bad_routes: Vec<[u32; 2]>,
}

/// One direction of one pair, at one size.
pub struct PairRow {
    /// The sender of the windows, and their receiver.
    pub ends: [PlaceId; 2],
    pub log: LogId,
    /// An index of [`Parts::setups`].
    pub setup: usize,
    pub rep: u32,
    pub latency_us: Option<f64>,
    pub bandwidth_mb_s: Option<f64>,
    pub reconnects: u64,
    pub verdict: Verdict,
    /// The bad messages that each end read, if the row says.
    pub bad_messages: Option<[u64; 2]>,
}

#[derive(Default)]
pub struct Parts {
    pub places: Places,
    pub logs: RunLogs,
    pub ranks: Vec<RankRow>,
    pub pairs: Vec<PairRow>,
    pub setups: Vec<Setup>,
    setup_ids: HashMap<Setup, usize>,
    /// The rows so far. One that is given twice counts once.
    seen_ranks: HashSet<(LogId, u32, PlaceId, Verdict)>,
    seen_pairs: HashSet<(String, usize, Verdict, Option<u64>)>,
}

impl Parts {
    /// Whether the rows can tell one part of a machine from another.
    pub fn has_several(&self) -> bool {
        !self.ranks.is_empty() || self.setups.iter().any(|setup| !setup[Pairs].is_empty())
    }

    /// Whether every launch of a case has rows of its ranks here.
    pub fn has_ranks_of(&self, case: &Case) -> bool {
        case.run_ids.len() == case.launches
            && case.run_ids.iter().all(|id| self.logs.find(id, RowKind::Rank).is_some())
    }

    pub(super) fn read_job(&mut self, row: &Row, setup: &Setup) -> Result<()> {
        let log = self.logs.read(row, RowKind::Job, Some(setup))?;
        self.logs.all[log].rows_by_rep.insert(row.index(Rep)?.unwrap_or(0), 1);
        Ok(())
    }

    pub(super) fn read_ranks(&mut self, table: &Table) -> Result<()> {
        cells::for_each_row(table, |row| {
            let count = |column| row.measure(column).map(|count| count.unwrap_or(0.0) as u64);
            let (id, rep, verdict) =
                (self.logs.read(row, RowKind::Rank, None)?, row.index(Rep)?, row.verdict()?);
            let log = &mut self.logs.all[id];
            let place = self.places.read(row, log, rank_in(row, Rank)?, &row.canonical(Host)?, OF_RANK)?;
            if rep.is_some_and(|rep| !self.seen_ranks.insert((id, rep, place, verdict))) {
                return Ok(());
            }
            log.count_row(rep.unwrap_or(0));
            let numbers = row.text(SoloBlocks).split(|c: char| !c.is_ascii_digit());
            self.ranks.push(RankRow {
                place,
                log: id,
                rep: rep.unwrap_or(0),
                case: Some(row.canonical(CaseId)?)
                    .filter(|case| !case.is_empty())
                    .unwrap_or(log.run_id.clone()),
                label: row.canonical(Label)?,
                threads: row.index(Threads)?,
                transport: row.canonical(Transport)?,
                cells: row.measure(Cells)?,
                chares: row.measure(Chares)?,
                iterations: row.measure(Iters)?,
                iteration_us: row.measure(AvgIterUs)?,
                wait_us: row.measure(WaitUs)?,
                floor_us: row.measure(FloorUs)?,
                busy_update_us: row.measure(BusyUpdateUs)?,
                solo_ns_per_cell: row.measure(SoloNsPerCell)?,
                solo_blocks: numbers.filter_map(|number| number.parse().ok()).collect(),
                has_uneven_load: count(Imbalance)? > 0
                    || !["", "none"].contains(&&row.canonical(Balancer)?[..]),
                is_crowded: row.warns(Warning::Oversubscribed) || row.warns(Warning::TimeSliced),
                reconnects: count(Reconnects)?,
                verdict,
                bad_messages: count(BadMessages)?,
                bad_cells: count(BadCells)?,
                bad_routes: row.bad_routes()?,
            });
            Ok(())
        })
    }

    /// Keeps a `pingpong` row's pair. Of a job with many pairs, those within hosts make one case and those between
    /// hosts another, so this completes the row's `setup`, and the identity of its `run`.
    pub(super) fn read_pair(&mut self, row: &Row, setup: &mut Setup, run: &mut Run) -> Result<()> {
        // A row that names no pair is of ranks 0 and 1, and gives only the first one's host.
        let (ranks, hosts) = if row.text(RankA).is_empty() && row.text(RankB).is_empty() {
            let host = &setup[Host];
            ([0, 1], [host.into(), if setup.is_default(Hosts) { host.into() } else { String::new() }])
        } else {
            ([rank_in(row, RankA)?, rank_in(row, RankB)?], [row.canonical(HostA)?, row.canonical(HostB)?])
        };
        if ranks[0] == ranks[1] {
            return Err(row.bad(row.required(RankB)?, "is also rank_a; correct it or delete the row"));
        }
        let log_id = self.logs.read(row, RowKind::Pair, Some(setup))?;
        let log = &mut self.logs.all[log_id];
        let mut end = |end: usize| self.places.read(row, log, ranks[end], &hosts[end], OF_PAIR[end]);
        let ends = [end(0)?, end(1)?];
        if setup.number(Ranks).map_or(ranks != [0, 1], |all| all > 2.0) {
            let is_within = self.places[ends[0]].host == self.places[ends[1]].host;
            setup.set(Pairs, if is_within { "within hosts" } else { "between hosts" });
            if !run.identity.is_empty() {
                run.identity += &format!(":{}>{}", ranks[0], ranks[1]);
            }
        }
        let id = self.setup_ids.get(setup).copied().unwrap_or_else(|| {
            self.setup_ids.insert(setup.clone(), self.setups.len());
            self.setups.push(setup.clone());
            self.setups.len() - 1
        });
        let seen = (run.identity.clone(), id, run.verdict, run.time_us.map(f64::to_bits));
        if !run.identity.is_empty() && !self.seen_pairs.insert(seen) {
            return Ok(());
        }
        let rep = row.index(Rep)?.unwrap_or(0);
        log.count_row(rep);
        self.pairs.push(PairRow {
            ends,
            log: log_id,
            setup: id,
            rep,
            latency_us: run.time_us,
            bandwidth_mb_s: run.bandwidth_mb_s,
            reconnects: row.measure(Reconnects)?.unwrap_or(0.0) as u64,
            verdict: run.verdict,
            bad_messages: row.measure(BadAtA)?.zip(row.measure(BadAtB)?).map(|(a, b)| [a as u64, b as u64]),
        });
        Ok(())
    }
}

fn rank_in(row: &Row, column: Column) -> Result<u32> {
    let position = row.required(column)?;
    row.index(column)?.ok_or_else(|| row.bad(position, "is not a rank; correct it or delete the row"))
}
