// Many iterations in one launch. A thread block takes the next ticket, and waits only for tasks with
// earlier tickets, which have started. So it cannot deadlock, whatever order blocks start in.
struct FlowTask {
  u32 slot, phase;
};
struct FlowLaunch {
  Tables tables;
  const FlowTask* tasks;
  u32* counters;
  u32 task_count, first_ticket, first_iteration, phases;
};

__device__ __forceinline__ u32 load_acquire(const u32* counter) {
#if __CUDA_ARCH__ >= 700 && !defined(__CUDA_SIM__)
  u32 value;
  asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
#else
  const u32 value = *(const volatile u32*)counter;
  __threadfence();
#endif
  return value;
}

__device__ __forceinline__ void add_release(u32* counter) {
#if __CUDA_ARCH__ >= 700 && !defined(__CUDA_SIM__)
  asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(counter) : "memory");
#else
  __threadfence();
  atomicAdd(counter, 1u);
#endif
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, BLOCKS_PER_SM) dataflow(PARAMETER FlowLaunch launch) {
  const Tables& t = launch.tables;
  __shared__ u32 ticket;
  const bool leader = threadIdx.x == 0 && threadIdx.y == 0;
  if (leader) ticket = atomicAdd(launch.counters, 1u) - launch.first_ticket;
  __syncthreads();
  const FlowTask task = launch.tasks[ticket / t.pieces];
  const u32 piece = ticket % t.pieces, iteration = launch.first_iteration + task.phase / PHASES;

  // The chare and its neighbours must have finished the phase before. That is both the arrival of
  // their messages and the source completion of the send set that this task packs.
  if (threadIdx.y == 0 && threadIdx.x <= FACES) {
    const u32 other = threadIdx.x == FACES ? task.slot : t.blocks[task.slot].neighbours[threadIdx.x];
    const u32 needed = (launch.first_iteration * PHASES + task.phase) * t.pieces;
    if (other != ~0u)
      while ((int)(load_acquire(launch.counters + COUNTER_STRIDE * (other + 1)) - needed) < 0) continue;
  }
  __syncthreads();

  if (PHASES == 2 && task.phase % 2 == 0)
    for (int face = threadIdx.y; face < FACES; face += WARPS) get_face(t, task.slot, iteration, face, piece, t.pieces);
  else
    update_tile<PHASES == 2 ? FROM_GHOSTS : IN_PLACE>(t, task.slot, iteration, piece);
  __syncthreads();
  if (leader) add_release(launch.counters + COUNTER_STRIDE * (task.slot + 1));
}
