// The timed kernels that do not depend on the rule. A warp copies one piece of one field of a message.
// The grid's x runs over the chares and their pieces, and its y over the fields.

struct Piece {
  SlotRange chare;
  u32 from;   // the direction from which the message's reader gets it
  u32 first;  // within the field's values
};

__device__ __forceinline__ bool find_piece(const ExchangeLaunch& launch, Piece& piece) {
  // The shuffle shows the compiler that all lanes agree, so that it keeps the piece in uniform registers.
  const u32 warp = blockIdx.x * WARPS + __shfl_sync(ALL_LANES, threadIdx.y, 0);
  const u32 nth = launch.pieces.quotient(warp), within = warp - nth * launch.pieces.value;
  if (nth >= launch.chares) return false;
  u32 from = 0;
#pragma unroll
  for (u32 step = 16; step; step /= 2)
    if (launch.first_piece[min(from + step, (u32)DIRECTIONS)] <= within) from += step;
  piece = {nth_chare(launch, nth), from, (within - launch.first_piece[from]) * PIECE_VALUES};
  return true;
}

// Returns the number of the piece's values, which is 0 past the end of a box that is not the largest.
template <Way WAY>
__device__ __forceinline__ u32 copy_piece(const Tables& t, const Message& m, u32 first, u32& sum) {
  if (first >= m.box.values) return 0;
  const u32 end = min(first + PIECE_VALUES, m.box.values);
  const Portion whole = {{0, 0, 0}, {m.box.size[0], m.box.size[1], m.box.size[2]}};
  sum = copy_values<WAY, true>(t, m, whole, first, end);
  return end - first;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, EXCHANGE_BLOCKS) pack(PARAMETER ExchangeLaunch launch) {
  const Tables& t = launch.tables;
  Piece piece;
  if (!find_piece(launch, piece)) return;
  const Block& b = t.blocks[piece.chare.first];
  const u32 to = piece.from ^ 1;
  if (!(b.sends >> to & 1) || (launch.share == INTERIOR_CHARES && remote_directions(b))) return;
  const Message m = outgoing(t, piece.chare.first, to, blockIdx.y, piece.chare.iteration + 1);
  u32 sum;
  if (const u32 count = copy_piece<PACK>(t, m, piece.first, sum)) seal_packed(t, m, count, sum);
}

// Unpacks straight into the ghosts, and checks the values that it stores there.
template <bool IS_LOCAL>
__device__ __forceinline__ void unpack_piece(const ExchangeLaunch& launch) {
  const Tables& t = launch.tables;
  Piece piece;
  if (!find_piece(launch, piece)) return;
  const u32 slot = piece.chare.first, round = piece.chare.iteration, from = piece.from;
  const Block& b = t.blocks[slot];
  if (!((b.receives & (IS_LOCAL ? b.local & piece.chare.directions : ~b.local)) >> from & 1)) return;
  const size_t entry = (size_t)slot * t.directions + from;
  const MessageAddresses& own = t.addresses[entry];
  const double* words =
      IS_LOCAL ? t.addresses[(size_t)own.neighbour_slot * t.directions + (from ^ 1)].readable[round & 1] : own.ghost[round & 1];
  const ShapeLayout& layout = layout_of(t, b, blockIdx.y);
  const Message m = {slot, from, blockIdx.y, round, layout.received[from], layout.places[from], (u64*)words};
  u32 sum;
  const u32 count = copy_piece<UNPACK>(t, m, piece.first, sum);
  if (!count) return;
  sum = warp_sum(sum);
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
  Piece piece;
  if (!find_piece(launch, piece)) return;
  const Block& b = t.blocks[piece.chare.first];
  const u32 to = piece.from ^ 1, parity = (piece.chare.iteration + 1) & 1;
  if (!((b.sends & b.local) >> to & 1)) return;
  const MessageAddresses& own = t.addresses[(size_t)piece.chare.first * t.directions + to];
  const u32 pieces = launch.first_piece[piece.from + 1] - launch.first_piece[piece.from];
  copy_message(t.shapes[b.shape].sent[to].words, own.send[parity], own.readable[parity],
               blockIdx.y * pieces + piece.first / PIECE_VALUES, gridDim.y * pieces, nullptr);
}
