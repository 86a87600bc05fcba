// One iteration of the plain reference: a thread for each cell of dense arrays. It shares nothing with the
// timed kernels but the rule. The grid's z runs over the planes of each group of coupled fields in turn.
extern "C" __global__ void __launch_bounds__(THREADS) reference(PARAMETER ReferenceLaunch launch) {
  const ReferenceBox& box = launch.to;
  const u32 x = blockIdx.x * THREADS + threadIdx.x;
  if (x >= box.size[0]) return;
  const long long row = box.size[0], plane = row * box.size[1], volume = box.volume();
  for (u64 layer = blockIdx.z; layer < launch.groups * box.size[2]; layer += gridDim.z)
    for (u32 y = blockIdx.y; y < box.size[1]; y += gridDim.y) {
      const u32 z = layer % box.size[2];
      const long long cell = layer / box.size[2] * COUPLED_FIELDS * volume + z * plane + y * row + x;
      auto at = [&](int field, int dx, int dy, int dz) {
        bool is_outside = false;
        auto wrapped = [&](int axis, u32 place, int step) -> long long {
          if (step == 0 || (step < 0 ? place >= -step : box.size[axis] - place > step)) return step;
          is_outside |= !(box.wraps >> axis & 1);
          return step < 0 ? step + (long long)box.size[axis] : step - (long long)box.size[axis];
        };
        const long long offset = wrapped(2, z, dz) * plane + wrapped(1, y, dy) * row + wrapped(0, x, dx);
        return is_outside ? real(1) : launch.from[cell + field * volume + offset];
      };
      real next[COUPLED_FIELDS];
      rule(at, nullptr, next);
#pragma unroll
      for (int field = 0; field < COUPLED_FIELDS; field++) ((real*)box.cells)[cell + field * volume] = next[field];
    }
}
