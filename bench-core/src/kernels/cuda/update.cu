// The timed kernels. A warp owns a tile: it checks the ghosts that it consumes, updates its cells,
// and packs and seals the faces that it borders, with no help from any other warp.
constexpr int TILE_W = 64, ROWS = DIMENSIONS == 2 ? 8 : 4, WARPS = 4;

enum Mode {
  FROM_GHOSTS,
  IN_PLACE,  // read neighbours' send sets where they lie
  PACK_ONLY,
};

// The sum over the warp, or over each half of it.
template <int LANES>
__device__ __forceinline__ u32 lane_sum(u32 value) {
#if __CUDA_ARCH__ >= 800 && !defined(__CUDA_SIM__)
  if (LANES == 32) return __reduce_add_sync(ALL_LANES, value);
#endif
#pragma unroll
  for (int step = LANES / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
  return value;
}

// Counts a bad message once, however many of its tiles object.
__device__ __forceinline__ void report(const Tables& t, u32 slot, int face, u32 iteration, u32 sum, u64 sealed) {
  if (atomicExch(t.last_bad + 6 * slot + face, iteration + 1) == iteration + 1) return;
  const Block& b = t.blocks[slot];
  const u32 found = sealed >> 32, remote = !(b.local >> face & 1);
  const u64 nth = atomicAdd(t.tally->bad_messages + remote, 1ull);
  if (nth >= FINDINGS_KEPT) return;
  const u32 intact = sealed == seal(sum, b.producers[face], face ^ 1, found);
  t.tally->findings[remote][nth] = {b.id, (u32)face, iteration, found, intact, b.producers[face]};
}

template <Mode MODE>
__device__ __forceinline__ void update_tile(const Tables& t, u32 slot, u32 iteration, u32 piece) {
  const Block& b = t.blocks[slot];
  const u32 lane = threadIdx.x, w = b.size[0], h = b.size[1], d = DIMENSIONS == 3 ? b.size[2] : 1;
  // The warps of a thread block lie along the slowest axis, and share rows through the L1 cache.
  const u32 tx = piece % t.pieces_across, rest = piece / t.pieces_across;
  const u32 ty = DIMENSIONS == 2 ? rest * WARPS + threadIdx.y : rest % t.pieces_down;
  const u32 z = DIMENSIONS == 2 ? 0 : rest / t.pieces_down * WARPS + threadIdx.y;
  const u32 x0 = tx * TILE_W, y = ty * ROWS;
  if (x0 >= w || y >= h || z >= d) return;

  const u32 pitch = pitch_of(w), rows = min(h - y, (u32)ROWS), columns = min(w - x0, (u32)TILE_W);
  const u32 tiles_x = (w + TILE_W - 1) / TILE_W, tiles_y = (h + ROWS - 1) / ROWS, parity = iteration & 1;
  const bool active = 2 * lane < columns;
  const u32 x = active ? x0 + 2 * lane : x0;  // idle lanes load what lane 0 does
  const size_t plane = (size_t)pitch * h, corner = z * plane + (size_t)y * pitch;
  const double* in = b.field[parity] + corner;
  double* out = b.field[parity ^ 1] + corner + x;
  const u32 borders = (x0 == 0) << LEFT | (x0 + columns == w) << RIGHT | (y == 0) << TOP |
                      (y + rows == h) << BOTTOM | (DIMENSIONS == 3 ? (z == 0) << FRONT | (z + 1 == d) << BACK : 0);
  const u32 checks = SEALED && MODE != PACK_ONLY ? borders & b.receives : 0, packs = borders & b.sends;
  double* const send = b.send[parity ^ 1];

  auto ghost = [&](int face) -> const double* {
    if (MODE == IN_PLACE && b.receives >> face & 1)
      return t.blocks[b.neighbours[face]].source[parity] + t.face_offsets[face ^ 1];
    return b.ghost + t.face_offsets[face];
  };
  // Where this tile's seal lies in the message of a face.
  auto seal_at = [&](int face) {
    return face < TOP ? h * d + z * tiles_y + ty : face < FRONT ? pitch * d + z * tiles_x + tx : pitch * h + ty * tiles_x + tx;
  };
  auto pair_term = [&](u32 index, double2 pair) {
    return (active ? seal_term(index, pair.x) : 0) + (2 * lane + 1 < columns ? seal_term(index + 1, pair.y) : 0);
  };

  // Every load is issued before the first use. Rows past the block's end repeat the one below it.
  double2 row[ROWS + 2], front[ROWS], back[ROWS];
  const double* above = borders >> TOP & 1 ? ghost(TOP) + z * pitch : in - pitch;
  const double* below = borders >> BOTTOM & 1 ? ghost(BOTTOM) + z * pitch : in + (size_t)rows * pitch;
#pragma unroll
  for (int r = 0; r <= ROWS; r++) row[r + 1] = *(const double2*)((r < rows ? in + (size_t)r * pitch : below) + x);
  row[0] = *(const double2*)(above + x);
  if (DIMENSIONS == 3) {
    const double* before = (borders >> FRONT & 1 ? ghost(FRONT) + y * pitch : in - plane) + x;
    const double* behind = (borders >> BACK & 1 ? ghost(BACK) + y * pitch : in + plane) + x;
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      front[r] = *(const double2*)(before + (r < rows ? r * pitch : 0));
      back[r] = *(const double2*)(behind + (r < rows ? r * pitch : 0));
    }
  }
  // The low half of the warp holds the cells left of the tile, a row to a lane; the high half, right.
  const int side = lane / 16;
  const u32 side_row = lane % 16, side_index = z * h + y + side_row;
  double beside = 0;
  if (side_row < rows) {
    const double* inner = in + (size_t)side_row * pitch + (side ? x0 + columns : x0) - !side;
    beside = *(borders >> side & 1 ? ghost(side) + side_index : inner);
  }
  // Lanes 0 and 16 answer for the left and right seals, and lanes 2 to 5 for those of faces 2 to 5.
  const int own_face = lane == 16 ? RIGHT : lane < FACES && lane != 1 ? lane : FACES;
  u64 sealed = 0;
  if (checks >> own_face & 1) sealed = ((const u64*)ghost(own_face))[seal_at(own_face)];

  // Leaves in each answering lane its face's checksum.
  auto checksums = [&](u32 faces, double at_side, double2 top, double2 bottom, u32 front_term, u32 back_term) {
    u32 sum = 0;
    if (faces & (1 << LEFT | 1 << RIGHT)) sum = lane_sum<ROWS>(side_row < rows ? seal_term(side_index, at_side) : 0);
#pragma unroll
    for (int face = TOP; face < FACES; face++) {
      if (!(faces >> face & 1)) continue;
      const u32 term = face < FRONT ? pair_term(z * pitch + x, face == TOP ? top : bottom) : face == FRONT ? front_term : back_term;
      const u32 total = lane_sum<32>(term);
      if (face == own_face) sum = total;
    }
    return sum;
  };

  if (checks) {
    u32 front_term = 0, back_term = 0;
    if (DIMENSIONS == 3 && checks >> FRONT) {
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        if (r >= rows) continue;
        front_term += pair_term((y + r) * pitch + x, front[r]);
        back_term += pair_term((y + r) * pitch + x, back[r]);
      }
    }
    const u32 sum = checksums(checks, beside, row[0], row[ROWS + 1], front_term, back_term);
    if (checks >> own_face & 1 && sealed != seal(sum, b.producers[own_face], own_face ^ 1, iteration))
      report(t, slot, own_face, iteration, sum, sealed);
  }

  const u32 last_lane = (columns - 1) / 2;
  const bool ends_in_x = columns & 1;
  double2 top = {}, bottom = {};
  double at_side = 0;
  u32 plane_term = 0;
#pragma unroll
  for (int r = 0; r < ROWS; r++) {
    if (r >= rows) break;
    const double2 up = row[r], mid = row[r + 1], down = row[r + 2];
    double left = __shfl_up_sync(ALL_LANES, mid.y, 1), right = __shfl_down_sync(ALL_LANES, mid.x, 1);
    const double outer = __shfl_sync(ALL_LANES, beside, lane ? 16 + r : r);
    if (lane == 0) left = outer;
    if (lane == last_lane) right = outer;
    if (last_lane == 0) right = __shfl_sync(ALL_LANES, beside, 16 + r);
    const double between = lane == last_lane && ends_in_x ? right : mid.y;
    const double2 f = DIMENSIONS == 3 ? front[r] : double2{}, k = DIMENSIONS == 3 ? back[r] : double2{};
    double2 next = mid;
    if (MODE != PACK_ONLY)
      next = {stencil(mid.x, left, between, up.x, down.x, f.x, k.x), stencil(mid.y, mid.x, right, up.y, down.y, f.y, k.y)};
    if (active) *(double2*)(out + (size_t)r * pitch) = next;

    if (r == 0) top = next;
    bottom = next;
    if (packs & (1 << LEFT | 1 << RIGHT)) {
      double edge = __shfl_sync(ALL_LANES, lane == 0 || ends_in_x ? next.x : next.y, side ? last_lane : 0);
      if (columns == 2) {
        const double second = __shfl_sync(ALL_LANES, next.y, 0);
        if (side) edge = second;
      }
      if (side_row == r) at_side = edge;
    }
    if (DIMENSIONS == 3 && packs >> FRONT) {
      const u32 index = (y + r) * pitch + x;
      if (active && packs >> FRONT & 1) *(double2*)(send + t.face_offsets[FRONT] + index) = next;
      if (active && packs >> BACK & 1) *(double2*)(send + t.face_offsets[BACK] + index) = next;
      if (SEALED) plane_term += pair_term(index, next);
    }
  }

  if (!packs) return;
  if (packs >> side & 1 && side_row < rows) send[t.face_offsets[side] + side_index] = at_side;
  if (packs >> TOP & 1 && active) *(double2*)(send + t.face_offsets[TOP] + z * pitch + x) = top;
  if (packs >> BOTTOM & 1 && active) *(double2*)(send + t.face_offsets[BOTTOM] + z * pitch + x) = bottom;
  if (!SEALED) return;
  const u32 sum = checksums(packs, at_side, top, bottom, plane_term, plane_term);
  if (packs >> own_face & 1)
    ((u64*)send)[t.face_offsets[own_face] + seal_at(own_face)] = seal(sum, b.id, own_face, iteration + 1);
}

template <Mode MODE>
__device__ __forceinline__ void update_runs(const Launch& launch) {
  const Run chare = nth_chare(launch, blockIdx.x / launch.tables.pieces);
  update_tile<MODE>(launch.tables, chare.first, chare.iteration, blockIdx.x % launch.tables.pieces);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, BLOCKS_PER_SM) update(PARAMETER Launch launch) {
  update_runs<FROM_GHOSTS>(launch);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) pack(PARAMETER Launch launch) {
  update_runs<PACK_ONLY>(launch);
}

// One warp copies every `parts`th stretch of a message. The sets are padded to whole pairs of words.
__device__ __forceinline__ void copy_message(const Block& b, int face, const double* from, double* to, u32 part, u32 parts) {
  constexpr int AT_ONCE = 4;
  const u32 h = b.size[1], d = b.size[2], pitch = pitch_of(b.size[0]);
  const u32 tiles_x = (b.size[0] + TILE_W - 1) / TILE_W, tiles_y = (h + ROWS - 1) / ROWS;
  const u32 cells = face < TOP ? h * d : face < FRONT ? pitch * d : pitch * h;
  const u32 seals = face < TOP ? tiles_y * d : face < FRONT ? tiles_x * d : tiles_x * tiles_y;
  const u32 pairs = (cells + (SEALED ? seals : 0) + 1) / 2;
  for (u32 first = part * 32 * AT_ONCE + threadIdx.x; first < pairs; first += parts * 32 * AT_ONCE) {
    ulonglong2 held[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++)
      if (first + 32 * i < pairs) held[i] = ((const ulonglong2*)from)[first + 32 * i];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++)
      if (first + 32 * i < pairs) ((ulonglong2*)to)[first + 32 * i] = held[i];
  }
}

__device__ __forceinline__ void get_face(const Tables& t, u32 slot, u32 iteration, int face, u32 part, u32 parts) {
  const Block& b = t.blocks[slot];
  if (!((b.receives & b.local) >> face & 1)) return;
  const double* from = t.blocks[b.neighbours[face]].source[iteration & 1] + t.face_offsets[face ^ 1];
  copy_message(b, face, from, b.ghost + t.face_offsets[face], part, parts);
}

extern "C" __global__ void __launch_bounds__(32 * FACES) get(PARAMETER Launch launch) {
  const Run chare = nth_chare(launch, blockIdx.x);
  if (chare.faces >> threadIdx.y & 1) get_face(launch.tables, chare.first, chare.iteration, threadIdx.y, blockIdx.y, gridDim.y);
}

extern "C" __global__ void __launch_bounds__(32 * FACES) stage(PARAMETER Launch launch) {
  const Run chare = nth_chare(launch, blockIdx.x);
  const Block& b = launch.tables.blocks[chare.first];
  const u32 face = threadIdx.y, parity = (chare.iteration + 1) & 1, offset = launch.tables.face_offsets[face];
  if ((b.sends & b.local) >> face & 1) copy_message(b, face, b.send[parity] + offset, b.source[parity] + offset, blockIdx.y, gridDim.y);
}
