//! Latency and bandwidth against message size.

use super::judge::with_interval;
use super::plots::{self, LinePlot};
use super::{Draft, Judge, ends};
use crate::report::family::{Axis, Family};
use crate::report::figure::{MAX_SERIES, Quantity, Scale};
use crate::results::{Case, Column::*, group_by};
use crate::wording::{bytes, number};

const LATENCY: LinePlot = LinePlot {
    name: "pingpong-latency",
    title: "Message latency",
    x: Quantity { title: "Message size", unit: "", column: "bytes", scale: Scale::Bytes },
    y: Quantity { title: "Latency", unit: "µs", column: "latency_p50_us", scale: Scale::Log10 },
    floor_unit: None,
    has_close_up: false,
    x_of: |case| case.setup.number(Bytes),
    y_of: &plots::time_us,
    guide: None,
};

const BANDWIDTH: LinePlot = LinePlot {
    name: "pingpong-bandwidth",
    title: "Message bandwidth",
    y: Quantity { title: "Bandwidth", unit: "MB/s", column: "bandwidth_mb_s", scale: Scale::Log10 },
    y_of: &|case| Some((case.bandwidth_mb_s?.median, true)),
    ..LATENCY
};

pub fn draft<'a>(cases: &[&'a Case]) -> Draft<'a> {
    let mut families = Axis { followers: &[Window], ..Axis::along(&[Bytes]) }.families(cases.iter().copied());
    let mut figures = Vec::new();
    for machine in group_by(families.clone(), |family| family[0].setup.key(&[Host, DeviceName])) {
        // Plain MPI has no completions to choose, and is the yardstick in every figure.
        let (mut yardstick, modes): (Vec<_>, Vec<_>) =
            machine.into_iter().partition(|family| family[0].setup.is_yardstick());
        let mut panels = group_by(modes, |family| family[0].setup[Completions].to_owned());
        if panels.is_empty() || yardstick.len() > MAX_SERIES / 2 {
            panels.push(std::mem::take(&mut yardstick));
        }
        for modes in panels.iter().flat_map(|panel| panel.chunks(MAX_SERIES - yardstick.len())) {
            let families = [&yardstick, modes].concat();
            figures.extend([LATENCY, BANDWIDTH].iter().flat_map(|plot| plot.figures(&families)));
        }
    }
    // The modes that the stencils use by default get the answers. The others are in the figures.
    let is_default =
        |family: &Family| !family[0].setup.is(Completions, "0") && family[0].setup.is_default(Registration);
    if families.iter().any(|family| is_default(family) && !family[0].setup.is_yardstick()) {
        families.retain(is_default);
    }
    let draft =
        Draft::new("What does one message between two ranks cost?", families, answer, figures.into_iter());
    Draft { compares: false, ..draft }
}

fn answer(family: &Family, _: Judge) -> Vec<String> {
    let latency = ends(family, Bytes).and_then(|[(smallest, case), _]| {
        let time = with_interval(case.time_us?.median, number, " µs");
        Some(format!("A message of {} arrives in {time}.", bytes(smallest)))
    });
    let rates =
        family.iter().filter_map(|case| Some((case.setup.number(Bytes)?, case.bandwidth_mb_s?.median)));
    let peak = rates.max_by(|a, b| a.1.value.total_cmp(&b.1.value)).map(|(size, rate)| {
        format!(
            "The highest bandwidth measured is {}, at {}.",
            with_interval(rate, number, " MB/s"),
            bytes(size)
        )
    });
    latency.into_iter().chain(peak).collect()
}
