//! A traced rule as CUDA C++.
//!
//! A thread of a sweep goes through the planes of a 3D tile, and finishes one of them in each *step*. It
//! should load each plane once, and keep in registers what later steps need of it. That is either the cells,
//! or the partial results: a 27-point sum needs 18 of the first, and 2 of the second. A [`Schedule`] says at
//! which step each operation is done. None changes the operations or their operands, so all give the same bits.

use std::collections::HashMap;

use crate::rule::{Operation, Point, TracedRule};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Keep {
    /// Every point is loaded in the step that finishes its cell.
    Nothing,
    /// The points that differ only in z share one load, and the older ones are kept.
    Cells,
    /// A plane is loaded in one step only, and each operation is done as soon as its operands are there.
    PartialResults,
}

/// A value that each step makes once.
struct Source {
    /// A read's offset is from the plane that the step finishes.
    operation: Operation,
    /// What its operands are: a source, and the steps since that made the value.
    operands: Vec<(usize, u32)>,
    /// How many of its earlier values are kept.
    kept: u32,
}

pub(super) struct Schedule {
    sources: Vec<Source>,
    /// For each coupled field.
    results: Vec<(usize, u32)>,
    /// The steps before the first that finishes a plane.
    pub warm_up: u32,
}

impl Schedule {
    /// The rule as it was written.
    pub fn plain(rule: &TracedRule) -> Self {
        Self::new(rule, Keep::Nothing)
    }

    /// The one that `sweep.cu` follows.
    pub fn of_sweep(rule: &TracedRule) -> Self {
        const MAX_CARRIED: u32 = 32;
        Self::streamed(rule, MAX_CARRIED)
    }

    /// The one that keeps the fewest values, or the plain one if that is still more than `most`.
    fn streamed(rule: &TracedRule, most: u32) -> Self {
        let schedules = [Keep::PartialResults, Keep::Cells].map(|keep| Self::new(rule, keep));
        let fewest = schedules.into_iter().min_by_key(Self::carried);
        fewest.filter(|schedule| schedule.carried() <= most).unwrap_or_else(|| Self::plain(rule))
    }

    fn new(rule: &TracedRule, keep: Keep) -> Self {
        let mut schedule = Self { sources: Vec::new(), results: Vec::new(), warm_up: 0 };
        let mut loads = HashMap::new();
        // For each operation: its source, and its lead. In the step that finishes plane z, the source makes the
        // operation's value for plane z + lead. A constant has no lead, since it suits every plane.
        let mut made: Vec<(usize, Option<u32>)> = Vec::new();
        for &operation in &rule.operations {
            if let Operation::Read(point) = operation {
                let shares_load = |other: &Point| match keep {
                    Keep::Nothing => *other == point,
                    Keep::Cells => other.field == point.field && other.offset[..2] == point.offset[..2],
                    Keep::PartialResults => other.field == point.field,
                };
                let [dx, dy, dz] = point.offset;
                let plane =
                    rule.points().filter(shares_load).fold(dz, |most, other| most.max(other.offset[2]));
                let load = Operation::Read(Point { offset: [dx, dy, plane], ..point });
                let source = *loads.entry(load).or_insert_with(|| schedule.add(load, Vec::new()));
                schedule.warm_up = schedule.warm_up.max(plane.abs_diff(dz));
                made.push((source, Some(plane.abs_diff(dz))));
                continue;
            }
            let operands = operation.operands().into_iter().map(|operand| made[operand]).collect::<Vec<_>>();
            let soonest = operands.iter().filter_map(|&(_, lead)| lead).min();
            let lead = soonest.map(|lead| if keep == Keep::PartialResults { lead } else { 0 });
            let operands =
                operands.into_iter().map(|operand| schedule.take(operand, lead.unwrap_or(0))).collect();
            made.push((schedule.add(operation, operands), lead));
        }
        schedule.results = rule.results.iter().map(|&result| schedule.take(made[result], 0)).collect();
        schedule
    }

    fn add(&mut self, operation: Operation, operands: Vec<(usize, u32)>) -> usize {
        self.sources.push(Source { operation, operands, kept: 0 });
        self.sources.len() - 1
    }

    /// Keeps a source's values for as long as a user with a lesser lead needs.
    fn take(&mut self, (source, lead): (usize, Option<u32>), users_lead: u32) -> (usize, u32) {
        let age = lead.map_or(0, |lead| lead - users_lead);
        self.sources[source].kept = self.sources[source].kept.max(age);
        (source, age)
    }

    /// The values that a cell keeps from one step to the next.
    pub fn carried(&self) -> u32 {
        self.sources.iter().map(|source| source.kept).sum()
    }

    /// Defines `void name(Read at, real* carried, real* next)`, which is one step for one cell. It calls
    /// `at(field, dx, dy, dz)` with literal numbers, and gives the next value of each coupled field.
    pub fn function(&self, name: &str) -> String {
        let first_kept = |source: usize| self.sources[..source].iter().map(|source| source.kept).sum::<u32>();
        let value = |(source, age): (usize, u32)| match age {
            0 => format!("v{source}"),
            _ => format!("carried[{}]", first_kept(source) + age - 1),
        };
        let mut lines = Vec::new();
        for (index, source) in self.sources.iter().enumerate() {
            let operands: Vec<_> = source.operands.iter().copied().map(value).collect();
            lines.push(format!("const real v{index} = {};", source.operation.cuda(&operands, "real")));
        }
        for (field, &result) in self.results.iter().enumerate() {
            lines.push(format!("next[{field}] = {};", value(result)));
        }
        for (index, source) in self.sources.iter().enumerate() {
            for age in (0..source.kept).rev() {
                lines.push(format!("{} = {};", value((index, age + 1)), value((index, age))));
            }
        }
        let head = format!("__device__ __forceinline__ void {name}(Read at, real* carried, real* next)");
        format!("template <class Read>\n{head} {{\n  {}\n}}", lines.join("\n  "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::built_in::{SevenPoint, star};

    /// Runs a schedule down the column of cells at x = y = 0. Operations mix their operands' bits in order.
    fn column(schedule: &Schedule, planes: i32) -> Vec<u64> {
        let mix = |sum: u64, part: u64| crate::splitmix::mix(sum.wrapping_add(part));
        let mut steps: Vec<Vec<u64>> = Vec::new();
        let mut finished = Vec::new();
        for z in -(schedule.warm_up as i32)..planes {
            let value = |now: &[u64], (source, age): (usize, u32)| match age as usize {
                0 => now[source],
                age => {
                    assert!(age <= schedule.sources[source].kept as usize);
                    steps.len().checked_sub(age).map_or(0, |step| steps[step][source])
                }
            };
            let mut now = Vec::new();
            for source in &schedule.sources {
                now.push(match source.operation {
                    Operation::Read(Point { offset: [dx, dy, dz], .. }) => {
                        [dx, dy, z + dz].map(|place| place as u64).into_iter().fold(1, mix)
                    }
                    _ => source.operands.iter().map(|&operand| value(&now, operand)).fold(2, mix),
                });
            }
            finished.extend((z >= 0).then(|| value(&now, schedule.results[0])));
            steps.push(now);
        }
        finished
    }

    #[test]
    fn every_schedule_gives_each_operation_the_same_operands() {
        let stars = (1..=8).flat_map(|radius| [false, true].map(|corners| star(3, [radius; 3], corners)));
        for rule in stars.chain([TracedRule::of(&SevenPoint, crate::rule::Form::Jacobi)]) {
            let plain = column(&Schedule::plain(&rule), 3);
            for keep in [Keep::Cells, Keep::PartialResults] {
                assert_eq!(column(&Schedule::new(&rule, keep), 3), plain, "{:?}", rule.form);
            }
        }
    }

    #[test]
    fn a_star_keeps_one_partial_sum_for_each_plane_unless_that_is_too_many() {
        let carried =
            |radius, corners, most| Schedule::streamed(&star(3, [radius; 3], corners), most).carried();
        assert_eq!([carried(1, true, 32), carried(4, false, 32), carried(8, true, 32)], [2, 8, 16]);
        assert_eq!(carried(8, true, 15), 0);
    }
}
