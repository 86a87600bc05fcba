// The types of layout.rs and the functions of hash.rs, for the GPU.
// Ahead of this file come DIMENSIONS, SEALED, LISTED, MEASURES_LOAD, STENCIL, PHASES and the thread blocks for each multiprocessor
// from mod.rs, and the constants from parameters.rs.
using u32 = unsigned;
using u64 = unsigned long long;

enum Face { LEFT, RIGHT, TOP, BOTTOM, FRONT, BACK };  // face ^ 1 is the opposite one
constexpr int FACES = 2 * DIMENSIONS;
constexpr u32 ALL_LANES = ~0u;

struct __align__(16) Block {
  double *field[2], *send[2], *ghost;
  u32 receives, sends, size[3], id;
  double* source[2];
  u32 origin[3], local, shape;
  u32 neighbours[MAX_FACES], senders[MAX_FACES], padding[3];
};
struct MessageAddresses {
  double *send[2], *readable[2], *ghost[2];
  u32 neighbour_slot, neighbour_id;
};
struct SlotRange {
  u32 first, count, iteration, directions;
};
struct FindingSlot {
  u32 reader, direction, expected, found, intact, sender, field, written;
};
struct Counts {
  u64 seals_checked[2], local_words, cells_compared;  // a message's first seal, then its others
};
struct CheckResults {
  Counts counts[COUNT_SHARDS];
  u64 bad_messages[2], bad_cells, moving_cells, digest;
};
struct InitialField {
  u64 seed;
  u32 grid[3], noise;
};
struct ReferenceBox {
  double* cells;
  u32 origin[3], size[3];
  u64 wraps;
};

// Divides numbers below 2^31 by a multiplication.
struct Divisor {
  u32 value, multiplier, shift;
  __device__ u32 quotient(u32 n) const { return (__umulhi(n, multiplier) + n) >> shift; }
};

struct Tables {
  const Block* blocks;
  const MessageAddresses* addresses;  // FACES for each slot, if LISTED
  u64* loads;
  CheckResults* results;
  u32* last_bad;
  FindingSlot* findings;
  const double* fields[2];  // the start and the end of all of them
  u32 face_offsets[MAX_FACES], set_words;
  Divisor pieces, pieces_across, pieces_down;  // thread blocks for each chare, and along its x and y
  u32 message_words[SHAPES][MAX_FACES];
  u32 load_stride, padding;
};

// The descriptors travel as parameters, so a launch needs no copy before it.
struct Launch {
  Tables tables;
  InitialField start;
  ReferenceBox region;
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
struct ReferenceLaunch {
  InitialField start;
  ReferenceBox to;
  const double* from;  // null for the start
};

#if __CUDA_ARCH__ >= 700
#define PARAMETER const __grid_constant__
#else
#define PARAMETER const
#endif

// The launch's nth chare, as a range of one.
__device__ __forceinline__ SlotRange nth_chare(const Launch& launch, u32 n) {
  int r = 0;
  for (; n >= launch.ranges[r].count; r++) n -= launch.ranges[r].count;
  return {launch.ranges[r].first + n, 1, launch.ranges[r].iteration, launch.ranges[r].directions};
}

__device__ __forceinline__ Counts& counts(const Tables& t) { return t.results->counts[blockIdx.x % COUNT_SHARDS]; }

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

// Runs a warp's share of a chare's update, and adds its clock cycles to the chare's load if that is being measured.
template <class Work>
__device__ __forceinline__ void as_load_of(u64* loads, u32 stride, u32 slot, u32 iteration, Work work) {
  const bool is_measured = MEASURES_LOAD && iteration % stride == 0;
  const long long started = is_measured ? clock64() : 0;
  work();
  if (is_measured && threadIdx.x % 32 == 0)
    atomicAdd(loads + slot * LOAD_TALLIES + iteration / stride % LOAD_TALLIES, (u64)(clock64() - started));
}

__device__ __forceinline__ u32 pitch_of(u32 width) { return (width + ROW_ALIGNMENT - 1) & ~(ROW_ALIGNMENT - 1); }

__device__ __forceinline__ double stencil(double centre, double left, double right, double up, double down,
                                          double front, double back) {
  return STENCIL;
}

__device__ u64 mix(u64 z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
  return z ^ (z >> 31);
}

__device__ u64 cell_index(const InitialField& start, u32 x, u32 y, u32 z) {
  return ((u64)z * start.grid[1] + y) * start.grid[0] + x;
}

__device__ double start_value(const InitialField& start, u32 x, u32 y, u32 z) {
  return start.noise ? (mix(mix(start.seed) + cell_index(start, x, y, z) + 1) >> 11) * 0x1p-53 : 0.0;
}

__device__ __forceinline__ u64 seal_key(u32 index) { return (index + 1) * KEY_STEP; }

__device__ __forceinline__ u32 seal_term(u64 key, double cell) {
  const u64 keyed = __double_as_longlong(cell) + key;
  const u64 product = (u64)(u32)keyed * (u32)(keyed >> 32);
  return (u32)product ^ (u32)(product >> 32);
}

__device__ __forceinline__ u64 seal(u32 sum, u32 sender, int face, u32 iteration) {
  return (u64)iteration << 32 | (sum + (KEYS_PER_SENDER * sender + face + 1) * 0xc2b2ae35u + iteration * 0x27d4eb2fu);
}
