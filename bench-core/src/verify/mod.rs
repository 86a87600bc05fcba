//! The plain reference, and the verdict that the checks add up to.

mod cover;
mod reference;
mod verdict;

pub(crate) use cover::Cover;
pub(crate) use reference::Reference;
pub use verdict::Outcome;
pub(crate) use verdict::{LocatedFinding, Verdict};
