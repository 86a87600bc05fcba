//! The reads from one peer: cut into messages, posted as room allows, and reported in order.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::sync::Arc;
use std::{mem, ptr};

use rdma_sys::*;

use super::discover::Port;
use super::error::VerbsError;
use super::memory::Domain;
use super::queue_pair::QueuePair;
use super::{Outcome, Read};

const MAX_MESSAGE_BYTES: u32 = 1 << 30;
/// Work requests posted by one call, and so with one doorbell.
const CHAIN_LEN: usize = 32;
/// The work-request id of a read's last message. Completions come in order, so no other name is needed.
const ENDS_READ: u64 = 1;

pub(super) struct Queue {
    peer: u32,
    pair: QueuePair,
    /// `None` until connected.
    max_message_bytes: Option<usize>,
    /// Reads whose every message is posted, oldest first.
    posted: VecDeque<u64>,
    /// What is left to post. The first read may be partly posted.
    backlog: VecDeque<Read>,
    messages_in_flight: usize,
    completions: Vec<ibv_wc>,
}

impl Queue {
    pub(super) fn open(domain: &Arc<Domain>, port: &Port, peer: u32) -> Result<Self, VerbsError> {
        let pair = QueuePair::new(domain, port)?;
        Ok(Self {
            peer,
            max_message_bytes: None,
            posted: VecDeque::with_capacity(pair.depth),
            backlog: VecDeque::with_capacity(pair.depth),
            messages_in_flight: 0,
            completions: Vec::with_capacity(pair.depth),
            pair,
        })
    }

    pub(super) fn card(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.pair.card).to_vec()
    }

    pub(super) fn connect(&mut self, port: &Port, card: &[u8]) -> Result<(), VerbsError> {
        let limit = self.pair.connect(port, card).map_err(|cause| {
            VerbsError(format!(
                "cannot connect RDMA device {} to rank {}: {cause}",
                port.device.name, self.peer
            ))
        })?;
        self.max_message_bytes = Some(limit.min(MAX_MESSAGE_BYTES) as usize);
        Ok(())
    }

    pub(super) fn is_connected(&self) -> bool {
        self.max_message_bytes.is_some()
    }

    pub(super) fn has_reads(&self) -> bool {
        !self.posted.is_empty() || !self.backlog.is_empty()
    }

    pub(super) fn push(&mut self, read: Read) {
        self.backlog.push_back(read);
    }

    /// Reports finished reads and posts waiting ones. After an `Err` the queue must be abandoned.
    pub(super) fn advance(&mut self, done: &mut Vec<Outcome>) -> Result<(), String> {
        let Some(max_message_bytes) = self.max_message_bytes else { return Ok(()) };
        self.reap(done)?;
        while !self.backlog.is_empty() && self.messages_in_flight < self.pair.depth {
            self.post_chain(max_message_bytes)?;
        }
        Ok(())
    }

    /// Reports the reads that have finished, and abandons the rest.
    pub(super) fn close(mut self, cause: &str, done: &mut Vec<Outcome>) -> Result<(), VerbsError> {
        let earlier_cause = self.reap(done).err();
        self.abandon(earlier_cause.as_deref().unwrap_or(cause), done)
    }

    /// Fails every unreported read. Destroying the pair first is what makes their memory safe to reuse,
    /// and unlike waiting for flushed completions it takes a bounded time.
    pub(super) fn abandon(self, cause: &str, done: &mut Vec<Outcome>) -> Result<(), VerbsError> {
        self.pair.destroy()?;
        let ids = self.posted.into_iter().chain(self.backlog.into_iter().map(|read| read.id));
        done.extend(ids.map(|id| (id, self.peer, Err(cause.to_owned()))));
        Ok(())
    }

    fn reap(&mut self, done: &mut Vec<Outcome>) -> Result<(), String> {
        if self.messages_in_flight == 0 {
            return Ok(());
        }
        self.pair
            .take_completions(&mut self.completions)
            .map_err(|cause| format!("RDMA READ failed: {cause}"))?;
        for completion in &self.completions {
            if completion.status != ibv_wc_status::IBV_WC_SUCCESS {
                return Err(explain(completion.status));
            }
            self.messages_in_flight -= 1;
            if completion.wr_id == ENDS_READ {
                done.extend(self.posted.pop_front().map(|id| (id, self.peer, Ok(()))));
            }
        }
        Ok(())
    }

    /// Posts at least one message; there must be one waiting, and room for it.
    fn post_chain(&mut self, max_message_bytes: usize) -> Result<(), String> {
        let mut destinations = [ibv_sge { addr: 0, length: 0, lkey: 0 }; CHAIN_LEN];
        // SAFETY: zero is valid for this plain C structure.
        let mut requests: [ibv_send_wr; CHAIN_LEN] = unsafe { mem::zeroed() };
        let room = self.pair.depth - self.messages_in_flight;
        let mut count = 0;
        for (request, destination) in requests.iter_mut().zip(&mut destinations).take(room) {
            let Some(read) = self.backlog.front_mut() else { break };
            let len = read.len.min(max_message_bytes);
            *destination = ibv_sge { addr: read.local_address, length: len as u32, lkey: read.local_key };
            request.opcode = ibv_wr_opcode::IBV_WR_RDMA_READ;
            request.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
            request.sg_list = destination;
            // Some devices take an element of length 0 to mean 2 GiB.
            request.num_sge = (len > 0).into();
            request.wr.rdma = rdma_t { remote_addr: read.remote_address, rkey: read.remote_key };
            count += 1;

            read.len -= len;
            read.local_address = read.local_address.wrapping_add(len as u64);
            read.remote_address = read.remote_address.wrapping_add(len as u64);
            if read.len == 0 {
                request.wr_id = ENDS_READ;
                self.posted.push_back(read.id);
                self.backlog.pop_front();
            }
        }
        let mut first = ptr::null_mut();
        for request in requests[..count].iter_mut().rev() {
            request.next = first;
            first = request;
        }
        self.messages_in_flight += count;
        // SAFETY: the chain points into the two arrays above, and `Nic::read`'s caller lent the destinations.
        unsafe { self.pair.post(first) }.map_err(|cause| format!("cannot post an RDMA READ: {cause}"))
    }
}

fn explain(status: ibv_wc_status::Type) -> String {
    let meaning = match status {
        ibv_wc_status::IBV_WC_RETRY_EXC_ERR => {
            " (the peer has gone, has closed its queue, or cannot be reached)"
        }
        ibv_wc_status::IBV_WC_REM_ACCESS_ERR => {
            " (the peer's NIC may not read the source: a wrong key, or memory that it cannot reach)"
        }
        ibv_wc_status::IBV_WC_LOC_PROT_ERR => {
            " (this NIC may not write the destination: a wrong key, or memory that it cannot reach)"
        }
        ibv_wc_status::IBV_WC_WR_FLUSH_ERR => " (the queue pair is in the error state)",
        _ => "",
    };
    // SAFETY: the library returns a static string for every value, known or not.
    let name = unsafe { CStr::from_ptr(ibv_wc_status_str(status)) };
    format!("RDMA READ failed: {}{meaning}", name.to_string_lossy())
}
