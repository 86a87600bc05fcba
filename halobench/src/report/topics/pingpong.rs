//! Latency and bandwidth against message size.

use super::{LinePlot, Topic, ends, microseconds, time_of};
use crate::report::family::{Axis, Family};
use crate::report::figure::{MOST_SERIES, Quantity, Scale};
use crate::results::{Case, Column::*, group_by};
use crate::wording::{bytes, number};

const LATENCY: LinePlot = LinePlot {
    name: "pingpong-latency",
    title: "Message latency",
    x: Quantity { title: "Message size", column: "bytes", scale: Scale::Bytes },
    y: Quantity { title: "Median latency (µs)", column: "latency_p50_us", scale: Scale::Log10 },
    x_of: |case| case.setup.number(Bytes),
    y_of: time_of,
    guide: None,
};

const BANDWIDTH: LinePlot = LinePlot {
    name: "pingpong-bandwidth",
    title: "Message bandwidth",
    y: Quantity { title: "Bandwidth (MB/s)", column: "bandwidth_mb_s", scale: Scale::Linear },
    y_of: |case| case.bandwidth_mb_s.as_ref(),
    ..LATENCY
};

pub fn topic(cases: &[&Case]) -> Topic {
    let families = Axis { followers: &[Window], ..Axis::along(&[Bytes]) }.families(cases.iter().copied());
    let mut figures = Vec::new();
    for machine in group_by(families.clone(), |family| family[0].setup.key(&[Host, DeviceName])) {
        // Plain MPI has no completions to choose, and is the yardstick in every figure.
        let (mut yardstick, modes): (Vec<_>, Vec<_>) =
            machine.into_iter().partition(|family| family[0].setup.is_yardstick());
        let mut panels = group_by(modes, |family| family[0].setup[Completions].to_owned());
        if panels.is_empty() || yardstick.len() > MOST_SERIES / 2 {
            panels.push(std::mem::take(&mut yardstick));
        }
        for modes in panels.iter().flat_map(|panel| panel.chunks(MOST_SERIES - yardstick.len())) {
            let families = [&yardstick, modes].concat();
            figures.extend([LATENCY, BANDWIDTH].iter().flat_map(|plot| plot.figures(&families)));
        }
    }
    Topic::new("What does one message cost?", &families, answer, figures.into_iter())
}

fn answer(family: &Family) -> Option<String> {
    // The other modes are in the figures; these are the ones that the stencils use by default.
    if family[0].setup.is(Completions, "0") || !family[0].setup.is_usual(Registration) {
        return None;
    }
    let [(smallest, latency), _] = ends(family, Bytes)?;
    let rates = family
        .iter()
        .filter_map(|case| Some((case.setup.number(Bytes)?, case.bandwidth_mb_s.as_ref()?.median.value)));
    let peak = rates.max_by(|a, b| a.1.total_cmp(&b.1));
    let peak =
        peak.map(|(size, rate)| format!(" Bandwidth peaks at {} MB/s, at {}.", number(rate), bytes(size)));
    let start = if family[0].setup[Registration].is_empty() {
        "Latency"
    } else {
        "From the registered pool, latency"
    };
    Some(format!("{start} is {} at {}.{}", microseconds(latency), bytes(smallest), peak.unwrap_or_default()))
}
