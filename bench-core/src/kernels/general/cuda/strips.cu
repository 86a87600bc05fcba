// LEVELS levels of a five-point or seven-point rule in one pass over memory, which also packs and seals.
//
// A team streams along the last axis of a tile, one layer at a time: a row in 2D, and a plane in 3D. Each lane
// has LANE_COLUMNS x LANE_ROWS cells of a layer, and keeps two layers of every level in registers. Each level is one
// layer behind the one before. Neighbours along x come by shuffle. In 2D the team is one warp, which needs no
// shared memory and no barrier. In 3D its warps lie along y, and trade their outer rows through shared memory.
// Each level spoils one more cell at the team's sides, so teams overlap by LEVELS cells, and store what is within.

constexpr int STREAMED = DIMENSIONS - 1;
static_assert(LANE_COLUMNS % VECTOR_CELLS == 0 && MARGIN % VECTOR_CELLS == 0 && MARGIN >= LEVELS, "lanes load whole vectors");

struct __align__(VECTOR_CELLS * sizeof(real)) Row {
  real cells[LANE_COLUMNS];
};
struct Layer {
  Row rows[LANE_ROWS];
};
// By level and warp: its first row, and its last.
using OuterRows = Row[LEVELS][TEAM_WARPS][2][32];

// A tile is plain if it reads no cell outside the grid, and its round has all the levels. In the others, a cell
// keeps its value where it is outside the grid, and at the levels that are left over.
template <bool IS_PLAIN>
__device__ __forceinline__ void stream_tile(const Tile& tile, const int (&grid)[3][2], u32 warp, OuterRows* outer) {
  const int lane = threadIdx.x % 32, pitch = tile.array.pitch, layer_stride = DIMENSIONS == 2 ? pitch : tile.array.plane;
  const int levels = IS_PLAIN ? LEVELS : tile.levels, first = tile.first[STREAMED], end = tile.end[STREAMED];
  const int x = tile.aligned_x - MARGIN + lane * LANE_COLUMNS, y = DIMENSIONS == 2 ? 0 : tile.first[1] - LEVELS + warp * LANE_ROWS;

  // A cell that no result needs may not exist, so the nearest one that is needed stands in for it.
  auto needed = [&](int axis, int place) { return min(max(place, tile.first[axis] - levels), tile.end[axis] + levels - 1); };
  auto layer_at = [&](int layer) { return tile.input + min(layer, end + levels - 1) * layer_stride; };
  // It also asks the L2 cache for the layer that is twice as far ahead, which takes no registers.
  auto load = [&](int layer) {
    const real *cells = layer_at(layer), *later = layer_at(layer + LOADS_AHEAD);
    Layer loaded;
#pragma unroll
    for (int r = 0; r < LANE_ROWS; r++)
#pragma unroll
      for (int c = 0; c < LANE_COLUMNS; c += VECTOR_CELLS) {
        const int offset = (DIMENSIONS == 2 ? 0 : needed(1, y + r) * pitch) + (needed(0, x + c) & -VECTOR_CELLS);
        const Vector vector = __ldg((const Vector*)(cells + offset));
        if (c == 0) prefetch_sector(later + offset);
#pragma unroll
        for (int i = 0; i < VECTOR_CELLS; i++) loaded.rows[r].cells[c + i] = cell_of(vector, i);
      }
    return loaded;
  };
  auto is_outside = [&](int axis, int place) { return place < grid[axis][0] || place >= grid[axis][1]; };
  const u32 wanted = cells_within(tile, x, LANE_COLUMNS);
  // What keeps its value: a bit for each level's present layer, and one for each of the lane's cells.
  u32 kept_levels = 0, kept_cells = 0;
#pragma unroll
  for (int r = 0; r < LANE_ROWS; r++)
#pragma unroll
    for (int c = 0; c < LANE_COLUMNS; c++) kept_cells |= u32(is_outside(0, x + c) || (DIMENSIONS == 3 && is_outside(1, y + r))) << (r * LANE_COLUMNS + c);

  Layer ahead[LOADS_AHEAD], behind[LEVELS] = {}, middle[LEVELS] = {};
#pragma unroll
  for (int i = 0; i < LOADS_AHEAD; i++) ahead[i] = load(first - levels + i);
#pragma unroll 1
  for (int newest = first - levels; newest < end + LEVELS; newest += LOADS_AHEAD) {
#pragma unroll
    for (int i = 0; i < LOADS_AHEAD; i++) {
      Layer in_front = ahead[i];
      ahead[i] = load(newest + i + LOADS_AHEAD);
      kept_levels = (kept_levels << 1 | is_outside(STREAMED, newest + i - 1)) | ~0u << levels;
      if constexpr (DIMENSIONS == 3) {
        __syncthreads();
#pragma unroll
        for (int level = 0; level < LEVELS; level++) {
          (*outer)[level][warp][0][lane] = middle[level].rows[0];
          (*outer)[level][warp][1][lane] = middle[level].rows[LANE_ROWS - 1];
        }
        __syncthreads();
      }
#pragma unroll
      for (int level = 0; level < LEVELS; level++) {
        Row above = {}, below = {};
        if constexpr (DIMENSIONS == 3) {
          above = (*outer)[level][(warp + TEAM_WARPS - 1) % TEAM_WARPS][1][lane];
          below = (*outer)[level][(warp + 1) % TEAM_WARPS][0][lane];
        }
        Layer next;
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++) {
          const real* row = middle[level].rows[r].cells;
          const real left = __shfl_up_sync(ALL_LANES, row[LANE_COLUMNS - 1], 1), right = __shfl_down_sync(ALL_LANES, row[0], 1);
#pragma unroll
          for (int c = 0; c < LANE_COLUMNS; c++) {
            auto at = [&](int, int dx, int dy, int dz) {
              const int layer = DIMENSIONS == 2 ? dy : dz;
              if (layer) return (layer < 0 ? behind[level] : in_front).rows[r].cells[c];
              if (dy) return (r + dy < 0 ? above : r + dy == LANE_ROWS ? below : middle[level].rows[r + dy]).cells[c];
              return c + dx < 0 ? left : c + dx == LANE_COLUMNS ? right : row[c + dx];
            };
            real& cell = next.rows[r].cells[c];
            rule(at, nullptr, &cell);
            if (!IS_PLAIN && ((kept_levels & 1 << level) | (kept_cells & 1 << (r * LANE_COLUMNS + c)))) cell = row[c];
          }
        }
        behind[level] = middle[level], middle[level] = in_front, in_front = next;
      }
      const int done = newest + i - LEVELS;
#pragma unroll
      for (int r = 0; r < LANE_ROWS; r++) {
        const bool is_within = done >= first && done < end && (DIMENSIONS == 2 || (y + r >= tile.first[1] && y + r < tile.end[1]));
#pragma unroll
        for (int c = 0; c < LANE_COLUMNS; c += VECTOR_CELLS)
          store_cells(tile.output + done * layer_stride + ((y + r) * pitch + x) + c, in_front.rows[r].cells + c, is_within ? wanted >> c : 0);
      }
    }
  }
}

// Packs and seals the tile's portion of each message, from the cells that the team has just stored. That
// keeps the messages' addresses and checksums out of the registers of the loop above.
__device__ __forceinline__ void pack_tile(const Tables& t, const Tile& tile, u32 warp) {
  const Block& b = t.blocks[tile.slot];
  if (!(b.sends & tile.near)) return;
  if (TEAM_WARPS > 1) __syncthreads();
  else __syncwarp();
#pragma unroll 1
  for (u32 left = b.sends & tile.near; left; left &= left - 1) {
    const u32 to = __ffs(left) - 1;
    const Message m = outgoing(t, tile.slot, to, blockIdx.y, tile.round + 1);
    Portion portion;
    u32 cells = 1;
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
      const int size = m.box.size[axis], origin = towards(axis, 1) >> to & 1 ? b.size[axis] - size : 0;
      portion.origin[axis] = max(tile.first[axis] - origin, 0);
      cells *= portion.size[axis] = max(min(tile.end[axis] - origin, size) - (int)portion.origin[axis], 0);
    }
    // Each warp takes an equal stretch.
    const u32 stretch = (cells + 32 * TEAM_WARPS - 1) / (32 * TEAM_WARPS) * 32, first = warp * stretch, end = min(first + stretch, cells);
    if (first < end) seal_packed(t, m, end - first, pack_portion(t, m, portion, first, end));
  }
}

extern "C" __global__ void __launch_bounds__(PASS_THREADS, PASS_BLOCKS) strips(PARAMETER PassLaunch launch) {
  const Tables& t = launch.tables;
  OuterRows* outer = nullptr;
#if DIMENSIONS == 3
  __shared__ OuterRows outer_rows;
  outer = &outer_rows;
#endif
  // The shuffle shows the compiler that all lanes agree, so that it keeps the tile in uniform registers.
  const u32 warp_of_block = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), warp = warp_of_block % TEAM_WARPS;
  constexpr u32 TEAMS = PASS_THREADS / 32 / TEAM_WARPS;
  Tile tile;
  if (!find_tile(launch, blockIdx.x * TEAMS + warp_of_block / TEAM_WARPS % TEAMS, tile)) return;

  // Where the grid begins and ends along each axis, if that is at this block.
  const Block& b = t.blocks[tile.slot];
  int grid[3][2] = {};
  bool is_plain = tile.levels == LEVELS;
#pragma unroll
  for (int axis = 0; axis < DIMENSIONS; axis++) {
    constexpr int FAR = 0x7fffffff;
    grid[axis][0] = b.receives >> 2 * axis & 1 ? -FAR : 0;
    grid[axis][1] = b.receives >> (2 * axis + 1) & 1 ? FAR : b.size[axis];
    is_plain &= tile.first[axis] - LEVELS >= grid[axis][0] && tile.end[axis] + LEVELS <= grid[axis][1];
  }
  timed_for_balancer(t.loads, t.load_stride, tile.slot, tile.round, [&] {
    if (is_plain) stream_tile<true>(tile, grid, warp, outer);
    else stream_tile<false>(tile, grid, warp, outer);
    if (launch.packs && tile.ends_round) pack_tile(t, tile, warp);
  });
}
