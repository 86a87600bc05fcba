//! What Rust and the CUDA source must agree on. The constants are written into the source from here,
//! and so is an assertion of each structure's size.

use bytemuck::{Pod, Zeroable};
use halo_pattern::Shape;

use crate::kernels::halos::MessageAddresses;
use crate::kernels::hash::{KEY_STEP, KEYS_PER_SENDER};
use crate::kernels::layout::{
    Block, COUNT_SHARDS, COUNTER_STRIDE, CheckResults, Counts, DataflowBatch, DataflowTask, FINDINGS_KEPT,
    FindingSlot, GPU_TILE, InitialField, LOAD_TALLIES, MAX_FACES, NO_SLOT, ROW_ALIGNMENT, ReferenceBox,
    SlotRange,
};

/// The slot ranges in one launch.
pub(super) const RANGES: usize = 32;
/// The warps in a thread block of `update`. Together they do one *piece* of a chare.
pub(super) const WARPS: u32 = 4;
/// The threads in a block of the kernels that are not timed.
pub(super) const THREADS: u32 = 256;
/// What a warp of `get` copies at once.
pub(super) const GET_WORDS: u32 = 256;

pub(super) fn constants() -> String {
    let signed = [
        ("RANGES", RANGES),
        ("WARPS", WARPS as usize),
        ("THREADS", THREADS as usize),
        ("GET_WORDS", GET_WORDS as usize),
        ("TILE_W", GPU_TILE[0] as usize),
        ("ROWS", GPU_TILE[1] as usize),
        ("MAX_FACES", MAX_FACES),
        ("SHAPES", Shape::COUNT),
        ("FINDINGS_KEPT", FINDINGS_KEPT),
        ("COUNTER_STRIDE", COUNTER_STRIDE),
        ("COUNT_SHARDS", COUNT_SHARDS),
        ("LOAD_TALLIES", LOAD_TALLIES),
    ];
    let unsigned =
        [("ROW_ALIGNMENT", ROW_ALIGNMENT), ("KEYS_PER_SENDER", KEYS_PER_SENDER), ("NO_SLOT", NO_SLOT)];
    let signed = signed.map(|(name, value)| format!("constexpr int {name} = {value};\n"));
    let unsigned = unsigned.map(|(name, value)| format!("constexpr unsigned {name} = {value}u;\n"));
    signed.concat() + &unsigned.concat() + &format!("constexpr unsigned long long KEY_STEP = {KEY_STEP}ull;")
}

pub(super) fn size_assertions() -> String {
    macro_rules! assertions {
        ($($name:ident),*) => {
            [$(format!("static_assert(sizeof({0}) == {1}, \"{0} differs from Rust's\");\n", stringify!($name), size_of::<$name>())),*]
        };
    }
    let in_memory = assertions!(Block, MessageAddresses, CheckResults, Counts, FindingSlot, DataflowTask);
    let in_parameters = assertions!(
        SlotRange,
        InitialField,
        ReferenceBox,
        Divisor,
        Tables,
        Launch,
        DataflowLaunch,
        ReferenceLaunch
    );
    in_memory.concat() + &in_parameters.concat()
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tables {
    pub blocks: u64,
    pub addresses: u64,
    pub loads: u64,
    pub results: u64,
    pub last_bad: u64,
    pub findings: u64,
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

/// Granlund and Montgomery's division by an invariant integer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Divisor {
    pub value: u32,
    pub multiplier: u32,
    pub shift: u32,
}

impl Divisor {
    pub fn new(value: u32) -> Self {
        let (wide, shift) = (u64::from(value), u64::from(value).next_power_of_two().ilog2());
        Self { value, multiplier: ((((1 << shift) - wide) << 32) / wide + 1) as u32, shift }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Launch(pub Tables, pub InitialField, pub ReferenceBox, pub [SlotRange; RANGES]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct DataflowLaunch(pub Tables, pub DataflowBatch);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ReferenceLaunch(pub InitialField, pub ReferenceBox, pub u64);
