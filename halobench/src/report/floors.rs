//! One floor for all cases that copy the same grid with the same hardware.
//!
//! Every repetition times its own copy, and that time is as noisy as any. Divided each by its own, a slower case
//! could come out ahead of a faster one. Divided by a shared floor, cases rank as their times do.

use crate::results::{Case, Column, Column::*, group_by};
use crate::stats::Sample;

/// All that the time of a copy depends on.
const COPY: [Column; 14] = [
    Host, Device, DeviceName, Driver, Hosts, GridW, GridH, GridD, Fields, Precision, Ranks, Pes, Devices,
    Threads,
];

/// Sets each case's `floor_us`. Another program's case, and one that is slowed on purpose, get none.
pub fn share(cases: &mut [Case]) {
    let timed = cases.iter_mut().filter(|case| {
        !case.setup.is_yardstick() && !case.setup.has_injected_fault() && !case.setup.has_slow_rank()
    });
    for alike in group_by(timed, |case| case.setup.key(&COPY)) {
        let floor = Sample::of_launches(alike.iter().flat_map(|case| case.copies_us.iter().cloned()));
        alike.into_iter().for_each(|case| case.floor_us = floor);
    }
}

/// What must follow "1 is about the best possible" if some of `cases` need not read and write the grid in each iteration.
pub fn exceptions(cases: &[Case]) -> String {
    let kinds = [
        (ExchangeEvery, "with K above 1, where several iterations can share one pass over memory"),
        (ExchangeOnly, "under --exchange-only, which leaves out the update"),
    ];
    let has = |column| cases.iter().any(|case| case.times_copy().is_some() && !case.setup.is_default(column));
    let mut present: Vec<_> =
        kinds.into_iter().filter(|(column, _)| has(*column)).map(|(_, text)| text).collect();
    if present.is_empty() && cases.iter().any(|case| case.times_copy().is_some_and(|it| it.bounds().1 < 0.9))
    {
        present.push("where a run reuses the cache");
    }
    if present.is_empty() { String::new() } else { format!(", except {}", present.join(", and ")) }
}
