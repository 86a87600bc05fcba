// Moving values between a padded array and a message, and sealing or checking them on the way.
//
// Consecutive lanes take consecutive values of the message, whatever the shape of its box. So the
// message's side is always coalesced, and on the array's side a face of x costs one sector for each row.

// A box of cells within a message's box, or all of it.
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

// One field of one chare's message. Its box is empty if the message does not carry that field.
// With one kind of field, a set is a field and its place is known, so the kernels load none.
struct Message {
  u32 slot, direction, nth_field, round;
  const MessageBox& box;
  const FieldPlace& place;
  u64* words;

  __device__ size_t first_word() const { return (size_t)(nth_field / KINDS) * box.set_words + (KINDS == 1 ? 0 : place.first_word); }
  __device__ bool is_later_field() const { return KINDS == 1 ? nth_field > 0 : first_word() > 0; }
  // No two values of a message have the same.
  __device__ u64 first_key() const { return seal_key(KINDS == 1 ? nth_field * box.values : 2 * (u32)first_word()); }
  __device__ Bits* values() const { return (Bits*)(words + first_word()); }
  __device__ u64& seal_word(const Tables& t) const {
    return words[KINDS == 1 ? t.exchanged_fields * box.set_words + nth_field : place.first_seal + nth_field / KINDS * place.set_seals];
  }
};

enum Way { PACK, UNPACK };

// A warp copies a portion's cells, from its `first` to before its `end`. Returns the checksum of this lane's.
template <Way WAY, bool IS_WHOLE_BOX>
__device__ __forceinline__ u32 copy_values(const Tables& t, const Message& m, const Portion& portion, u32 first, u32 end) {
  const Block& b = t.blocks[m.slot];
  const PaddedArray& array = t.shapes[b.shape].array;
  Bits* const cells = (Bits*)array_of(t, b, m.round, t.exchanged[m.nth_field]) + m.box.first;
  Bits* const values = m.values();
  const Bits added = WAY == PACK && t.exchange_only ? m.round : 0;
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
    u32 cell[AT_ONCE];
    u64 value[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      cell[i] = in_array.now, value[i] = IS_WHOLE_BOX ? u64(first + lane) + 32 * i : in_message.now;
      if (32 * i < left) held[i] = WAY == PACK ? cells[cell[i]] : values[value[i]];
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
      const Bits bits = held[i] + added;
      const u32 term = seal_term(first_key + value[i] * KEY_STEP, (u64)bits);
      if (32 * i < left) (WAY == PACK ? values[value[i]] : cells[cell[i]]) = bits;
      sum += 32 * i < left ? term : 0;
    }
  }
  return sum;
}

// Adds the checksum of `count` of a field's values to those that other warps have copied. For the warp
// that brings the last of them, it returns true and makes `sum` the whole. So no warp waits for another.
// A tally has the sum above the count, and is 0 between messages.
template <Way WAY>
__device__ __forceinline__ bool add_to_checksum(const Tables& t, const Message& m, u32 count, u32& sum) {
  if (count == m.box.values) return true;
  u64* tally = t.tallies + (((size_t)m.slot * t.directions + m.direction) * t.exchanged_fields + m.nth_field) * 2 + WAY;
  const u64 own = (u64)sum << 32 | count, all = atomicAdd(tally, own) + own;
  if ((u32)all != m.box.values) return false;
  *tally = 0;
  sum = all >> 32;
  return true;
}

__device__ __forceinline__ Message outgoing(const Tables& t, u32 slot, u32 direction, u32 nth_field, u32 round) {
  u64* words = (u64*)t.addresses[(size_t)slot * t.directions + direction].send[round & 1];
  const ShapeLayout& layout = layout_of(t, t.blocks[slot], nth_field);
  return {slot, direction, nth_field, round, layout.sent[direction], layout.places[direction ^ 1], words};
}

// Every lane of a warp calls this, with the checksum of what it packed of the warp's `count` values.
__device__ __forceinline__ void seal_packed(const Tables& t, const Message& m, u32 count, u32 sum) {
  if (!t.sealed) return;
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0 && add_to_checksum<PACK>(t, m, count, sum))
    m.seal_word(t) = seal(sum, t.blocks[m.slot].id, m.direction, m.round);
}
