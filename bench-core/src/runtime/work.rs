//! The kinds of launch.

use serde::{Deserialize, Serialize};

/// What one launch does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Work {
    /// Gets from neighbours on this PE.
    Get,
    /// Updates of chares that exchange with another PE.
    BoundaryUpdate,
    InteriorUpdate,
}
