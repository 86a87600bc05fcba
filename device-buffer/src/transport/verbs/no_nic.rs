//! What stands for `verbs` in a build without it: a NIC that cannot be opened, so none ever exists.

use std::os::fd::RawFd;

use crate::Config;

type Result<T> = std::result::Result<T, VerbsError>;

#[derive(Debug, thiserror::Error)]
#[error("this build has no verbs; rebuild with `--features mpi,verbs`")]
pub(crate) struct VerbsError;

pub(crate) enum Nic {}
pub(crate) struct Registrar;
pub(crate) enum Registration {}

#[expect(dead_code, reason = "only a real NIC reads the fields")]
pub(crate) struct Read {
    pub id: u64,
    pub local_address: u64,
    pub local_key: u32,
    pub remote_address: u64,
    pub remote_key: u32,
    pub len: usize,
}

impl Nic {
    pub fn is_any_listed() -> bool {
        false
    }
    pub fn open(_: &Config, _: &[Option<&str>], _: usize) -> Result<Self> {
        Err(VerbsError)
    }
    pub fn name(&self) -> String {
        match *self {}
    }
    pub fn placement_warning(&self) -> Option<String> {
        match *self {}
    }
    pub fn partition_keys(&self) -> Vec<u16> {
        match *self {}
    }
    pub fn use_partition(&mut self, _: u16) {
        match *self {}
    }
    pub fn registrar(&self) -> Registrar {
        match *self {}
    }
    pub fn open_queue(&mut self, _: u32) -> Result<Vec<u8>> {
        match *self {}
    }
    pub fn connect_queue(&mut self, _: u32, _: &[u8]) -> Result<()> {
        match *self {}
    }
    pub fn close_queue(&mut self, _: u32) {
        match *self {}
    }
    pub unsafe fn read(&mut self, _: u32, _: Read) {
        match *self {}
    }
    #[allow(clippy::ptr_arg, reason = "a real NIC appends to it")]
    pub fn poll(&mut self, _: &mut Vec<(u64, u32, std::result::Result<(), String>)>) -> Result<()> {
        match *self {}
    }
    pub fn has_reads(&self) -> bool {
        match *self {}
    }
}

impl Registrar {
    pub unsafe fn register(&self, _: u64, _: usize, _: Option<(RawFd, u64)>) -> Result<Registration> {
        Err(VerbsError)
    }
}

impl Registration {
    pub fn local_key(&self) -> u32 {
        match *self {}
    }
    pub fn remote_key(&self) -> u32 {
        match *self {}
    }
}
