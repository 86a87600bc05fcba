//! The faces of a block.

use serde::{Deserialize, Serialize};

/// One of up to six: the low then the high side of x, of y and of z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Face(pub u8);

impl Face {
    pub fn index(self) -> usize {
        usize::from(self.0)
    }

    pub fn axis(self) -> usize {
        self.index() / 2
    }

    pub fn is_high(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn opposite(self) -> Self {
        Self(self.0 ^ 1)
    }

    pub fn name(self) -> &'static str {
        ["left", "right", "top", "bottom", "front", "back"][self.index()]
    }
}

/// A set of a block's faces. Join them with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Faces(pub(crate) u8);

impl Faces {
    /// Towards lower x.
    pub const LEFT: Self = Self(1);
    /// Towards higher x.
    pub const RIGHT: Self = Self(2);
    /// Towards lower y.
    pub const UP: Self = Self(4);
    /// Towards higher y.
    pub const DOWN: Self = Self(8);
    /// Towards lower z.
    pub const FRONT: Self = Self(16);
    /// Towards higher z.
    pub const BACK: Self = Self(32);
    /// Every face that the grid's dimensions allow.
    pub const ALL: Self = Self(63);
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn count(self) -> u64 {
        self.0.count_ones().into()
    }

    pub(crate) fn has(self, face: Face) -> bool {
        self.0 >> face.0 & 1 == 1
    }

    pub(crate) fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// As `iter`, but unrolled, so that each call sees a constant face.
    #[inline(always)]
    pub(crate) fn each(self, mut visit: impl FnMut(Face)) {
        for face in (0..6).map(Face) {
            if self.has(face) {
                visit(face);
            }
        }
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Face> {
        let mut left = self.0;
        std::iter::from_fn(move || {
            let face = (left != 0).then(|| Face(left.trailing_zeros() as u8))?;
            left &= left - 1;
            Some(face)
        })
    }
}

impl From<Face> for Faces {
    fn from(face: Face) -> Self {
        Self(1 << face.0)
    }
}

impl std::ops::BitOr for Faces {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Face> for Faces {
    fn from_iter<I: IntoIterator<Item = Face>>(faces: I) -> Self {
        faces.into_iter().fold(Self::NONE, |all, face| all | face.into())
    }
}
