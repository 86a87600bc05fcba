// Many copies in one launch: a driver call for each would cost more than the copy.
using u64 = unsigned long long;

struct Transfer {
  u64 from, to, len;
};
struct Transfers {
  Transfer of[160];
};

template <class Word>
__device__ void copy(Transfer transfer) {
  const Word* from = (const Word*)transfer.from;
  Word* to = (Word*)transfer.to;
  const u64 words = transfer.len / sizeof(Word), first = blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll 2
  for (u64 i = first; i < words; i += gridDim.x * blockDim.x) to[i] = from[i];
  const u64 tail = words * sizeof(Word) + first;
  if (tail < transfer.len) ((char*)to)[tail] = ((const char*)from)[tail];
}

extern "C" __global__ void __launch_bounds__(256) gather(Transfers transfers) {
  const Transfer transfer = transfers.of[blockIdx.y];
  const u64 alignment = transfer.from | transfer.to;
  if (alignment % 16 == 0) copy<ulonglong2>(transfer);
  else if (alignment % 8 == 0) copy<u64>(transfer);
  else copy<char>(transfer);
}

// The driver's own fills repeat at most four bytes.
struct Fill {
  u64 *to, words, word;
};

extern "C" __global__ void __launch_bounds__(256) fill(Fill range) {
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < range.words; i += gridDim.x * blockDim.x)
    range.to[i] = range.word;
}
