// The fused kernels' types and addresses. Ahead of this file come common/cuda/shared.cu, and from mod.rs DIMENSIONS,
// SEALED, LISTED, PHASES and the thread blocks for each multiprocessor.
enum Face { LEFT, RIGHT, TOP, BOTTOM, FRONT, BACK };  // face ^ 1 is the opposite one
constexpr int FACES = 2 * DIMENSIONS;

struct Tables : PeTables {
  const double* fields[2];  // the start and the end of all of them
  u32 face_offsets[MAX_FACES], set_words;
  Divisor pieces, pieces_across, pieces_down;  // thread blocks for each chare, and along its x and y
  u32 message_words[SHAPES][MAX_FACES];
  u32 load_stride, padding;
};

// The descriptors travel as parameters, so a launch needs no copy before it.
struct Launch {
  Tables tables;
  SlotRange ranges[RANGES];
};
struct DataflowTask {
  u32 slot, phase;
};
struct DataflowLaunch {
  Tables tables;
  const DataflowTask* tasks;
  u32* counters;
  u32 task_count, first_ticket, first_iteration, phases;
};

// Where a chare packs a message, where its neighbour on this PE reads that, and where one to it lands.
__device__ __forceinline__ double* send_address(const Tables& t, u32 slot, int face, u32 parity) {
  return LISTED ? t.addresses[slot * FACES + face].send[parity] : t.blocks[slot].send[parity] + t.face_offsets[face];
}
__device__ __forceinline__ double* readable_address(const Tables& t, u32 slot, int face, u32 parity) {
  return LISTED ? t.addresses[slot * FACES + face].readable[parity] : t.blocks[slot].source[parity] + t.face_offsets[face];
}
__device__ __forceinline__ double* ghost_address(const Tables& t, u32 slot, int face, u32 parity) {
  return LISTED ? t.addresses[slot * FACES + face].ghost[parity] : t.blocks[slot].ghost + t.face_offsets[face];
}

__device__ __forceinline__ u32 pitch_of(u32 width) { return (width + LINE_WORDS - 1) & ~(LINE_WORDS - 1); }

__device__ __forceinline__ u32 seal_term(u64 key, double cell) { return seal_term(key, (u64)__double_as_longlong(cell)); }
