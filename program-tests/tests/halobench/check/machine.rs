//! The rows that the benchmarks would write on a machine of GPUs.

use std::fmt::Write;

use crate::common::normal;

/// A rank or a path, in one repetition.
#[derive(Clone, Copy)]
pub struct At {
    pub rank: u32,
    /// The receiver of a path; for a rank, itself.
    pub peer: u32,
    pub rep: u32,
}

impl At {
    pub fn touches(self, rank: u32) -> bool {
        self.rank == rank || self.peer == rank
    }
}

#[derive(Clone, Copy)]
pub struct Machine {
    pub ranks: u32,
    pub per_host: u32,
    pub reps: u32,
    /// The standard deviation of each figure, as a fraction of it.
    pub noise: f64,
    pub seed: u64,
    /// The ranks from this one on have a slower model of GPU.
    pub first_older: u32,
}

/// Four hosts with four GPUs each.
pub const SMALL: Machine =
    Machine { ranks: 16, per_host: 4, reps: 3, noise: 0.02, seed: 1, first_older: u32::MAX };

pub fn healthy(_: At) -> f64 {
    1.0
}

/// A slowdown by `factor` wherever `is_slow`.
pub fn slowed(factor: f64, is_slow: impl Fn(At) -> bool) -> impl Fn(At) -> f64 {
    move |at| if is_slow(at) { factor } else { 1.0 }
}

/// A standard normal number.
impl Machine {
    pub fn host(&self, rank: u32) -> u32 {
        rank / self.per_host
    }

    /// Its name, and the multiple of the usual time that it takes.
    fn model(&self, rank: u32) -> (&'static str, f64) {
        if rank < self.first_older { ("New GPU", 1.0) } else { ("Old GPU", 1.7) }
    }

    /// Factors of normal noise around 1.
    fn noise(&self, stream: u64) -> impl FnMut() -> f64 {
        let (mut random, size) = (fastrand::Rng::with_seed(2 * self.seed + stream), self.noise);
        move || (1.0 + size * normal(&mut random)).max(0.1)
    }

    /// A per-rank file. Every rank's iteration takes as long as the slowest's, and it waits for the difference.
    pub fn rank_rows(&self, slowdown: impl Fn(At) -> f64) -> String {
        let mut noise = self.noise(0);
        let mut text = String::from(
            "schema,run_id,rep,rank,host,gpu,device_name,nic,transport,chares,avg_iter_us,wait_us,floor_us,\
             solo_ns_per_cell,verified,bad_messages,bad_cells,bad_routes\n",
        );
        for rep in 0..self.reps {
            let factor = |rank| self.model(rank).1 * slowdown(At { rank, peer: rank, rep });
            let work: Vec<_> = (0..self.ranks).map(|rank| 1000.0 * factor(rank) * noise()).collect();
            let iteration = work.iter().copied().fold(0.0, f64::max);
            for rank in 0..self.ranks {
                let (host, gpu, model) = (self.host(rank), rank % self.per_host, self.model(rank).0);
                let wait = iteration - work[rank as usize];
                let [floor, solo] = [900.0, 0.5].map(|usual| usual * factor(rank) * noise());
                writeln!(
                    text,
                    "1,r1,{rep},{rank},node{host},{gpu},{model},mlx5_{gpu},verbs,64,{iteration:.3},{wait:.3},{floor:.3},\
                     {solo:.4},pass,0,0,"
                )
                .unwrap();
            }
        }
        text
    }

    /// A `pingpong` file. Paths within a host are eight times as fast as those between hosts.
    pub fn pair_rows(&self, slowdown: impl Fn(At) -> f64) -> String {
        let mut noise = self.noise(1);
        let mut text = String::from(
            "schema,benchmark,run_id,host,device,ranks,transport,bytes,rep,latency_p50_us,bandwidth_mb_s,rank_a,rank_b,\
             host_a,host_b,device_name_a,device_name_b,verified,bad_messages,bad_at_a,bad_at_b\n",
        );
        let paths =
            || (0..self.ranks).flat_map(|a| (0..self.ranks).map(move |b| (a, b))).filter(|(a, b)| a != b);
        for (rep, (a, b)) in (0..self.reps).flat_map(|rep| paths().map(move |path| (rep, path))) {
            let ([host_a, host_b], [model_a, model_b]) =
                ([a, b].map(|it| self.host(it)), [a, b].map(|it| self.model(it)));
            let (transport, distance) = if host_a == host_b { ("ipc", 1.0) } else { ("verbs", 8.0) };
            let factor = distance * model_a.1.max(model_b.1) * slowdown(At { rank: a, peer: b, rep });
            let (latency, bandwidth) = (10.0 * factor * noise(), 200_000.0 / factor * noise());
            writeln!(
                text,
                "1,pingpong,r2,node0,cuda,{},{transport},2097152,{rep},{latency:.3},{bandwidth:.1},{a},{b},node{host_a},\
                 node{host_b},{},{},pass,0,0,0",
                self.ranks, model_a.0, model_b.0
            )
            .unwrap();
        }
        text
    }
}

/// Gives the rows that have `mark` a failed verdict, with these last three cells.
pub fn spoiled(rows: &str, mark: &str, cells: &str) -> String {
    assert!(rows.contains(mark), "no row has {mark}");
    let row = |row: &str| match row.rsplit_once(",pass,").filter(|_| row.contains(mark)) {
        Some((start, _)) => format!("{start},fail,{cells}\n"),
        None => format!("{row}\n"),
    };
    rows.lines().map(row).collect()
}

/// Adds a column, with the `cell` of each row.
pub fn with_column(rows: &str, name: &str, cell: impl Fn(&str) -> String) -> String {
    let line = |(index, row)| format!("{row},{}\n", if index == 0 { name.into() } else { cell(row) });
    rows.lines().enumerate().map(line).collect()
}

/// Leaves out the rows that have `mark`.
pub fn without(rows: &str, mark: &str) -> String {
    rows.split_inclusive('\n').filter(|row| !row.contains(mark)).collect()
}
