//! Reads what Charm++'s Jacobi programs print. They check no values, so every run is unverified.

use anyhow::{Context, Result, anyhow, ensure};

use super::case::Run;
use super::columns::Column::{self, *};
use super::setup::{CHARM, Setup};

const RESULT: &str = "JACOBI_OD_RESULT";
const AVERAGE: &str = "Average iteration time:";

/// Every run in the log. A log names no machine, so `label` keeps apart those that must not be pooled.
pub fn read(source: &str, text: &str, label: &str) -> Result<Vec<(Setup, Run)>> {
    let mut blank = Setup::default();
    blank.set(Benchmark, CHARM);
    blank.set(Label, label);
    let mut runs: Vec<(Setup, Run)> = Vec::new();
    let mut setup = blank.clone();
    // A result line restates the average just above it, with more detail.
    let mut average_is_open = false;
    for (line, number) in text.lines().zip(1..) {
        let place = || format!("{source}, line {number}");
        // Launchers may put a rank or a time in front of each line.
        if let Some((_, pairs)) = line.split_once(RESULT) {
            let restated = if std::mem::take(&mut average_is_open) { runs.pop() } else { None };
            let mut setup =
                restated.map_or_else(|| std::mem::replace(&mut setup, blank.clone()), |run| run.0);
            let run = read_result(pairs, &mut setup).with_context(place)?;
            runs.push((setup, run));
        } else if let Some((_, time)) = line.split_once(AVERAGE) {
            let time =
                time.trim().strip_suffix("us").context("the time lacks its unit, us; is it cut short?");
            let run = time.and_then(|time| timed(time.trim())).with_context(place)?;
            runs.push((std::mem::replace(&mut setup, blank.clone()), run));
            average_is_open = true;
        } else if let Some(start) = line.find("Grid:") {
            read_configuration(&line[start..], &mut setup).with_context(place)?;
            average_is_open = false;
        } else {
            read_banner(line, &mut setup);
        }
    }
    Ok(runs)
}

fn timed(microseconds: &str) -> Result<Run> {
    let time_us = microseconds.replace(',', ".").parse().ok().filter(|time| (1e-6..1e30).contains(time));
    ensure!(time_us.is_some(), "\"{microseconds}\" is not a time above zero; correct it or delete the line");
    Ok(Run { time_us, ..Run::default() })
}

fn whole(name: &str, value: &str) -> Result<u64> {
    let parsed = value.trim().parse::<u32>().map(u64::from);
    parsed.map_err(|_| anyhow!("{name} \"{value}\" is not a whole number; correct it or delete the line"))
}

fn read_result(pairs: &str, setup: &mut Setup) -> Result<Run> {
    let find =
        |key: &str| pairs.split_whitespace().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    ensure!(
        find("verified").is_none(),
        "this suite printed that line, not Charm++, and it lacks part of the case; give the file that --csv writes"
    );
    let need = |key| find(key).with_context(|| format!("{RESULT} lacks {key}=; complete it or delete it"));
    let count = |key| whole(key, need(key)?);
    let is_set = |key| find(key) == Some("1");
    for (column, key) in
        [(Pes, "pes"), (Ranks, "nodes"), (Hosts, "phys_nodes"), (Chares, "chares"), (Iters, "iters")]
    {
        setup.set(column, &count(key)?.to_string());
    }
    // Each PE uses one device, however many it can see.
    setup.set(
        Devices,
        &(count("visible_devices")? * count("phys_nodes")?).min(count("pes")?).max(1).to_string(),
    );
    let run = timed(need("avg_iter_us")?)?;
    let mut choose = |column: Column, options: &[(bool, &str)]| {
        setup.set(column, options.iter().find(|(chosen, _)| *chosen).map_or("", |(_, value)| value));
    };
    choose(
        Reuse,
        &[(count("zerocopy")? == 0, "staged"), (is_set("srcack"), "callback-double"), (true, "unguarded")],
    );
    choose(Exchange, &[(is_set("noexch"), "none"), (is_set("empty"), "empty"), (true, "halo")]);
    choose(Registration, &[(is_set("devpool"), "pool"), (is_set("prereg"), "once"), (true, "per-message")]);
    choose(Streams, &[(is_set("onestream"), "1"), (true, "2")]);
    choose(Nonblocking, &[(is_set("nonblocking"), "1"), (true, "0")]);
    Ok(run)
}

/// `Grid: 4096 x 4096, Block: 512 x 512, Chares: 8 x 8, Iterations: 100, Warm-up: 10, Zerocopy: 1`
fn read_configuration(line: &str, setup: &mut Setup) -> Result<()> {
    for (name, value) in line.split(',').filter_map(|field| field.split_once(':')) {
        let name = name.trim();
        let sizes = || value.split('x').map(|size| whole(name, size)).collect::<Result<Vec<_>>>();
        let columns: &[Column] = match name {
            "Grid" => &[GridW, GridH, GridD],
            "Block" => &[BlockW, BlockH, BlockD],
            "Iterations" => &[Iters],
            "Warm-up" => &[Warmup],
            "Bulk-synchronous" => &[Sync],
            "Chares" => {
                setup.set(Chares, &sizes()?.into_iter().fold(1, u64::saturating_mul).to_string());
                continue;
            }
            "Zerocopy" => {
                setup.set(Reuse, if whole(name, value)? == 0 { "staged" } else { "zero-copy" });
                continue;
            }
            _ => continue,
        };
        for (&column, size) in columns.iter().zip(sizes()?.into_iter().chain([1])) {
            setup.set(column, &size.to_string());
        }
    }
    Ok(())
}

/// The runtime's start-up lines are all that tells the PE count of a plain `jacobi2d` run.
fn read_banner(line: &str, setup: &mut Setup) {
    if !["Charm++>", "Charm++:", "Reconverse>"].iter().any(|prefix| line.contains(prefix)) {
        return;
    }
    let words: Vec<_> = line.split_whitespace().collect();
    let count_of = |noun: &str| {
        words.windows(2).filter(|pair| pair[1].starts_with(noun)).find_map(|pair| pair[0].parse::<u32>().ok())
    };
    if let Some(hosts) = count_of("host") {
        setup.set(Hosts, &hosts.to_string());
    } else if line.contains("PE") {
        let ranks = u64::from(count_of("process").unwrap_or(1));
        let per_rank = count_of("worker").or(count_of("thread")).unwrap_or(1);
        setup.set(Ranks, &ranks.to_string());
        setup.set(Pes, &count_of("PE").map_or(ranks * u64::from(per_rank), u64::from).to_string());
    }
}
