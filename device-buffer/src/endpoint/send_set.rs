//! Everything that one pack writes, sent as one.

use std::ops::Range;

use crate::{Address, Buffer};

/// One buffer whose parts go to different receivers, such as the faces of a block.
///
/// [`Port::send_set`](crate::Port::send_set) takes the whole set, and gives it back when every part
/// has been read. Until then it cannot be repacked or freed:
///
/// ```compile_fail,E0382
/// # use device_buffer::*;
/// # fn repack(port: &mut Port, mut set: SendSet, routes: &[Route], stream: &Stream) -> Result<()> {
/// port.send_set(set, routes, stream, 0);
/// set.buffer_mut().write(0, b"too early")?;
/// # Ok(()) }
/// ```
///
/// ```compile_fail,E0382
/// # use device_buffer::*;
/// # fn free(port: &mut Port, set: SendSet, routes: &[Route], stream: &Stream) {
/// port.send_set(set, routes, stream, 0);
/// drop(set);
/// # }
/// ```
#[derive(Debug)]
pub struct SendSet(Buffer);

impl SendSet {
    /// A set over this memory.
    pub fn new(buffer: Buffer) -> Self {
        Self(buffer)
    }

    /// The memory.
    pub fn buffer(&self) -> &Buffer {
        &self.0
    }

    /// The memory, for packing.
    pub fn buffer_mut(&mut self) -> &mut Buffer {
        &mut self.0
    }

    /// Gives the memory up.
    pub fn into_buffer(self) -> Buffer {
        self.0
    }
}

/// Where one part of a [`SendSet`] goes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Route {
    /// The part's bytes within the set.
    pub bytes: Range<usize>,
    /// Its receiver.
    pub to: Address,
    /// What the receiver finds in [`Offer::tag`](crate::Offer::tag).
    pub tag: u64,
}

impl Route {
    /// A route for these bytes of the set.
    pub fn new(bytes: Range<usize>, to: Address, tag: u64) -> Self {
        Self { bytes, to, tag }
    }
}
