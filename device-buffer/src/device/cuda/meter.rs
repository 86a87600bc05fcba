//! A GPU's part of `device/meter.rs`: timed events around each launch, and a kernel that stalls after it.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::time::Duration;

use cudarc::driver::sys::{self, CUresult};
use parking_lot::Mutex;

use super::{Context, CudaKernel, check, driver, status};
use crate::device::meter::{Busy, MeterSwitches};
use crate::{Device, Result};

/// Finished launches are read out once this many wait, and their spans are added up once there are `FOLD_SPANS`.
const READ_LAUNCHES: usize = 64;
const FOLD_SPANS: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Meter {
    pub switches: MeterSwitches,
    /// The two kernels of `stall.cu`. Unlike the others they are compiled only when wanted.
    pub stalls: OnceLock<[CudaKernel; 2]>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The events before and after each launch that has not been read out, and whether it copies.
    pending: VecDeque<([usize; 2], bool)>,
    spare: Vec<usize>,
    /// The last event that was read out, and its time. The driver gives only short differences exactly.
    anchor: Option<(usize, f64)>,
    spans: Spans,
}

impl Meter {
    pub fn prepare_stalls(&self, device: &Device) -> Result<()> {
        if self.stalls.get().is_none() {
            let module = device.compile("stall.cu", include_str!("stall.cu"))?;
            let _ = self.stalls.set([module.kernel("begin_work")?, module.kernel("end_work")?]);
        }
        Ok(())
    }

    /// Times what `enqueue` puts on the stream, whose context must be current.
    pub fn measure(
        &self,
        stream: sys::CUstream,
        is_copy: bool,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let record = || -> Result<_> {
            let mut event = self.state.lock().spare.pop().unwrap_or(0) as sys::CUevent;
            // SAFETY: the stream is live, and the event is this meter's own.
            unsafe {
                if event.is_null() {
                    driver!(cuEventCreate(&mut event, 0))?;
                }
                driver!(cuEventRecord(event, stream))?;
            }
            Ok(event as usize)
        };
        let start = record()?;
        enqueue()?;
        let (end, mut state) = (record()?, self.state.lock());
        state.pending.push_back(([start, end], is_copy));
        if state.pending.len().is_multiple_of(READ_LAUNCHES) { state.read_finished() } else { Ok(()) }
    }

    pub fn busy(&self, context: &Context) -> Result<Busy> {
        context.bind()?;
        let mut state = self.state.lock();
        state.read_finished()?;
        state.spans.fold_until(f64::INFINITY);
        let [computing, any] = state.spans.covered;
        let [computing, copying] = [computing, (any - computing).max(0.0)].map(Duration::from_secs_f64);
        Ok(Busy { computing, copying })
    }

    pub fn has_events(&mut self) -> bool {
        let state = self.state.get_mut();
        state.anchor.is_some() || !state.pending.is_empty()
    }

    /// Its context must be current.
    pub fn free_events(&mut self) {
        let State { pending, spare, anchor, .. } = std::mem::take(self.state.get_mut());
        for event in pending
            .into_iter()
            .flat_map(|(events, _)| events)
            .chain(spare)
            .chain(anchor.map(|(event, _)| event))
        {
            // SAFETY: the event is this meter's own.
            unsafe { status!(cuEventDestroy_v2(event as sys::CUevent)) };
        }
    }
}

impl State {
    fn read_finished(&mut self) -> Result<()> {
        while let Some(&([start, end], is_copy)) = self.pending.front() {
            // SAFETY: the event is this meter's own.
            match unsafe { status!(cuEventQuery(end as sys::CUevent)) } {
                CUresult::CUDA_ERROR_NOT_READY => break,
                status => check("work on the GPU", status)?,
            }
            let from =
                self.anchor.map_or(Ok(0.0), |(anchor, at)| seconds(anchor, start).map(|later| at + later))?;
            let to = from + seconds(start, end)?;
            self.pending.pop_front();
            self.spare
                .extend(self.anchor.replace((end, to)).map(|(event, _)| event).into_iter().chain([start]));
            self.spans.add(from, to, is_copy);
        }
        Ok(())
    }
}

/// From one finished event to another; negative if they came in the other order.
fn seconds(from: usize, to: usize) -> Result<f64> {
    let mut milliseconds = 0.0;
    // SAFETY: both events are live, and the pointer is to a local.
    unsafe { driver!(cuEventElapsedTime(&mut milliseconds, from as sys::CUevent, to as sys::CUevent))? };
    Ok(f64::from(milliseconds) / 1e3)
}

/// The time that spans cover, in bounded memory. They may overlap, and come somewhat out of order.
#[derive(Default)]
struct Spans {
    unfolded: Vec<(f64, f64, bool)>,
    /// By kernels, and by anything: the seconds covered, and the end of the last span that was added to those.
    covered: [f64; 2],
    reached: [Option<f64>; 2],
}

impl Spans {
    fn add(&mut self, from: f64, to: f64, is_copy: bool) {
        self.unfolded.push((from, to, is_copy));
        if self.unfolded.len() == FOLD_SPANS {
            let (_, &mut (median, ..), _) =
                self.unfolded.select_nth_unstable_by(FOLD_SPANS / 2, |a, b| a.0.total_cmp(&b.0));
            self.fold_until(median);
        }
    }

    fn fold_until(&mut self, start: f64) {
        self.unfolded.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        for (from, to, is_copy) in
            self.unfolded.drain(..self.unfolded.partition_point(|span| span.0 <= start))
        {
            for kind in usize::from(is_copy)..2 {
                let from = self.reached[kind].map_or(from, |reached| reached.max(from));
                self.covered[kind] += (to - from).max(0.0);
                self.reached[kind] = Some(to.max(from));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_work_counts_once_and_as_a_kernel() {
        let mut spans = Spans::default();
        // In each ten seconds, kernels run from 0 to 3 and copies from 2 to 5. They are told out of order.
        for start in (0..FOLD_SPANS).map(|round| 10.0 * round as f64) {
            for (from, to, is_copy) in [(2.0, 5.0, true), (1.0, 3.0, false), (0.0, 2.0, false)] {
                spans.add(start + from, start + to, is_copy);
            }
            assert!(spans.unfolded.len() < FOLD_SPANS);
        }
        spans.fold_until(f64::INFINITY);
        assert_eq!(spans.covered, [3.0, 5.0].map(|seconds| seconds * FOLD_SPANS as f64));
    }
}
