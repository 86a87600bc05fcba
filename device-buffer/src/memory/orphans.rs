//! Exported GPU memory whose endpoint has ended while another process may still have it mapped.
//!
//! CUDA forbids freeing it until then. Each allocation first frees whatever has become free to go.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Block;
use crate::device::host::SharedFile;

static ORPHANS: Mutex<BTreeMap<Option<SharedFile>, Vec<Arc<Block>>>> = Mutex::new(BTreeMap::new());

/// Keeps `block` until its importer has closed `file`; with no file to watch, until this process ends.
pub(crate) fn keep_until_closed(file: Option<SharedFile>, block: &Arc<Block>) {
    // A mapping of host memory keeps its own pages.
    if block.gpu().is_some() {
        ORPHANS.lock().entry(file).or_default().push(block.clone());
    }
}

pub(crate) fn free_unmapped() {
    ORPHANS.lock().retain(|file, _| file.as_ref().and_then(SharedFile::is_open) != Some(false));
}
