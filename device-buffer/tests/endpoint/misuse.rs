//! What safe code can do wrong. None of it may crash, hang, or touch a buffer that is still in use.

use std::sync::Arc;
use std::time::Duration;

use device_buffer::*;
use test_support::{Need, need, wait_for};

use crate::pair::{Pair, contents, pattern};

fn solo(device: &Device) -> Pair {
    Pair::new(&World::solo(), device, Transport::Auto, Registration::Pool)
}

fn host() -> Device {
    Device::host(0).unwrap()
}

/// Unlike a port's own wait, this gives up.
fn poll_until(pair: &mut Pair, what: &str, done: impl Fn(&Pair) -> bool) {
    wait_for(what, || {
        pair.port.poll().unwrap();
        pair.file_all();
        done(pair)
    });
}

struct Kernel(fn());

impl HostKernel for Kernel {
    fn run(&self, _: &[u64], _: usize) {
        self.0();
    }
}

fn launch(stream: &Stream, work: fn()) {
    stream.launch_host(&(Arc::new(Kernel(work)) as _), &[], 1).unwrap();
}

#[test]
fn an_offer_is_refused_by_another_endpoint() {
    for source_is_freed in [false, true] {
        let device = host();
        let (mut own, mut other) = (solo(&device), solo(&device));
        own.send(device.allocate(4 << 20).unwrap(), 0);
        // This one has the same number in its endpoint's table.
        other.send(other.filled(0, 8), 0);
        let offer = own.take_offers(1).remove(0);
        if source_is_freed {
            own.port.endpoint().purge(Rank(0), None).unwrap();
            poll_until(&mut own, "the cancelled send", |own| !own.sent.is_empty());
            poll_until(&mut own, "its release", |own| !own.sent[&0].0.buffer().is_quarantined());
            own.sent.clear();
        }
        other.get(offer);
        other.wait_until(|other| !other.got.is_empty() && !other.offers.is_empty());
        assert!(matches!(other.got[&0].1, Outcome::Failed(Error::Misuse(_))));
        assert!(other.sent.is_empty());
        poll_until(&mut own, "the declined send", |own| source_is_freed || !own.sent.is_empty());
    }
}

#[test]
fn an_offer_that_is_dropped_or_whose_port_is_counts_as_declined() {
    let mut pair = solo(&host());
    pair.send(pair.filled(0, 64), 0);
    let offers = pair.take_offers(1);
    std::thread::spawn(|| drop(offers)).join().unwrap();

    let mut port = pair.port.endpoint().port(1).unwrap();
    pair.peer = port.address();
    // The port has heard of the first, the second is in its mailbox, and the third comes later.
    pair.send(pair.filled(1, 64), 1);
    (0..10).for_each(|_| port.poll().unwrap());
    pair.send(pair.filled(2, 64), 2);
    (0..10).for_each(|_| pair.port.poll().unwrap());
    drop(port);
    pair.send(pair.filled(3, 64), 3);
    poll_until(&mut pair, "four declined sends", |pair| pair.sent.len() == 4);
    assert!(pair.sent.values().all(|(_, outcome)| matches!(outcome, Outcome::Failed(_))));
}

#[test]
fn a_source_cannot_be_written_while_a_purged_get_reads_it() {
    let mut pair = solo(&host());
    pair.send(pair.filled(0, 1 << 20), 0);
    let offer = pair.take_offers(1).remove(0);
    pair.get(offer);
    pair.port.flush().unwrap();
    pair.port.endpoint().purge(Rank(0), None).unwrap();
    // Nobody helps the device, so the copy stays queued.
    (0..10).for_each(|_| pair.port.poll().unwrap());
    pair.file_all();
    let mut source = pair.sent.remove(&0).unwrap().0.into_buffer();
    assert!(pair.got.is_empty() && matches!(source.write(0, &[0]), Err(Error::Misuse(_))));
    pair.stream.synchronize().unwrap();
    poll_until(&mut pair, "the end of the quarantine", |_| !source.is_quarantined());
    source.write(0, &[0]).unwrap();
}

#[test]
fn a_failed_device_completes_every_operation_and_keeps_its_memory() {
    let mut pair = solo(&host());
    (0..2).for_each(|tag| pair.send(pair.filled(tag, 1 << 20), tag));
    let [first, second] = pair.take_offers(2).try_into().unwrap();
    launch(&pair.stream, || std::panic::resume_unwind(Box::new(())));
    pair.get(first);
    let Err(failure @ Error::Device(_)) = pair.port.quiet(None) else { panic!("the failure was missed") };
    pair.get(second);
    pair.send(pair.filled(2, 8), 2);
    assert_eq!(pair.port.poll(), Err(failure.clone()));
    pair.file_all();
    let outcomes = pair.sent.values().map(|sent| &sent.1).chain(pair.got.values().map(|got| &got.1));
    assert!(outcomes.eq([&Outcome::Failed(failure); 5]));
    // The first get's copy is still on its stream.
    assert!(pair.got[&0].0.is_quarantined() && pair.sent[&0].0.buffer().is_quarantined());
    assert!(!pair.got[&1].0.is_quarantined() && !pair.sent[&2].0.buffer().is_quarantined());
}

#[test]
fn a_receipt_of_another_endpoint_loses_nothing() {
    let device = host();
    let (mut busy, mut pair) = (solo(&device), solo(&device));
    busy.swap(vec![busy.filled(0, 8)], 0);
    let foreign = Some(busy.port.endpoint().receipt(Rank(0)).unwrap());
    assert!(matches!(pair.port.endpoint().purge(Rank(0), foreign), Err(Error::Misuse(_))));
    // With these sent, the receipt cannot be told from a true one.
    (0..5).for_each(|tag| pair.send(pair.filled(tag, 8), tag));
    pair.port.endpoint().purge(Rank(0), foreign).unwrap();
    poll_until(&mut pair, "five offers", |pair| pair.offers.len() == 5);
}

#[test]
fn a_port_that_is_opened_late_hears_of_a_loss() {
    let pair = solo(&host());
    pair.port.endpoint().purge(Rank(0), None).unwrap();
    let mut late = pair.port.endpoint().port(9).unwrap();
    late.poll().unwrap();
    assert!(matches!([late.next_notice(), late.next_notice()], [Some(Notice::Lost(_)), None]));
}

#[test]
fn a_wait_helps_the_device_of_the_stream_that_it_waits_for() {
    let waiter = std::thread::spawn(|| {
        let mut pair = solo(&host());
        pair.stream = host().stream(Default::default()).unwrap();
        pair.swap(vec![pair.filled(0, 1 << 20)], 0);
    });
    wait_for("a get on another host device", || waiter.is_finished());
    waiter.join().unwrap();
}

#[test]
fn a_chain_of_waits_may_be_longer_than_the_stack_is_deep() {
    let device = host();
    let mut stream = device.stream(Default::default()).unwrap();
    launch(&stream, || {});
    for _ in 0..100_000 {
        let next = device.stream(Default::default()).unwrap();
        next.wait_for(&stream.record().unwrap()).unwrap();
        stream = next;
    }
    let end = stream.record().unwrap();
    assert_eq!([end.is_complete(), Ok(device.help()), end.is_complete()], [Ok(false), Ok(true), Ok(true)]);
}

#[test]
fn the_largest_sizes_and_times_do_not_overflow() {
    let device = host();
    let pool = Pool::new(&device);
    let mut buffer = pool.allocate(8).unwrap();
    for len in [usize::MAX, usize::MAX - 4096, 1 << 63, (1 << 63) - 1, 1 << 60] {
        assert!(pool.allocate(len).is_err() && device.allocate(len).is_err());
        assert!(device.allocate_staging(len).is_err() && buffer.split_to(len).is_err());
        assert!(buffer.write(len, &[0]).is_err() && buffer.read(len, &mut [0]).is_err());
    }

    let (simulation, mut config) = (Simulation::new(0, 2, Duration::ZERO), Config::default());
    (config.timeout, config.latency) = (Duration::MAX, Duration::MAX);
    // SAFETY: nothing is sent.
    let mut port = unsafe { simulation.start(Rank(0), config) }.1.port(0).unwrap();
    for step in [Duration::from_secs(1), Duration::from_secs(1), Duration::MAX, Duration::MAX] {
        simulation.advance(step);
        assert_eq!((port.check(Rank(1), 0), port.poll()), (Ok(None), Ok(())));
    }
}

#[test]
fn the_hosts_buffers_and_streams_do_not_mix_with_those_on_cuda() {
    need!(Need::Cuda);
    let (host, gpu) = (host(), Device::cuda(0).unwrap());
    let mut pair = solo(&host);
    let gpu_stream = gpu.stream(Default::default()).unwrap();
    (0..2).for_each(|tag| pair.send(pair.filled(tag, 64), tag));
    let [first, second] = pair.take_offers(2).try_into().unwrap();
    pair.port.get(first, gpu.allocate(64).unwrap(), &pair.stream, 0);
    pair.port.get(second, host.allocate(64).unwrap(), &gpu_stream, 1);
    pair.send(gpu.allocate(64).unwrap(), 2);
    pair.wait_until(|pair| pair.sent.len() == 3 && pair.got.len() == 2);
    let refused = [&pair.got[&0].1, &pair.got[&1].1, &pair.sent[&2].1];
    assert!(refused.iter().all(|outcome| matches!(outcome, Outcome::Failed(Error::Misuse(_)))));

    // Each end may be on a device of its own, though, even where the bytes wait in pageable memory.
    for transport in [Transport::Auto, Transport::Staged] {
        let mut pair = Pair::new(&World::solo(), &host, transport, Registration::Pool);
        (0..2).for_each(|tag| pair.send(pair.filled(tag, 64), tag));
        for (tag, offer) in (0..).zip(pair.take_offers(2)) {
            pair.port.get(offer, gpu.allocate(64).unwrap(), &gpu_stream, tag);
        }
        pair.wait_until(|pair| pair.got.len() == 2);
        assert!(pair.got.iter().all(|(&tag, (buffer, _))| contents(buffer) == pattern(tag, 64)));
    }
}
