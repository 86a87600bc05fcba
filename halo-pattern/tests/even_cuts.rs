//! Both ways of cutting a grid, against a walk along its cells.

use halo_pattern::{BlockId, Error, Grid};

/// The first cell and the size of each block along x. Each cell must be in the block that `block_with` gives.
fn spans(grid: &Grid) -> Vec<(u32, u32)> {
    let span = |block| {
        let ([first, ..], [cells, ..]) = grid.extent(block);
        assert!((first..first + cells).all(|x| grid.block_with([x, 0, 0]) == block), "{grid:?}");
        (first, cells)
    };
    (0..grid.blocks()).map(BlockId).map(span).collect()
}

#[test]
fn an_even_cut_deals_the_cells_out_in_turn() {
    for (size, across) in (1..60).flat_map(|size| (1..=size).map(move |across| (size, across))) {
        let mut dealt = vec![0; across as usize];
        (0..size).for_each(|cell| dealt[(cell % across) as usize] += 1);
        let expected = Vec::from_iter((0..dealt.len()).map(|nth| (dealt[..nth].iter().sum(), dealt[nth])));
        assert_eq!(spans(&Grid::even([size, 1, 1], [across, 1, 1], [false; 3]).unwrap()), expected);
    }
    assert_eq!(Grid::even([4; 3], [1, 5, 1], [false; 3]), Err(Error::BlockSize(1)));
}

#[test]
fn a_cut_by_size_leaves_the_rest_to_the_last_block() {
    for (size, block) in (1..60).flat_map(|size| (1..=size).map(move |block| (size, block))) {
        let cells = Vec::from_iter(0..size);
        let expected =
            Vec::from_iter(cells.chunks(block as usize).map(|cells| (cells[0], cells.len() as u32)));
        assert_eq!(spans(&Grid::new([size, 1, 1], [block, 1, 1], [false; 3]).unwrap()), expected);
    }
}
