//! The table against a model that knows only cells: each ghost is the grid's cell at that place.

use std::collections::{BTreeMap, BTreeSet};

use halo_pattern::{BlockId, Bundle, CellBox, Directions, Edge, Error, Grid, Halo, Owners, Pattern, Table};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PES: u32 = 4;

/// Any owner and any group for each block.
#[derive(Debug)]
struct Listed(Vec<(u32, u32)>);

impl Owners for Listed {
    fn owner(&self, block: BlockId) -> u32 {
        self.0[block.0 as usize].0
    }

    fn blocks_of(&self, pe: u32) -> impl Iterator<Item = BlockId> {
        (0..self.0.len() as u32).rev().map(BlockId).filter(move |&block| self.owner(block) == pe)
    }

    fn group(&self, block: BlockId) -> u32 {
        self.0[block.0 as usize].1
    }
}

/// One axis: the grid's cells, a block's, whether it wraps, and the halo's depth on each side.
/// It has one to three blocks, the last may be ragged, and any may be exactly as thick as the halo.
fn axis() -> impl Strategy<Value = (u32, u32, bool, [u32; 2])> {
    ([0..=3u32, 0..=3u32], 0..3u32, 0..2u32, 0..3u32, any::<bool>()).prop_map(
        |(depth, whole, spare, ragged, wraps)| {
            let last = depth[0].max(depth[1]).max(1) + spare;
            let block = if whole == 0 { last } else { last + ragged };
            (whole * block + last, block, wraps, depth)
        },
    )
}

fn case() -> impl Strategy<Value = (Pattern, Listed)> {
    let owners = (1..=PES).prop_flat_map(|pes| prop::collection::vec((0..pes, 0..3u32), 27));
    ([axis(), axis(), axis()], any::<bool>(), 1..12u32, prop_oneof![Just(4), Just(8)], owners).prop_map(
        |(axes, corners, fields, value_bytes, mut owners)| {
            let grid =
                Grid::new(axes.map(|axis| axis.0), axes.map(|axis| axis.1), axes.map(|axis| axis.2)).unwrap();
            let mut halo = Halo::uniform(3, 0);
            (halo.depth, halo.corners, halo.fields, halo.value_bytes) =
                (axes.map(|axis| axis.3), corners, fields, value_bytes);
            owners.truncate(grid.blocks() as usize);
            (Pattern::new(grid, halo).unwrap(), Listed(owners))
        },
    )
}

fn cells(CellBox { origin, size }: CellBox) -> impl Iterator<Item = [i64; 3]> {
    let span = move |axis: usize| origin[axis]..origin[axis] + i64::from(size[axis]);
    span(2).flat_map(move |z| span(1).flat_map(move |y| span(0).map(move |x| [x, y, z])))
}

/// Each ghost cell of a block, by its place from the block's first cell, and the grid's cell that it copies.
fn ghosts(pattern: &Pattern, block: BlockId) -> BTreeMap<[i64; 3], [i64; 3]> {
    let (grid, halo, (origin, size)) = (pattern.grid(), pattern.halo(), pattern.grid().extent(block));
    let padded = CellBox {
        origin: halo.depth.map(|[low, _]| -i64::from(low)),
        size: [0, 1, 2].map(|axis| halo.depth[axis][0] + size[axis] + halo.depth[axis][1]),
    };
    let ghost = |cell: [i64; 3]| {
        let outside = (0..3).filter(|&axis| !(0..size[axis].into()).contains(&cell[axis])).count();
        let (global, sides) =
            ([0, 1, 2].map(|axis| i64::from(origin[axis]) + cell[axis]), grid.size().map(i64::from));
        let exists = (0..3).all(|axis| grid.periodic()[axis] || (0..sides[axis]).contains(&global[axis]));
        (exists && (outside == 1 || outside > 1 && halo.corners))
            .then(|| (cell, [0, 1, 2].map(|axis| global[axis].rem_euclid(sides[axis]))))
    };
    cells(padded).filter_map(ghost).collect()
}

/// Rounds up, and adds a checksum.
fn room(edge: &Edge) -> u64 {
    edge.bytes.next_multiple_of(64) + 8
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(300) })]

    /// A whole exchange, as a runtime would do it: within a PE by slots, and between PEs by slabs.
    #[test]
    fn every_ghost_is_written_once_from_the_right_cell((pattern, owners) in case()) {
        let (grid, halo) = (pattern.grid(), pattern.halo());
        let tables: Vec<_> = (0..PES).map(|pe| Table::new(pattern, &owners, pe)).collect();
        let pack = |edge: &Edge| -> Vec<[i64; 3]> {
            let (origin, size) = grid.extent(edge.sender);
            assert!(cells(edge.source).all(|cell| (0..3).all(|axis| (0..size[axis].into()).contains(&cell[axis]))));
            assert_eq!(edge.bytes, cells(edge.source).count() as u64 * u64::from(halo.fields * halo.value_bytes));
            cells(edge.source).map(|cell| [0, 1, 2].map(|axis| i64::from(origin[axis]) + cell[axis])).collect()
        };
        let mut written = vec![BTreeMap::new(); grid.blocks() as usize];
        let mut unpack = |receiver: BlockId, edge: &Edge, values: Vec<[i64; 3]>| {
            assert_eq!(edge.source.size, edge.target.size);
            for (ghost, value) in cells(edge.target).zip(values) {
                assert_eq!(written[receiver.0 as usize].insert(ghost, value), None);
            }
        };

        let mut slabs = BTreeMap::new();
        for table in &tables {
            for (slot, &block) in (0..).zip(table.blocks()) {
                table.each_local_neighbour(slot, table.neighbours()[slot as usize].sends, |direction, other| {
                    let edge = pattern.edge(block, direction).unwrap();
                    unpack(table.blocks()[other as usize], &edge, pack(&edge));
                });
            }
            for Bundle { sender, group, receiver, edges, .. } in table.outgoing_bundles(&owners, room) {
                slabs.extend(edges.iter().map(|placed| ((sender, group, receiver, placed.offset), pack(&placed.edge))));
            }
        }
        for Bundle { sender, group, receiver, edges, .. } in tables.iter().flat_map(|table| table.incoming_bundles(&owners, room)) {
            for placed in edges {
                unpack(placed.edge.receiver, &placed.edge, slabs.remove(&(sender, group, receiver, placed.offset)).unwrap());
            }
        }
        prop_assert!(slabs.is_empty());
        for (block, written) in (0..).map(BlockId).zip(written) {
            prop_assert_eq!(written, ghosts(&pattern, block));
        }
    }

    #[test]
    fn both_ends_agree_on_every_bundle((pattern, owners) in case()) {
        let (mut sent, mut received) = (Vec::new(), Vec::new());
        for table in (0..PES).map(|pe| Table::new(pattern, &owners, pe)) {
            let (outgoing, incoming) = (table.outgoing_bundles(&owners, room), table.incoming_bundles(&owners, room));
            prop_assert!(outgoing.iter().all(|bundle| bundle.sender == table.pe()));
            prop_assert!(incoming.iter().all(|bundle| bundle.receiver == table.pe()));
            sent.extend(outgoing);
            received.extend(incoming);
        }
        let route = |bundle: &Bundle| (bundle.sender, bundle.group, bundle.receiver);
        received.sort_by_key(route);
        prop_assert_eq!(&sent, &received);
        prop_assert_eq!(BTreeSet::from_iter(sent.iter().map(route)).len(), sent.len());
        for bundle in &sent {
            let ends = bundle.edges.iter().map(|placed| placed.offset + room(&placed.edge));
            let starts = bundle.edges.iter().map(|placed| placed.offset);
            prop_assert!([0].into_iter().chain(ends).eq(starts.chain([bundle.bytes])));
            prop_assert!(bundle.edges.iter().all(|placed| owners.group(placed.edge.sender) == bundle.group));
        }
    }

    #[test]
    fn a_table_lists_its_blocks_boundary_first_with_their_directions((pattern, owners) in case()) {
        for table in (0..PES).map(|pe| Table::new(pattern, &owners, pe)) {
            let mut blocks = table.blocks().to_vec();
            blocks.sort_by(|a, b| b.cmp(a));
            prop_assert!(blocks.into_iter().eq(owners.blocks_of(table.pe())));
            prop_assert!(table.boundary().is_sorted_by_key(|&block| (owners.group(block), block)));
            for (slot, (&block, around)) in table.blocks().iter().zip(table.neighbours()).enumerate() {
                let mut edges = pattern.incoming(block).chain(pattern.outgoing(block));
                let leaves = edges.any(|edge| owners.owner(edge.sender) != owners.owner(edge.receiver));
                prop_assert_eq!(leaves, slot < table.boundary().len());
                prop_assert_eq!(around.sends, pattern.outgoing(block).map(|edge| edge.direction).collect::<Directions>());
                prop_assert_eq!(around.receives.opposites(), pattern.incoming(block).map(|edge| edge.direction).collect::<Directions>());
                prop_assert!(pattern.senders_to(block).eq(pattern.incoming(block).map(|edge| edge.sender)));
                let shape = pattern.shape_of(block);
                prop_assert_eq!((shape.size(), pattern.shapes()[shape.index()]), (pattern.grid().extent(block).1, shape));
            }
        }
    }
}

#[test]
fn a_periodic_axis_of_one_or_two_blocks_meets_one_neighbour_twice() {
    let mut halo = Halo::uniform(3, 1);
    halo.corners = true;
    for (side, neighbours) in [(4, 1), (8, 7), (12, 26)] {
        let pattern = Pattern::new(Grid::new([side; 3], [4; 3], [true; 3]).unwrap(), halo).unwrap();
        let senders: Vec<_> = pattern.senders_to(BlockId(0)).collect();
        assert_eq!((senders.len(), BTreeSet::from_iter(senders).len()), (26, neighbours));
    }
}

#[test]
fn what_cannot_be_exchanged_is_refused() {
    assert_eq!(Grid::new([4, 4, 1], [4, 5, 1], [false; 3]), Err(Error::BlockSize(1)));
    assert_eq!(Grid::new([1 << 16, 1 << 16, 1], [1; 3], [false; 3]), Err(Error::TooManyBlocks));
    let pattern =
        |size, block, wraps| Pattern::new(Grid::new(size, block, [wraps; 3]).unwrap(), Halo::uniform(2, 3));
    assert!(matches!(
        pattern([8, 10, 1], [4, 4, 1], false),
        Err(Error::ThinBlock { axis: 1, thinnest: 2, depth: 3, .. })
    ));
    // One thin block reads nobody, unless the grid wraps.
    assert!(pattern([8, 2, 1], [4, 2, 1], false).is_ok() && pattern([8, 2, 1], [4, 2, 1], true).is_err());
    assert_eq!(pattern([u32::MAX; 3], [u32::MAX; 3], true), Err(Error::HugeEdge));
}
