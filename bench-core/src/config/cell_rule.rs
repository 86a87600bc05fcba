//! The rule that a run applies, to how many fields and in which precision, and the halo that it needs.

use std::sync::Arc;

use halo_pattern::Halo;

use super::flags::{MAX_FIELDS, MAX_RADIUS};
use crate::failure::require;
use crate::rule::{Form, TracedRule, built_in};
use crate::{Benchmark, Precision, Result};

#[derive(Clone, Debug)]
pub(crate) struct CellRule {
    pub traced: Arc<TracedRule>,
    pub precision: Precision,
    /// For each axis, how far one update reads on the low side and on the high side.
    pub reach: [[u32; 2]; 3],
    /// All of them: a multiple of those that the rule couples.
    pub fields: u32,
    pub exchange_only: bool,
    /// Whether it reads only the nearest neighbours within one field, and runs in `f64`.
    pub is_nearest: bool,
}

impl CellRule {
    pub(super) fn resolve(Benchmark { rule, halo, .. }: &Benchmark) -> Result<Self> {
        let (own, radius) = (&rule.traced, halo.radius.unwrap_or(1));
        own.check()?;
        require!(
            (1..=MAX_RADIUS).contains(&radius),
            "the radius is {radius}; it must be from 1 to {MAX_RADIUS}"
        );
        let is_star = radius > 1 || halo.corners;
        require!(
            !is_star || own.form == Form::Jacobi,
            "--radius and --corners widen the jacobi rule, and the halo of {} is what that rule reads; drop them",
            own.name
        );
        let (coupled, precision) = (own.coupled_fields(), halo.precision.unwrap_or(rule.precision));
        let fields = halo.fields.unwrap_or(coupled);
        require!(
            (1..=MAX_FIELDS).contains(&fields),
            "there are {fields} fields; there must be from 1 to {MAX_FIELDS}"
        );
        require!(
            fields.is_multiple_of(coupled),
            "the rule {} couples {coupled} fields, so --fields must be a multiple of that, such as {}",
            own.name,
            (fields / coupled).max(1) * coupled
        );
        require!(
            precision == Precision::F64 || own.form != Form::Stencil,
            "the stencil {} computes in f64; drop --precision, or write it as a Rule",
            own.name
        );
        let traced = if is_star {
            Arc::new(built_in::star(own.dimensions, radius, halo.corners))
        } else {
            own.clone()
        };
        Ok(Self {
            reach: traced.reach(),
            traced,
            precision,
            fields,
            exchange_only: halo.exchange_only,
            is_nearest: rule.stencil.is_some() && !is_star && precision == Precision::F64,
        })
    }

    /// Whether the fused kernels run it, with this many updates for each exchange. The general ones run all else.
    pub fn is_fused(&self, levels: u32) -> bool {
        self.is_nearest && self.fields == 1 && !self.exchange_only && levels == 1
    }

    /// The farthest that it reads along any axis.
    pub fn radius(&self) -> u32 {
        self.reach.as_flattened().iter().copied().max().unwrap_or(0)
    }

    /// The bytes of all the values of one cell.
    pub fn cell_bytes(&self) -> u64 {
        u64::from(self.fields * self.precision.bytes())
    }

    /// The fields that need ghosts for `levels` updates. One update needs none of a field that is read
    /// only in the cell itself, but more do, since they update ghosts too.
    pub fn exchanged_fields(&self, levels: u32) -> Vec<u32> {
        let coupled = self.traced.coupled_fields();
        let needs_ghosts =
            |field: &u32| levels > 1 || self.traced.reads_neighbours_of((field % coupled) as usize);
        (0..self.fields).filter(needs_ghosts).collect()
    }

    /// The ghosts that `levels` updates read. From two on, even a rule that reads along the axes needs corners.
    pub(super) fn halo(&self, levels: u32) -> Halo {
        let mut halo = Halo::uniform(self.traced.dimensions, 0);
        halo.depth = self.reach.map(|sides| sides.map(|reach| levels * reach));
        halo.corners = levels > 1 || self.traced.reads_diagonals();
        (halo.fields, halo.value_bytes) =
            (self.exchanged_fields(levels).len() as u32, self.precision.bytes());
        halo
    }
}
