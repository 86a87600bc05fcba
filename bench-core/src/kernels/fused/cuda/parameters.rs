//! What Rust and the fused CUDA source must agree on, beyond `common/cuda/parameters.rs`.

use bytemuck::{Pod, Zeroable};
use halo_pattern::Shape;

use crate::kernels::SlotRange;
use crate::kernels::common::cuda::{Divisor, PeTables, RANGES, size_assertions};
use crate::kernels::common::tables::{LINE_WORDS, MAX_FACES};
use crate::kernels::fused::layout::GPU_TILE;
use crate::kernels::fused::{COUNTER_STRIDE, DataflowBatch, DataflowTask};

pub(super) fn constants() -> String {
    let [width, rows] = GPU_TILE;
    format!("constexpr int TILE_W = {width}, ROWS = {rows}, COUNTER_STRIDE = {COUNTER_STRIDE};\n")
        + &format!("constexpr unsigned LINE_WORDS = {LINE_WORDS}u;")
}

/// Those of the types in `tables.cu`.
pub(super) fn assertions() -> String {
    size_assertions!(DataflowTask, Tables, Launch, DataflowLaunch)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tables {
    pub pe: PeTables,
    pub fields: [u64; 2],
    pub face_offsets: [u32; MAX_FACES],
    pub set_words: u32,
    pub pieces: Divisor,
    pub pieces_across: Divisor,
    pub pieces_down: Divisor,
    pub message_words: [[u32; MAX_FACES]; Shape::COUNT],
    pub load_stride: u32,
    pub padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Launch(pub Tables, pub [SlotRange; RANGES]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct DataflowLaunch(pub Tables, pub DataflowBatch);
