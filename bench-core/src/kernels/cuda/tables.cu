// The types of layout.rs and the functions of hash.rs, for the GPU.
// The program defines DIMENSIONS, SEALED, STENCIL, PHASES and the blocks for each multiprocessor ahead of this file.
using u32 = unsigned;
using u64 = unsigned long long;

enum Face { LEFT, RIGHT, TOP, BOTTOM, FRONT, BACK };  // face ^ 1 is the opposite one
constexpr int FACES = 2 * DIMENSIONS, RUNS = 32, FINDINGS_KEPT = 3, COUNTER_STRIDE = 8, COUNT_SHARDS = 256;
constexpr u32 ALL_LANES = ~0u;

struct __align__(16) Block {
  double *field[2], *send[2], *ghost;
  u32 receives, sends, size[3], id;
  double* source[2];
  u32 origin[3], local, neighbours[6], producers[6];
};
struct Run {
  u32 first, count, iteration, faces;
};
struct FindingSlot {
  u32 reader, face, expected, found, intact, producer, written;
};
struct Counts {
  u64 seals_checked[2], local_words, cells_compared;  // a message's first seal, then its others
};
struct Tally {
  Counts counts[COUNT_SHARDS];
  u64 bad_messages[2], bad_cells, moving_cells, digest;
};
struct Start {
  u64 seed;
  u32 grid[3], noise;
};
struct Region {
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
  Tally* tally;
  u32* last_bad;
  FindingSlot* findings;
  const double* fields[2];  // the start and the end of all of them
  u32 face_offsets[6], set_words;
  Divisor pieces, pieces_across, pieces_down;  // thread blocks for each chare, and along its x and y
};

// The descriptors travel as parameters, so a launch needs no copy before it.
struct Launch {
  Tables tables;
  Start start;
  Region region;
  Run runs[RUNS];
};

#if __CUDA_ARCH__ >= 700
#define PARAMETER const __grid_constant__
#else
#define PARAMETER const
#endif

// The launch's nth chare, as a run of one.
__device__ __forceinline__ Run nth_chare(const Launch& launch, u32 n) {
  int r = 0;
  for (; n >= launch.runs[r].count; r++) n -= launch.runs[r].count;
  return {launch.runs[r].first + n, 1, launch.runs[r].iteration, launch.runs[r].faces};
}

__device__ __forceinline__ Counts& counts(const Tables& t) { return t.tally->counts[blockIdx.x % COUNT_SHARDS]; }

__device__ __forceinline__ u32 pitch_of(u32 width) { return (width + 7) & ~7u; }

__device__ __forceinline__ double stencil(double centre, double left, double right, double up, double down,
                                          double front, double back) {
  return STENCIL;
}

__device__ u64 mix(u64 z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
  return z ^ (z >> 31);
}

__device__ u64 cell_index(const Start& start, u32 x, u32 y, u32 z) {
  return ((u64)z * start.grid[1] + y) * start.grid[0] + x;
}

__device__ double start_value(const Start& start, u32 x, u32 y, u32 z) {
  return start.noise ? (mix(mix(start.seed) + cell_index(start, x, y, z) + 1) >> 11) * 0x1p-53 : 0.0;
}

constexpr u64 KEY_STEP = 0x9e3779b97f4a7c15ull;
__device__ __forceinline__ u64 seal_key(u32 index) { return (index + 1) * KEY_STEP; }

__device__ __forceinline__ u32 seal_term(u64 key, double cell) {
  const u64 keyed = __double_as_longlong(cell) + key;
  const u64 product = (u64)(u32)keyed * (u32)(keyed >> 32);
  return (u32)product ^ (u32)(product >> 32);
}

__device__ __forceinline__ u64 seal(u32 sum, u32 producer, int face, u32 iteration) {
  return (u64)iteration << 32 | (sum + (8 * producer + face + 1) * 0xc2b2ae35u + iteration * 0x27d4eb2fu);
}
