// The timed kernels. A warp owns a tile: it checks the ghosts that it consumes, updates its cells,
// and packs and seals the faces that it borders, with no help from any other warp.
static_assert(TILE_W == 2 * 32, "each lane has two cells of a row");

enum Mode {
  SWEEP,  // from the ghosts, in a launch that goes once over its chares
  FROM_GHOSTS,
  IN_PLACE,  // read neighbours' send sets where they lie
  PACK_ONLY,
  CELLS_ONLY,  // a sweep that checks and packs nothing
};

// Starts to bring memory into the L2 cache. Older GPUs do without.
__device__ __forceinline__ void prefetch(const void* address, u32 bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

// The rows that a sweep will reach when the warps now running have finished. Wide rows stream well without.
__device__ __forceinline__ void prefetch_rows(const Tables& t, const double* rows, bool backwards, u32 cells) {
  constexpr int AHEAD_CELLS = 384 << 10, MAX_CELLS = 16 << 10;
  const double* ahead = rows + (backwards ? -AHEAD_CELLS : AHEAD_CELLS);
  const bool in_launch = blockIdx.x + AHEAD_CELLS / (TILE_W * ROWS * WARPS) < gridDim.x;
  if (in_launch && cells <= MAX_CELLS && ahead >= t.fields[0] && ahead + cells <= t.fields[1]) prefetch(ahead, 8 * cells);
}

// Where a warp's tile lies in its block. Each lane has two cells of every row.
struct Tile {
  u32 x0, y, z, columns, rows, height, depth, pitch, tiles_x;

  __device__ bool is_active() const { return 2 * threadIdx.x < columns; }
  __device__ u32 x() const { return is_active() ? x0 + 2 * threadIdx.x : x0; }  // idle lanes load what lane 0 does

  // Within a face's message: the tile's first cell, or this lane's for a face of rows; and the tile's seal.
  __device__ u32 cell_in(int face) const { return face < TOP ? z * height + y : (face < FRONT ? z : y) * pitch + x(); }
  __device__ u32 seal_in(int face) const {
    const u32 tiles_y = (height + ROWS - 1) / ROWS, tx = x0 / TILE_W, ty = y / ROWS;
    if (face < TOP) return height * depth + z * tiles_y + ty;
    return face < FRONT ? pitch * depth + z * tiles_x + tx : pitch * height + ty * tiles_x + tx;
  }

  // The words of its stretch of a face's message, with the padding of the rows and the seal.
  __device__ u32 words_in(int face) const { return (face < TOP ? rows : pitch_of(columns) * (face < FRONT ? 1 : rows)) + SEALED; }

  // One lane's checksum of a column.
  __device__ u32 column_sum(const double (&cells)[ROWS]) const {
    u32 sum = 0;
#pragma unroll
    for (int r = 0; r < ROWS; r++) sum += r < rows ? seal_term(seal_key(cell_in(LEFT)) + r * KEY_STEP, cells[r]) : 0;
    return sum;
  }

  // The warp's checksum of one row, or for a face of z, of all its rows.
  __device__ u32 rows_sum(int face, const double2* cells) const {
    u32 sum = 0;
#pragma unroll
    for (int r = 0; r < (face < FRONT ? 1 : ROWS); r++) {
      const u64 key = seal_key(cell_in(face) + r * pitch);
      if (r < rows) sum += seal_term(key, cells[r].x) + (2 * threadIdx.x + 1 < columns ? seal_term(key + KEY_STEP, cells[r].y) : 0);
    }
    return warp_sum(is_active() ? sum : 0);
  }
};

// Few warps fit on a multiprocessor, so each must be brief. Every load is issued before the first use,
// and the arithmetic has no branch. WHOLE tiles also need no test of their size.
template <Mode MODE, bool WHOLE>
__device__ __forceinline__ void update_cells(const Tables& t, u32 slot, u32 iteration, Tile tile, u32 borders) {
  if (WHOLE) tile.rows = ROWS, tile.columns = TILE_W, __builtin_assume(threadIdx.x < 32);
  const Block& b = t.blocks[slot];
  const u32 lane = threadIdx.x, parity = iteration & 1, pitch = tile.pitch, rows = tile.rows, x = tile.x();
  const size_t plane = (size_t)pitch * tile.height, corner = tile.z * plane + (size_t)tile.y * pitch;
  const double* in = b.field[parity ^ (MODE == PACK_ONLY)] + corner + x;
  double* out = b.field[parity ^ 1] + corner + x;
  if (MODE == SWEEP && lane == 0 && tile.x0 == 0) prefetch_rows(t, in, parity, ROWS * pitch);
  const u32 receives = borders & b.receives, packs = borders & b.sends, id = b.id;
  const u32 checks = SEALED && MODE != PACK_ONLY && MODE != CELLS_ONLY ? receives : 0;
  double* const send_set = LISTED ? nullptr : b.send[parity ^ 1];
  auto send = [&](int face) { return LISTED ? send_address(t, slot, face, parity ^ 1) : send_set + t.face_offsets[face]; };
  auto ghost = [&](int face) -> const double* {
    if (MODE == IN_PLACE && receives >> face & 1) return readable_address(t, b.neighbours[face], face ^ 1, parity);
    return ghost_address(t, slot, face, parity);
  };
  auto next_to = [&](int face, const double* inner) { return borders >> face & 1 ? ghost(face) + tile.cell_in(face) : inner; };

  // Rows past the block's end repeat the one below it.
  double2 row[ROWS + 2], front[ROWS] = {}, back[ROWS] = {};
  const double* below = WHOLE ? nullptr : next_to(BOTTOM, in + (size_t)rows * pitch);
#pragma unroll
  for (int r = 0; r < ROWS; r++) row[r + 1] = *(const double2*)(r < rows ? in + (size_t)r * pitch : below);
  row[ROWS + 1] = *(const double2*)(WHOLE ? next_to(BOTTOM, in + (size_t)ROWS * pitch) : below);
  row[0] = *(const double2*)next_to(TOP, in - pitch);
  if (DIMENSIONS == 3) {
    const double *before = next_to(FRONT, in - plane), *behind = next_to(BACK, in + plane);
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      front[r] = *(const double2*)(before + (r < rows ? r * pitch : 0));
      back[r] = *(const double2*)(behind + (r < rows ? r * pitch : 0));
    }
  }
  // The shuffles below wrap around, so lane 31 holds the column left of the tile, and lane 0 the one
  // right of it. They check those faces, and lanes 2 to 5 check faces 2 to 5.
  const int own_face = lane == 31 ? LEFT : lane == 0 ? RIGHT : lane >= TOP && lane < FACES ? lane : FACES;
  double beside[ROWS] = {};
  if (own_face < TOP) {
    const double* column = next_to(own_face, in + (int(tile.x0 - x) + (lane ? -1 : int(tile.columns))));
    const u32 step = borders >> own_face & 1 ? 1 : pitch;
#pragma unroll
    for (int r = 0; r < ROWS; r++)
      if (r < rows) beside[r] = column[(size_t)r * step];
  }

  u64 sealed = 0;
  u32 sum = 0;
  if (MODE == IN_PLACE && receives >> own_face & 1) atomicAdd(&counts(t).local_words, (u64)tile.words_in(own_face));
  if (checks) {
    if (checks >> own_face & 1) sealed = ((const u64*)ghost(own_face))[tile.seal_in(own_face)];
    if (checks & (1 << LEFT | 1 << RIGHT)) sum = tile.column_sum(beside);
#pragma unroll
    for (int face = TOP; face < FACES; face++) {
      if (!(checks >> face & 1)) continue;
      const u32 total = tile.rows_sum(face, face == TOP ? row : face == BOTTOM ? row + ROWS + 1 : face == FRONT ? front : back);
      if (face == own_face) sum = total;
    }
  }

  const u32 last_lane = (tile.columns - 1) / 2;
  const bool ends_in_x = tile.columns & 1 && lane == last_lane;
  double2 next[ROWS], last_row = {};
#pragma unroll
  for (int r = 0; r < ROWS; r++) {
    const double2 up = row[r], mid = row[r + 1], down = row[r + 2];
    const double left = __shfl_sync(ALL_LANES, lane == 31 ? beside[r] : mid.y, (lane + 31) % 32);
    const double right = __shfl_sync(ALL_LANES, lane == 0 ? beside[r] : mid.x, lane == last_lane ? 0 : (lane + 1) % 32);
    next[r] = MODE == PACK_ONLY ? mid
                                : double2{stencil(mid.x, left, ends_in_x ? right : mid.y, up.x, down.x, front[r].x, back[r].x),
                                          stencil(mid.y, mid.x, right, up.y, down.y, front[r].y, back[r].y)};
    if (r < rows) last_row = next[r];
    if (MODE != PACK_ONLY && r < rows && tile.is_active()) {
      // A sweep's output goes first from the L2 cache, which then keeps more of the halos.
      if (MODE == SWEEP || MODE == CELLS_ONLY) __stcs((double2*)(out + (size_t)r * pitch), next[r]);
      else *(double2*)(out + (size_t)r * pitch) = next[r];
    }
  }

  if (!borders || MODE == CELLS_ONLY) return;
  auto write_seal = [&](int face, u32 sum) {
    const u64 sealed = seal(sum, id, face, iteration + 1);
    if (LISTED) ((u64*)send(face))[tile.seal_in(face)] = sealed;
    else ((u64*)send_set)[t.face_offsets[face] + tile.seal_in(face)] = sealed;
  };
  // The first and the last lane pack the columns together, unless they are one lane.
#pragma unroll 1
  for (int turn = 0; turn <= (last_lane == 0); turn++) {
    const int face = lane == 0 && turn == 0 ? LEFT : RIGHT;
    if (!(packs >> face & 1) || (lane != last_lane && face == RIGHT)) continue;
    double column[ROWS], *to = send(face) + tile.cell_in(face);
#pragma unroll
    for (int r = 0; r < ROWS; r++) column[r] = face == LEFT || ends_in_x ? next[r].x : next[r].y;
    if (WHOLE && tile.cell_in(face) % 2 == 0) {
#pragma unroll
      for (int r = 0; r < ROWS; r += 2) *(double2*)(to + r) = {column[r], column[r + 1]};
    } else {
#pragma unroll
      for (int r = 0; r < ROWS; r++)
        if (r < rows) to[r] = column[r];
    }
    if (SEALED) write_seal(face, tile.column_sum(column));
  }
#pragma unroll
  for (int face = TOP; face < FACES; face++) {
    if (!(packs >> face & 1)) continue;
    const double2* cells = face == BOTTOM ? &last_row : next;
#pragma unroll
    for (int r = 0; r < (face < FRONT ? 1 : ROWS); r++)
      if (r < rows && tile.is_active()) *(double2*)(send(face) + tile.cell_in(face) + r * pitch) = cells[r];
    const u32 total = SEALED ? tile.rows_sum(face, cells) : 0;
    if (SEALED && lane == 0) write_seal(face, total);
  }
  if (!(checks >> own_face & 1)) return;
  if (sealed != seal(sum, b.senders[own_face], own_face ^ 1, iteration))
    report(t, t.last_bad + FACES * slot + own_face, t.blocks[slot], own_face, t.blocks[slot].senders[own_face], 0, iteration, sum, sealed);
  // A message's first seal is that of the tile on the low side of the face's other axes.
  constexpr u32 LOW_SIDES = 1 << LEFT | 1 << TOP | (DIMENSIONS == 3) << FRONT;
  atomicAdd(counts(t).seals_checked + ((LOW_SIDES & ~borders & ~(1 << (own_face & ~1))) != 0), 1ull);
}

// A piece is a thread block's share of a chare. Its warps lie along the slowest axis, and share rows
// through the L1 cache. A tile is done if `wanted` accepts those of its faces that lead to another PE.
struct EveryTile {
  __device__ bool operator()(u32) const { return true; }
};
template <Mode MODE, class Wanted = EveryTile>
__device__ __forceinline__ void update_piece(const Tables& t, u32 slot, u32 iteration, u32 piece, Wanted wanted = {}) {
  const Block& b = t.blocks[slot];
  const u32 w = b.size[0], h = b.size[1], d = DIMENSIONS == 3 ? b.size[2] : 1;
  // The shuffle shows the compiler that all lanes agree, so that it keeps the tile in uniform registers.
  const u32 warp = __shfl_sync(ALL_LANES, threadIdx.y, 0);
  const u32 rest = t.pieces_across.quotient(piece), x0 = (piece - rest * t.pieces_across.value) * TILE_W;
  const u32 layer = DIMENSIONS == 2 ? 0 : t.pieces_down.quotient(rest);
  const u32 y = (DIMENSIONS == 2 ? rest * WARPS + warp : rest - layer * t.pieces_down.value) * ROWS;
  const u32 z = DIMENSIONS == 2 ? 0 : layer * WARPS + warp;
  if (x0 >= w || y >= h || z >= d) return;
  const Tile tile = {x0, y, z, min(w - x0, (u32)TILE_W), min(h - y, (u32)ROWS), h, d, pitch_of(w), (w + TILE_W - 1) / TILE_W};
  const u32 borders = (x0 == 0) << LEFT | (x0 + TILE_W >= w) << RIGHT | (y == 0) << TOP | (y + ROWS >= h) << BOTTOM |
                      (DIMENSIONS == 3 ? (z == 0) << FRONT | (z + 1 == d) << BACK : 0);
  if (!wanted(borders & (b.receives | b.sends) & ~b.local)) return;
  if (MODE != PACK_ONLY && tile.columns == TILE_W && tile.rows == ROWS)
    update_cells<MODE, true>(t, slot, iteration, tile, borders);
  else
    update_cells<MODE, false>(t, slot, iteration, tile, borders);
}

// Every other sweep goes backwards, and so begins with what the last one left in the cache.
template <Mode MODE, class Wanted = EveryTile>
__device__ __forceinline__ void update_ranges(const Launch& launch, Wanted wanted = {}) {
  constexpr u32 TABLE_AHEAD_BLOCKS = 1024, GHOSTS_AHEAD_BLOCKS = 256, MAX_GHOST_WORDS = 128 << 10;
  const Tables& t = launch.tables;
  const bool backwards = launch.ranges[0].iteration & 1;
  const u32 index = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const u32 nth = t.pieces.quotient(index), piece = index - nth * t.pieces.value;

  // The fields push the table and the ghosts out of the cache, and a chare's every warp would wait for them.
  if (MODE == SWEEP && piece == 0 && threadIdx.x == 0 && threadIdx.y < 2) {
    const bool table = threadIdx.y == 0;
    const u32 distance = table ? t.pieces.quotient(TABLE_AHEAD_BLOCKS) + 2 : t.pieces.quotient(GHOSTS_AHEAD_BLOCKS) + 1;
    const u32 ahead = backwards ? nth - distance : nth + distance;
    if (ahead < t.pieces.quotient(gridDim.x)) {
      const u32 slot = nth_chare(launch, ahead).first;
      const Block* block = t.blocks + slot;
      if (table && LISTED) prefetch(t.addresses + slot * FACES, FACES * sizeof(MessageAddresses));
      if (table) prefetch(block, sizeof(Block));
      else if (t.set_words <= MAX_GHOST_WORDS) prefetch(block->ghost, 8 * t.set_words);
    }
  }
  const SlotRange chare = nth_chare(launch, nth);
  auto update = [&] { update_piece<MODE>(t, chare.first, chare.iteration, piece, wanted); };
  if (MODE == PACK_ONLY) update();
  else timed_for_balancer(t.loads, t.load_stride, chare.first, chare.iteration, update);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, UPDATE_BLOCKS) update(PARAMETER Launch launch) {
  update_ranges<SWEEP>(launch);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) pack(PARAMETER Launch launch) {
  update_ranges<PACK_ONLY>(launch);
}
