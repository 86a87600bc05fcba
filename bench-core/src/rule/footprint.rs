//! What a rule reads of each field in each direction, which is all that a message carries.

use std::collections::BTreeSet;

use halo_pattern::{CellBox, Direction, Directions, Grid};

use super::{Operation, Point, TracedRule};

/// A field's layers of ghosts in one direction, along each axis that the direction follows. All are 0 if it is not read.
pub(crate) type Layers = [u32; 3];

/// For each axis, the cells on the low side and on the high side.
type Reach = [[u32; 2]; 3];

#[derive(Clone, Debug)]
pub(crate) struct Footprint {
    /// By coupled field, and by the direction in which the ghosts lie.
    pub layers: Vec<[Layers; Direction::COUNT]>,
    /// By direction, the products of those layers, summed over the fields.
    thickness: [u64; Direction::COUNT],
}

/// The cells that an offset goes in a direction, along each of its axes, or zeros if it does not go that way.
fn layers_towards(direction: Direction, reach: Reach) -> Layers {
    let steps = direction.steps();
    let layers =
        [0, 1, 2].map(|axis| if steps[axis] == 0 { 0 } else { reach[axis][usize::from(steps[axis] > 0)] });
    if (0..3).all(|axis| (steps[axis] == 0) == (layers[axis] == 0)) { layers } else { [0; 3] }
}

/// What is read through `offset` by the updates of all the cells within `reach` of a block.
fn shifted(reach: Reach, offset: [i32; 3]) -> Reach {
    [0, 1, 2].map(|axis| {
        [
            reach[axis][0].saturating_add_signed(-offset[axis]),
            reach[axis][1].saturating_add_signed(offset[axis]),
        ]
    })
}

fn widen<const N: usize>(most: &mut [u32; N], other: [u32; N]) {
    most.iter_mut().zip(other).for_each(|(most, other)| *most = other.max(*most));
}

/// For each field, the points that its next value depends on.
fn sources(rule: &TracedRule) -> Vec<Vec<Point>> {
    let of_result = |&result: &usize| {
        let (mut waiting, mut points) = (BTreeSet::from([result]), Vec::new());
        // Operands come before their operation, so none is met twice.
        while let Some(index) = waiting.pop_last() {
            match rule.operations[index] {
                Operation::Read(point) => points.push(point),
                operation => waiting.extend(operation.operands()),
            }
        }
        points
    };
    rule.results.iter().map(of_result).collect()
}

impl Footprint {
    /// That of `levels` updates with no exchange between them.
    ///
    /// One update reads just its points. Several update ghosts too, so each field then needs a box around the block,
    /// with its corners.
    pub fn of(rule: &TracedRule, levels: u32) -> Self {
        let fields = rule.results.len();
        let mut layers = vec![[[0; 3]; Direction::COUNT]; fields];
        let mut add = |field: usize, reach: Reach| {
            for from in Directions::ALL.iter() {
                widen(&mut layers[field][from.index()], layers_towards(from, reach));
            }
        };
        rule.points().for_each(|point| add(point.field, shifted([[0; 2]; 3], point.offset)));
        if levels > 1 {
            let (sources, mut needed) = (sources(rule), vec![[[0; 2]; 3]; fields]);
            // A round may be short, so what fewer levels need is kept.
            for _ in 0..levels {
                for (reach, points) in needed.clone().into_iter().zip(&sources) {
                    for point in points {
                        let before = shifted(reach, point.offset);
                        (0..3).for_each(|axis| widen(&mut needed[point.field][axis], before[axis]));
                    }
                }
            }
            needed.into_iter().enumerate().for_each(|(field, reach)| add(field, reach));
        }
        let product =
            |layers: Layers| layers.into_iter().filter(|&n| n > 0).map(u64::from).reduce(|a, b| a * b);
        let thickness =
            std::array::from_fn(|from| layers.iter().filter_map(|field| product(field[from])).sum());
        Self { layers, thickness }
    }

    /// Those in which any field is read.
    pub fn directions(&self) -> Directions {
        Directions::ALL.iter().filter(|from| self.thickness[from.index()] > 0).collect()
    }

    /// A field's layers in each direction. Fields are numbered as in the run, whose groups are all alike.
    pub fn of_field(&self, field: u32) -> &[Layers; Direction::COUNT] {
        &self.layers[field as usize % self.layers.len()]
    }

    /// Those of a run's fields that any message carries.
    pub fn exchanged(&self, fields: u32) -> Vec<u32> {
        (0..fields)
            .filter(|&field| self.of_field(field).as_flattened().iter().any(|&layers| layers > 0))
            .collect()
    }

    /// A field's ghosts in a direction, around a block of this size. It is empty if they are not read.
    pub fn ghosts(&self, field: u32, from: Direction, block: [u32; 3]) -> CellBox {
        let (layers, mut ghosts) =
            (self.of_field(field)[from.index()], CellBox { origin: [0; 3], size: block });
        for (axis, step) in from.steps().into_iter().enumerate().filter(|&(_, step)| step != 0) {
            ghosts.size[axis] = layers[axis];
            ghosts.origin[axis] = if step > 0 { block[axis].into() } else { -i64::from(layers[axis]) };
        }
        ghosts
    }

    /// The cells of a block that its neighbour reads as those ghosts.
    pub fn source(&self, field: u32, from: Direction, block: [u32; 3]) -> CellBox {
        let mut cells = self.ghosts(field, from, block);
        (0..3).for_each(|axis| cells.origin[axis] -= i64::from(from.steps()[axis]) * i64::from(block[axis]));
        cells
    }

    /// The ghosts of one group of coupled fields that all the blocks of a grid get from these directions.
    pub fn ghost_values(&self, grid: &Grid, directions: Directions) -> u128 {
        let along = |axis: usize, step: i8| match step {
            0 => grid.size()[axis],
            _ => grid.across()[axis] - u32::from(!grid.periodic()[axis]),
        };
        let values = |from: Direction| {
            (0..3).fold(u128::from(self.thickness[from.index()]), |n, axis| {
                n * u128::from(along(axis, from.steps()[axis]))
            })
        };
        directions.iter().map(values).sum()
    }
}
