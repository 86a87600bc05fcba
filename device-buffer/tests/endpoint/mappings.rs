//! Memory that another rank has mapped: how much of it there can be, and when it may be freed.

use std::time::Duration;

use device_buffer::*;
use test_support::{Need, as_ranks, need};

use crate::pair::{Pair, contents, pattern};

/// Linux's default for `vm.max_map_count`.
const MAPPINGS: usize = 65_530;

/// Rank 1 reads more buffers at once than it may have mappings. Returns the reasons why gets failed.
fn read_very_many(world: &World, registration: Registration) -> Vec<Error> {
    let mut pair = Pair::new(world, &Device::host(0).unwrap(), Transport::Ipc, registration);
    let count = MAPPINGS + 100;
    if world.rank() == Rank(0) {
        (0..count as u64).for_each(|tag| pair.send(pair.filled(tag, 8), tag));
    } else {
        pair.take_offers(count).into_iter().for_each(|offer| pair.get(offer));
    }
    pair.wait_until(|pair| pair.sent.len() + pair.got.len() == count);
    pair.barrier();
    let failure = |(tag, (buffer, outcome)): (u64, (Buffer, Outcome))| {
        assert!(outcome != Outcome::Done || contents(&buffer) == pattern(tag, 8));
        outcome.into_result().err()
    };
    std::mem::take(&mut pair.got).into_iter().filter_map(failure).collect()
}

#[test]
fn more_gets_than_a_process_may_have_mappings_run_or_name_the_limit() {
    need!(Need::Mpi);
    if as_ranks(2) {
        let world = World::launch().unwrap();
        assert_eq!(read_very_many(&world, Registration::PerMessage).first(), None);
        let failures = read_very_many(&world, Registration::Once);
        let limit = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
        let is_limited = limit.trim().parse::<usize>().unwrap() <= MAPPINGS;
        assert!(!(is_limited && world.rank() == Rank(1) && failures.is_empty()));
        let names_it = |text: String| text.contains("vm.max_map_count") && text.contains("pool");
        assert!(failures.iter().all(|failure| names_it(failure.to_string())), "{:?}", failures[0]);
        world.finalize();
    }
}

#[test]
fn exported_memory_outlives_its_peers_mapping_and_no_more_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    const LEN: usize = 64 << 20;
    if !as_ranks(2) {
        return;
    }
    let world = World::launch().unwrap();
    let device = Device::cuda(world.rank().index() % Device::cuda_count().unwrap()).unwrap();
    let barrier = || world.barrier(&mut deadline(Duration::from_secs(60))).unwrap();
    // The exporter ends by dropping its endpoint, or gives the importer up before that.
    for purges in [false, true] {
        let mut pair = Pair::new(&world, &device, Transport::Ipc, Registration::Pool);
        let is_exporter = world.rank() == Rank(0);
        let mut arena = pair.pool.allocate(if is_exporter { LEN } else { 8 }).unwrap();
        let mut source = arena.split_to(8).unwrap();
        source.write(0, &pattern(0, 8)).unwrap();
        pair.swap(vec![source], 0);
        barrier();
        // A real GPU counts every process's memory, so nothing else may be allocating on it.
        let before = device.available_memory().unwrap();
        let is_freed = || device.available_memory().unwrap() >= before + LEN as u64 / 2;
        if is_exporter {
            let endpoint = pair.port.endpoint().clone();
            if purges {
                endpoint.purge(Rank(1), None).unwrap();
            }
            drop((arena, pair));
            assert_eq!(endpoint.stats().registrations_live, 0);
            drop(endpoint);
            assert!(!is_freed());
            barrier();
            barrier();
            assert!(is_freed());
        } else {
            barrier();
            drop((arena, pair));
            barrier();
        }
    }
    world.finalize();
}
