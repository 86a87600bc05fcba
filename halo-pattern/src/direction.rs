//! The 26 directions from a block to its neighbours, and sets of them.

use std::fmt;

/// The step along x, y and z of each even direction. The odd one after it is its opposite.
const EVEN_STEPS: [[i8; 3]; Direction::COUNT / 2] = [
    [-1, 0, 0],
    [0, -1, 0],
    [0, 0, -1],
    [-1, -1, 0],
    [1, -1, 0],
    [-1, 0, -1],
    [1, 0, -1],
    [0, -1, -1],
    [0, 1, -1],
    [-1, -1, -1],
    [1, -1, -1],
    [-1, 1, -1],
    [1, 1, -1],
];

/// From a block towards one of its neighbours.
///
/// The six faces come first: the low and then the high side of x, of y and of z. The diagonals follow,
/// beginning with the four that a 2D grid has. Opposite directions differ in their lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Direction(u8);

impl Direction {
    /// How many there are.
    pub const COUNT: usize = 26;
    /// Towards lower x.
    pub const LEFT: Self = Self(0);
    /// Towards higher x.
    pub const RIGHT: Self = Self(1);
    /// Towards lower y.
    pub const TOP: Self = Self(2);
    /// Towards higher y.
    pub const BOTTOM: Self = Self(3);
    /// Towards lower z.
    pub const FRONT: Self = Self(4);
    /// Towards higher z.
    pub const BACK: Self = Self(5);
    pub(crate) const FACES: [Self; 6] =
        [Self::LEFT, Self::RIGHT, Self::TOP, Self::BOTTOM, Self::FRONT, Self::BACK];

    /// The direction with this [`index`](Self::index), if there is one.
    #[inline]
    pub fn from_index(index: usize) -> Option<Self> {
        (index < Self::COUNT).then_some(Self(index as u8))
    }

    /// Its number, from 0 to 25.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The way back.
    #[inline]
    pub fn opposite(self) -> Self {
        Self(self.0 ^ 1)
    }

    /// The step along x, y and z: -1, 0 or 1.
    pub fn steps(self) -> [i8; 3] {
        EVEN_STEPS[self.index() / 2].map(|step| if self.0 & 1 == 0 { step } else { -step })
    }

    /// The axis that it follows, unless it is a diagonal.
    #[inline]
    pub fn axis(self) -> Option<usize> {
        (self.0 < 6).then_some(self.index() / 2)
    }
}

/// Such as `left`, `top-left` or `front-top-left`.
impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SIDES: [[&str; 2]; 3] = [["left", "right"], ["top", "bottom"], ["front", "back"]];
        let steps = SIDES.iter().zip(self.steps()).rev().filter(|(_, step)| *step != 0);
        f.write_str(&steps.map(|(sides, step)| sides[usize::from(step > 0)]).collect::<Vec<_>>().join("-"))
    }
}

/// A set of directions, as one word. Join sets with `|`, and intersect them with `&`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Directions(u32);

impl Directions {
    /// No direction.
    pub const NONE: Self = Self(0);
    /// The six faces.
    pub const FACES: Self = Self((1 << 6) - 1);
    /// All 26.
    pub const ALL: Self = Self((1 << Direction::COUNT) - 1);

    /// The set with a bit for each direction's index. Higher bits are ignored.
    #[inline]
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits & Self::ALL.0)
    }

    /// See [`from_bits`](Self::from_bits).
    #[inline]
    pub const fn bits(self) -> u32 {
        self.0
    }

    /// Whether it has no direction.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// How many directions it has.
    #[inline]
    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    /// Whether it has this direction.
    #[inline]
    pub fn contains(self, direction: Direction) -> bool {
        self.0 >> direction.0 & 1 == 1
    }

    /// Its directions that are not in `other`.
    #[inline]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The opposite of each of its directions.
    pub fn opposites(self) -> Self {
        self.iter().map(Direction::opposite).collect()
    }

    /// How many of its directions come before this one: the place of that in a list of them.
    #[inline]
    pub fn count_before(self, direction: Direction) -> usize {
        Self(self.0 & ((1 << direction.0) - 1)).len() as usize
    }

    /// Its directions, in order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Direction> {
        let mut left = self.0;
        std::iter::from_fn(move || {
            let direction = (left != 0).then(|| Direction(left.trailing_zeros() as u8))?;
            left &= left - 1;
            Some(direction)
        })
    }
}

impl From<Direction> for Directions {
    #[inline]
    fn from(direction: Direction) -> Self {
        Self(1 << direction.0)
    }
}

impl std::ops::BitOr for Directions {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl std::ops::BitAnd for Directions {
    type Output = Self;

    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl FromIterator<Direction> for Directions {
    fn from_iter<I: IntoIterator<Item = Direction>>(directions: I) -> Self {
        directions.into_iter().fold(Self::NONE, |all, direction| all | direction.into())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_step_but_none_has_one_direction_with_a_name_of_its_own() {
        let steps: BTreeSet<_> = Directions::ALL.iter().map(Direction::steps).collect();
        assert!(steps.len() == 26 && !steps.contains(&[0; 3]));
        assert!(Directions::ALL.iter().all(|way| way.opposite().steps() == way.steps().map(|step| -step)));
        let names: Vec<_> = Directions::ALL.iter().map(|way| way.to_string()).collect();
        assert_eq!(names[..7], ["left", "right", "top", "bottom", "front", "back", "top-left"]);
        assert_eq!((names[19].as_str(), BTreeSet::from_iter(&names).len()), ("back-bottom-right", 26));
    }
}
