// Each kernel runs as two blocks of 64 threads, on 1,024 bytes of memory. Its arguments decide whether it is legal.
#define KERNEL(name) extern "C" __global__ void name(int* memory, int a, int b)

KERNEL(store) {
  assert(b == 0);
  *(int*)((char*)memory + a) = 0;
}

KERNEL(bulk_prefetch) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"((char*)memory + a), "r"(b));
}

KERNEL(prefetch) { asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global((char*)memory + a))); }

__device__ bool is_first() { return blockIdx.x == 0 && threadIdx.x == 0; }

KERNEL(load_then_store) {
  if (is_first()) ((char*)memory)[b] = __ldg((const int2*)memory + a).x;
}

KERNEL(store_then_load) {
  if (!is_first()) return;
  if (b == 0) memory[8] = 1;
  if (b == 1) __stcs((int4*)(memory + 8), int4{});
  if (b == 2) atomicAdd(memory + 8, 1);
  if (b == 3) memset(memory + 8, 0, sizeof(int));
  memory[100] = __ldg(memory + a);
}

KERNEL(load_in_one_block_and_store_in_another) {
  memory[blockIdx.x ? b + threadIdx.x : 192 + threadIdx.x] = blockIdx.x ? 0 : __ldg(memory + a + threadIdx.x);
}

KERNEL(barriers_in_branches) {
  if (threadIdx.x < a) __syncthreads();
  else __syncthreads_or(b);
}

template <int NTH>
__device__ void meet() {
  __syncthreads();
}
KERNEL(barriers_in_templates) { threadIdx.x < a ? meet<0>() : meet<1>(); }

KERNEL(add) { memory[0] = a + b; }
KERNEL(subtract) { memory[0] = a - b; }
KERNEL(multiply) { *(long long*)memory = a * b; }
KERNEL(negate) { memory[0] = -a; }
KERNEL(divide) { memory[0] = a / b; }
KERNEL(wrap) {
  memory[0] = unsigned(a) + b;
  atomicAdd(memory + 1, a);
  atomicSub(memory + 2, b);
}
