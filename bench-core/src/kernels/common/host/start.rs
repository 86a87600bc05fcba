//! The values that the host's fields and its reference begin with.

use std::sync::Arc;

use super::real::Real;
use crate::kernels::{InitialField, KernelSpec};
use crate::rule::Conditions;

#[derive(Clone)]
pub(super) struct Start {
    pub noise: InitialField,
    conditions: Arc<Conditions>,
}

impl Start {
    pub fn of(spec: &KernelSpec) -> Self {
        Self { noise: spec.initial, conditions: spec.conditions.clone() }
    }

    /// That of a cell of the grid.
    #[inline]
    pub fn value<T: Real>(&self, field: u32, cell: [u32; 3]) -> T {
        T::constant(self.conditions.start(field, cell, self.noise.value_at(self.noise.index_in(field, cell))))
    }

    pub fn outside<T: Real>(&self, field: u32) -> T {
        T::constant(self.conditions.outside(field))
    }
}
