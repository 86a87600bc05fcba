//! `check`, `purge` and `quiet` on real paths.

use std::sync::Arc;
use std::time::Duration;

use device_buffer::*;
use test_support::wait_for;

use crate::pair::{Pair, contents, pattern};

const LIMIT: Duration = Duration::from_secs(30);

pub fn run(pair: &mut Pair) {
    a_live_peer_is_alive(pair);
    work_survives_broken_connections(pair);
    a_purge_without_a_receipt_cancels_everything(pair);
}

fn a_live_peer_is_alive(pair: &mut Pair) {
    match pair.port.check(pair.peer.rank, 7).unwrap() {
        Some(answer) => assert_eq!((answer, pair.world.size()), (Liveness::Alive, 1)),
        None => {
            pair.wait_until(|pair| !pair.checked.is_empty());
            assert_eq!(pair.checked[&7], Liveness::Alive);
        }
    }
    pair.barrier();
}

fn work_survives_broken_connections(pair: &mut Pair) {
    let endpoint = pair.port.endpoint().clone();
    (0..40).for_each(|tag| pair.send(pair.filled(tag, 30_000), tag));
    let offers = pair.take_offers(40);
    let receipts =
        pair.world.all_gather(&endpoint.receipt(pair.peer.rank).unwrap(), &mut endpoint.patience()).unwrap();
    let purged = endpoint.purge(pair.peer.rank, Some(receipts[pair.peer.rank.index()])).unwrap();
    assert_eq!((purged.delivered, purged.undelivered, purged.cancelled), (40, 0, 0));
    pair.barrier();
    for offer in offers {
        let breaks = offer.tag() % 8 == 2 + 3 * u64::from(pair.world.rank().0);
        pair.get(offer);
        pair.port.poll().unwrap();
        if breaks {
            endpoint.reconnect(pair.peer.rank).unwrap();
        }
    }
    pair.settle(40, 40);
    assert!(endpoint.stats().reconnects > 0 && pair.offers.is_empty());
}

fn a_purge_without_a_receipt_cancels_everything(pair: &mut Pair) {
    (0..3).for_each(|tag| pair.send(pair.filled(tag, 100), tag));
    let offers = pair.take_offers(3);
    pair.barrier();
    // The other rank learns of it from the first.
    if pair.world.rank() == Rank(0) {
        assert_eq!(pair.port.endpoint().purge(pair.peer.rank, None).unwrap().cancelled, 3);
        // A flush reads no frame, so the peer cannot have been heard to let go.
        pair.port.flush().unwrap();
        pair.file_all();
        assert_eq!(pair.sent.len(), 3);
        for (&tag, (set, _)) in &mut pair.sent {
            assert!(set.buffer().is_quarantined());
            assert!(matches!(set.buffer_mut().write(0, &[0]), Err(Error::Misuse(_))));
            assert!(contents(set.buffer()) == pattern(tag, 100));
        }
    }
    pair.wait_until(|pair| pair.sent.len() == 3);
    offers.into_iter().for_each(|offer| pair.get(offer));
    pair.send(pair.filled(3, 100), 3);
    pair.port.quiet(None).unwrap();
    pair.file_all();
    let outcomes: Vec<_> = pair
        .sent
        .values()
        .map(|(_, outcome)| outcome)
        .chain(pair.got.values().map(|(_, outcome)| outcome))
        .collect();
    assert_eq!(outcomes.len(), 7);
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Outcome::Cancelled(Error::PeerLost { rank, .. }) if *rank == pair.peer.rank)));
    let stats = pair.port.endpoint().stats();
    assert_eq!(stats.posted, stats.done + stats.failed + stats.cancelled);
    // The peer's farewell proves that it has let go.
    wait_for("the end of the quarantine", || {
        pair.port.poll().unwrap();
        pair.sent.values().all(|(set, _)| !set.buffer().is_quarantined())
    });
    pair.sent.values_mut().for_each(|(set, _)| set.buffer_mut().write(0, &[0]).unwrap());
    pair.barrier();
}

/// Both ranks purge while rank 0's get is under way. On the mpi path its receive is never matched, and must
/// be withdrawn for its buffer to be of use again.
pub fn a_purge_cuts_a_get_short(pair: &mut Pair) {
    let is_reader = pair.world.rank() == Rank(0);
    pair.send(pair.filled(0, 100_000), 0);
    let offer = pair.take_offers(1).remove(0);
    pair.barrier();
    pair.world.barrier(&mut deadline(LIMIT)).unwrap();
    if is_reader {
        pair.get(offer);
        pair.port.flush().unwrap();
        pair.stream.synchronize().unwrap();
        pair.port.poll().unwrap();
    }
    pair.port.endpoint().purge(pair.peer.rank, None).unwrap();
    pair.world.barrier(&mut deadline(LIMIT)).unwrap();
    if is_reader {
        pair.wait_until(|pair| pair.got.len() == 1);
    }
    wait_for("the end of the quarantine", || {
        pair.port.poll().unwrap();
        pair.got.values().all(|(buffer, _)| !buffer.is_quarantined())
    });
    pair.got.values_mut().for_each(|(buffer, _)| buffer.write(0, &[0]).unwrap());
    pair.port.quiet(None).unwrap();
    pair.barrier();
}

/// Rank 1 reads one offer and declines another, and then stops polling.
pub fn quiet_leaves_nothing_owed(world: &World, transport: Transport, latency_ms: u64) {
    let (device, mut config) = (Device::host(0).unwrap(), Config::default());
    (config.transport, config.timeout) = (transport, LIMIT / 3);
    config.latency = Duration::from_millis(latency_ms);
    let endpoint = Endpoint::new(world, &device, config).unwrap();
    let mut pair = Pair::over(world, &device, transport, &endpoint, Rank(1 - world.rank().0));
    if world.rank() == Rank(0) {
        (0..2).for_each(|tag| pair.send(pair.filled(tag, 100), tag));
        pair.port.quiet(None).unwrap();
        pair.file_all();
        assert!(matches!([0, 1].map(|tag| &pair.sent[&tag].1), [Outcome::Done, Outcome::Failed(_)]));
    } else {
        let [read, declined] = pair.take_offers(2).try_into().unwrap();
        pair.get(read);
        pair.port.decline(declined);
        pair.port.quiet(None).unwrap();
    }
    world.barrier(&mut deadline(LIMIT)).unwrap();
}

struct Delay;

impl HostKernel for Delay {
    fn run(&self, args: &[u64], _: usize) {
        std::thread::sleep(Duration::from_micros(args[0]));
    }
}

/// Eight threads share the endpoint, so any of them may be the one whose poll completes another's get.
pub fn quiet_leaves_no_poison(pair: &Pair, rounds: u64) {
    let (endpoint, pool, device, peer) =
        (pair.port.endpoint(), &pair.pool, pair.stream.device(), pair.peer.rank);
    let thread = |number: u16| {
        let (mut port, stream) = (endpoint.port(number).unwrap(), device.stream(Default::default()).unwrap());
        let (delay, mut offers): (Arc<dyn HostKernel>, _) = (Arc::new(Delay), Vec::new());
        let filled = |seed| {
            pool.allocate(512)
                .and_then(|mut buffer| buffer.write(0, &pattern(seed, 512)).map(|()| buffer))
                .unwrap()
        };
        // Sends go by another port, so that the get is all that `quiet` has to wait for.
        let mut sender = endpoint.port(100 + number).unwrap();
        for round in 0..rounds {
            sender.send(
                filled(round),
                Address { rank: peer, port: number },
                round,
                &stream,
                |_, _, outcome| assert_eq!(outcome, Outcome::Done),
            );
            sender.poll().unwrap();
            while offers.is_empty() {
                if let Notice::Offer(offer) = port.wait().unwrap() {
                    offers.push(offer);
                }
            }
            if !device.is_cuda() {
                stream.launch_host(&delay, &[(round * 7 + u64::from(number)) % 50], 1).unwrap();
            }
            port.get(offers.remove(0), filled(u64::MAX), &stream, round);
            port.quiet((round % 2 == 0).then_some(peer)).unwrap();
            let mut landed = None;
            while let Some(notice) = port.next_notice() {
                match notice {
                    Notice::Offer(offer) => offers.push(offer),
                    Notice::Got { buffer, .. } => landed = Some(contents(&buffer)),
                    _ => {}
                }
            }
            assert!(
                landed == Some(pattern(round, 512)),
                "quiet returned before the get of round {round} was complete"
            );
        }
        sender.quiet(None).unwrap();
    };
    std::thread::scope(|scope| (1..=8).for_each(|number| _ = scope.spawn(move || thread(number))));
    pair.world.barrier(&mut endpoint.patience()).unwrap();
}
