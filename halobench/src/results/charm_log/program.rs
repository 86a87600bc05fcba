//! What the benchmark program prints of itself: its title, its configuration and its result line.

use anyhow::{Context, Error, Result, anyhow, ensure};

use super::{Description, GRID, MAX_LINE_BYTES, is_measurement, runtime, statement, timed};
use crate::results::Column::{self, *};
use crate::results::case::Run;

/// What the stock programs say in a plain run, which therefore goes without saying.
const UNREMARKABLE: [&str; 4] =
    ["CUDA 2D Jacobi example", "CUDA 3D Jacobi example", "Persistent: 0", "Print: 0"];
/// The keys of a result line that are read by name, or that follow from those.
#[rustfmt::skip]
const COUNT_KEYS: [&str; 8] = [
    "pes", "nodes", "phys_nodes", "visible_devices", "chares", "chares_per_visible_device", "iters", "avg_iter_us",
];

fn whole(name: &str, value: &str) -> Result<u64> {
    let parsed = value.trim().parse::<u32>().map(u64::from);
    parsed.map_err(|_| {
        anyhow!("{name} {:?} is not a whole number; correct it or delete the line", value.trim())
    })
}

impl Description {
    fn note_setting(&mut self, text: &str) {
        let text = statement(text);
        if !text.is_empty() && !UNREMARKABLE.contains(&text.as_str()) {
            self.settings.insert(text);
        }
    }
}

/// Reads the lines above a run's first time: a title in brackets, the paragraph that holds `Grid:`, and any
/// `Name: value` line after that. An error comes with its line, counted from 0.
pub fn read_heading(
    text: &str,
    prefix_bytes: usize,
    description: &mut Description,
) -> Result<(), (usize, Error)> {
    let grid_line = || text.lines().find_map(|line| line.find(GRID));
    let prefix_bytes = prefix_bytes.min(grid_line().unwrap_or(usize::MAX));
    // Until `Grid:` is seen, the lines of the current paragraph wait here.
    let mut paragraph = Vec::new();
    let (mut has_grid, mut is_in_grid_paragraph) = (false, false);
    for (index, whole_line) in text.lines().enumerate().filter(|(_, line)| line.len() <= MAX_LINE_BYTES) {
        let line = whole_line.get(prefix_bytes..).unwrap_or_default().trim();
        let is_prose = line.starts_with(char::is_alphabetic) && !line.starts_with("JACOBI_OD_");
        if let Some(start) = whole_line.find(GRID) {
            let is_continued = whole_line[..start].trim_end().ends_with(',');
            paragraph.push(if is_continued { line } else { &whole_line[start..] });
            (has_grid, is_in_grid_paragraph) = (true, true);
        } else if is_measurement(line) {
            if has_grid {
                break;
            }
            paragraph.clear();
        } else if runtime::speaker_of(whole_line).is_some() {
            paragraph.clear();
        } else if let Some(title) = title_in(line) {
            description.note_setting(title);
        } else if !is_prose {
            paragraph.clear();
            is_in_grid_paragraph = false;
        } else if !has_grid || is_in_grid_paragraph || has_fields(line) {
            paragraph.push(line);
        }
        if has_grid {
            for field in paragraph.drain(..).flat_map(fields) {
                read_field(field, description).map_err(|error| (index, error))?;
            }
        }
    }
    Ok(())
}

/// `[CUDA 3D Jacobi example]`, but not the `[0,1]` above a printed block.
fn title_in(line: &str) -> Option<&str> {
    line.strip_prefix('[')?.strip_suffix(']').filter(|title| title.contains(char::is_alphabetic))
}

fn has_fields(line: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|c| c.is_alphabetic() || " -_()".contains(c));
    line.split_once([':', '=']).is_some_and(|(name, _)| is_name(name))
}

/// A comma that no name follows is part of a value, as in `Weights: 1,2,3`.
fn fields(line: &str) -> impl Iterator<Item = &str> {
    let ends = line.match_indices(',').map(|(at, _)| at);
    let ends = ends.filter(|&at| line[at + 1..].trim_start().starts_with(char::is_alphabetic));
    ends.chain([line.len()]).scan(0, |start, end| Some(&line[std::mem::replace(start, end + 1)..end]))
}

/// One of `Grid: 4096 x 4096, Block: 512 x 512, Chares: 8 x 8, Iterations: 100, Warm-up: 10, Zerocopy: 1`
fn read_field(field: &str, description: &mut Description) -> Result<()> {
    let (name, value) = field.split_once(':').unwrap_or((field, ""));
    let (name, value, setup) = (name.trim(), value.trim().trim_end_matches(','), &mut description.setup);
    let sizes = || value.split('x').map(|size| whole(name, size)).collect::<Result<Vec<_>>>();
    let columns: &[Column] = match (name, value) {
        ("Grid", _) => &[GridW, GridH, GridD],
        ("Block", _) => &[BlockW, BlockH, BlockD],
        ("Iterations", _) => &[Iters],
        ("Warm-up", _) => &[Warmup],
        ("Bulk-synchronous", _) => &[Sync],
        ("Chares", _) => {
            setup.set(Chares, &sizes()?.into_iter().fold(1, u64::saturating_mul).to_string());
            return Ok(());
        }
        ("Zerocopy", "0" | "1") => {
            setup.set(Reuse, if value == "0" { "staged" } else { "zero-copy" });
            return Ok(());
        }
        // It takes the place of the copy through the host.
        ("Persistent", "1") if setup.is(Reuse, "staged") => {
            setup.set(Reuse, "persistent");
            return Ok(());
        }
        _ => {
            description.note_setting(field);
            return Ok(());
        }
    };
    for (&column, size) in columns.iter().zip(sizes()?.into_iter().chain([1])) {
        setup.set(column, &size.to_string());
    }
    Ok(())
}

/// The `key=value` pairs of a result line.
pub fn read_result(pairs: &str, description: &mut Description) -> Result<Run> {
    let pairs: Vec<_> =
        pairs.split_whitespace().map(|pair| (pair, pair.split_once('=').unwrap_or((pair, "")))).collect();
    let find = |key: &str| pairs.iter().find(|(_, pair)| pair.0 == key).map(|(_, (_, value))| *value);
    ensure!(
        find("verified").is_none(),
        "this suite printed that line, not Charm++, and it lacks part of the case; give the file that --csv writes"
    );
    let need = |key| {
        let value = find(key).filter(|value| !value.is_empty());
        value.with_context(|| format!("{} lacks {key}=; complete it or delete it", super::RESULT))
    };
    let count = |key| whole(key, need(key)?);
    let setup = &mut description.setup;
    for (column, key) in
        [(Pes, "pes"), (Ranks, "nodes"), (Hosts, "phys_nodes"), (Chares, "chares"), (Iters, "iters")]
    {
        setup.set(column, &count(key)?.to_string());
    }
    // Each PE uses one device, however many it can see. The runtime's own count is better, as a launcher may show
    // each rank only its own.
    let devices = (count("visible_devices")? * count("phys_nodes")?).min(count("pes")?).max(1);
    if setup[Devices].is_empty() {
        setup.set(Devices, &devices.to_string());
    }
    let run = timed(need("avg_iter_us")?, 1.0)?;

    // Of the switches that share a column, the first that is on names it. Any other that is on is a statement.
    let mut explained = vec!["zerocopy=0".to_owned(), "zerocopy=1".to_owned()];
    let mut choose = |column: Column, switches: &[(&str, &str)], otherwise: &str| {
        let chosen = switches.iter().find(|(key, _)| find(key) == Some("1"));
        setup.set(column, chosen.map_or(otherwise, |(_, value)| value));
        explained.extend(chosen.map(|(key, _)| format!("{key}=1")));
        explained.extend(switches.iter().map(|(key, _)| format!("{key}=0")));
    };
    let is_staged = count("zerocopy")? == 0;
    let [guarded, unguarded] = if is_staged { ["staged"; 2] } else { ["callback-double", "unguarded"] };
    choose(Reuse, &[("srcack", guarded)], unguarded);
    choose(Exchange, &[("noexch", "none"), ("empty", "empty")], "halo");
    choose(Registration, &[("devpool", "pool"), ("prereg", "once")], "per-message");
    choose(Streams, &[("onestream", "1")], "2");
    choose(Nonblocking, &[("nonblocking", "1")], "0");
    for (pair, (key, _)) in pairs {
        if !COUNT_KEYS.contains(&key) && !explained.iter().any(|known| known == pair) && !is_measurement(pair)
        {
            description.note_setting(pair);
        }
    }
    Ok(run)
}
