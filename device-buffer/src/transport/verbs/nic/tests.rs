//! Tests on a real device. `tools/with-soft-roce` provides one.

use std::time::{Duration, Instant};
use std::{env, thread};

use super::*;

const PEER: u32 = 7;

/// Two ends on one device, each with a queue to the other, and registered memory at each.
struct Link {
    reader: Nic,
    owner: Nic,
    source: Memory,
    destination: Memory,
}

struct Memory {
    registration: Registration,
    bytes: Vec<u8>,
    address: u64,
}

impl Memory {
    fn new(nic: &Nic, mut bytes: Vec<u8>) -> Self {
        let address = bytes.as_mut_ptr() as u64;
        // SAFETY: the registration is dropped before the bytes.
        let registration = unsafe { nic.registrar().register(address, bytes.len(), None) }.unwrap();
        Self { registration, bytes, address }
    }
}

fn open() -> Option<Nic> {
    match Nic::open(&Config::default(), &[None], 0) {
        Ok(nic) => Some(nic),
        Err(error) if env::var("HALOBENCH_TEST_VERBS").is_ok_and(|value| value == "1") => panic!("{error}"),
        Err(error) => {
            println!("skipped: {error}");
            None
        }
    }
}

fn drain(nic: &mut Nic) -> Vec<Outcome> {
    let deadline = Instant::now() + Duration::from_secs(120);
    let mut done = Vec::new();
    while nic.has_reads() {
        assert!(Instant::now() < deadline, "reads hang; {} have ended", done.len());
        nic.poll(&mut done).unwrap();
        thread::yield_now();
    }
    done
}

fn successes(ids: impl IntoIterator<Item = u64>) -> Vec<Outcome> {
    ids.into_iter().map(|id| (id, PEER, Ok(()))).collect()
}

impl Link {
    fn new(len: usize) -> Option<Self> {
        let (reader, owner) = (open()?, open()?);
        // Never 0, and with a period that divides no message size.
        let source = Memory::new(&owner, (0..len).map(|index| (index % 251) as u8 + 1).collect());
        let destination = Memory::new(&reader, vec![0; len]);
        let mut link = Self { reader, owner, source, destination };
        link.connect(PEER);
        Some(link)
    }

    fn connect(&mut self, peer: u32) {
        let (readers, owners) = (self.reader.open_queue(peer).unwrap(), self.owner.open_queue(peer).unwrap());
        self.reader.connect_queue(peer, &owners).unwrap();
        self.owner.connect_queue(peer, &readers).unwrap();
    }

    /// A read between the same offsets of the two memories.
    fn range(&self, id: u64, offset: usize, len: usize) -> Read {
        assert!(offset + len <= self.destination.bytes.len());
        Read {
            id,
            local_address: self.destination.address + offset as u64,
            local_key: self.destination.registration.local_key(),
            remote_address: self.source.address + offset as u64,
            remote_key: self.source.registration.remote_key(),
            len,
        }
    }

    fn start(&mut self, peer: u32, read: Read) {
        // SAFETY: the destination outlives the reader, and tests look at it only after the read is reported.
        unsafe { self.reader.read(peer, read) }
    }

    fn assert_copies_everything(&mut self) {
        self.destination.bytes.fill(0);
        self.start(PEER, self.range(0, 0, self.source.bytes.len()));
        assert_eq!(drain(&mut self.reader), successes([0]));
        assert!(self.destination.bytes == self.source.bytes);
    }
}

#[test]
fn reads_of_every_size_move_exactly_their_bytes_on_verbs() {
    let Some(nic) = open() else { return };
    // Most devices take a gigabyte at once, so the owner claims less, and the reader must respect that.
    let largest = nic.port.attributes.max_msg_sz.min(8 << 20) as usize;
    let mut link = Link::new(largest + 5000).unwrap();
    link.owner.port.attributes.max_msg_sz = largest as u32;
    link.connect(PEER);
    for len in [0, 1, 8, 1023, 1024, 1025, 65_537, largest, largest + 4097] {
        link.destination.bytes.fill(0);
        link.start(PEER, link.range(9, 3, len));
        assert_eq!(drain(&mut link.reader), successes([9]), "{len} bytes");
        let (copy, original) = (&link.destination.bytes, &link.source.bytes);
        assert!(copy[3..3 + len] == original[3..3 + len], "{len} bytes");
        assert!(copy[..3].iter().chain(&copy[3 + len..]).all(|&byte| byte == 0), "{len} bytes");
    }
}

#[test]
fn more_reads_than_the_queues_hold_each_end_once_on_verbs() {
    const READS: u64 = 3000;
    let Some(mut link) = Link::new(READS as usize * 16) else { return };
    let peer_of = |id: u64| PEER + (id % 3) as u32;
    link.connect(PEER + 1);
    link.connect(PEER + 2);
    for id in 0..READS {
        link.start(peer_of(id), link.range(id, id as usize * 16, 16));
    }
    let mut done = drain(&mut link.reader);
    done.sort();
    assert_eq!(done, (0..READS).map(|id| (id, peer_of(id), Ok(()))).collect::<Vec<_>>());
    assert!(link.destination.bytes == link.source.bytes);
}

#[test]
fn a_queue_can_connect_to_itself_on_verbs() {
    let Some(mut link) = Link::new(4096) else { return };
    link.source = Memory::new(&link.reader, vec![5; 4096]);
    let card = link.reader.open_queue(PEER).unwrap();
    link.reader.connect_queue(PEER, &card).unwrap();
    link.assert_copies_everything();
}

#[test]
fn closing_reports_every_read_and_stops_all_writing_on_verbs() {
    const READS: u64 = 1000;
    let Some(mut link) = Link::new(READS as usize * 1024) else { return };
    for id in 0..READS {
        link.start(PEER, link.range(id, id as usize * 1024, 1024));
    }
    let mut done = Vec::new();
    link.reader.poll(&mut done).unwrap();
    link.reader.close_queue(PEER);
    link.reader.close_queue(PEER);
    done.extend(drain(&mut link.reader));
    assert!(done.iter().map(|(id, ..)| *id).eq(0..READS));
    assert!(done.last().unwrap().2.as_ref().unwrap_err().contains("closed"));
    for (id, ..) in done.iter().filter(|(.., result)| result.is_ok()) {
        let range = *id as usize * 1024..(*id as usize + 1) * 1024;
        assert!(link.destination.bytes[range.clone()] == link.source.bytes[range]);
    }

    link.destination.bytes.fill(0);
    thread::sleep(Duration::from_millis(300));
    assert!(link.destination.bytes.iter().all(|&byte| byte == 0));
    link.connect(PEER);
    link.assert_copies_everything();
}

#[test]
fn reads_from_a_peer_that_closed_its_queue_fail_in_bounded_time_on_verbs() {
    let Some(mut link) = Link::new(4096) else { return };
    link.owner.close_queue(PEER);
    link.start(PEER, link.range(1, 0, 4096));
    let done = drain(&mut link.reader);
    assert!(matches!(&done[..], [(1, PEER, Err(cause))] if cause.contains("the peer has gone")), "{done:?}");
    link.connect(PEER);
    link.assert_copies_everything();
}

#[test]
fn reopening_fails_reads_that_the_peer_never_answered_on_verbs() {
    let Some(mut link) = Link::new(4096) else { return };
    link.owner.close_queue(PEER);
    link.start(PEER, link.range(1, 0, 4096));
    let mut done = Vec::new();
    link.reader.poll(&mut done).unwrap();
    link.connect(PEER);
    done.extend(drain(&mut link.reader));
    assert!(matches!(&done[..], [(1, PEER, Err(_))]), "{done:?}");
    link.assert_copies_everything();
}

#[test]
fn a_bad_key_fails_its_read_and_those_behind_it_on_verbs() {
    let Some(mut link) = Link::new(4096) else { return };
    let good = link.range(0, 0, 4096);
    for bad in [Read { remote_key: !good.remote_key, ..good }, Read { local_key: !good.local_key, ..good }] {
        link.start(PEER, Read { id: 1, ..bad });
        link.start(PEER, Read { id: 2, ..good });
        let done = drain(&mut link.reader);
        assert!(matches!(&done[..], [(1, PEER, Err(a)), (2, PEER, Err(b))] if a == b), "{done:?}");
        link.connect(PEER);
        link.assert_copies_everything();
    }
}

#[test]
fn a_read_with_no_connected_queue_fails_on_verbs() {
    let Some(mut link) = Link::new(8) else { return };
    link.reader.open_queue(1).unwrap();
    link.start(1, link.range(10, 0, 8));
    link.start(2, link.range(20, 0, 8));
    let done = drain(&mut link.reader);
    assert!(matches!(&done[..], [(10, 1, Err(_)), (20, 2, Err(_))]), "{done:?}");
}

#[test]
fn bad_cards_are_refused_on_verbs() {
    let Some(mut nic) = open() else { return };
    let card = nic.open_queue(PEER).unwrap();
    assert!(nic.connect_queue(PEER + 1, &card).unwrap_err().0.contains("no RDMA queue"));
    for bad in [&card[1..], &vec![0; card.len()]] {
        assert!(nic.connect_queue(PEER, bad).unwrap_err().0.contains("malformed"));
    }
    nic.connect_queue(PEER, &card).unwrap();
}

#[test]
fn only_real_memory_registers_on_verbs() {
    let Some(nic) = open() else { return };
    // SAFETY: nothing gets registered: the ranges are empty, unmapped, or in no dma-buf.
    let [empty, unmapped, no_dma_buf] = unsafe {
        [
            nic.registrar().register(8, 0, None),
            nic.registrar().register(8, 8, None),
            nic.registrar().register(0, 4096, Some((-1, 0))),
        ]
    };
    assert!(empty.is_ok());
    assert!(unmapped.err().unwrap().0.contains("cannot register 8 bytes"));
    assert!(no_dma_buf.err().unwrap().0.contains("dma-buf"));
}

#[test]
fn bad_names_are_answered_with_the_choices_on_verbs() {
    let Some(nic) = open() else { return };
    let Port { device, number, gid_index, .. } = &nic.port;
    let name = Some(device.name.as_str());
    let open = |device: Option<&str>, nic_port, nic_gid_index| {
        Nic::open(
            &Config { nic: device.map(Into::into), nic_port, nic_gid_index, ..Config::default() },
            &[None; 6],
            5,
        )
    };
    let refusal = |device, port, gid_index| open(device, port, gid_index).err().unwrap().0;

    let message = refusal(Some("nonesuch"), None, None);
    assert!(message.contains("`nonesuch`") && message.contains(&device.name), "{message}");
    let message = refusal(name, Some(0), None);
    assert!(message.contains("has no port 0; choose one from 1 to"), "{message}");
    let message = refusal(name, Some(*number), Some(255));
    assert!(
        message.contains("no GID at index 255") && message.contains(&format!("{gid_index} (")),
        "{message}"
    );
    assert_eq!(open(name, Some(*number), Some(*gid_index)).unwrap().name(), nic.name());
}
