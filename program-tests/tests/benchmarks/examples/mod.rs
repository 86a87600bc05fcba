//! The libraries' examples, and `odd-rules`, a program of unusual rules that a user might write.

mod heat;
mod nonfinite;
mod ring;
mod rules;

use test_support::{Launch, program};

pub fn example(name: &str, flags: &str) -> Launch {
    Launch::new(program(&format!("examples/{name}")), flags)
}

pub fn odd_rules(flags: &str) -> Launch {
    example("odd-rules", flags)
}
