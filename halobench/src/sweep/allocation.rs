//! How many ranks `ranks = "all"` stands for.

/// With fewer, the links that avoid a slow rank are too few to show what is usual.
const FEWEST_RANKS: u32 = 4;
/// The number of tasks that Slurm or PBS was asked for.
const TASK_VARIABLES: [&str; 2] = ["SLURM_NTASKS", "PBS_NP"];

fn number_in(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.trim().parse().ok().filter(|&count| count > 0)
}

pub fn nodes() -> Option<u32> {
    number_in("SLURM_JOB_NUM_NODES")
}

/// Whether the batch job has several nodes and no number of tasks. `mpirun` would then fill the first node's cores
/// before it went to the second.
pub fn leaves_placement_open() -> bool {
    nodes() > Some(1) && TASK_VARIABLES.iter().all(|name| number_in(name).is_none())
}

/// The batch job's tasks. If it names none: one rank for each of `gpus` on each of its nodes, or else for each core.
/// Also returns where the number came from.
pub fn ranks(gpus: impl FnOnce() -> anyhow::Result<u32>) -> anyhow::Result<(u32, String)> {
    if let Some(found) =
        TASK_VARIABLES.iter().find_map(|name| Some((number_in(name)?, format!("as {name} says"))))
    {
        return Ok(found);
    }
    let nodes = nodes().unwrap_or(1);
    let cores =
        std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32).saturating_mul(nodes);
    Ok(match gpus()? {
        0 if cores < FEWEST_RANKS => {
            (FEWEST_RANKS, "so that each has peers, although they share cores".into())
        }
        0 => (cores, "one for each core".into()),
        gpus => (gpus.saturating_mul(nodes), "one for each GPU".into()),
    })
}
