// Many iterations in one launch. Thread blocks take tickets in turn, each for one job: a piece of a chare
// in one phase. They wait only for jobs with earlier tickets, which running blocks hold.
// So it cannot deadlock, whatever order blocks start in.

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

#if __CUDA_ARCH__ < 700
#define __nanosleep(nanoseconds)
#endif

struct Job {
  u32 slot, phase, piece;
};

__device__ __forceinline__ void run_job(const DataflowLaunch& launch, Job job) {
  const u32 iteration = launch.first_iteration + job.phase / PHASES;
  if (PHASES == 2 && job.phase % 2 == 0)
    for (int face = threadIdx.y; face < FACES; face += WARPS)
      get_face(launch.tables, job.slot, iteration, face, job.piece, launch.tables.pieces.value);
  else
    update_piece<PHASES == 2 ? FROM_GHOSTS : IN_PLACE>(launch.tables, job.slot, iteration, job.piece);
}

// One warp takes a ticket. Past the last, the slot is NO_SLOT.
__device__ __forceinline__ Job take_job(const DataflowLaunch& launch) {
  const u32 ticket = __shfl_sync(ALL_LANES, threadIdx.x ? 0 : atomicAdd(launch.counters, 1u) - launch.first_ticket, 0);
  const u32 nth = launch.tables.pieces.quotient(ticket);
  if (nth >= launch.task_count) return {NO_SLOT, 0, 0};
  const DataflowTask task = launch.tasks[nth];
  return {task.slot, task.phase, ticket - nth * launch.tables.pieces.value};
}

// The chare and its neighbours must have finished the phase before. That is both the arrival of their
// messages and the source completion of the send set that the job packs. One warp asks.
__device__ __forceinline__ bool is_ready(const DataflowLaunch& launch, Job job) {
  const u32 needed = (launch.first_iteration * PHASES + job.phase) * launch.tables.pieces.value;
  u32 other = NO_SLOT;
  if (job.slot != NO_SLOT && threadIdx.x <= FACES)
    other = threadIdx.x == FACES ? job.slot : launch.tables.blocks[job.slot].neighbours[threadIdx.x];
  return __all_sync(ALL_LANES, other == NO_SLOT || (int)(load_acquire(launch.counters + COUNTER_STRIDE * (other + 1)) - needed) >= 0);
}

// The last warp is the manager. While the others run one job it takes the next and looks at its
// counters, so that they wait for none of that. It reports a job before it waits for the next.
extern "C" __global__ void __launch_bounds__(32 * (WARPS + 1), DATAFLOW_BLOCKS) dataflow(PARAMETER DataflowLaunch launch) {
  __shared__ Job jobs[2];
  const bool manages = __shfl_sync(ALL_LANES, threadIdx.y, 0) == WARPS, leads = manages && threadIdx.x == 0;
  if (leads) jobs[1].slot = NO_SLOT;
  for (int turn = 0;; turn ^= 1) {
    bool late = false;
    if (manages) {
      const Job job = take_job(launch);
      if (leads) jobs[turn] = job;
      late = !is_ready(launch, job);
    }
    late = __syncthreads_or(late);
    if (leads && jobs[turn ^ 1].slot != NO_SLOT) add_release(launch.counters + COUNTER_STRIDE * (jobs[turn ^ 1].slot + 1));
    const Job job = jobs[turn];
    if (late) {
      if (manages)
        while (!is_ready(launch, job)) __nanosleep(20);
      __syncthreads();
    }
    if (job.slot == NO_SLOT) return;
    if (!manages) run_job(launch, job);
  }
}
