//! The edges of a whole grid. They are worked out when asked for, so a pattern's size is fixed.

use crate::{BlockId, CellBox, Direction, Directions, Error, Grid, Halo, volume};

/// One box of cells that goes from a block to a neighbour in every exchange.
///
/// An edge is named by its sender and its direction. The two blocks are not enough, since on a periodic
/// axis of one or two blocks they meet twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edge {
    /// The block that owns the cells.
    pub sender: BlockId,
    /// The block that reads them. It may be the sender.
    pub receiver: BlockId,
    /// From the sender to the receiver.
    pub direction: Direction,
    /// The cells in the sender.
    pub source: CellBox,
    /// The same cells, as ghosts of the receiver.
    pub target: CellBox,
    /// The size of all their values.
    pub bytes: u64,
}

/// What all blocks of one size have in common. Along each axis a block is whole or as thin as the last, so a
/// grid has at most [`COUNT`](Self::COUNT) shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    index: usize,
    size: [u32; 3],
    depth: [[u32; 2]; 3],
}

impl Shape {
    /// The most shapes in one grid.
    pub const COUNT: usize = 8;

    /// Its number, below [`COUNT`](Self::COUNT). A whole block's is 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its cells along each axis.
    pub fn size(&self) -> [u32; 3] {
        self.size
    }

    /// Its own cells that the neighbour in this direction reads.
    pub fn source(&self, direction: Direction) -> CellBox {
        // The neighbour below reads them on its high side, and the one above on its low side.
        self.cell_box(direction, |step, side, [low, high]| match step < 0 {
            true => (0, high),
            false => (side - i64::from(low), low),
        })
    }

    /// Its ghost cells in this direction.
    pub fn target(&self, direction: Direction) -> CellBox {
        self.cell_box(direction, |step, side, [low, high]| match step < 0 {
            true => (-i64::from(low), low),
            false => (side, high),
        })
    }

    /// The whole block along the axes that the direction does not follow, and `layers` along the others.
    fn cell_box(&self, direction: Direction, layers: impl Fn(i8, i64, [u32; 2]) -> (i64, u32)) -> CellBox {
        let spans = [0, 1, 2].map(|axis| match direction.steps()[axis] {
            0 => (0, self.size[axis]),
            step => layers(step, self.size[axis].into(), self.depth[axis]),
        });
        CellBox { origin: spans.map(|(first, _)| first), size: spans.map(|(_, cells)| cells) }
    }
}

/// A halo on a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    grid: Grid,
    halo: Halo,
    reads: Directions,
}

impl Pattern {
    /// Fails if a block has neighbours along an axis on which it is thinner than the halo.
    pub fn new(grid: Grid, halo: Halo) -> Result<Self, Error> {
        for axis in (0..3).filter(|&axis| grid.across()[axis] > 1 || grid.periodic()[axis]) {
            let (thinnest, depth) = (grid.last_block()[axis], halo.depth[axis][0].max(halo.depth[axis][1]));
            if thinnest < depth {
                return Err(Error::ThinBlock { axis, thinnest, depth });
            }
        }
        let pattern = Self { grid, halo, reads: halo.reads() };
        for direction in pattern.reads.iter() {
            let mut factors =
                pattern.shape(0).target(direction).size.into_iter().chain([halo.fields, halo.value_bytes]);
            factors
                .try_fold(1u64, |bytes, factor| bytes.checked_mul(factor.into()))
                .ok_or(Error::HugeEdge)?;
        }
        Ok(pattern)
    }

    /// The grid.
    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// The halo.
    pub fn halo(&self) -> &Halo {
        &self.halo
    }

    /// Every shape, in the order of their indices. Where the blocks divide an axis evenly, sizes repeat.
    pub fn shapes(&self) -> [Shape; Shape::COUNT] {
        std::array::from_fn(|index| self.shape(index))
    }

    /// A block's shape.
    pub fn shape_of(&self, block: BlockId) -> Shape {
        let (size, whole) = (self.grid.extent(block).1, self.grid.block());
        self.shape((0..3).map(|axis| usize::from(size[axis] != whole[axis]) << axis).sum())
    }

    /// The index has a bit for each axis along which the block is not whole.
    fn shape(&self, index: usize) -> Shape {
        let (whole, last) = (self.grid.block(), self.grid.last_block());
        let size = [0, 1, 2].map(|axis| if index >> axis & 1 == 1 { last[axis] } else { whole[axis] });
        Shape { index, size, depth: self.halo.depth }
    }

    /// The directions from which a block gets ghost cells.
    pub fn receives(&self, block: BlockId) -> Directions {
        self.with_neighbour(block, self.reads)
    }

    /// The directions in which a block sends cells.
    pub fn sends(&self, block: BlockId) -> Directions {
        self.with_neighbour(block, self.reads.opposites())
    }

    fn with_neighbour(&self, block: BlockId, directions: Directions) -> Directions {
        directions.iter().filter(|&direction| self.grid.neighbour(block, direction).is_some()).collect()
    }

    /// The edge that leaves a block in this direction, if there is one.
    pub fn edge(&self, sender: BlockId, direction: Direction) -> Option<Edge> {
        let receiver =
            self.grid.neighbour(sender, direction).filter(|_| self.reads.contains(direction.opposite()))?;
        let (source, target) =
            (self.shape_of(sender).source(direction), self.shape_of(receiver).target(direction.opposite()));
        let bytes = volume(source.size) * u64::from(self.halo.fields) * u64::from(self.halo.value_bytes);
        Some(Edge { sender, receiver, direction, source, target, bytes })
    }

    /// The edges that leave a block, in the order of their directions.
    pub fn outgoing(&self, block: BlockId) -> impl Iterator<Item = Edge> + use<'_> {
        self.reads.opposites().iter().filter_map(move |direction| self.edge(block, direction))
    }

    /// The edges that reach a block, in the order of the directions that they come from.
    pub fn incoming(&self, block: BlockId) -> impl Iterator<Item = Edge> + use<'_> {
        self.reads
            .iter()
            .filter_map(move |from| self.edge(self.grid.neighbour(block, from)?, from.opposite()))
    }

    /// The blocks that a block reads, once for each edge. It costs less than [`incoming`](Self::incoming).
    pub fn senders_to(&self, block: BlockId) -> impl Iterator<Item = BlockId> + use<'_> {
        self.reads.iter().filter_map(move |from| self.grid.neighbour(block, from))
    }
}
