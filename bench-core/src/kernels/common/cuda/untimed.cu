// The kernels outside the timed loop that do not depend on the rule: the start, the final comparison, the fault.

struct ArraySteps {
  u64 pitch, plane, first, stride;
};
// The grid's x is the chare, its y runs over the cells, and its z is the array.
struct UntimedLaunch {
  PeTables tables;
  InitialField start;
  ReferenceBox region;
  ArraySteps shapes[SHAPES];
  // Null unless the run only exchanges: by coupled field and direction, the layers of ghosts along each axis.
  const u32 (*footprint)[DIRECTIONS][3];
  u32 fields, coupled_fields;
  SlotRange ranges[RANGES];
};
struct StartLaunch {
  InitialField start;
  ReferenceBox to;
};

__device__ u64 mix(u64 z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
  return z ^ (z >> 31);
}

// A value's index in the whole grid. Each field's cells follow those of the field before it.
__device__ __forceinline__ u64 index_in(const InitialField& start, u32 field, u32 x, u32 y, u32 z) {
  return (((u64)field * start.grid[2] + z) * start.grid[1] + y) * start.grid[0] + x;
}

__device__ __forceinline__ real start_of(const InitialField& start, u32 field, u32 x, u32 y, u32 z) {
  const double noise = start.noise ? (mix(mix(start.seed) + index_in(start, field, x, y, z) + 1) >> 11) * 0x1p-53 : 0.0;
  return (real)start_value(field, x, y, z, noise);
}

__device__ __forceinline__ u64 bits_of(double value) { return __double_as_longlong(value); }
__device__ __forceinline__ u32 bits_of(float value) { return __float_as_uint(value); }

// A value's bits as the digest and the comparisons see them: the same for all NaNs.
__device__ __forceinline__ u64 canonical_bits(double value) { return isnan(value) ? 0x7ff8ull << 48 : (u64)__double_as_longlong(value); }
__device__ __forceinline__ u64 canonical_bits(float value) { return isnan(value) ? 0x7fc0u << 16 : __float_as_uint(value); }

__device__ u64 digest_term(u64 index, u64 bits) { return mix(mix(index + 1) ^ bits); }

// What one thread has found in the final field.
struct Comparison {
  u64 digest, bad, moving, nonfinite, compared;

  // Takes in the value with this index in the grid. `before` is what it was before the last update.
  __device__ void add_value(u64 index, real value, real before) {
    digest += digest_term(index, canonical_bits(value));
    moving += canonical_bits(value) != canonical_bits(before);
    nonfinite += !isfinite(value);
  }

  __device__ void compare_value(real value, real reference) {
    bad += canonical_bits(value) != canonical_bits(reference);
    compared++;
  }

  // Every lane of a warp calls this.
  __device__ void add_to(const PeTables& t) const {
    auto add = [](u64* total, u64 value) {
      for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
      if (threadIdx.x % 32 == 0 && value) atomicAdd(total, value);
    };
    add(&t.results->digest, digest);
    add(&t.results->bad_cells, bad);
    add(&t.results->moving_cells, moving);
    add(&t.results->nonfinite_cells, nonfinite);
    add(&counts(t).cells_compared, compared);
  }
};

// Calls visit(is_own_cell, x, y, z, index) for this thread's share of an array. The cell is placed in the grid.
template <class Visit>
__device__ __forceinline__ void each_value(const ArraySteps& array, const Block& b, Visit visit) {
  for (u64 at = (u64)blockIdx.y * THREADS + threadIdx.x; at < array.stride; at += (u64)gridDim.y * THREADS) {
    const u64 offset = at - array.first, z = offset / array.plane, in_plane = offset - z * array.plane;
    const u64 y = in_plane / array.pitch, x = in_plane - y * array.pitch;
    const bool is_own = at >= array.first && x < b.size[0] && y < b.size[1] && z < b.size[2];
    visit(is_own, b.origin[0] + u32(x), b.origin[1] + u32(y), b.origin[2] + u32(z), at);
  }
}

// The grid's z goes on past the fields to their scratch arrays, if there are any.
extern "C" __global__ void __launch_bounds__(THREADS) fill(PARAMETER UntimedLaunch launch) {
  const Block& b = launch.tables.blocks[nth_chare(launch, blockIdx.x).first];
  const ArraySteps& steps = launch.shapes[b.shape];
  const u64 array = blockIdx.z * steps.stride;
  each_value(steps, b, [&](bool is_own, u32 x, u32 y, u32 z, u64 at) {
    const real value = is_own && blockIdx.z < launch.fields ? start_of(launch.start, blockIdx.z, x, y, z) : (real)outside_value(blockIdx.z);
    ((real*)b.field[0])[array + at] = ((real*)b.field[1])[array + at] = value;
  });
}

// With no update, every ghost that was received must hold what the last message carried.
__device__ __forceinline__ void compare_ghosts(const UntimedLaunch& launch, const Block& b, u32 rounds, Comparison& found) {
  const u32 field = blockIdx.z;
  const ArraySteps& steps = launch.shapes[b.shape];
  const real* own_cells = (const real*)b.field[0] + field * steps.stride + steps.first;
  for (u32 left = b.receives; left; left &= left - 1) {
    // The box of ghosts, placed from the block's first cell.
    long long first[3];
    u32 size[3];
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
      const int from = __ffs(left) - 1, is_low = towards(axis, 0) >> from & 1, is_high = towards(axis, 1) >> from & 1;
      size[axis] = is_low || is_high ? launch.footprint[field % launch.coupled_fields][from][axis] : b.size[axis];
      first[axis] = is_low ? -(long long)size[axis] : is_high ? (long long)b.size[axis] : 0;
    }
    auto in_grid = [&](int axis, long long place) {
      return u32((place + b.origin[axis] + launch.start.grid[axis]) % launch.start.grid[axis]);
    };
    for (u32 nth = blockIdx.y * THREADS + threadIdx.x; nth < size[0] * size[1] * size[2]; nth += gridDim.y * THREADS) {
      const u32 row = nth / size[0];
      const long long x = first[0] + nth % size[0], y = first[1] + row % size[1], z = first[2] + row / size[1];
      const real ghost = own_cells[z * (long long)steps.plane + y * (long long)steps.pitch + x];
      const real start = start_of(launch.start, field, in_grid(0, x), in_grid(1, y), in_grid(2, z));
      found.bad += bits_of(ghost) != Bits(bits_of(start) + (rounds - 1));
      found.compared++;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) compare(PARAMETER UntimedLaunch launch) {
  const SlotRange chare = nth_chare(launch, blockIdx.x);
  const Block& b = launch.tables.blocks[chare.first];
  const ArraySteps& steps = launch.shapes[b.shape];
  const ReferenceBox& region = launch.region;
  const u32 field = blockIdx.z;
  auto after = [&](u32 rounds) { return (const real*)b.field[launch.footprint ? 0 : rounds & 1] + field * steps.stride; };
  const real *cells = after(chare.iteration), *earlier = after(chare.iteration + 1);
  Comparison found = {};
  each_value(steps, b, [&](bool is_own, u32 x, u32 y, u32 z, u64 at) {
    if (!is_own) return;
    found.add_value(index_in(launch.start, field, x, y, z), cells[at], earlier[at]);
    if (!region.cells) return;
    found.compare_value(cells[at], region.cells[field * region.volume() + region.index_of(launch.start, x, y, z)]);
  });
  if (region.cells && launch.footprint) compare_ghosts(launch, b, chare.iteration, found);
  found.add_to(launch.tables);
}

// The start of the plain reference. The grid's x runs over the cells, and its y is the field.
extern "C" __global__ void __launch_bounds__(THREADS) fill_reference(PARAMETER StartLaunch launch) {
  const ReferenceBox& box = launch.to;
  auto in_grid = [&](int axis, u64 place) { return u32((box.origin[axis] + place % box.size[axis]) % launch.start.grid[axis]); };
  for (u64 at = (u64)blockIdx.x * THREADS + threadIdx.x; at < box.volume(); at += (u64)gridDim.x * THREADS) {
    const u64 row = at / box.size[0];
    box.cells[blockIdx.y * box.volume() + at] =
        start_of(launch.start, blockIdx.y, in_grid(0, at), in_grid(1, row), in_grid(2, row / box.size[1]));
  }
}

extern "C" __global__ void flip(Bits* value) { *value ^= Bits(1) << (sizeof(real) == 8 ? 51 : 22); }
