// One iteration of the plain reference: a thread for each cell of dense arrays. It shares nothing with the
// timed kernels but the rule.

struct ReferenceLaunch {
  ReferenceBox to;
  const real* from;
  u64 groups;  // of coupled fields
};

// `at(field, dx, dy, dz)` reads a value. A `Stencil` is given every neighbour, so one that reads a face which it
// does not declare differs from the timed kernels.
template <class Read>
__device__ __forceinline__ void reference_cell(Read at, real* next) {
#ifdef STENCIL
  auto along_z = [&](int dz) { return DIMENSIONS == 3 ? at(0, 0, 0, dz) : 0.0; };
  *next = stencil(at(0, 0, 0, 0), at(0, -1, 0, 0), at(0, 1, 0, 0), at(0, 0, -1, 0), at(0, 0, 1, 0), along_z(-1), along_z(1));
#else
  rule(at, nullptr, next);
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS) reference(PARAMETER ReferenceLaunch launch) {
  const ReferenceBox& box = launch.to;
  const u32 x = blockIdx.x * THREADS + threadIdx.x;
  if (x >= box.size[0]) return;
  const long long row = box.size[0], plane = row * box.size[1], volume = box.volume();
  for (u32 z = blockIdx.z; z < box.size[2]; z += gridDim.z)
    for (u32 y = blockIdx.y; y < box.size[1]; y += gridDim.y)
      for (u32 group = 0; group < launch.groups; group++) {
        const long long cell = group * COUPLED_FIELDS * volume + z * plane + y * row + x;
        auto at = [&](int field, int dx, int dy, int dz) {
          bool is_outside = false;
          auto wrapped = [&](int axis, u32 place, int step) -> long long {
            if (step == 0 || (step < 0 ? place >= -step : box.size[axis] - place > step)) return step;
            is_outside |= !(box.wraps >> axis & 1);
            return step < 0 ? step + (long long)box.size[axis] : step - (long long)box.size[axis];
          };
          const long long offset = wrapped(2, z, dz) * plane + wrapped(1, y, dy) * row + wrapped(0, x, dx);
          return is_outside ? (real)outside_value(field) : launch.from[cell + field * volume + offset];
        };
        real next[COUPLED_FIELDS];
        reference_cell(at, next);
#pragma unroll
        for (int field = 0; field < COUPLED_FIELDS; field++) box.cells[cell + field * volume] = next[field];
      }
}
