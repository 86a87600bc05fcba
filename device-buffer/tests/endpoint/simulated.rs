//! The corners of `check` and `purge`, which only virtual time reaches at will.

use std::time::Duration;

use device_buffer::*;

use crate::allocator::refuse_next;
use crate::pair::{Pair, contents, pattern};

const TIMEOUT: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_micros(50);

struct Job {
    simulation: Simulation,
    ranks: [Pair; 2],
    /// A stalled or dead rank takes no turns.
    running: [bool; 2],
}

impl Job {
    fn new(seed: u64, transport: Transport) -> Self {
        let simulation = Simulation::new(seed, 2, 10 * TICK);
        let ranks = [0, 1].map(|rank| {
            let mut config = Config::default();
            (config.transport, config.timeout) = (transport, TIMEOUT);
            // SAFETY: both ranks are dropped together.
            let (device, endpoint) = unsafe { simulation.start(Rank(rank), config) };
            Pair::over(&World::solo(), &device, transport, &endpoint, Rank(1 - rank))
        });
        Self { simulation, ranks, running: [true; 2] }
    }

    fn run(&mut self, ticks: u32) {
        for _ in 0..ticks {
            self.simulation.advance(TICK);
            for (rank, _) in self.ranks.iter_mut().zip(self.running).filter(|(_, running)| *running) {
                rank.stream.device().help();
                rank.port.poll().unwrap();
                rank.file_all();
            }
        }
    }

    fn poll_with_devices_still(&mut self, ticks: u32) {
        for _ in 0..ticks {
            self.simulation.advance(TICK);
            self.ranks.iter_mut().for_each(|rank| rank.port.poll().map(|()| rank.file_all()).unwrap());
        }
    }

    fn send(&mut self, tags: std::ops::Range<u64>) {
        let sender = &mut self.ranks[0];
        tags.for_each(|tag| sender.send(sender.filled(tag, 64), tag));
    }

    fn get_all(&mut self) {
        while let Some(offer) = self.ranks[1].offers.pop_front() {
            self.ranks[1].get(offer);
        }
    }

    fn endpoint(&self, rank: usize) -> &Endpoint {
        self.ranks[rank].port.endpoint()
    }
}

#[test]
fn checks_and_operations_complete_exactly_once_whatever_races_them() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut job = Job::new(seed, [Transport::Auto, Transport::Mpi, Transport::Staged][seed as usize % 3]);
        let (mut later, mut sends, mut disturbed) = (Vec::new(), 0, false);
        for token in 0..60 {
            match rng.u32(..40) {
                0..10 => {
                    later.extend(job.ranks[0].port.check(Rank(1), token).unwrap().is_none().then_some(token))
                }
                // Each makes a frame of its own, which soon fills the queue to a stalled peer.
                10..20 => {
                    job.send(sends..sends + 1);
                    sends += 1;
                }
                20..28 => job.get_all(),
                28..32 => job.endpoint(rng.usize(..2)).reconnect(Rank(rng.u32(..2))).unwrap(),
                32..35 => {
                    _ = job
                        .endpoint(0)
                        .purge(Rank(1), Some(job.endpoint(1).receipt(Rank(0)).unwrap()))
                        .unwrap()
                }
                35..39 => job.running[1] ^= true,
                _ if seed % 2 == 0 => {
                    let purger = rng.u32(..2);
                    job.endpoint(purger as usize).purge(Rank(1 - purger), None).unwrap();
                    disturbed = true;
                }
                _ => {}
            }
            job.run(rng.u32(..4));
        }
        job.running[1] = true;
        for _ in 0..8 {
            job.get_all();
            job.run(100);
        }

        let [sender, receiver] = &job.ranks;
        assert!(sender.checked.keys().eq(&later), "seed {seed}");
        assert!(sender.sent.keys().copied().eq(0..sends), "seed {seed}");
        for stats in [job.endpoint(0).stats(), job.endpoint(1).stats()] {
            assert_eq!(stats.posted, stats.done + stats.failed + stats.cancelled, "seed {seed}");
            assert!(disturbed || stats.done == sends, "seed {seed}");
        }
        assert!(disturbed || sender.checked.values().all(|&answer| answer == Liveness::Alive), "seed {seed}");
        let mut done = receiver.got.iter().filter(|(_, (_, outcome))| *outcome == Outcome::Done);
        assert!(done.all(|(&tag, (buffer, _))| contents(buffer) == pattern(tag, 64)), "seed {seed}");
    }
}

#[test]
fn a_check_is_answered_while_the_queue_is_full_and_while_connecting() {
    for connected in [false, true] {
        let mut job = Job::new(1, Transport::Auto);
        if connected {
            job.endpoint(0).connect(Rank(1)).unwrap();
            job.run(100);
        }
        job.running[1] = false;
        for tag in 0..30 {
            job.send(tag..tag + 1);
            job.run(2);
        }
        assert_eq!(job.ranks[0].port.check(Rank(1), 0), Ok(None));
        job.running[1] = true;
        job.run(200);
        assert_eq!((job.ranks[0].checked[&0], job.ranks[1].offers.len()), (Liveness::Alive, 30));
    }
}

#[test]
fn a_receipt_splits_the_work_and_only_the_undelivered_is_sent_again() {
    let mut job = Job::new(2, Transport::Auto);
    job.send(0..3);
    job.run(100);
    job.running[1] = false;
    job.send(3..8);
    job.run(100);
    let purged = job.endpoint(0).purge(Rank(1), Some(job.endpoint(1).receipt(Rank(0)).unwrap())).unwrap();
    assert_eq!((purged.delivered, purged.undelivered, purged.cancelled), (3, 5, 0));
    job.running[1] = true;
    job.run(100);
    assert!(job.ranks[1].offers.iter().map(Offer::tag).eq(0..8));
    job.get_all();
    job.run(200);
    assert_eq!((job.endpoint(0).stats().done, job.endpoint(0).stats().reconnects), (8, 1));
    assert_eq!([0, 1].map(|rank| job.endpoint(rank).reconnected()), [[(Rank(1), 1)], [(Rank(0), 1)]]);
}

#[test]
fn a_silent_peers_buffers_stay_quarantined_until_it_is_dead() {
    let mut job = Job::new(3, Transport::Auto);
    job.send(0..1);
    job.run(100);
    job.running[1] = false;
    assert_eq!(job.ranks[0].port.check(Rank(1), 0), Ok(None));
    job.run(1900);
    assert!(job.ranks[0].checked.is_empty());
    job.run(600);
    assert_eq!(job.ranks[0].checked[&0], Liveness::Unresponsive);

    let (set, outcome) = job.ranks[0].sent.remove(&0).unwrap();
    assert!(matches!(outcome, Outcome::Cancelled(_)) && set.buffer().is_quarantined());
    let address = set.buffer().address();
    drop(set);
    assert_ne!(job.ranks[0].pool.allocate(64).unwrap().address(), address);
    job.simulation.kill(Rank(1));
    job.run(600);
    assert_eq!(job.ranks[0].pool.allocate(64).unwrap().address(), address);
}

#[test]
fn a_purged_gets_buffer_is_refused_for_as_long_as_the_wire_may_write_it() {
    for is_served in [false, true] {
        let mut job = Job::new(5, Transport::Mpi);
        job.send(0..2);
        job.run(100);
        let receiver = &mut job.ranks[1];
        let (offer, mut rest) = (receiver.offers.remove(0).unwrap(), receiver.filled(9, 128));
        receiver.port.get(offer, rest.split_to(64).unwrap(), &receiver.stream, 0);
        job.running = [false, true];
        job.run(20);
        job.endpoint(1).purge(Rank(0), None).unwrap();
        job.ranks[1].port.flush().unwrap();
        job.ranks[1].file_all();

        let (mut buffer, outcome) = job.ranks[1].got.remove(&0).unwrap();
        assert!(matches!(outcome, Outcome::Cancelled(_)) && buffer.is_quarantined());
        assert!(matches!(buffer.write(0, &[1]), Err(Error::Misuse(_))));
        assert!(matches!(buffer.read(0, &mut [1]), Err(Error::Misuse(_))));
        let receiver = &mut job.ranks[1];
        receiver.peer.rank = Rank(1);
        receiver.send(buffer, 7);
        // The bytes beside it are not concerned.
        rest.write(0, &[1]).unwrap();
        job.run(1);
        let (set, outcome) = job.ranks[1].sent.remove(&7).unwrap();
        assert!(matches!(outcome, Outcome::Failed(Error::Misuse(_))));

        if !is_served {
            job.endpoint(0).purge(Rank(1), None).unwrap();
        }
        job.running = [true; 2];
        job.run(1000);
        assert!(!set.buffer().is_quarantined());
        assert_eq!(contents(set.buffer()) == pattern(0, 64), is_served);
    }
}

#[test]
fn a_failed_staging_allocation_fails_one_operation() {
    let mut job = Job::new(6, Transport::Staged);
    let source = job.ranks[0].filled(0, 64);
    refuse_next(1);
    job.ranks[0].send(source, 0);
    // The sender has its memory now, and the receiver finds none for the first of these.
    job.send(1..3);
    refuse_next(1);
    job.run(100);
    job.get_all();
    job.run(100);
    let [sender, receiver] = &job.ranks;
    assert!(matches!(
        [&sender.sent[&0].1, &sender.sent[&1].1, &receiver.got[&1].1],
        [
            Outcome::Failed(Error::OutOfMemory { .. }),
            Outcome::Failed(_),
            Outcome::Failed(Error::OutOfMemory { .. })
        ]
    ));
    assert_eq!([&sender.sent[&2].1, &receiver.got[&2].1], [&Outcome::Done; 2]);
    assert!(contents(&receiver.got[&2].0) == pattern(2, 64));
}

#[test]
fn time_in_which_the_whole_job_was_stopped_is_no_silence() {
    let mut job = Job::new(7, Transport::Auto);
    job.run(100);
    assert_eq!(job.ranks[0].port.check(Rank(1), 0), Ok(None));
    job.simulation.advance(50 * TIMEOUT);
    job.run(100);
    assert_eq!(job.ranks[0].checked[&0], Liveness::Alive);
}

#[test]
fn a_dead_peer_is_named_at_once() {
    let mut job = Job::new(4, Transport::Auto);
    job.simulation.kill(Rank(1));
    assert_eq!(job.ranks[0].port.check(Rank(1), 0), Ok(Some(Liveness::Dead)));
    job.running[1] = false;
    job.run(100);
    assert!(job.ranks[0].checked.is_empty());
}

#[test]
fn an_acknowledgement_waits_until_the_get_has_read_the_source() {
    for seed in 0..20 {
        let mut job = Job::new(seed, Transport::Auto);
        job.send(0..1);
        job.run(100);
        job.get_all();
        job.poll_with_devices_still(100);
        assert!(job.ranks[0].sent.is_empty());
        job.run(100);
        assert_eq!(job.ranks[0].sent[&0].1, Outcome::Done);
    }
}

#[test]
fn a_purged_source_stays_quarantined_until_the_get_that_reads_it_has_run() {
    let mut job = Job::new(4, Transport::Auto);
    job.send(0..1);
    job.run(100);
    job.get_all();
    job.poll_with_devices_still(2);
    (0..2).for_each(|rank| _ = job.endpoint(rank as usize).purge(Rank(1 - rank), None).unwrap());
    job.poll_with_devices_still(1000);
    assert!(job.ranks[0].sent[&0].0.buffer().is_quarantined());
    job.run(1000);
    assert!(!job.ranks[0].sent[&0].0.buffer().is_quarantined());
}
