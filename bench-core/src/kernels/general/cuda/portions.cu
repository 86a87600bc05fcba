// Packing a part of a message's box, for strips.cu. Consecutive lanes take consecutive cells of that part.

// A box of cells within a message's box.
struct Portion {
  u32 origin[3], size[3];
};

// The nth cell of a box, in the order of a message.
struct Place {
  u32 x, y, z;

  __device__ Place(u32 nth, const u32* size) {
    const u32 row = nth / size[0];
    x = nth - row * size[0], z = row / size[1], y = row - z * size[1];
  }
};

// The index of a portion's cell in an array that holds the whole box. It moves on with additions alone.
struct Index {
  u32 now, step, next_row, next_plane;

  __device__ Index(const Portion& portion, const Place& at, const Place& by, u32 pitch, u32 plane)
      : now((portion.origin[2] + at.z) * plane + (portion.origin[1] + at.y) * pitch + portion.origin[0] + at.x),
        step(by.z * plane + by.y * pitch + by.x),
        next_row(pitch - portion.size[0]),
        next_plane(plane - portion.size[1] * pitch) {}

  __device__ void advance(bool leaves_row, bool leaves_plane) { now += step + (leaves_row ? next_row : 0) + (leaves_plane ? next_plane : 0); }
};

// A warp packs a portion's cells, from its `first` to before its `end`. Returns the checksum of this lane's.
__device__ __forceinline__ u32 pack_portion(const Tables& t, const Message& m, const Portion& portion, u32 first, u32 end) {
  const Block& b = t.blocks[m.slot];
  const PaddedArray& array = t.shapes[b.shape].array;
  const Bits* const cells = (Bits*)array_of(t, b, m.round, t.exchanged[m.nth_field]) + m.box.first;
  Bits* const values = m.values();
  const u64 first_key = m.first_key();
  __builtin_assume(__isGlobal(cells));
  __builtin_assume(__isGlobal(values));
  const u32 lane = threadIdx.x % 32;
  const Place by(32, portion.size);
  Place at(first + lane, portion.size);
  Index in_array(portion, at, by, array.pitch, array.plane), in_message(portion, at, by, m.box.size[0], m.box.size[0] * m.box.size[1]);
  u32 sum = 0;
#pragma unroll 1
  for (; first < end; first += 32 * AT_ONCE) {
    const int left = end - first - lane;
    Bits held[AT_ONCE] = {};
    u64 value[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      value[i] = in_message.now;
      if (32 * i < left) held[i] = cells[in_array.now];
      const bool leaves_row = (at.x += by.x) >= portion.size[0], leaves_plane = (at.y += by.y + leaves_row) >= portion.size[1];
      if (leaves_row) at.x -= portion.size[0];
      if (leaves_plane) at.y -= portion.size[1];
      in_array.advance(leaves_row, leaves_plane), in_message.advance(leaves_row, leaves_plane);
    }
    // These two lines keep the compiler from using one load before it has issued the rest.
    __syncwarp();
    if (left <= 0) continue;
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      const u32 term = seal_term(first_key + value[i] * KEY_STEP, (u64)held[i]);
      if (32 * i < left) values[value[i]] = held[i];
      sum += 32 * i < left ? term : 0;
    }
  }
  return sum;
}
