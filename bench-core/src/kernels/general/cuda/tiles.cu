// What the two kernels that apply the rule have in common. A launch is one pass over memory, which does up
// to LEVELS levels of a round. The grid's x runs over the chares and their tiles, and its y over the groups
// of coupled fields.

// How far the rule reads towards the low side of an axis, which is 0, or the high one.
__device__ __forceinline__ int reach(int axis, int side) {
  constexpr int CELLS[3][2] = REACH;
  return CELLS[axis][side];
}

// Cells that a pass computes. They are placed from the block's first.
struct Tile {
  u32 slot, round;
  int levels;
  bool ends_round;
  int first[3], end[3];
  int aligned_x;  // at or before first[0]
  u32 near;       // the directions whose messages' cells, sent or received, it may touch
  // The block's first cell, in the padded arrays of the group's first field.
  const real* input;
  real* output;
  PaddedArray array;
};

// Returns false if the launch has nothing to do in its nth tile.
__device__ __forceinline__ bool find_tile(const PassLaunch& launch, u32 nth, Tile& tile) {
  const Tables& t = launch.tables;
  const Tiling& tiling = launch.tiling;
  const u32 nth_of_chares = tiling.tiles.quotient(nth), within = nth - nth_of_chares * tiling.tiles.value;
  if (nth_of_chares >= launch.chares) return false;
  const SlotRange chare = nth_chare(launch, nth_of_chares);
  const Block& b = t.blocks[chare.first];
  const int levels_left = t.levels.of(chare.iteration) - launch.pass * LEVELS, levels_after = max(levels_left - LEVELS, 0);
  tile.slot = chare.first, tile.round = chare.iteration;
  tile.levels = levels_left - levels_after, tile.ends_round = levels_after == 0;
  if (tile.levels <= 0) return false;

  const u32 row = tiling.across.quotient(within), layer = tiling.down.quotient(row);
  const u32 place[3] = {within - row * tiling.across.value, row - layer * tiling.down.value, layer};
  tile.near = ~0u;
#pragma unroll
  for (int axis = 0; axis < 3; axis++) {
    const int start = tiling.origin[axis] + place[axis] * tiling.size[axis], size = b.size[axis], thickness = t.thickness[axis];
    // The levels after this pass read this far into a neighbour.
    auto margin = [&](int side) { return b.receives >> (2 * axis + side) & 1 ? levels_after * reach(axis, side) : 0; };
    tile.first[axis] = max(start, -margin(0));
    tile.end[axis] = min(start + (int)tiling.size[axis], size + margin(1));
    if (axis == 0) tile.aligned_x = start;
    if (tile.first[axis] >= tile.end[axis]) return false;
    if (tile.first[axis] >= thickness) tile.near &= ~towards(axis, 0);
    if (tile.end[axis] <= size - thickness) tile.near &= ~towards(axis, 1);
  }
  const u32 remote = remote_directions(b);
  if (launch.share == INTERIOR_CHARES && remote) return false;
  if (launch.share == (remote & tile.near ? INTERIOR_TILES : RIM_TILES)) return false;

  // Passes between the first and the last alternate between the scratch arrays, which follow the fields'.
  tile.array = t.shapes[b.shape].array;
  auto first_cell = [&](u32 parity, bool is_scratch) {
    return (real*)b.field[parity & 1] + (size_t)(blockIdx.y * COUPLED_FIELDS + (is_scratch ? t.fields : 0)) * tile.array.stride + tile.array.first;
  };
  tile.input = first_cell(launch.pass == 0 ? tile.round : launch.pass - 1, launch.pass > 0);
  tile.output = first_cell(tile.ends_round ? tile.round + 1 : launch.pass, !tile.ends_round);
  return true;
}

// Adjacent cells that one instruction loads or stores.
template <class Real, int CELLS>
struct VectorOf;
template <>
struct VectorOf<double, 2> {
  using Type = double2;
};
template <>
struct VectorOf<float, 2> {
  using Type = float2;
};
template <>
struct VectorOf<float, 4> {
  using Type = float4;
};
using Vector = VectorOf<real, VECTOR_CELLS>::Type;

__device__ __forceinline__ real cell_of(const Vector& vector, int nth) { return ((const real*)&vector)[nth]; }

// Starts to bring a cell and those beside it into the L2 cache.
__device__ __forceinline__ void prefetch_sector(const real* cell) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(cell)));
}

// A bit for each of the cells from x on that lie in the tile.
__device__ __forceinline__ u32 cells_within(const Tile& tile, int x, int count) {
  u32 within = 0;
#pragma unroll
  for (int i = 0; i < count; i++) within |= u32(x + i >= tile.first[0] && x + i < tile.end[0]) << i;
  return within;
}

// Stores the cells that have a bit in `wanted`. Those beside a tile may be ghosts, which must stay as they are.
// The output goes first from the L2 cache, which then keeps more of the input that tiles share.
__device__ __forceinline__ void store_cells(real* to, const real* cells, u32 wanted) {
  constexpr u32 ALL_CELLS = (1 << VECTOR_CELLS) - 1;
  Vector vector;
#pragma unroll
  for (int i = 0; i < VECTOR_CELLS; i++) ((real*)&vector)[i] = cells[i];
  const bool is_whole = (wanted & ALL_CELLS) == ALL_CELLS;
  if (is_whole) __stcs((Vector*)to, vector);
#pragma unroll
  for (int i = 0; i < VECTOR_CELLS; i++)
    if (!is_whole && wanted >> i & 1) __stcs(to + i, cells[i]);
}
