// Copying messages within a PE: the gets, and the staged path's copy to host memory.

// One warp copies every `parts`th stretch of a message. The sets are padded to whole pairs of words.
// It adds the words that it copies to `total`, if there is one.
__device__ __forceinline__ void copy_message(u32 words, const double* from, double* to, u32 part, u32 parts, u64* total) {
  constexpr int AT_ONCE = GET_WORDS / 2 / 32;
  const u32 pairs = (words + 1) / 2;
  u32 copied = 0;
#pragma unroll 1
  for (u32 first = part * 32 * AT_ONCE + threadIdx.x; first < pairs; first += parts * 32 * AT_ONCE) {
    ulonglong2 held[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++)
      if (first + 32 * i < pairs) held[i] = ((const ulonglong2*)from)[first + 32 * i];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++)
      if (first + 32 * i < pairs) ((ulonglong2*)to)[first + 32 * i] = held[i];
    copied += min(words - 2 * first, (u32)GET_WORDS);
  }
  if (total && threadIdx.x == 0 && copied) atomicAdd(total, (u64)copied);
}

__device__ __forceinline__ void get_face(const Tables& t, u32 slot, u32 iteration, int face, u32 part, u32 parts) {
  const Block& b = t.blocks[slot];
  if (!((b.receives & b.local) >> face & 1)) return;
  const double* from = readable_address(t, b.neighbours[face], face ^ 1, iteration & 1);
  copy_message(t.message_words[b.shape][face], from, ghost_address(t, slot, face, iteration & 1), part, parts, &counts(t).local_words);
}

// The second bound keeps `get` to the registers with which a multiprocessor runs all its 2,048 threads.
// Before Hopper that would spill.
#if __CUDA_ARCH__ >= 900
#define GET_BOUNDS __launch_bounds__(32 * FACES, 2048 / (32 * FACES))
#else
#define GET_BOUNDS __launch_bounds__(32 * FACES)
#endif

extern "C" __global__ void GET_BOUNDS get(PARAMETER Launch launch) {
  const SlotRange chare = nth_chare(launch, blockIdx.x);
  if (chare.directions >> threadIdx.y & 1) get_face(launch.tables, chare.first, chare.iteration, threadIdx.y, blockIdx.y, gridDim.y);
}

extern "C" __global__ void __launch_bounds__(32 * FACES) stage(PARAMETER Launch launch) {
  const SlotRange chare = nth_chare(launch, blockIdx.x);
  const Tables& t = launch.tables;
  const Block& b = t.blocks[chare.first];
  const u32 face = threadIdx.y, parity = (chare.iteration + 1) & 1;
  if ((b.sends & b.local) >> face & 1)
    copy_message(t.message_words[b.shape][face], send_address(t, chare.first, face, parity), readable_address(t, chare.first, face, parity),
                 blockIdx.y, gridDim.y, nullptr);
}
