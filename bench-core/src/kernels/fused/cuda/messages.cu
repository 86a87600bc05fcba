// Copying messages within a PE: the gets, and the staged path's copy to host memory.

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
