//! A rule's initial and boundary conditions: how each field starts, and its value outside the grid.

use std::sync::Arc;

use super::trace::read;
use super::{CompiledRule, Form, Operand, Operation, Point, Rule, TracedRule};

/// In a trace of [`Rule::start`], each of these is read as the field of that number.
const ARGUMENTS: [&str; 4] = ["x", "y", "z", "noise"];
const NOISE: Point = Point { field: 3, offset: [0; 3] };

type HostStart = dyn Fn(usize, [f64; 3], f64) -> f64 + Send + Sync;

/// Fields are numbered as in the run, whose groups of coupled fields are all alike.
pub(crate) struct Conditions {
    /// For each coupled field.
    outside: Vec<f64>,
    /// For each coupled field, the CUDA expression of its start, unless that is the noise.
    starts: Vec<Option<String>>,
    /// `None` if all start as the noise.
    on_host: Option<Box<HostStart>>,
}

impl Default for Conditions {
    fn default() -> Self {
        Self { outside: vec![1.0], starts: vec![None], on_host: None }
    }
}

/// Ranks compare this text, to see that they run one problem.
impl std::fmt::Debug for Conditions {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        (&self.outside, &self.starts).fmt(formatter)
    }
}

impl Conditions {
    pub fn of<const FIELDS: usize, R: Rule<FIELDS>>(compiled: Arc<CompiledRule<R, FIELDS>>) -> Self {
        let start = |field| {
            let [x, y, z, noise] = [0, 1, 2, 3].map(|argument| read(argument, [0; 3]));
            let traced = TracedRule::finish(
                String::new(),
                3,
                Form::Rule,
                &[compiled.rule.start(field, [x, y, z], noise)],
            );
            (traced.operations[traced.results[0]] != Operation::Read(NOISE))
                .then(|| traced.cuda_expression(|point| ARGUMENTS[point.field]))
        };
        let starts = Vec::from_iter((0..FIELDS).map(start));
        let outside = (0..FIELDS).map(|field| compiled.rule.outside(field)).collect();
        let on_host = move |field, position: [f64; 3], noise| {
            compiled.rule.start(field, position.map(Operand), Operand(noise)).0
        };
        Self { on_host: starts.iter().any(Option::is_some).then(|| Box::new(on_host) as _), starts, outside }
    }

    pub fn outside(&self, field: u32) -> f64 {
        self.outside[field as usize % self.outside.len()]
    }

    #[inline]
    pub fn start(&self, field: u32, cell: [u32; 3], noise: f64) -> f64 {
        let own = |start: &HostStart| start(field as usize % self.starts.len(), cell.map(f64::from), noise);
        self.on_host.as_deref().map_or(noise, own)
    }

    /// Defines `outside_value(field)` and `start_value(field, x, y, z, noise)`. The text is the same for all rules
    /// that have the default conditions, so those can share a module.
    pub fn cuda(&self) -> String {
        let function = |head: &str, by_field: Vec<Option<String>>, default: &str| {
            let case = |(field, value): (usize, &Option<String>)| {
                Some(format!("  if (field % {} == {field}) return {};\n", by_field.len(), value.as_ref()?))
            };
            let cases = String::from_iter(by_field.iter().enumerate().filter_map(case));
            format!("__device__ __forceinline__ double {head} {{\n{cases}  return {default};\n}}\n")
        };
        let outside =
            |&value: &f64| (value != 1.0).then(|| Operation::Constant(value.to_bits()).cuda(&[], "double"));
        function("outside_value(u32 field)", self.outside.iter().map(outside).collect(), "1.0")
            + &function(
                "start_value(u32 field, double x, double y, double z, double noise)",
                self.starts.clone(),
                "noise",
            )
    }
}
