//! What a case has to tune, and what each answer depends on.

use std::collections::BTreeSet;

use crate::config::flags::word;
use crate::config::{GROUPS, Settings};
use crate::kernel_shape::{KernelShape, Knob};
use crate::output::reports::RankSetup;
use crate::runtime::pass_shapes;

const CANDIDATE_GROUPS: [u32; 4] = [1, 2, 4, 8];

/// A choice among the values of some knobs, while the others stay as they are.
pub(super) struct Search {
    /// What is tuned, in words.
    pub name: String,
    /// The built-in one is first.
    pub candidates: Vec<KernelShape>,
    is_of_groups: bool,
}

impl Search {
    /// The kernel comes first, since the best number of groups depends on its speed. Every rank finds the same.
    pub fn all(settings: &Settings) -> Vec<Self> {
        let of_kernel = pass_shapes(settings).map(|shapes| Self {
            name: shapes.name(),
            candidates: shapes.candidates(settings.problem.grid().block()),
            is_of_groups: false,
        });
        let of_groups = settings.bundle_groups().map(|_| {
            // With a group for each chare, more change nothing.
            let most = settings.decomposition.chares().div_ceil(settings.decomposition.pes());
            let others =
                CANDIDATE_GROUPS.into_iter().filter(|&groups| groups != GROUPS && groups.min(GROUPS) < most);
            let candidates = [GROUPS].into_iter().chain(others);
            Self {
                name: "bundle groups".into(),
                candidates: candidates
                    .map(|groups| KernelShape::from_iter([(Knob::Groups, groups)]))
                    .collect(),
                is_of_groups: true,
            }
        });
        of_kernel.into_iter().chain(of_groups).filter(|search| search.candidates.len() > 1).collect()
    }

    /// What its winner is stored under. A kernel's leaves out the grid and the ranks, so that all the runs of a
    /// scaling study have one kernel.
    pub fn key(&self, settings: &Settings, setups: &[RankSetup]) -> String {
        let Settings { problem, decomposition, execution, .. } = settings;
        let (rule, devices) = (&problem.rule, || setups.iter().flat_map(|setup| &setup.devices));
        let joined = |names: BTreeSet<String>| Vec::from_iter(names).join(" and ");
        let mut parts = vec![
            self.name.clone(),
            joined(devices().map(|device| device.name.clone()).collect()),
            format!("block {}", problem.show(problem.grid().block(), "x")),
            format!("K {}, fields {}, {}", problem.rounds().every(), rule.fields, word(&execution.engine)),
        ];
        if self.is_of_groups {
            let (name, radius, points) = (&rule.traced.name, rule.radius(), rule.traced.points().count());
            parts.extend([
                format!("{name}, radius {radius}, {points} points, {}", word(&rule.precision)),
                format!("grid {}, {}", problem.show(problem.grid().size(), "x"), word(&decomposition.map)),
                format!(
                    "ranks {}, PEs {}, devices {}",
                    decomposition.ranks,
                    decomposition.pes(),
                    BTreeSet::from_iter(devices().map(|device| &device.identity)).len()
                ),
                format!("{}, {}", execution.reuse_word(), execution.registration_word()),
            ]);
            let paths =
                joined(setups.iter().flat_map(|setup| &setup.paths).map(ToString::to_string).collect());
            let process_grid = decomposition.process_grid().map(|ranks| problem.show(ranks, "x"));
            let latency = execution.endpoint.latency;
            let particulars = [
                (!paths.is_empty(), format!("over {paths}")),
                (!latency.is_zero(), format!("latency {}", humantime::format_duration(latency))),
                (!execution.on_gpu, format!("threads {}", execution.threads)),
                (devices().any(|device| device.under_mps), "MPS".into()),
                (problem.grid().periodic().contains(&true), "periodic".into()),
                (!rule.has_one_radius(), format!("radii {}", problem.show(rule.radii(), "x"))),
                (problem.work > 1, format!("work {}", problem.work)),
                (process_grid.is_some(), format!("process grid {}", process_grid.unwrap_or_default())),
                (rule.exchange_only, "exchange only".into()),
            ];
            parts.extend(particulars.into_iter().filter_map(|(applies, part)| applies.then_some(part)));
        }
        parts.join("; ")
    }
}
