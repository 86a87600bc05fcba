//! What only the endpoint's own code can provoke or count.

use std::sync::Arc;

use super::*;
use crate::{HostKernel, Pool};

struct Idle;

impl HostKernel for Idle {
    fn run(&self, _: &[u64], _: usize) {}
}

fn solo() -> (Device, Port) {
    let device = Device::host(0).unwrap();
    let port = Endpoint::new(&World::solo(), &device, Config::default()).unwrap().port(0).unwrap();
    (device, port)
}

/// Sends 8 bytes to the port itself, behind a kernel.
fn pack_and_send(port: &mut Port, pool: &Pool, stream: &Stream, tag: u64) {
    stream.launch_host(&(Arc::new(Idle) as _), &[], 1).unwrap();
    let route = Route::new(0..8, port.address(), tag);
    port.send_set(SendSet::new(pool.allocate(8).unwrap()), &[route], stream, tag);
}

/// One exchange among chares that each have a stream. The device does one thing between two polls.
fn queries_per_chare(chares: usize) -> f64 {
    let (device, mut port) = solo();
    let (pool, before) = (Pool::new(&device), Stream::queries_by_this_thread());
    let streams: Vec<_> = (0..chares).map(|_| device.stream(Default::default()).unwrap()).collect();
    streams.iter().zip(0..).for_each(|(stream, tag)| pack_and_send(&mut port, &pool, stream, tag));
    let mut completions = 0;
    while completions < 2 * chares {
        match port.wait().unwrap() {
            Notice::Offer(offer) => {
                let stream = &streams[chares - 1 - offer.tag() as usize];
                stream.launch_host(&(Arc::new(Idle) as _), &[], 1).unwrap();
                port.get(offer, pool.allocate(8).unwrap(), stream, 0);
            }
            Notice::Got { outcome, .. } | Notice::Sent { outcome, .. } => {
                assert_eq!(outcome, Outcome::Done);
                completions += 1;
            }
            _ => {}
        }
    }
    (Stream::queries_by_this_thread() - before) as f64 / chares as f64
}

#[test]
fn a_chare_costs_as_many_stream_queries_among_16384_as_among_1024() {
    let (few, many) = (queries_per_chare(1024), queries_per_chare(16_384));
    assert!(few >= 2.0 && many < 1.25 * few, "{few} and {many} queries for each chare");
}

#[test]
fn only_a_parts_receiver_can_acknowledge_it_and_only_once_it_is_published() {
    let (device, mut port) = solo();
    let endpoint = port.endpoint().clone();
    pack_and_send(&mut port, &Pool::new(&device), &device.stream(Default::default()).unwrap(), 0);
    let part = endpoint.core().parts.keys().next().unwrap();
    let is_done_after_ack_from = |rank| {
        endpoint.core().handle_ack(Rank(rank), part, true);
        endpoint.stats().done == 1
    };
    assert!(!is_done_after_ack_from(0));
    let _offer = port.wait().unwrap();
    assert!(!is_done_after_ack_from(1));
    assert!(is_done_after_ack_from(0));
}
