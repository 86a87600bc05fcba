// The timed kernels that do not depend on the rule. A warp copies one piece of one field of a message.
// The grid's x runs over the chares and their pieces, and its y over the fields.
//
// Consecutive lanes take consecutive values of the message, whatever the shape of its box. So the
// message's side is always coalesced, and on the array's side a face of x costs one sector for each row.

// Returns null for a warp past the launch's last.
__device__ __forceinline__ const Piece* find_piece(const ExchangeLaunch& launch, SlotRange& chare) {
  // The shuffle shows the compiler that all lanes agree, so that it keeps the piece in uniform registers.
  const u32 warp = blockIdx.x * WARPS + __shfl_sync(ALL_LANES, threadIdx.y, 0), nth = launch.pieces.quotient(warp);
  if (nth >= launch.chares) return nullptr;
  chare = nth_chare(launch, nth);
  const u32 layout = blockIdx.y % KINDS * SHAPES + launch.tables.blocks[chare.first].shape;
  return launch.table + ((layout - nth) * launch.pieces.value + warp);
}

// Sixteen bytes of values, in a type that the compiler moves as one.
template <int VALUE_BYTES>
struct WideOf {
  using Type = ulonglong2;
};
template <>
struct WideOf<4> {
  using Type = uint4;
};
using Wide = WideOf<sizeof(Bits)>::Type;

// These hide how a value came about. The compiler would keep the terms of an address apart and add them up again for each
// access, and would carry every access's breaks round the loop in a register of its own.
__device__ __forceinline__ Bits* opaque(Bits* address) {
#ifndef __CUDA_SIM__
  asm("" : "+l"(address));
#endif
  __builtin_assume(__isGlobal(address));
  return address;
}
__device__ __forceinline__ u32 opaque(u32 number) {
#ifndef __CUDA_SIM__
  asm("" : "+r"(number));
#endif
  return number;
}

// A lane's way through a piece.
struct Cursor {
  Bits *cells, *values;  // its next value: in the array, were there no breaks, and in the message
  u64 key;
  u32 rows, planes;  // the breaks that it has passed
  int left;          // the values from its next one to the piece's end
};

// Copies AT_ONCE values for each lane, or those that are left. Returns their checksum.
template <Way WAY, class Access, bool ALL_ARE_LEFT>
__device__ __forceinline__ u32 copy_some(const Piece& piece, const Cursor& at, Bits added) {
  constexpr int WIDTH = sizeof(Access) / sizeof(Bits), ACCESSES = AT_ONCE / WIDTH, STEP = 32 * WIDTH;
  auto in_array = [&](int i) {
    return (Access*)(at.cells + (piece.rows.skipped(at.rows, STEP * i) + piece.planes.skipped(at.planes, STEP * i)) + STEP * i);
  };
  auto in_message = [&](int i) { return (Access*)(at.values + STEP * i); };
  Access held[ACCESSES] = {};
#pragma unroll
  for (int i = 0; i < ACCESSES; i++)
    if (ALL_ARE_LEFT || STEP * i < at.left) held[i] = *(WAY == PACK ? in_array(i) : in_message(i));
  // This keeps the compiler from using one load before it has issued the rest.
  __syncwarp();
  u32 sum = 0;
#pragma unroll
  for (int i = 0; i < ACCESSES; i++) {
    if (!ALL_ARE_LEFT && STEP * i >= at.left) break;
    Bits bits[WIDTH];
    memcpy(bits, &held[i], sizeof bits);
#pragma unroll
    for (int v = 0; v < WIDTH; v++) sum += seal_term(at.key + (STEP * i + v) * KEY_STEP, (u64)(bits[v] += added));
    memcpy(&held[i], bits, sizeof bits);
    *(WAY == PACK ? in_message(i) : in_array(i)) = held[i];
  }
  return sum;
}

// Returns the checksum of this lane's values. `Access` is what one load or store moves.
template <Way WAY, class Access>
__device__ __forceinline__ u32 copy_values(const Piece piece, Bits* cells, Bits* values, u64 key, Bits added) {
  constexpr int ROUND = 32 * AT_ONCE;
  const u32 first = threadIdx.x * (sizeof(Access) / sizeof(Bits));
  Cursor at = {opaque(cells + (piece.cell[WAY] + first)), values + first, key + first * KEY_STEP,
               piece.rows.passed(first), piece.planes.passed(first), int(piece.count - first)};
  u32 sum = 0;
#pragma unroll 1
  for (u32 rounds = piece.count / ROUND; rounds; rounds--) {
    sum += copy_some<WAY, Access, true>(piece, at, added);
    at = {at.cells + ROUND, at.values + ROUND, at.key + ROUND * KEY_STEP,
          opaque(piece.rows.moved(at.rows, ROUND)), opaque(piece.planes.moved(at.planes, ROUND)), at.left - ROUND};
  }
  return piece.count % ROUND ? sum + copy_some<WAY, Access, false>(piece, at, added) : sum;
}

template <Way WAY>
__device__ __forceinline__ u32 copy_piece(const Tables& t, const Message& m, const Piece& piece) {
  Bits* const cells = (Bits*)array_of(t, t.blocks[m.slot], m.round, t.exchanged[m.nth_field]);
  Bits* const values = m.values() + piece.first;
  __builtin_assume(__isGlobal(values));
  const u64 key = m.first_key() + piece.first * KEY_STEP;
  const Bits added = WAY == PACK && EXCHANGE_ONLY ? m.round : 0;
  return piece.is_wide[WAY] ? copy_values<WAY, Wide>(piece, cells, values, key, added)
                            : copy_values<WAY, Bits>(piece, cells, values, key, added);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, EXCHANGE_BLOCKS) pack(PARAMETER ExchangeLaunch launch) {
  const Tables& t = launch.tables;
  SlotRange chare;
  const Piece* piece = find_piece(launch, chare);
  if (!piece) return;
  const Block& b = t.blocks[chare.first];
  const u32 to = piece->from ^ 1, count = piece->count;
  if (!count || !(b.sends >> to & 1) || (launch.share == INTERIOR_CHARES && remote_directions(b))) return;
  const Message m = outgoing(t, chare.first, to, blockIdx.y, chare.iteration + 1);
  seal_packed(t, m, count, copy_piece<PACK>(t, m, *piece));
}

// Unpacks straight into the ghosts, and checks the values that it stores there.
template <bool IS_LOCAL>
__device__ __forceinline__ void unpack_piece(const ExchangeLaunch& launch) {
  const Tables& t = launch.tables;
  SlotRange chare;
  const Piece* piece = find_piece(launch, chare);
  if (!piece) return;
  const u32 slot = chare.first, round = chare.iteration, from = piece->from, count = piece->count;
  const Block& b = t.blocks[slot];
  if (!count || !((b.receives & (IS_LOCAL ? b.local & chare.directions : ~b.local)) >> from & 1)) return;
  const size_t entry = (size_t)slot * t.directions + from;
  const MessageAddresses& own = t.addresses[entry];
  const double* words =
      IS_LOCAL ? t.addresses[(size_t)own.neighbour_slot * t.directions + (from ^ 1)].readable[round & 1] : own.ghost[round & 1];
  const ShapeLayout& layout = layout_of(t, b, blockIdx.y);
  const Message m = {slot, from, blockIdx.y, round, layout.received[from], layout.places[from], (u64*)words};
  u32 sum = warp_sum(copy_piece<UNPACK>(t, m, *piece));
  if (threadIdx.x) return;
  const bool checks = t.sealed && add_to_checksum<UNPACK>(t, m, count, sum);
  if (IS_LOCAL) atomicAdd(&counts(t).local_words, u64((count * sizeof(real) + 7) / 8 + checks));
  if (!checks) return;
  const u64 sealed = m.seal_word(t);
  if (sealed != seal(sum, own.neighbour_id, from ^ 1, round))
    report(t, t.last_bad + entry, b, from, own.neighbour_id, t.exchanged[m.nth_field], round, sum, sealed);
  atomicAdd(counts(t).seals_checked + m.is_later_field(), 1ull);
}

// From the neighbours on this PE, where their messages lie.
extern "C" __global__ void __launch_bounds__(32 * WARPS, EXCHANGE_BLOCKS) get(PARAMETER ExchangeLaunch launch) {
  unpack_piece<true>(launch);
}

// From the other PEs, where their messages have landed.
extern "C" __global__ void __launch_bounds__(32 * WARPS, EXCHANGE_BLOCKS) unpack(PARAMETER ExchangeLaunch launch) {
  unpack_piece<false>(launch);
}

// A message's words are all alike here, so the warps of its pieces simply share them out.
extern "C" __global__ void __launch_bounds__(32 * WARPS) stage(PARAMETER ExchangeLaunch launch) {
  const Tables& t = launch.tables;
  SlotRange chare;
  const Piece* piece = find_piece(launch, chare);
  if (!piece) return;
  const Block& b = t.blocks[chare.first];
  const u32 to = piece->from ^ 1, parity = (chare.iteration + 1) & 1;
  if (!((b.sends & b.local) >> to & 1)) return;
  const MessageAddresses& own = t.addresses[(size_t)chare.first * t.directions + to];
  copy_message(t.shapes[b.shape].sent[to].words, own.send[parity], own.readable[parity],
               blockIdx.y * piece->pieces + piece->first / PIECE_VALUES, gridDim.y * piece->pieces, nullptr);
}
