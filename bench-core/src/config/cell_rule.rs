//! The rule that a run applies, to how many fields and in which precision, and the halo that it needs.

use std::sync::Arc;

use halo_pattern::Halo;

use super::flags::{MAX_EXCHANGE_EVERY, MAX_FIELDS, MAX_RADIUS};
use crate::failure::require;
use crate::rule::{Conditions, Footprint, Form, TracedRule, built_in};
use crate::{Benchmark, HaloOptions, Precision, Result};

#[derive(Clone, Debug)]
pub(crate) struct CellRule {
    pub traced: Arc<TracedRule>,
    pub conditions: Arc<Conditions>,
    pub precision: Precision,
    /// K: the updates for each exchange.
    pub levels: u32,
    /// What that many updates read.
    pub footprint: Arc<Footprint>,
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
        let own = &rule.traced;
        require!(matches!(own.dimensions, 2 | 3), "a stencil has 2 or 3 dimensions, not {}", own.dimensions);
        own.check()?;
        let radii = radii_of(halo, own.dimensions)?;
        let is_star = radii != [1; 3] || halo.corners;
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
        let traced =
            if is_star { Arc::new(built_in::star(own.dimensions, radii, halo.corners)) } else { own.clone() };
        let (levels, reach) = (halo.exchange_every.unwrap_or(1), traced.reach());
        require!(
            (1..=MAX_EXCHANGE_EVERY).contains(&levels),
            "--exchange-every is {levels}; it must be from 1 to {MAX_EXCHANGE_EVERY}"
        );
        require!(
            levels == 1 || reach.iter().all(|&[low, high]| (low == 0) == (high == 0)),
            "--exchange-every needs a rule that reads both ways, and {} reads one way; drop it, or use another rule",
            traced.name
        );
        Ok(Self {
            conditions: rule.conditions.clone(),
            footprint: Arc::new(Footprint::of(&traced, levels)),
            levels,
            reach,
            traced,
            precision,
            fields,
            exchange_only: halo.exchange_only,
            is_nearest: rule.stencil.is_some() && !is_star && precision == Precision::F64,
        })
    }

    /// Whether the fused kernels run it. The general ones run all else.
    pub fn is_fused(&self) -> bool {
        self.is_nearest && self.fields == 1 && !self.exchange_only && self.levels == 1
    }

    /// The farthest that one update reads along each axis.
    pub fn radii(&self) -> [u32; 3] {
        self.reach.map(|[low, high]| low.max(high))
    }

    /// Whether that is the same along all the grid's axes.
    pub fn has_one_radius(&self) -> bool {
        self.radii()[..self.traced.dimensions].iter().all(|&radius| radius == self.radius())
    }

    /// The farthest that it reads along any axis.
    pub fn radius(&self) -> u32 {
        self.reach.as_flattened().iter().copied().max().unwrap_or(0)
    }

    /// The bytes of all the values of one cell.
    pub fn cell_bytes(&self) -> u64 {
        u64::from(self.fields * self.precision.bytes())
    }

    /// The groups of coupled fields.
    pub fn groups(&self) -> u32 {
        self.fields / self.traced.coupled_fields()
    }

    /// The ghosts that a block is padded with, and the directions in which it gets any.
    pub(super) fn halo(&self) -> Halo {
        let mut halo = Halo::uniform(self.traced.dimensions, 0);
        halo.depth = self.reach.map(|sides| sides.map(|reach| self.levels * reach));
        (halo.corners, halo.directions) = (true, self.footprint.directions());
        (halo.fields, halo.value_bytes) =
            (self.footprint.exchanged(self.fields).len() as u32, self.precision.bytes());
        halo
    }
}

/// What `--radius` asks for along each axis. In 2D, that of z is 1.
fn radii_of(halo: &HaloOptions, dimensions: usize) -> Result<[u32; 3]> {
    let given = if halo.radii.0.is_empty() { vec![halo.radius.unwrap_or(1)] } else { halo.radii.0.clone() };
    require!(given.iter().all(|&radius| radius <= MAX_RADIUS), "a radius must be from 0 to {MAX_RADIUS}");
    Ok(super::for_each_axis("--radius", &given, dimensions, true)?.unwrap_or([1; 3]))
}
