//! A benchmark's `Rule` or `Stencil`, with its type erased.

use std::any::TypeId;
use std::sync::Arc;

use super::built_in::{FivePoint, OneWay, SevenPoint};
use super::{Form, Rule, TracedRule};
use crate::kernels::AnyStencil;
use crate::kernels::general::{CompiledRule, HostRule};
use crate::{Jacobi2d, Jacobi3d, Precision, Stencil, Upwind};

#[derive(Clone)]
pub(crate) struct AnyRule {
    pub traced: Arc<TracedRule>,
    /// Its loops for the general path on the host.
    pub compiled: Arc<dyn HostRule>,
    /// If it is a `Stencil`, which the fused kernels can run.
    pub stencil: Option<Arc<dyn AnyStencil>>,
    /// That of a run which names none.
    pub precision: Precision,
}

impl AnyRule {
    pub fn of_rule<const FIELDS: usize, R: Rule<FIELDS>>(rule: R, form: Form) -> Self {
        let traced = Arc::new(TracedRule::of(&rule, form));
        Self { traced, compiled: Arc::new(CompiledRule(rule)), stencil: None, precision: R::PRECISION }
    }

    pub fn of_stencil<S: Stencil>(stencil: S) -> Self {
        let stencil = Arc::new(stencil);
        let rule = Self::built_in(TypeId::of::<S>()).unwrap_or_else(|| Self {
            traced: Arc::new(TracedRule::of_stencil(
                Stencil::name(&*stencil),
                S::DIMENSIONS,
                Stencil::reads(&*stencil),
            )),
            compiled: stencil.clone(),
            stencil: None,
            precision: Precision::F64,
        });
        Self { stencil: Some(stencil), ..rule }
    }

    /// The suite's own stencils are also rules, so that they run in either precision.
    fn built_in(stencil: TypeId) -> Option<Self> {
        match stencil {
            _ if stencil == TypeId::of::<Jacobi2d>() => Some(Self::of_rule(FivePoint, Form::Jacobi)),
            _ if stencil == TypeId::of::<Jacobi3d>() => Some(Self::of_rule(SevenPoint, Form::Jacobi)),
            _ if stencil == TypeId::of::<Upwind>() => Some(Self::of_rule(OneWay, Form::Other)),
            _ => None,
        }
    }
}
