// Makes the work between these two kernels take longer, by holding its stream up.
using u64 = unsigned long long;

constexpr int STREAMS = 4096;
__device__ u64 began[STREAMS];

struct Stall {
  unsigned stream, factor;
};

__device__ u64 nanoseconds() {
#ifdef __CUDA_SIM__
  return clock64();
#else
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
#endif
}

extern "C" __global__ void begin_work(Stall stall) { began[stall.stream % STREAMS] = nanoseconds(); }

extern "C" __global__ void end_work(Stall stall) {
  const u64 start = began[stall.stream % STREAMS], ended = nanoseconds();
  const u64 until = ended > start ? ended + (ended - start) * stall.factor : 0;
  while (nanoseconds() < until) {
  }
}
