//! Threads that share an endpoint do not wait for each other's devices.
//!
//! Debug builds also assert, in every test on a GPU, that the driver is not called under the endpoint's lock.

use device_buffer::*;
use test_support::{Need, need, wait_for};

use crate::pair::Pair;

const SPIN: &str = r#"extern "C" __global__ void spin(volatile unsigned* flag) { while (*flag == 0) {} }"#;

fn solo() -> Pair {
    Pair::new(&World::solo(), &Device::host(0).unwrap(), Transport::Auto, Registration::Pool)
}

#[test]
fn a_thread_that_waits_in_the_driver_holds_up_no_other_on_cuda() {
    need!(Need::Cuda);
    let (gpu, mut pair) = (Device::cuda(0).unwrap(), solo());
    let (endpoint, stream) = (pair.port.endpoint().clone(), gpu.stream(Default::default()).unwrap());
    let (spin, mut flag) =
        (gpu.compile("spin.cu", SPIN).unwrap().kernel("spin").unwrap(), gpu.allocate_staging(4).unwrap());
    flag.write(0, &[0; 4]).unwrap();

    // The sender's port is gone, so the pass that completes its send frees the buffer. That waits for the GPU.
    let mut blocked = endpoint.port(1).unwrap();
    endpoint.port(2).unwrap().send(gpu.allocate(8).unwrap(), blocked.address(), 0, &stream, |_, _, _| {});
    let offer = blocked.wait().unwrap();
    // SAFETY: the flag outlives the kernel, which only reads it.
    unsafe { stream.launch_cuda(&spin, [1; 3], [1; 3], &flag.address()) }.unwrap();
    drop(offer);
    let blocked = std::thread::spawn(move || blocked.poll().unwrap());

    wait_for("the send to be declined", || endpoint.stats().failed == 1);
    pair.swap(vec![pair.filled(0, 100_000)], 0);
    assert!(!blocked.is_finished());
    flag.write(0, &[1; 4]).unwrap();
    blocked.join().unwrap();
}

#[test]
fn posts_that_their_thread_leaves_behind_are_enqueued_by_another() {
    let mut pair = solo();
    pair.send(pair.filled(0, 100_000), 0);
    let (offer, landing) = (pair.take_offers(1).remove(0), pair.filled(1, 100_000));
    let mut idle = pair.port.endpoint().port(1).unwrap();
    std::thread::scope(|scope| _ = scope.spawn(|| idle.get(offer, landing, &pair.stream, 0)));
    wait_for("the source completion", || {
        pair.stream.device().help();
        pair.port.poll().unwrap();
        pair.file_all();
        !pair.sent.is_empty()
    });
    idle.flush().unwrap();
    assert!(matches!(
        [idle.next_notice(), idle.next_notice()],
        [Some(Notice::Ordered { .. }), Some(Notice::Got { outcome: Outcome::Done, .. })]
    ));
}
