//! A rule as a list of operations, recorded by calling it once, and the cells that it reads.

use std::cell::RefCell;
use std::collections::HashMap;

use halo_pattern::Direction;

use super::{Arithmetic, Binary, Operand, Rule, Unary};
use crate::failure::require;
use crate::{Faces, Result};

/// The farthest that a rule may read along an axis.
const MAX_REACH: u32 = 64;

/// One value that a rule reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Point {
    /// Among the fields that the rule couples.
    pub field: usize,
    /// Along x, y and z.
    pub offset: [i32; 3],
}

/// One step of a rule. Its operands are the results of earlier steps, by their index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Read(Point),
    /// The bits of an `f64`.
    Constant(u64),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    /// A user's [`Stencil`](crate::Stencil), on the fields of [`Cells`](crate::Cells) in their order.
    Stencil([usize; 7]),
}

impl Operation {
    pub fn operands(self) -> Vec<usize> {
        match self {
            Self::Read(_) | Self::Constant(_) => Vec::new(),
            Self::Unary(_, a) => vec![a],
            Self::Binary(_, a, b) => vec![a, b],
            Self::Stencil(cells) => cells.into(),
        }
    }

    /// The same, with each operand replaced.
    fn with_operands(self, mut replace: impl FnMut(usize) -> usize) -> Self {
        match self {
            Self::Read(_) | Self::Constant(_) => self,
            Self::Unary(operation, a) => Self::Unary(operation, replace(a)),
            Self::Binary(operation, a, b) => Self::Binary(operation, replace(a), replace(b)),
            Self::Stencil(cells) => Self::Stencil(cells.map(replace)),
        }
    }
}

/// Which rule it is, for the kernels that are specialised for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// The five-point or the seven-point rule of the suite.
    Jacobi,
    /// The sum of [`TracedRule::points`] in their order, times the reciprocal of their number.
    Star {
        radii: [u32; 3],
        corners: bool,
    },
    /// A user's `Stencil`, which takes only `f64`.
    Stencil,
    /// A user's `Rule`.
    Rule,
    Upwind,
}

#[derive(Clone, Debug)]
pub(crate) struct TracedRule {
    pub name: String,
    pub dimensions: usize,
    pub form: Form,
    /// Each is a read or is needed for a result, and none is repeated.
    pub operations: Vec<Operation>,
    /// For each field that the rule couples, the operation that gives its next value.
    pub results: Vec<usize>,
}

thread_local! {
    /// The operations so far. A constant is made from nothing, so a number cannot carry them with it.
    static RECORDING: RefCell<HashMap<Operation, usize>> = RefCell::default();
}

/// A number that is the index of the operation that gave it.
#[derive(Clone, Copy)]
pub(super) struct Recorded(usize);

fn record(operation: Operation) -> Recorded {
    RECORDING.with_borrow_mut(|recording| {
        let next = recording.len();
        Recorded(*recording.entry(operation).or_insert(next))
    })
}

impl Arithmetic for Recorded {
    fn constant(value: f64) -> Self {
        record(Operation::Constant(value.to_bits()))
    }

    fn unary(self, operation: Unary) -> Self {
        record(Operation::Unary(operation, self.0))
    }

    fn binary(self, operation: Binary, other: Self) -> Self {
        record(Operation::Binary(operation, self.0, other.0))
    }
}

pub(super) fn read(field: usize, offset: [i32; 3]) -> Operand<Recorded> {
    Operand(record(Operation::Read(Point { field, offset })))
}

impl TracedRule {
    pub fn of<const FIELDS: usize, R: Rule<FIELDS>>(rule: &R, form: Form) -> Self {
        Self::finish(rule.name(), R::DIMENSIONS, form, &rule.update(read))
    }

    /// A user's `Stencil`. It is given the centre for a neighbour that it says it does not read.
    pub fn of_stencil(name: String, dimensions: usize, reads: Faces) -> Self {
        let mut cells = [read(0, [0; 3]).0.0; 7];
        for face in Faces::ALL.0.iter() {
            cells[1 + face.index()] = match (face.index() < 2 * dimensions, reads.0.contains(face)) {
                (true, true) => read(0, face.steps().map(i32::from)).0.0,
                (true, false) => cells[0],
                (false, _) => Recorded::constant(0.0).0,
            };
        }
        Self::finish(name, dimensions, Form::Stencil, &[Operand(record(Operation::Stencil(cells)))])
    }

    /// Ends the recording, and keeps the operations that the results need. It also keeps every read, since the
    /// host may do one whose value is not used.
    pub(super) fn finish(name: String, dimensions: usize, form: Form, results: &[Operand<Recorded>]) -> Self {
        let mut recorded = Vec::from_iter(RECORDING.take());
        recorded.sort_unstable_by_key(|&(_, index)| index);
        let mut is_needed =
            Vec::from_iter(recorded.iter().map(|(operation, _)| matches!(operation, Operation::Read(_))));
        results.iter().for_each(|result| is_needed[result.0.0] = true);
        for &(operation, index) in recorded.iter().rev() {
            if is_needed[index] {
                operation.operands().into_iter().for_each(|operand| is_needed[operand] = true);
            }
        }
        let (mut operations, mut new_index) = (Vec::new(), vec![0; recorded.len()]);
        for (operation, index) in recorded.into_iter().filter(|&(_, index)| is_needed[index]) {
            new_index[index] = operations.len();
            operations.push(operation.with_operands(|operand| new_index[operand]));
        }
        let results = results.iter().map(|result| new_index[result.0.0]).collect();
        Self { name, dimensions, form, operations, results }
    }

    /// Refuses a rule that reads what no grid has.
    pub fn check(&self) -> Result<()> {
        let (name, fields) = (&self.name, self.coupled_fields());
        require!(fields > 0, "the rule {name} has no fields; give it at least one");
        for Point { field, offset } in self.points() {
            require!(
                field < fields as usize,
                "the rule {name} reads field {field}, and its last is {}; implement Rule<N> for N fields",
                fields - 1
            );
            require!(
                self.dimensions == 3 || offset[2] == 0,
                "the rule {name} has 2 dimensions, and reads the offset {offset:?}; make dz 0, or DIMENSIONS 3"
            );
            require!(
                offset.iter().all(|step| step.unsigned_abs() <= MAX_REACH),
                "the rule {name} reads the offset {offset:?}; keep each coordinate from -{MAX_REACH} to {MAX_REACH}"
            );
        }
        Ok(())
    }

    /// The fields that one call of the rule reads and gives. A run may have several such groups.
    pub fn coupled_fields(&self) -> u32 {
        self.results.len() as u32
    }

    /// The footprint: each value that it reads, once, in the order of first use.
    pub fn points(&self) -> impl Iterator<Item = Point> + '_ {
        self.operations.iter().filter_map(|operation| match operation {
            Operation::Read(point) => Some(*point),
            _ => None,
        })
    }

    /// For each axis, how far it reads on the low side and on the high side.
    pub fn reach(&self) -> [[u32; 2]; 3] {
        let farthest =
            |axis: usize, sign: i32| self.points().map(|point| sign * point.offset[axis]).fold(0, i32::max);
        [0, 1, 2].map(|axis| [-1, 1].map(|sign| farthest(axis, sign) as u32))
    }

    /// If it has one field, and reads only a cell and those that share a face with it, the faces that it reads.
    pub fn nearest_faces(&self) -> Option<Faces> {
        let is_near = |point: Point| {
            point.field == 0 && point.offset.iter().map(|step| step.unsigned_abs().min(2)).sum::<u32>() <= 1
        };
        let is_read =
            |face: &Direction| self.points().any(|point| point.offset == face.steps().map(i32::from));
        (self.coupled_fields() == 1 && self.points().all(is_near))
            .then(|| Faces(Faces::ALL.0.iter().filter(is_read).collect()))
    }

    pub fn reads_diagonals(&self) -> bool {
        self.points().any(|point| point.offset.iter().filter(|&&step| step != 0).count() > 1)
    }
}
