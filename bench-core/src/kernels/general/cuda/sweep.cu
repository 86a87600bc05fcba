// One level of any rule. A thread has a patch of cells, one vector wide and PATCH_ROWS high, and in 3D takes it
// through the tile's planes. What the rule needs of earlier planes waits in registers (see rule.rs). The cells
// around the patch come through the L1 cache, so there is no barrier, and no limit to the rule's reach.

// A thread has too few registers to keep memory busy with its loads alone, so it asks for a later plane's
// cells too. Lanes reach left and right in turn, and the tile's outer patches take the rows beyond it.
__device__ __forceinline__ void prefetch_plane(const Tile& tile, const real* patch, int y, int z) {
  constexpr int PLANES_AHEAD = 2, FRONTS[COUPLED_FIELDS] = FARTHEST_PLANES;
  if (z + PLANES_AHEAD >= tile.end[2]) return;
  const int pitch = tile.array.pitch, aside = threadIdx.x & 1 ? reach(0, 1) : -reach(0, 0);
#pragma unroll
  for (int field = 0; field < COUPLED_FIELDS; field++) {
    const int plane = max(z + FRONTS[field] + PLANES_AHEAD, tile.first[2] - reach(2, 0));
    const real* cells = patch + (size_t)field * tile.array.stride + plane * (int)tile.array.plane;
#pragma unroll
    for (int r = 0; r < PATCH_ROWS; r++) {
      if (y + r >= tile.end[1]) continue;
      prefetch_sector(cells + (r * pitch + aside));
      if (y + r - reach(1, 0) < tile.first[1]) prefetch_sector(cells + (r - reach(1, 0)) * pitch);
      if (y + r + reach(1, 1) >= tile.end[1]) prefetch_sector(cells + (r + reach(1, 1)) * pitch);
    }
  }
}

__device__ __forceinline__ void sweep_patch(const Tile& tile, int x, int y) {
  const u32 wanted = cells_within(tile, x, VECTOR_CELLS);
  if (!wanted || y >= tile.end[1]) return;
  const int pitch = tile.array.pitch, plane = tile.array.plane, rows = tile.end[1] - y;
  const real* const input = tile.input + (y * pitch + x);
  real* const output = tile.output + (y * pitch + x);
  real carried[PATCH_ROWS][VECTOR_CELLS][CARRIED + 1] = {};
  const int first = DIMENSIONS == 3 ? tile.first[2] : 0, end = DIMENSIONS == 3 ? tile.end[2] : 1;
#pragma unroll 1
  for (int z = first - WARM_UP; z < end; z++) {
    if (DIMENSIONS == 3) prefetch_plane(tile, input, y, z);
    real next[PATCH_ROWS][VECTOR_CELLS][COUPLED_FIELDS];
#pragma unroll
    for (int r = 0; r < PATCH_ROWS; r++)
#pragma unroll
      for (int c = 0; c < VECTOR_CELLS; c++) {
        // The compiler loads a vector once for all the cells that read it. A row or a plane that only
        // unwanted results need may not exist, so the nearest one stands in for it.
        auto at = [&](int field, int dx, int dy, int dz) {
          const int row = r + dy <= reach(1, 1) ? r + dy : min(r + dy, rows - 1 + reach(1, 1));
          const real* cells = input + (size_t)field * tile.array.stride + max(z + dz, first - reach(2, 0)) * plane;
          const Vector vector = __ldg((const Vector*)(cells + row * pitch + ((c + dx) & -VECTOR_CELLS)));
          return cell_of(vector, (c + dx) & (VECTOR_CELLS - 1));
        };
        streamed_rule(at, carried[r][c], next[r][c]);
      }
#pragma unroll
    for (int field = 0; field < COUPLED_FIELDS; field++)
#pragma unroll
      for (int r = 0; r < PATCH_ROWS; r++) {
        real cells[VECTOR_CELLS];
#pragma unroll
        for (int c = 0; c < VECTOR_CELLS; c++) cells[c] = next[r][c][field];
        store_cells(output + (size_t)field * tile.array.stride + (z * plane + r * pitch), cells, z >= first && r < rows ? wanted : 0);
      }
  }
}

extern "C" __global__ void __launch_bounds__(PASS_THREADS, PASS_BLOCKS) sweep(PARAMETER PassLaunch launch) {
  const Tiling& tiling = launch.tiling;
  // The shuffle shows the compiler that all lanes have one tile, so that it keeps that in uniform registers.
  const u32 nth = blockIdx.x * (PASS_THREADS >> tiling.thread_bits) + __shfl_sync(ALL_LANES, threadIdx.x >> tiling.thread_bits, 0);
  const u32 thread = threadIdx.x & ((1 << tiling.thread_bits) - 1), lane = thread & ((1 << tiling.lane_bits) - 1);
  Tile tile;
  if (!find_tile(launch, nth, tile)) return;
  timed_for_balancer(launch.tables.loads, launch.tables.load_stride, tile.slot, tile.round, [&] {
    sweep_patch(tile, tile.aligned_x + lane * VECTOR_CELLS, tile.first[1] + (thread >> tiling.lane_bits) * PATCH_ROWS);
  });
}
