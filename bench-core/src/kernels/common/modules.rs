//! A device's compiled CUDA sources. NVRTC takes about a second for each, and many shapes have one in common.

use std::cell::RefCell;
use std::collections::HashMap;

use device_buffer::{CudaModule, Device};

use crate::Result;

pub(crate) struct Modules {
    pub device: Device,
    by_source: RefCell<HashMap<String, CudaModule>>,
}

impl Modules {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), by_source: RefCell::default() }
    }

    /// Compiles the source, unless it has already.
    pub fn compile(&self, name: &str, source: String) -> Result<CudaModule> {
        if let Some(module) = self.by_source.borrow().get(&source) {
            return Ok(module.clone());
        }
        let module = self.device.compile(name, &source)?;
        self.by_source.borrow_mut().insert(source, module.clone());
        Ok(module)
    }
}
