//! One PE's blocks, in the order that it keeps them, and where their neighbours are.
//!
//! A block's place in that order is its *slot*. The *boundary* blocks, which exchange with another PE,
//! come first, by group and then by id. The rest follow by their distance from the boundary, so blocks that become ready
//! together have neighbouring slots. With no boundary, the order is that of [`Owners::blocks_of`].

use crate::{BlockId, Direction, Directions, Pattern};

/// Which PE holds each block. Every PE must get the same answers.
pub trait Owners {
    /// The PE that holds a block.
    fn owner(&self, block: BlockId) -> u32;

    /// Every block that a PE holds, once.
    fn blocks_of(&self, pe: u32) -> impl Iterator<Item = BlockId>;

    /// A block's group among its owner's blocks. Each group has bundles of its own, so that groups need
    /// not wait for each other. By default there is one.
    fn group(&self, _block: BlockId) -> u32 {
        0
    }
}

/// The directions in which a block exchanges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Neighbours {
    /// Those from which it gets ghost cells.
    pub receives: Directions,
    /// Those in which it sends cells.
    pub sends: Directions,
    /// Those of either kind whose neighbour is on the same PE.
    pub local: Directions,
    /// The slots of the local neighbours across its faces. They lie here, since most halos have no others.
    face_slots: [u32; FACES],
}

const FACES: usize = 6;

/// Stands for a neighbour that is not on this PE, and for a slot that is yet to be given.
const NO_SLOT: u32 = u32::MAX;

/// One PE's part of the exchange.
#[derive(Clone, Debug)]
pub struct Table {
    pattern: Pattern,
    pe: u32,
    blocks: Vec<BlockId>,
    boundary: u32,
    neighbours: Vec<Neighbours>,
    /// For each slot, `stride` entries: the slots of its diagonal local neighbours, by direction.
    diagonal_slots: Vec<u32>,
    stride: usize,
}

impl Table {
    /// The table of PE `pe`.
    pub fn new(pattern: Pattern, owners: &impl Owners, pe: u32) -> Self {
        let reads = pattern.halo().reads();
        let stride = (reads | reads.opposites())
            .iter()
            .last()
            .map_or(0, |last| (last.index() + 1).saturating_sub(FACES));
        let blocks: Vec<_> = owners.blocks_of(pe).collect();
        let mut by_id: Vec<_> = blocks.iter().copied().zip(0..).collect();
        by_id.sort_unstable();
        let slot_of = |block| Some(by_id[by_id.binary_search_by_key(&block, |&(id, _)| id).ok()?].1);

        let (mut neighbours, mut diagonal_slots) =
            (Vec::with_capacity(blocks.len()), vec![NO_SLOT; blocks.len() * stride]);
        for (index, &block) in blocks.iter().enumerate() {
            let (receives, sends) = (pattern.receives(block), pattern.sends(block));
            let mut around =
                Neighbours { receives, sends, local: Directions::NONE, face_slots: [NO_SLOT; FACES] };
            for direction in (receives | sends).iter() {
                let Some(slot) = pattern.grid().neighbour(block, direction).and_then(slot_of) else {
                    continue;
                };
                around.local = around.local | direction.into();
                match direction.index().checked_sub(FACES) {
                    None => around.face_slots[direction.index()] = slot,
                    Some(diagonal) => diagonal_slots[index * stride + diagonal] = slot,
                }
            }
            neighbours.push(around);
        }
        let at_boundary = |&slot: &u32| {
            let Neighbours { receives, sends, local, .. } = neighbours[slot as usize];
            receives | sends != local
        };
        let mut boundary: Vec<_> = by_id.iter().map(|&(_, slot)| slot).filter(at_boundary).collect();
        boundary.sort_by_cached_key(|&slot| owners.group(blocks[slot as usize]));
        Self { pattern, pe, blocks, boundary: 0, neighbours, diagonal_slots, stride }.reordered_from(boundary)
    }

    /// The same table, with these slots first, and then the rest in breadth-first order.
    fn reordered_from(self, mut order: Vec<u32>) -> Self {
        let boundary = order.len() as u32;
        if boundary == 0 {
            return self;
        }
        let mut new_slots = vec![NO_SLOT; self.blocks.len()];
        order.iter().zip(0..).for_each(|(&old, new)| new_slots[old as usize] = new);
        let mut append = |order: &mut Vec<u32>, old: u32| {
            if new_slots[old as usize] == NO_SLOT {
                new_slots[old as usize] = order.len() as u32;
                order.push(old);
            }
        };
        let mut visited = 0;
        while let Some(&old) = order.get(visited) {
            self.each_local_neighbour(old, Directions::ALL, |_, next| append(&mut order, next));
            visited += 1;
        }
        // A halo that is read along only some axes leaves blocks that no boundary block leads to.
        (0..self.blocks.len() as u32).for_each(|old| append(&mut order, old));

        let renumbered = |old: u32| new_slots.get(old as usize).copied().unwrap_or(NO_SLOT);
        let moved =
            |around: Neighbours| Neighbours { face_slots: around.face_slots.map(renumbered), ..around };
        Self {
            blocks: order.iter().map(|&old| self.blocks[old as usize]).collect(),
            neighbours: order.iter().map(|&old| moved(self.neighbours[old as usize])).collect(),
            diagonal_slots: order
                .iter()
                .flat_map(|&old| self.diagonals_of(old))
                .copied()
                .map(renumbered)
                .collect(),
            boundary,
            ..self
        }
    }

    #[inline]
    fn diagonals_of(&self, slot: u32) -> &[u32] {
        &self.diagonal_slots[slot as usize * self.stride..][..self.stride]
    }

    /// The pattern, which has each block's edges.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The PE whose table it is.
    pub fn pe(&self) -> u32 {
        self.pe
    }

    /// The PE's blocks, by slot.
    #[inline]
    pub fn blocks(&self) -> &[BlockId] {
        &self.blocks
    }

    /// The blocks that exchange with another PE. They have the first slots, and are sorted by group and id.
    #[inline]
    pub fn boundary(&self) -> &[BlockId] {
        &self.blocks[..self.boundary as usize]
    }

    /// The directions in which each block exchanges, by slot.
    #[inline]
    pub fn neighbours(&self) -> &[Neighbours] {
        &self.neighbours
    }

    /// Calls `visit` with the direction and the slot of each neighbour that a block has on this PE in any
    /// of `directions`, in their order.
    #[inline(always)]
    pub fn each_local_neighbour(
        &self,
        slot: u32,
        directions: Directions,
        mut visit: impl FnMut(Direction, u32),
    ) {
        let around = self.neighbours[slot as usize];
        let wanted = directions & around.local;
        // A scheduler calls this for every block in every iteration. Unrolled, each call sees a constant face.
        for (face, neighbour) in Direction::FACES.into_iter().zip(around.face_slots) {
            if wanted.contains(face) {
                visit(face, neighbour);
            }
        }
        for diagonal in wanted.without(Directions::FACES).iter() {
            visit(diagonal, self.diagonals_of(slot)[diagonal.index() - FACES]);
        }
    }
}
