//! Sorts `pingpong`'s rows into classes of like paths. A *path* is one direction between two ranks.

use std::collections::{BTreeMap, HashMap};

use super::culprit::Measure;
use super::peers::{Gauge, Reading};
use crate::results::{Column::*, PairRow, Parts, PlaceId, all_except, group_by};
use crate::stats::lower_median;
use crate::wording::bytes;

/// The usual noise between healthy paths that join GPUs, and between those whose ends are a host's cores.
const GPU_NOISE: f64 = 0.05;
const CORE_NOISE: f64 = 0.12;
/// Latency is taken from the sizes within this factor of the smallest, and bandwidth likewise from the largest.
const LIKE_SIZES: f64 = 4.0;
/// What a figure that was rounded to zero counts as.
const LEAST_FIGURE: f64 = 1e-6;

/// Paths of one transport between the same models of device, all within hosts or all between them.
pub struct Class {
    /// The same for classes that differ only in the things above.
    pub job: String,
    pub transport: String,
    pub is_within_hosts: bool,
    /// Its devices and its label.
    pub details: String,
    /// The sender and the receiver of each, in ascending order.
    pub paths: Vec<[PlaceId; 2]>,
    pub gauges: Vec<Gauge>,
}

impl Class {
    /// `links within hosts over ipc`.
    pub fn what(&self, noun: &str) -> String {
        let span = if self.is_within_hosts { "within" } else { "between" };
        let over =
            if self.transport.is_empty() { String::new() } else { format!(" over {}", self.transport) };
        format!("{noun} {span} hosts{over}{}", self.details)
    }

    /// Its latency and its bandwidth over the whole run.
    pub fn measured(&self) -> impl Iterator<Item = (&Measure, &Gauge)> {
        let whole = self.gauges.iter().filter(|gauge| gauge.reps.is_none());
        whole.filter_map(|gauge| Some((gauge.measure.as_ref()?, gauge)))
    }
}

pub fn classes(parts: &Parts) -> Vec<Class> {
    // Modes and sizes are repetitions of a path, each on its own scale. Launches on other hosts are its peers.
    let elsewhere = [Label, Host, Hosts, Nic, DeviceName, Seed, Pairs, Transport];
    let of_job = all_except(&[&elsewhere, &[Registration, Completions, Bytes, Window, Iters]]);
    let jobs: Vec<_> = parts.setups.iter().map(|setup| setup.key(&of_job)).collect();
    let scales: Vec<_> =
        parts.setups.iter().map(|setup| setup.key(&[Registration, Completions, Bytes, Window])).collect();
    let mut classes: BTreeMap<_, Vec<&PairRow>> = BTreeMap::new();
    for row in &parts.pairs {
        let (setup, [one, other]) = (&parts.setups[row.setup], row.ends.map(|end| &parts.places[end]));
        let mut devices = [one, other].map(|place| &place.device_name[..]);
        devices.sort_unstable();
        if !setup.is(DeviceName, "cuda-sim") {
            let key = (&jobs[row.setup][..], &setup[Transport], one.host != other.host, devices);
            classes.entry(key).or_default().push(row);
        }
    }
    let class =
        |((job, transport, crosses, devices), rows): ((&str, &str, bool, [&str; 2]), Vec<&PairRow>)| {
            let mut paths: Vec<_> = rows.iter().map(|row| row.ends).collect();
            paths.sort_unstable();
            paths.dedup();
            let setup = &parts.setups[rows[0].setup];
            let noise = if setup.is(Device, "cuda") { GPU_NOISE } else { CORE_NOISE };
            let measured = [false, true].map(|is_rate| {
                let (measure, readings) = readings(parts, (&rows, &scales), &paths, is_rate);
                (measure, noise, readings)
            });
            let models = if devices[0] == devices[1] { devices[0].into() } else { devices.join(" to ") };
            let details: Vec<_> =
                [&models, &setup[Label]].into_iter().filter(|text| !text.is_empty()).collect();
            Class {
                job: job.into(),
                transport: transport.into(),
                is_within_hosts: !crosses,
                details: if details.is_empty() {
                    String::new()
                } else {
                    format!(" ({})", details.join(", "))
                },
                gauges: Gauge::all(paths.len(), measured.into()),
                paths,
            }
        };
    classes.into_iter().map(class).collect()
}

/// Bandwidth if `is_rate`, and else latency. The figure that is shown is that of the fastest mode at the last size.
fn readings(
    parts: &Parts,
    (rows, scales): (&[&PairRow], &[String]),
    paths: &[[PlaceId; 2]],
    is_rate: bool,
) -> (Measure, Vec<Reading>) {
    let sizes: Vec<_> = parts.setups.iter().map(|setup| setup.number(Bytes).unwrap_or(0.0)).collect();
    let all_sizes = rows.iter().map(|row| sizes[row.setup]);
    let size = all_sizes.reduce(if is_rate { f64::max } else { f64::min }).unwrap_or(0.0);
    let figure = |row: &PairRow| {
        if is_rate { row.bandwidth_mb_s } else { row.latency_us }.map(|it| it.max(LEAST_FIGURE))
    };
    let slowness = |figure: f64| if is_rate { -figure.ln() } else { figure.ln() };
    let near = rows.iter().filter(|row| (size / LIKE_SIZES..=size * LIKE_SIZES).contains(&sizes[row.setup]));
    let series = group_by(near.filter_map(|row| Some((*row, figure(row)?))), |(row, _)| &scales[row.setup]);
    let centre_of = |series: &Vec<(&PairRow, f64)>| {
        lower_median(&mut series.iter().map(|(_, figure)| slowness(*figure)).collect::<Vec<_>>())
            .unwrap_or(0.0)
    };
    let centres: Vec<_> = series.iter().map(centre_of).collect();
    let at_size = (0..series.len()).filter(|&index| sizes[series[index][0].0.setup] == size);
    let shown = at_size.min_by(|&a, &b| centres[a].total_cmp(&centres[b]));
    let members: HashMap<_, _> = paths.iter().zip(0..).collect();
    let mut readings = Vec::new();
    for (index, series) in series.iter().enumerate() {
        readings.extend(series.iter().map(|&(row, figure)| Reading {
            member: members[&row.ends],
            rep: row.rep,
            slowness: slowness(figure) - centres[index],
            shown: (shown == Some(index)).then_some(figure),
        }));
    }
    let (key, name, unit) =
        if is_rate { ("bandwidth_mb_s", "bandwidth", "MB/s") } else { ("latency_p50_us", "latency", "µs") };
    let name = if size > 0.0 { format!("{name} at {}", bytes(size)) } else { name.into() };
    (Measure { key, name, unit, is_rate }, readings)
}
