// The parts of an update; see `UpdatePart` in kernels/mod.rs.

#if SPLITS_UPDATES
struct InteriorTiles {
  __device__ bool operator()(u32 remote_faces) const { return !remote_faces; }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS, UPDATE_BLOCKS) update_interior(PARAMETER Launch launch) {
  update_ranges<SWEEP>(launch, InteriorTiles{});
}

// The grid's x is the chare, its y runs over the pieces along one face, and its z is that face.
// A tile that borders several faces which lead to another PE goes with the first of them.
extern "C" __global__ void __launch_bounds__(32 * WARPS) update_rim(PARAMETER Launch launch) {
  const Tables& t = launch.tables;
  const SlotRange chare = nth_chare(launch, blockIdx.x);
  const Block& b = t.blocks[chare.first];
  const u32 face = blockIdx.z, axis = face / 2;
  if (!(((b.receives | b.sends) & ~b.local) >> face & 1)) return;
  const u32 across = t.pieces_across.value, down = t.pieces_down.value;
  // The step from one piece to the next along the face's axis, the pieces along it, and a piece's cells along it.
  const u32 step = axis == 0 ? 1 : axis == 1 ? across : across * down;
  const u32 count = axis == 0 ? across : axis == 1 ? down : t.pieces.value / step;
  const u32 cells = axis == 0 ? TILE_W : axis == 2 ? WARPS : DIMENSIONS == 2 ? ROWS * WARPS : ROWS;
  const u32 layer = face & 1 ? (b.size[axis] - 1) / cells : 0;
  for (u32 nth = blockIdx.y; nth < t.pieces.value / count; nth += gridDim.y)
    update_piece<FROM_GHOSTS>(t, chare.first, chare.iteration, (nth / step * count + layer) * step + nth % step,
                              [&](u32 remote_faces) { return (remote_faces & (0 - remote_faces)) == 1u << face; });
}
#endif

#if REPEATS_UPDATES
extern "C" __global__ void __launch_bounds__(32 * WARPS, UPDATE_BLOCKS) update_again(PARAMETER Launch launch) {
  update_ranges<CELLS_ONLY>(launch);
}
#endif
