//! A reliable-connected queue pair: its creation, its connection and its end.

use std::hash::{BuildHasher, RandomState};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{io, mem};

use bytemuck::{Pod, Zeroable};
use rdma_sys::*;

use super::discover::Port;
use super::error::{VerbsError, check};
use super::memory::Domain;

/// Work requests that may be posted at once, if the device allows as many.
const DEPTH: i32 = 256;
/// A lost packet is sent again after 4.096 µs × 2^16, a quarter of a second.
const TIMEOUT_EXPONENT: u8 = 16;
/// With 7, Soft-RoCE retries for ever, and a read from a dead peer never ends.
const RETRIES: u8 = 6;
/// `IBV_QPF_GRH_REQUIRED`, which rdma-sys leaves out.
const PORT_NEEDS_GLOBAL_ROUTE: u8 = 1;

/// What a peer needs to connect to a queue pair.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    gid: [u8; 16],
    queue_number: u32,
    first_packet: u32,
    max_message_bytes: u32,
    lid: u16,
    mtu: u8,
    is_roce: u8,
    needs_global_route: u8,
    /// Reads that this end can have on the wire.
    reads_issued: u8,
    /// Reads that this end can answer at once.
    reads_served: u8,
    padding: u8,
}

/// Each queue pair has a completion queue of its own, as deep as its send queue, so none can overrun.
pub(super) struct QueuePair {
    /// Null once destroyed.
    pair: *mut ibv_qp,
    completions: NonNull<ibv_cq>,
    domain: Arc<Domain>,
    pub(super) depth: usize,
    pub(super) card: Card,
}

// SAFETY: libibverbs is thread-safe, and ties no object to a thread.
unsafe impl Send for QueuePair {}

impl QueuePair {
    pub(super) fn new(domain: &Arc<Domain>, port: &Port) -> Result<Self, VerbsError> {
        let device = &domain.device;
        let failed = |cause| {
            let action = format!("create a queue pair on RDMA device {}", device.name);
            VerbsError::pinning(&action, &cause, "run fewer ranks on each host, or use another transport")
        };
        let depth = DEPTH.min(device.limits.max_qp_wr).min(device.limits.max_cqe).max(1);
        // SAFETY: the device is open, and a completion channel is optional.
        let completions =
            unsafe { ibv_create_cq(device.as_ptr(), depth, ptr::null_mut(), ptr::null_mut(), 0) };
        let completions = NonNull::new(completions).ok_or_else(|| failed(io::Error::last_os_error()))?;
        let read_depth = |limit: i32| limit.clamp(1, u8::MAX.into()) as u8;
        let mut this = Self {
            pair: ptr::null_mut(),
            completions,
            domain: Arc::clone(domain),
            depth: depth as usize,
            card: Card {
                gid: port.gid,
                queue_number: 0,
                // Random, so that late packets of an earlier connection are not taken for this one's.
                first_packet: RandomState::new().hash_one(0) as u32 & 0xff_ffff,
                max_message_bytes: port.attributes.max_msg_sz,
                lid: port.attributes.lid,
                mtu: port.attributes.active_mtu as u8,
                is_roce: port.is_roce().into(),
                needs_global_route: port.attributes.flags & PORT_NEEDS_GLOBAL_ROUTE,
                reads_issued: read_depth(device.limits.max_qp_init_rd_atom),
                reads_served: read_depth(device.limits.max_qp_rd_atom),
                padding: 0,
            },
        };

        let mut wanted = ibv_qp_init_attr {
            qp_context: ptr::null_mut(),
            send_cq: completions.as_ptr(),
            recv_cq: completions.as_ptr(),
            srq: ptr::null_mut(),
            cap: ibv_qp_cap {
                max_send_wr: depth as u32,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            },
            qp_type: ibv_qp_type::IBV_QPT_RC,
            // Each request asks for its own completion instead. With this set, mlx5 adapters return a read of
            // up to 64 bytes inside the completion, and the library's memcpy into GPU memory crashes.
            sq_sig_all: 0,
        };
        // SAFETY: the domain and the completion queue outlive the pair.
        this.pair = unsafe { ibv_create_qp(domain.as_ptr(), &mut wanted) };
        if this.pair.is_null() {
            return Err(failed(io::Error::last_os_error()));
        }
        // SAFETY: the pair was just created.
        this.card.queue_number = unsafe { (*this.pair).qp_num };

        let fields = ibv_qp_attr_mask::IBV_QP_PKEY_INDEX
            | ibv_qp_attr_mask::IBV_QP_PORT
            | ibv_qp_attr_mask::IBV_QP_ACCESS_FLAGS;
        this.enter(ibv_qp_state::IBV_QPS_INIT, fields, |attributes| {
            attributes.port_num = port.number;
            attributes.pkey_index = port.partition_index;
            attributes.qp_access_flags = ibv_access_flags::IBV_ACCESS_REMOTE_READ.0;
        })
        .map_err(failed)?;
        Ok(this)
    }

    /// Connects to the owner of `card`, and returns the largest message that both ends take, in bytes.
    pub(super) fn connect(&mut self, port: &Port, card: &[u8]) -> Result<u32, String> {
        let ours = self.card;
        let theirs: Card = bytemuck::try_pod_read_unaligned(card)
            .ok()
            .filter(|card: &Card| card.max_message_bytes > 0)
            .ok_or("its address is malformed; run the same build on every rank")?;
        if theirs.is_roce != ours.is_roce {
            return Err("one end is InfiniBand and the other RoCE; name devices on the same fabric".into());
        }
        let failed = |cause| {
            format!("{cause}; check that both ports share a network, or name another device or GID index")
        };
        let same_subnet = ours.gid[..8] == theirs.gid[..8];
        // Only the global header has a traffic class.
        let is_global = port.is_roce()
            || !same_subnet
            || port.traffic_class != 0
            || ours.needs_global_route | theirs.needs_global_route != 0;

        let fields = ibv_qp_attr_mask::IBV_QP_AV
            | ibv_qp_attr_mask::IBV_QP_PATH_MTU
            | ibv_qp_attr_mask::IBV_QP_DEST_QPN
            | ibv_qp_attr_mask::IBV_QP_RQ_PSN
            | ibv_qp_attr_mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | ibv_qp_attr_mask::IBV_QP_MIN_RNR_TIMER;
        self.enter(ibv_qp_state::IBV_QPS_RTR, fields, |attributes| {
            attributes.path_mtu = ours.mtu.min(theirs.mtu).into();
            attributes.dest_qp_num = theirs.queue_number;
            attributes.rq_psn = theirs.first_packet;
            attributes.max_dest_rd_atomic = ours.reads_served.min(theirs.reads_issued);
            attributes.ah_attr.port_num = port.number;
            attributes.ah_attr.dlid = theirs.lid;
            attributes.ah_attr.sl = port.service_level;
            if is_global {
                attributes.ah_attr.is_global = 1;
                attributes.ah_attr.grh.dgid = ibv_gid { raw: theirs.gid };
                attributes.ah_attr.grh.sgid_index = port.gid_index;
                attributes.ah_attr.grh.hop_limit = 64;
                attributes.ah_attr.grh.traffic_class = port.traffic_class;
            }
        })
        .map_err(failed)?;

        let fields = ibv_qp_attr_mask::IBV_QP_SQ_PSN
            | ibv_qp_attr_mask::IBV_QP_TIMEOUT
            | ibv_qp_attr_mask::IBV_QP_RETRY_CNT
            | ibv_qp_attr_mask::IBV_QP_RNR_RETRY
            | ibv_qp_attr_mask::IBV_QP_MAX_QP_RD_ATOMIC;
        self.enter(ibv_qp_state::IBV_QPS_RTS, fields, |attributes| {
            attributes.sq_psn = ours.first_packet;
            attributes.timeout = TIMEOUT_EXPONENT;
            attributes.retry_cnt = RETRIES;
            // The device holds back posted reads beyond this many.
            attributes.max_rd_atomic = ours.reads_issued.min(theirs.reads_served);
        })
        .map_err(failed)?;
        Ok(ours.max_message_bytes.min(theirs.max_message_bytes))
    }

    /// Posts a linked list of work requests. On failure, some of them may have been posted.
    ///
    /// # Safety
    ///
    /// The list's pointers must be valid, and the device must be allowed to write the memory that it names.
    pub(super) unsafe fn post(&mut self, first: *mut ibv_send_wr) -> io::Result<()> {
        let mut refused = ptr::null_mut();
        // SAFETY: the pair is live, and the caller vouches for the list.
        check(unsafe { ibv_post_send(self.pair, first, &mut refused) })
    }

    /// Replaces the contents of `batch` by as many waiting completions as it has capacity for.
    pub(super) fn take_completions(&mut self, batch: &mut Vec<ibv_wc>) -> io::Result<()> {
        batch.clear();
        // SAFETY: the queue is live, and `batch` has room for this many entries.
        let count =
            unsafe { ibv_poll_cq(self.completions.as_ptr(), batch.capacity() as i32, batch.as_mut_ptr()) };
        let count =
            usize::try_from(count).map_err(|_| io::Error::other("the completion queue has failed"))?;
        // SAFETY: the library wrote `count` entries.
        unsafe { batch.set_len(count) };
        Ok(())
    }

    /// Moves the pair to the error state and destroys it. After `Ok`, the device touches none of the
    /// memory that its work requests named.
    pub(super) fn destroy(mut self) -> Result<(), VerbsError> {
        self.destroy_pair().map_err(|cause| {
            VerbsError(format!(
                "RDMA device {} has failed: cannot destroy a queue pair: {cause}; see the kernel's log",
                self.domain.device.name
            ))
        })
    }

    fn destroy_pair(&mut self) -> io::Result<()> {
        if self.pair.is_null() {
            return Ok(());
        }
        // Destruction stops the pair from any state, so a failure here changes nothing.
        let _ = self.enter(ibv_qp_state::IBV_QPS_ERR, ibv_qp_attr_mask(0), |_| ());
        // SAFETY: the pair is live, and its only pointer is given up here.
        check(unsafe { ibv_destroy_qp(mem::replace(&mut self.pair, ptr::null_mut())) })
    }

    fn enter(
        &mut self,
        state: ibv_qp_state::Type,
        fields: ibv_qp_attr_mask,
        fill: impl FnOnce(&mut ibv_qp_attr),
    ) -> io::Result<()> {
        // SAFETY: zero is valid for this plain C structure.
        let mut attributes: ibv_qp_attr = unsafe { mem::zeroed() };
        attributes.qp_state = state;
        fill(&mut attributes);
        let mask = fields | ibv_qp_attr_mask::IBV_QP_STATE;
        // SAFETY: the pair is live, and the kernel checks the attributes.
        check(unsafe { ibv_modify_qp(self.pair, &mut attributes, mask.0 as i32) })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        let _ = self.destroy_pair();
        // SAFETY: the queue is destroyed once, and the library refuses while a pair still uses it.
        unsafe { ibv_destroy_cq(self.completions.as_ptr()) };
    }
}
