#[cfg(feature = "verbs")]
pub(crate) mod verbs;
