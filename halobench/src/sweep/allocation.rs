//! The batch job that a sweep runs in, and how many ranks `ranks = "all"` stands for there.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::text_file;

/// With fewer, the links that avoid a slow rank are too few to show what is usual.
const MIN_RANKS: u32 = 4;
/// The number of tasks that Slurm or Torque was asked for.
const TASK_VARIABLES: [&str; 2] = ["SLURM_NTASKS", "PBS_NP"];
/// The files of PBS and LSF that name a host for each slot. Open MPI reads them as they are.
const HOST_FILE_VARIABLES: [&str; 2] = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE"];

/// Outside a batch job, all of it is empty.
#[derive(Default)]
pub struct Allocation {
    pub hosts: Option<u32>,
    pub gpus_per_host: Option<u32>,
    /// A list of its hosts, for an `mpirun` that was built without support for this scheduler.
    pub host_file: Option<String>,
    /// With the variable that gives them.
    tasks: Option<(u32, &'static str)>,
    /// What the other schedulers hand out. They may be cores, so they do not say how many ranks share a GPU.
    slots: u32,
}

fn text_in(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|text| !text.trim().is_empty())
}

fn number_in(variable: &str) -> Option<u32> {
    text_in(variable)?.trim().parse().ok().filter(|&count| count > 0)
}

impl Allocation {
    pub fn find() -> Result<Self> {
        let tasks = TASK_VARIABLES.into_iter().find_map(|name| Some((number_in(name)?, name)));
        if let Some(hosts) = number_in("SLURM_JOB_NUM_NODES") {
            return Ok(Self {
                hosts: Some(hosts),
                gpus_per_host: slurm_gpus(hosts),
                tasks,
                ..Self::default()
            });
        }
        let listed = listed_hosts()?;
        let hosts = BTreeSet::from_iter(listed.iter().map(|(host, _)| host.to_lowercase())).len() as u32;
        Ok(Self {
            hosts: Some(hosts).filter(|&hosts| hosts > 0),
            gpus_per_host: None,
            host_file: HOST_FILE_VARIABLES.into_iter().find_map(text_in).filter(|_| hosts > 1),
            tasks,
            slots: listed.iter().map(|(_, slots)| *slots).fold(0, u32::saturating_add),
        })
    }

    /// Whether it has several hosts and no number of tasks. `mpirun` would then fill the first host's cores before it
    /// went to the second.
    pub fn leaves_placement_open(&self) -> bool {
        self.hosts > Some(1) && self.tasks.is_none()
    }

    /// Its tasks. If it names none: one rank for each of `gpus` on each of its hosts, or else for each core.
    /// Also returns where the number came from.
    pub fn ranks(&self, gpus: impl FnOnce() -> Result<u32>) -> Result<(u32, String)> {
        if let Some((tasks, variable)) = self.tasks {
            return Ok((tasks, format!("as {variable} says")));
        }
        let hosts = self.hosts.unwrap_or(1);
        let own_cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let cores = if self.slots > hosts { self.slots } else { own_cores.saturating_mul(hosts) };
        Ok(match gpus()? {
            0 if cores < MIN_RANKS => (MIN_RANKS, "so that each has peers, although they share cores".into()),
            0 => (cores, "one for each core".into()),
            gpus => (gpus.saturating_mul(hosts), "one for each GPU".into()),
        })
    }
}

/// `None` where the hosts may have been given different numbers.
fn slurm_gpus(hosts: u32) -> Option<u32> {
    // Such as `4` or `a100:2,v100:2`.
    let asked = |list: String| {
        list.split(',').map(|item| item.rsplit(':').next()?.parse::<u32>().ok()).sum::<Option<u32>>()
    };
    let by_tasks =
        || text_in("SLURM_GPUS_PER_TASK").and_then(asked)?.checked_mul(number_in("SLURM_NTASKS_PER_NODE")?);
    let is_even =
        hosts == 1 || ["SLURM_GPUS", "SLURM_GPUS_PER_TASK"].into_iter().all(|name| text_in(name).is_none());
    let of_this_host = number_in("SLURM_GPUS_ON_NODE").filter(|_| is_even);
    text_in("SLURM_GPUS_PER_NODE").and_then(asked).or_else(by_tasks).or(of_this_host).filter(|&gpus| gpus > 0)
}

/// The hosts of a job of PBS, LSF or Grid Engine, each with its slots. A host may be listed more than once.
fn listed_hosts() -> Result<Vec<(String, u32)>> {
    let with_slots = |words: &[&str]| {
        Some((words.first()?.to_string(), words.get(1).and_then(|slots| slots.parse().ok()).unwrap_or(1)))
    };
    let files = HOST_FILE_VARIABLES.into_iter().chain(["PE_HOSTFILE"]);
    if let Some((variable, file)) = files.filter_map(|name| Some((name, text_in(name)?))).next() {
        let unknown = || format!("the job's hosts are unknown; correct {variable}, or give --ranks");
        let text = text_file::read(Path::new(&file)).with_context(unknown)?;
        let hosts = Vec::from_iter(
            text.lines().filter_map(|line| with_slots(&Vec::from_iter(line.split_whitespace()))),
        );
        ensure!(!hosts.is_empty(), "{}: {file} is empty", unknown());
        return Ok(hosts);
    }
    let lists = [("LSB_MCPU_HOSTS", 2), ("LSB_HOSTS", 1)].into_iter();
    let (list, words_each) =
        lists.filter_map(|(name, each)| Some((text_in(name)?, each))).next().unwrap_or(("".into(), 1));
    Ok(Vec::from_iter(list.split_whitespace()).chunks(words_each).filter_map(with_slots).collect())
}
