// The kernels outside the timed loop that do not depend on the rule: the start, the final comparison, the fault.
// The grid's x is the chare, its y runs over the cells, and its z is the field.

// Field f numbers its cells after those of the fields before it.
__device__ __forceinline__ u64 field_index(const InitialField& start, u32 field, u32 x, u32 y, u32 z) {
  return (u64)field * start.grid[0] * start.grid[1] * start.grid[2] + cell_index(start, x, y, z);
}

__device__ __forceinline__ real start_of(const InitialField& start, u32 field, u32 x, u32 y, u32 z) {
  return (real)start_value(start, field_index(start, field, x, y, z));
}

// Calls visit(is_own_cell, x, y, z, index) for this thread's share of a padded array.
template <class Visit>
__device__ __forceinline__ void each_value(const Tables& t, const Block& b, Visit visit) {
  const PaddedArray array = t.shapes[b.shape].array;
  for (u32 at = blockIdx.y * THREADS + threadIdx.x; at < array.stride; at += gridDim.y * THREADS) {
    const u32 offset = at - array.first, x = offset % array.pitch, y = offset % array.plane / array.pitch, z = offset / array.plane;
    visit(at >= array.first && x < b.size[0] && y < b.size[1] && z < b.size[2], b.origin[0] + x, b.origin[1] + y, b.origin[2] + z, at);
  }
}

// The grid's z goes on past the fields to their scratch arrays, if there are any.
extern "C" __global__ void __launch_bounds__(THREADS) fill(PARAMETER VerifyLaunch launch) {
  const Tables& t = launch.tables;
  const Block& b = t.blocks[nth_chare(launch, blockIdx.x).first];
  const size_t array = (size_t)blockIdx.z * t.shapes[b.shape].array.stride;
  each_value(t, b, [&](bool is_own, u32 x, u32 y, u32 z, u32 at) {
    const real value = is_own && blockIdx.z < t.fields ? start_of(launch.start, blockIdx.z, x, y, z) : real(1);
    ((real*)b.field[0])[array + at] = ((real*)b.field[1])[array + at] = value;
  });
}

// With no update, every ghost that was received must hold what the last message carried.
__device__ __forceinline__ void compare_ghosts(const VerifyLaunch& launch, const Block& b, u32 rounds, Comparison& found) {
  const Tables& t = launch.tables;
  if (blockIdx.z >= t.exchanged_fields) return;
  const u32 field = t.exchanged[blockIdx.z];
  const ShapeLayout& shape = t.shapes[b.shape];
  for (u32 left = b.receives; left; left &= left - 1) {
    const int from = __ffs(left) - 1;
    const MessageBox& box = shape.received[from];
    auto in_grid = [&](int axis, u32 place) {
      const u32 side = launch.start.grid[axis];
      const u32 first = towards(axis, 0) >> from & 1 ? side - box.size[axis] : towards(axis, 1) >> from & 1 ? b.size[axis] : 0;
      return u32(((u64)b.origin[axis] + first + place) % side);
    };
    for (u32 nth = blockIdx.y * THREADS + threadIdx.x; nth < box.values; nth += gridDim.y * THREADS) {
      const Place at(nth, box.size);
      const real ghost = array_of(t, b, rounds, field)[box.first + at.z * shape.array.plane + at.y * shape.array.pitch + at.x];
      const real start = start_of(launch.start, field, in_grid(0, at.x), in_grid(1, at.y), in_grid(2, at.z));
      found.bad += bits_of(ghost) != Bits(bits_of(start) + (rounds - 1));
      found.compared++;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) compare(PARAMETER VerifyLaunch launch) {
  const Tables& t = launch.tables;
  const SlotRange chare = nth_chare(launch, blockIdx.x);
  const Block& b = t.blocks[chare.first];
  const ReferenceBox& region = launch.region;
  const u32 field = blockIdx.z;
  const real *cells = array_of(t, b, chare.iteration, field), *earlier = array_of(t, b, chare.iteration + 1, field);
  Comparison found = {};
  each_value(t, b, [&](bool is_own, u32 x, u32 y, u32 z, u32 at) {
    if (!is_own) return;
    found.add_value(field_index(launch.start, field, x, y, z), cells[at], earlier[at]);
    if (!region.cells) return;
    found.compare_value(cells[at], ((const real*)region.cells)[field * region.volume() + region.index_of(launch.start, x, y, z)]);
  });
  if (t.exchange_only && region.cells) compare_ghosts(launch, b, chare.iteration, found);
  found.add_to(t);
}

// The start of the plain reference. The grid's x runs over the cells, and its y is the field.
extern "C" __global__ void __launch_bounds__(THREADS) fill_reference(PARAMETER ReferenceLaunch launch) {
  const ReferenceBox& box = launch.to;
  auto in_grid = [&](int axis, u64 place) { return u32((box.origin[axis] + place % box.size[axis]) % launch.start.grid[axis]); };
  for (u64 at = (u64)blockIdx.x * THREADS + threadIdx.x; at < box.volume(); at += (u64)gridDim.x * THREADS) {
    const u64 row = at / box.size[0];
    ((real*)box.cells)[blockIdx.y * box.volume() + at] =
        start_of(launch.start, blockIdx.y, in_grid(0, at), in_grid(1, row), in_grid(2, row / box.size[1]));
  }
}

// The mantissa's highest bit, so that rounding does not hide the fault from the field check.
extern "C" __global__ void flip(Bits* value) { *value ^= Bits(1) << (sizeof(real) == 8 ? 51 : 22); }
