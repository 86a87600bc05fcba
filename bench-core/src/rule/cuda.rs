//! A rule's operations as CUDA C++.

use super::nearest::neighbour_at;
use super::{Binary, Operation, Point, TracedRule, Unary};

impl Operation {
    /// An expression of the type `real`, given those of its operands. A read calls `at(field, dx, dy, dz)`.
    pub fn cuda(self, operands: &[String], real: &str) -> String {
        match self {
            Self::Read(Point { field, offset: [dx, dy, dz] }) => format!("at({field}, {dx}, {dy}, {dz})"),
            // As bits, which also serves an infinity.
            Self::Constant(bits) => format!("{real}(__longlong_as_double({bits:#x}ull))"),
            Self::Unary(Unary::Negate, _) => format!("-{}", operands[0]),
            Self::Unary(Unary::Sqrt, _) => format!("sqrt({})", operands[0]),
            Self::Unary(Unary::Abs, _) => format!("fabs({})", operands[0]),
            Self::Binary(operation, ..) => {
                let (a, b) = (&operands[0], &operands[1]);
                match operation {
                    Binary::Add => format!("{a} + {b}"),
                    Binary::Subtract => format!("{a} - {b}"),
                    Binary::Multiply => format!("{a} * {b}"),
                    Binary::Divide => format!("{a} / {b}"),
                    Binary::Min => format!("{a} < {b} ? {a} : {b}"),
                    Binary::Max => format!("{a} > {b} ? {a} : {b}"),
                }
            }
            Self::Stencil(_) => format!("stencil({})", operands.join(", ")),
        }
    }
}

impl TracedRule {
    /// A rule of nearest neighbours, as an expression in `double`s that are named as the fields of `Cells`.
    pub(super) fn cuda_of_neighbours(&self) -> String {
        const NAMES: [&str; 7] = ["centre", "left", "right", "up", "down", "front", "back"];
        self.cuda_expression(|Point { field, offset }| NAMES[neighbour_at(field, offset)])
    }

    /// Its first result, as an expression in `double`s. `name` gives the variable that holds each point.
    pub(super) fn cuda_expression(&self, name: impl Fn(Point) -> &'static str) -> String {
        let define = |(index, &operation): (usize, &Operation)| {
            let operands = Vec::from_iter(operation.operands().iter().map(|operand| format!("v{operand}")));
            let value = match operation {
                Operation::Read(point) => name(point).into(),
                _ => operation.cuda(&operands, "double"),
            };
            format!("const double v{index} = {value}; ")
        };
        let values = String::from_iter(self.operations.iter().enumerate().map(define));
        format!("[&] {{ {values}return v{}; }}()", self.results[0])
    }
}
