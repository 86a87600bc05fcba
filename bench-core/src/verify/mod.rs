//! The plain reference, and the words for what the checks found.

mod cover;
mod reference;
mod verdict;

pub(crate) use cover::Cover;
pub(crate) use reference::Reference;
pub(crate) use verdict::{Verdict, explain};
