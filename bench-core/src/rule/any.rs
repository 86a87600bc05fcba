//! A benchmark's `Rule` or `Stencil`, with its type erased.

use std::any::TypeId;
use std::sync::Arc;

use super::built_in::{FivePoint, OneWay, SevenPoint};
use super::{Conditions, Form, Rule, TracedRule};
use crate::kernels::fused::AnyStencil;
use crate::kernels::general::HostRule;
use crate::{Faces, Failure, Jacobi2d, Jacobi3d, Precision, Stencil, Upwind};

#[derive(Clone)]
pub(crate) struct AnyRule {
    pub traced: Arc<TracedRule>,
    /// Its loops for the general path on the host.
    pub compiled: Arc<dyn HostRule>,
    /// If it reads only nearest neighbours, its loops for the fused kernels and the reference.
    pub stencil: Option<Arc<dyn AnyStencil>>,
    pub conditions: Arc<Conditions>,
    /// That of a run which names none.
    pub precision: Precision,
}

/// A [`Rule`], for the host's loops to be compiled for.
pub(crate) struct CompiledRule<R, const FIELDS: usize> {
    pub rule: R,
    /// See [`TracedRule::nearest_faces`].
    pub nearest_faces: Option<Faces>,
}

#[cold]
pub(crate) fn strayed() -> ! {
    let cause =
        "the rule read a cell that it did not read when it was first called; every call must do the same";
    std::panic::panic_any(Failure::CannotRun(cause.into()))
}

impl AnyRule {
    pub fn of_rule<const FIELDS: usize, R: Rule<FIELDS>>(rule: R, form: Form) -> Self {
        let traced = Arc::new(TracedRule::of(&rule, form));
        let compiled = Arc::new(CompiledRule { rule, nearest_faces: traced.nearest_faces() });
        // The first test saves compiling the fused loops for a rule that can never use them.
        let stencil = if const { FIELDS == 1 } && compiled.nearest_faces.is_some() {
            Some(compiled.clone() as _)
        } else {
            None
        };
        let conditions = Arc::new(Conditions::of(compiled.clone()));
        Self { traced, compiled, stencil, conditions, precision: R::PRECISION }
    }

    pub fn of_stencil<S: Stencil>(stencil: S) -> Self {
        Self::built_in(TypeId::of::<S>()).unwrap_or_else(|| {
            let traced = Arc::new(TracedRule::of_stencil(stencil.name(), S::DIMENSIONS, stencil.reads()));
            let stencil = Arc::new(stencil);
            Self {
                traced,
                compiled: stencil.clone(),
                stencil: Some(stencil),
                conditions: Arc::default(),
                precision: Precision::F64,
            }
        })
    }

    /// The suite's own stencils are written as rules, so that they run in either precision.
    fn built_in(stencil: TypeId) -> Option<Self> {
        match stencil {
            _ if stencil == TypeId::of::<Jacobi2d>() => Some(Self::of_rule(FivePoint, Form::Jacobi)),
            _ if stencil == TypeId::of::<Jacobi3d>() => Some(Self::of_rule(SevenPoint, Form::Jacobi)),
            _ if stencil == TypeId::of::<Upwind>() => Some(Self::of_rule(OneWay, Form::Upwind)),
            _ => None,
        }
    }
}
