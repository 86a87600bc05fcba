//! What both families of kernels share: a PE's memory and tables, the seals, and all the work that is not timed.

pub(crate) mod arrays;
pub(crate) mod cuda;
pub(crate) mod fields;
pub(crate) mod halos;
pub(crate) mod hash;
pub(crate) mod host;
pub(crate) mod modules;
pub(crate) mod storage;
pub(crate) mod tables;
pub(crate) mod workspace;
