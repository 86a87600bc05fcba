//! How padded fields and their messages lie in memory. Sizes and offsets count values, not bytes,
//! unless their names say otherwise.
//!
//! Each of `Block.field` is one *padded array* for each field, one after another: the block's cells
//! inside their ghosts. Ghosts outside the grid are 1 from the start, and nothing writes them again.
//!
//! A message has each exchanged field's box of cells in turn, dense and with x fastest, each from a
//! whole 8-byte word. If it is checked, the seals follow, field by field: one for each *piece*, which is
//! [`GeneralLayout::piece_values`] consecutive values of one field. So whoever packs or unpacks a piece
//! seals or checks it alone. A seal is `hash::seal` of the piece's checksum, whose keys go by the place
//! in the whole message, so that cells of another field or piece do not pass.

use bytemuck::{Pod, Zeroable};
use halo_pattern::{CellBox, Direction, Directions, Pattern, Shape, volume};

use crate::Result;
use crate::failure::require;
use crate::kernels::halos::MessageSizes;

/// A row's first own cell is aligned to this many bytes: on the host, and on a GPU.
const ROW_ALIGNMENT_BYTES: [u32; 2] = [64, 32];
/// The values in a piece on the host. It is even, so that pieces are whole words. On a GPU a piece is a whole field.
pub(crate) const HOST_PIECE_VALUES: u32 = 1024;
/// Kernels may read this many bytes past a padded array's last ghost.
const SLACK_BYTES: u64 = 256;
/// Kernels index one padded array, and one message, with 32 bits.
const MAX_VALUES: u64 = 1 << 31;

/// The padded array of one field of a block.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct PaddedArray {
    /// From one row to the next, and from one plane to the next.
    pub pitch: u32,
    pub plane: u32,
    /// The index of the block's first own cell.
    pub first: u32,
    /// From one field's array to the next.
    pub stride: u32,
}

impl PaddedArray {
    /// The index of a cell, which is placed from the block's first.
    #[inline]
    pub fn index(&self, [x, y, z]: [i64; 3]) -> usize {
        (i64::from(self.first) + z * i64::from(self.plane) + y * i64::from(self.pitch) + x) as usize
    }
}

/// One message, and the box of a padded array that it is packed from or unpacked into.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct MessageBox {
    /// The index of the box's first cell in the padded array.
    pub first: u32,
    pub size: [u32; 3],
    /// The box's cells.
    pub values: u32,
    /// The 8-byte words from one field's cells to the next field's. Half a word left over is zero.
    pub field_words: u32,
    /// For each field.
    pub pieces: u32,
    /// The whole message, with its seals.
    pub words: u32,
}

impl MessageBox {
    /// The word that holds the seal of a piece of the message's `nth` field, of `fields`.
    #[inline]
    pub fn seal_word(&self, fields: u32, nth: u32, piece: u32) -> usize {
        (fields * self.field_words + nth * self.pieces + piece) as usize
    }
}

/// What all blocks of one [`Shape`] have in common.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ShapeLayout {
    pub array: PaddedArray,
    /// By the direction in which the message goes.
    pub sent: [MessageBox; Direction::COUNT],
    /// By the direction from which it comes.
    pub received: [MessageBox; Direction::COUNT],
}

#[derive(Clone, Debug)]
pub(crate) struct GeneralLayout {
    /// The ghost layers on the low and the high side of each axis.
    pub depth: [[u32; 2]; 3],
    /// The directions from which blocks receive. They send in the opposite ones.
    pub reads: Directions,
    pub fields: u32,
    /// The fields that messages carry, in their order there.
    pub exchanged: Vec<u32>,
    /// 4 or 8.
    pub value_bytes: u32,
    /// `pitch`, `plane`, `first` and `stride` are multiples of this many values.
    pub row_alignment: u32,
    pub piece_values: u32,
    pub sealed: bool,
    on_gpu: bool,
    /// By `Block.shape`. A device may copy this table as it is.
    pub shapes: [ShapeLayout; Shape::COUNT],
}

impl GeneralLayout {
    pub fn new(
        pattern: &Pattern,
        fields: u32,
        exchanged: Vec<u32>,
        on_gpu: bool,
        sealed: bool,
    ) -> Result<Self> {
        let (halo, device) = (pattern.halo(), usize::from(on_gpu));
        let mut layout = Self {
            depth: halo.depth,
            reads: halo.reads(),
            fields,
            exchanged,
            value_bytes: halo.value_bytes,
            row_alignment: ROW_ALIGNMENT_BYTES[device] / halo.value_bytes,
            piece_values: if on_gpu { MAX_VALUES as u32 } else { HOST_PIECE_VALUES },
            sealed,
            on_gpu,
            shapes: Zeroable::zeroed(),
        };
        for shape in pattern.shapes() {
            let array = layout.padded_array(shape.size())?;
            layout.shapes[shape.index()].array = array;
            for from in layout.reads.iter() {
                let (to, index) = (from.opposite(), shape.index());
                layout.shapes[index].received[from.index()] =
                    layout.message_box(&array, shape.target(from))?;
                layout.shapes[index].sent[to.index()] = layout.message_box(&array, shape.source(to))?;
            }
        }
        Ok(layout)
    }

    /// A row's high ghosts and the next row's low ghosts share the gap between their own cells.
    fn padded_array(&self, size: [u32; 3]) -> Result<PaddedArray> {
        let [width, height, depth] =
            [0, 1, 2].map(|axis| u64::from(size[axis] + self.depth[axis][0] + self.depth[axis][1]));
        let ([left, top, front], alignment) =
            (self.depth.map(|[low, _]| u64::from(low)), u64::from(self.row_alignment));
        // A GPU's aligned loads may begin before the first ghost.
        let lead = left.next_multiple_of(alignment) + u64::from(self.on_gpu) * alignment;
        let pitch = width.next_multiple_of(alignment);
        let (plane, slack) = (pitch * height, SLACK_BYTES / u64::from(self.value_bytes));
        let stride = lead + plane * depth + slack;
        require!(
            stride <= MAX_VALUES,
            "a block would have {stride} cells with its ghosts, and the most is {MAX_VALUES}; use smaller blocks"
        );
        let [pitch, plane, first, stride] =
            [pitch, plane, front * plane + top * pitch + lead, stride].map(|n| n as u32);
        Ok(PaddedArray { pitch, plane, first, stride })
    }

    fn message_box(&self, array: &PaddedArray, cells: CellBox) -> Result<MessageBox> {
        let (values, fields) = (volume(cells.size), self.exchanged.len() as u64);
        require!(
            values * fields <= MAX_VALUES / 2,
            "a message would have {} values, and the most is {}; use smaller blocks or fewer fields",
            values * fields,
            MAX_VALUES / 2
        );
        let field_words = (values * u64::from(self.value_bytes)).div_ceil(8);
        let pieces = values.div_ceil(self.piece_values.into());
        Ok(MessageBox {
            first: array.index(cells.origin) as u32,
            size: cells.size,
            values: values as u32,
            field_words: field_words as u32,
            pieces: pieces as u32,
            words: (fields * (field_words + if self.sealed { pieces } else { 0 })) as u32,
        })
    }

    /// The seals of the message that a block receives from a direction.
    pub fn seals(&self, shape: usize, from: Direction) -> u32 {
        u32::from(self.sealed)
            * self.exchanged.len() as u32
            * self.shapes[shape].received[from.index()].pieces
    }

    /// What `Halos` is to allocate. Messages within a PE need no ghost buffer, unless something else reads it.
    pub fn message_sizes(&self, buffers_every_ghost: bool) -> MessageSizes {
        let words = self.shapes.map(|shape| shape.received.map(|message| message.words));
        MessageSizes { directions: self.reads | self.reads.opposites(), words, buffers_every_ghost }
    }

    /// The bytes of the padded arrays of all a block's fields.
    pub fn arrays_bytes(&self, shape: usize) -> u64 {
        u64::from(self.shapes[shape].array.stride) * u64::from(self.fields * self.value_bytes)
    }
}
