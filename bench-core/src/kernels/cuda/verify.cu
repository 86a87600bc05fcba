// The kernels outside the timed loop: the start, the plain reference, the final comparison, the fault.

// Calls visit(x, y, z, offset) for this thread's share of a chare's cells.
template <class Visit>
__device__ __forceinline__ void each_cell(const Block& b, Visit visit) {
  const u32 pitch = pitch_of(b.size[0]);
  const u64 words = (u64)pitch * b.size[1] * b.size[2];
  for (u64 at = (u64)blockIdx.y * THREADS + threadIdx.x; at < words; at += (u64)gridDim.y * THREADS) {
    const u32 x = at % pitch;
    const u64 row = at / pitch;
    visit(x < b.size[0], b.origin[0] + x, b.origin[1] + u32(row % b.size[1]), b.origin[2] + u32(row / b.size[1]), at);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) fill(PARAMETER Launch launch) {
  const Block& b = launch.tables.blocks[nth_chare(launch, blockIdx.x).first];
  each_cell(b, [&](bool real, u32 x, u32 y, u32 z, u64 at) {
    b.field[0][at] = b.field[1][at] = real ? start_value(launch.start, cell_index(launch.start, x, y, z)) : 0.0;
  });
}

extern "C" __global__ void __launch_bounds__(THREADS) compare(PARAMETER Launch launch) {
  const SlotRange chare = nth_chare(launch, blockIdx.x);
  const Block& b = launch.tables.blocks[chare.first];
  const ReferenceBox& region = launch.region;
  Comparison found = {};
  each_cell(b, [&](bool real, u32 x, u32 y, u32 z, u64 at) {
    if (!real) return;
    const double cell = b.field[chare.iteration & 1][at];
    found.add_value(cell_index(launch.start, x, y, z), cell, b.field[~chare.iteration & 1][at]);
    if (!region.cells) return;
    found.compare_value(cell, region.cells[region.index_of(launch.start, x, y, z)]);
  });
  found.add_to(launch.tables);
}

// One thread for a cell of one dense array: it shares nothing with update.cu but the rule.
extern "C" __global__ void __launch_bounds__(THREADS) reference(PARAMETER ReferenceLaunch launch) {
  const ReferenceBox& box = launch.to;
  const u32 x = blockIdx.x * THREADS + threadIdx.x;
  if (x >= box.size[0]) return;
  const long long row = box.size[0], plane = row * box.size[1];
  for (u32 z = blockIdx.z; z < box.size[2]; z += gridDim.z)
    for (u32 y = blockIdx.y; y < box.size[1]; y += gridDim.y) {
      const long long at = z * plane + y * row + x;
      const double* cell = launch.from + at;
      auto next_to = [&](int axis, u32 place, long long step) {
        if (place != (step < 0 ? 0 : box.size[axis] - 1)) return cell[step];
        return box.wraps >> axis & 1 ? cell[-step * (box.size[axis] - 1)] : 1.0;
      };
      auto global = [&](int axis, u32 place) { return (box.origin[axis] + place) % launch.start.grid[axis]; };
      box.cells[at] = !launch.from ? start_value(launch.start, cell_index(launch.start, global(0, x), global(1, y), global(2, z)))
                                   : stencil(*cell, next_to(0, x, -1), next_to(0, x, 1), next_to(1, y, -row), next_to(1, y, row),
                                             DIMENSIONS == 3 ? next_to(2, z, -plane) : 0.0, DIMENSIONS == 3 ? next_to(2, z, plane) : 0.0);
    }
}

// The mantissa's highest bit, so that rounding does not hide the fault from the field check.
extern "C" __global__ void flip(u64* cell) { *cell ^= 1ull << 51; }
