//! Random calls on two endpoints, sensible or not, with purges, drops and failed allocations.
//!
//! Every operation must complete exactly once. A get that is done must hold what was sent. And each buffer
//! that comes back is overwritten at once, if that is allowed: a late read of it then spoils some get, and
//! a late write shows when the buffer is next looked at.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use device_buffer::*;

use crate::allocator::refuse_next;
use crate::pair::contents;

const TICK: Duration = Duration::from_micros(50);
const PORTS: u16 = 3;

/// Bytes that follow from the position of the first, so that a tag can name any part of any buffer.
fn stretch(first: u64, len: usize) -> Vec<u8> {
    (first..first + len as u64).map(|at| (at.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8).collect()
}

struct Idle;

impl HostKernel for Idle {
    fn run(&self, _: &[u64], _: usize) {}
}

struct Side {
    device: Device,
    endpoint: Endpoint,
    /// `None` once dropped.
    ports: Vec<Option<Port>>,
    streams: [Stream; 2],
    pool: Pool,
    offers: Vec<Offer>,
}

impl Side {
    fn new((device, endpoint): (Device, Endpoint)) -> Self {
        Self {
            ports: (0..PORTS).map(|number| endpoint.port(number).ok()).collect(),
            streams: [(); 2].map(|()| device.stream(Default::default()).unwrap()),
            pool: Pool::new(&device),
            offers: Vec::new(),
            device,
            endpoint,
        }
    }

    fn solo(config: Config) -> Self {
        let device = Device::host(0).unwrap();
        let endpoint = Endpoint::new(&World::solo(), &device, config).unwrap();
        Self::new((device, endpoint))
    }
}

struct Operation {
    side: usize,
    port: usize,
    address: u64,
    /// For a get, the tag and length of its offer.
    reads: Option<(u64, usize)>,
    must_not_succeed: bool,
}

/// What a source callback passes on, behind its token.
type Completion = (u64, Buffer, Outcome);

/// How often each thing happened, to show that the calls reach it.
type Seen = BTreeMap<&'static str, u32>;

struct Trial<'a> {
    name: String,
    rng: fastrand::Rng,
    /// With it, the endpoints are the ranks of one job. Without, each is a job of its own.
    simulation: Option<Simulation>,
    config: Config,
    sides: [Side; 2],
    serial: u64,
    open: BTreeMap<u64, Operation>,
    callbacks: (Sender<Completion>, Receiver<Completion>),
    /// The buffers that have come back, each with the stretch that it holds unless it refused one.
    shelf: Vec<(Buffer, Option<u64>)>,
    forgot_an_offer: bool,
    dropped_an_endpoint: bool,
    seen: &'a mut Seen,
}

impl<'a> Trial<'a> {
    fn new(seed: u64, transport: Transport, simulated: bool, seen: &'a mut Seen) -> Self {
        let mut config = Config::default();
        config.transport = transport;
        let simulation = simulated.then(|| Simulation::new(seed, 2, 10 * TICK));
        let sides = [0, 1].map(|rank| match &simulation {
            // SAFETY: both ranks are dropped together.
            Some(simulation) => Side::new(unsafe { simulation.start(Rank(rank), config.clone()) }),
            None => Side::solo(config.clone()),
        });
        Self {
            name: format!("seed {seed}, {transport:?}"),
            rng: fastrand::Rng::with_seed(seed),
            simulation,
            config,
            sides,
            serial: 0,
            open: BTreeMap::new(),
            callbacks: channel(),
            shelf: Vec::new(),
            forgot_an_offer: false,
            dropped_an_endpoint: false,
            seen,
        }
    }

    fn see(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn ranks(&self) -> u32 {
        if self.simulation.is_some() { 2 } else { 1 }
    }

    fn some_len(&mut self) -> usize {
        let most = [1, 64, 64, 5000, 20_000][self.rng.usize(..5)];
        self.rng.usize(..most)
    }

    /// Overwrites a buffer, which must be allowed exactly if it is not quarantined.
    fn fill(&mut self, mut buffer: Buffer) -> (Buffer, Option<u64>) {
        let (first, quarantined) = (self.next_serial() << 20, buffer.is_quarantined());
        let written = buffer.write(0, &stretch(first, buffer.len()));
        assert_eq!(matches!(written, Err(Error::Misuse(_))), quarantined, "{}: {written:?}", self.name);
        if quarantined {
            self.see("a write was refused");
        }
        (buffer, written.ok().map(|()| first))
    }

    fn take_from_shelf(&mut self) -> Option<Buffer> {
        let place = self.rng.choice(0..self.shelf.len())?;
        let (buffer, first) = self.shelf.swap_remove(place);
        let intact = first.is_none_or(|first| contents(&buffer) == stretch(first, buffer.len()));
        assert!(intact, "{}: a buffer was written after it had come back", self.name);
        Some(buffer)
    }

    /// A used buffer, a piece of one, or a new one; `None` if its allocation failed.
    fn some_buffer(&mut self, side: usize, len: usize) -> Option<Buffer> {
        match self.rng.u32(..6) {
            0 => self.take_from_shelf(),
            1 => {
                let mut rest = self.take_from_shelf()?;
                let piece = rest.split_to(len).ok();
                self.shelve(rest);
                piece
            }
            2 => self.sides[self.rng.usize(..2)].device.allocate(len).ok(),
            _ => self.sides[side].pool.allocate(len).ok(),
        }
    }

    fn shelve(&mut self, buffer: Buffer) {
        let filled = self.fill(buffer);
        self.shelf.push(filled);
    }

    fn some_stream(&mut self, side: usize) -> Stream {
        let owner = if self.rng.u32(..8) == 0 { 1 - side } else { side };
        self.sides[owner].streams[self.rng.usize(..2)].clone()
    }

    fn some_address(&mut self) -> Address {
        let rank = if self.rng.u32(..30) == 0 { 7 } else { self.rng.u32(..self.ranks()) };
        Address { rank: Rank(rank), port: self.rng.u16(..PORTS) }
    }

    fn send(&mut self, side: usize, port: usize) -> Option<()> {
        let len = self.some_len();
        let buffer = self.some_buffer(side, len)?;
        let (buffer, first) = self.fill(buffer);
        let Some(first) = first else {
            self.shelf.push((buffer, None));
            return None;
        };
        let (token, stream, len) = (self.next_serial(), self.some_stream(side), buffer.len());
        let mut route = || {
            // One end in a few is past the buffer's.
            let start = self.rng.usize(..=len);
            let end = if self.rng.u32(..20) == 0 { len + 1 } else { self.rng.usize(start..=len) };
            Route::new(start..end, self.some_address(), first + start as u64)
        };
        let routes = [route(), route(), route()];
        let (routes, to, by_callback) = (&routes[..self.rng.usize(..=3)], routes[0].to, self.rng.bool());
        let must_not_succeed = !by_callback && routes.iter().any(|route| route.bytes.end > len);
        let (address, completions) = (buffer.address(), self.callbacks.0.clone());
        let from = self.sides[side].ports[port].as_mut()?;
        if by_callback {
            from.send(buffer, to, first, &stream, move |_, buffer, outcome| {
                completions.send((token, buffer, outcome)).unwrap()
            });
        } else {
            from.send_set(SendSet::new(buffer), routes, &stream, token);
        }
        self.open.insert(token, Operation { side, port, address, reads: None, must_not_succeed });
        Some(())
    }

    fn some_offer(&mut self, side: usize) -> Option<Offer> {
        let offers = &mut self.sides[side].offers;
        Some(offers.swap_remove(self.rng.choice(0..offers.len())?))
    }

    fn get(&mut self, side: usize, port: usize) -> Option<()> {
        let is_foreign = self.rng.u32(..12) == 0;
        let offer = self.some_offer(if is_foreign { 1 - side } else { side })?;
        let buffer = self.some_buffer(side, offer.len())?;
        let (token, stream, address) = (self.next_serial(), self.some_stream(side), buffer.address());
        let must_not_succeed = is_foreign || buffer.is_quarantined() || buffer.len() < offer.len();
        let reads = Some((offer.tag(), offer.len()));
        self.sides[side].ports[port].as_mut()?.get(offer, buffer, &stream, token);
        self.open.insert(token, Operation { side, port, address, reads, must_not_succeed });
        is_foreign.then(|| self.see("a foreign offer"))
    }

    fn complete(&mut self, token: u64, buffer: Buffer, outcome: Outcome) {
        let name = &self.name;
        let operation = self.open.remove(&token).unwrap_or_else(|| panic!("{name}: {token} completed twice"));
        assert_eq!(buffer.address(), operation.address, "{name}");
        assert!(!operation.must_not_succeed || outcome != Outcome::Done, "{name}: {token} succeeded");
        if let (Some((tag, len)), Outcome::Done) = (operation.reads, &outcome) {
            assert!(contents(&buffer)[..len] == stretch(tag, len), "{name}: get {token} read other bytes");
        }
        self.see(match (outcome, operation.reads) {
            (Outcome::Done, Some(_)) => "a get was done",
            (Outcome::Done, None) => "a send was done",
            (Outcome::Cancelled(_), Some(_)) => "a get was cancelled",
            (Outcome::Cancelled(_), None) => "a send was cancelled",
            (Outcome::Failed(Error::OutOfMemory { .. }), Some(_)) => "a get ran out of memory",
            (Outcome::Failed(Error::OutOfMemory { .. }), None) => "a send ran out of memory",
            _ => "an operation failed",
        });
        self.shelve(buffer);
    }

    fn poll(&mut self, side: usize, port: usize) {
        let Some(port) = &mut self.sides[side].ports[port] else { return };
        assert_eq!(port.poll(), Ok(()), "{}", self.name);
        for notice in std::iter::from_fn(|| port.next_notice()).collect::<Vec<_>>() {
            match notice {
                Notice::Offer(offer) => self.sides[side].offers.push(offer),
                Notice::Got { token, buffer, outcome } => self.complete(token, buffer, outcome),
                Notice::Sent { token, set, outcome } => self.complete(token, set.into_buffer(), outcome),
                _ => {}
            }
        }
        while let Ok((token, buffer, outcome)) = self.callbacks.1.try_recv() {
            self.complete(token, buffer, outcome);
        }
    }

    /// Something that cuts work short, or must not.
    fn disturb(&mut self, side: usize, port: usize) {
        let (endpoint, peer) = (self.sides[side].endpoint.clone(), Rank(self.rng.u32(..self.ranks())));
        match self.rng.u32(..16) {
            0..3 => endpoint.reconnect(peer).unwrap(),
            // Of the right endpoint and rank, or of the wrong ones.
            3..6 => {
                let receipt = self.sides[self.rng.usize(..2)].endpoint.receipt(Rank(0)).unwrap();
                assert!(matches!(endpoint.purge(peer, Some(receipt)), Ok(_) | Err(Error::Misuse(_))));
            }
            6..8 => drop(endpoint.purge(peer, None).unwrap()),
            8..10 => self.sides[side].pool = Pool::new(&self.sides[side].device),
            10..12 => {
                self.sides[side].streams[0] = self.sides[side].device.stream(Default::default()).unwrap()
            }
            // One port stays, to poll with.
            12..14 if port > 0 => {
                self.sides[side].ports[port] = None;
                self.open.retain(|_, operation| (operation.side, operation.port) != (side, port));
            }
            14 => {
                std::mem::forget(self.some_offer(side));
                self.forgot_an_offer = true;
            }
            15 if self.simulation.is_none() => {
                let old = std::mem::replace(&mut self.sides[side], Side::solo(self.config.clone()));
                // Its device still has the work of operations that nobody waits for any more.
                let device = old.device.clone();
                drop((old, endpoint));
                self.open.retain(|_, operation| operation.side != side);
                while device.help() {}
                self.dropped_an_endpoint = true;
            }
            _ => {}
        }
    }

    fn call(&mut self) {
        let (side, port) = (self.rng.usize(..2), self.rng.usize(..usize::from(PORTS)));
        self.simulation.iter().for_each(|simulation| _ = simulation.advance(TICK));
        match self.rng.u32(..100) {
            0..14 => _ = self.send(side, port),
            14..32 => _ = self.get(side, port),
            32..34 => drop(self.some_offer(side)),
            34..36 => {
                let (offer, port) = (self.some_offer(port % 2), self.sides[side].ports[0].as_mut());
                offer.zip(port).into_iter().for_each(|(offer, port)| port.decline(offer));
            }
            36..40 => drop(self.take_from_shelf()),
            40..43 => {
                let kernel: Arc<dyn HostKernel> = Arc::new(Idle);
                self.some_stream(side).launch_host(&kernel, &[], 3).unwrap();
            }
            43..46 => refuse_next(if self.rng.u32(..8) == 0 { 2 } else { 1 }),
            46..48 => self.disturb(side, port),
            48..68 => (0..self.rng.u32(1..4)).for_each(|_| _ = self.sides[side].device.help()),
            _ => self.poll(side, port),
        }
    }

    fn is_at_rest(&self) -> bool {
        let balances = |side: &Side| {
            let stats = side.endpoint.stats();
            stats.posted == stats.done + stats.failed + stats.cancelled
        };
        let is_quarantined = self.shelf.iter().any(|(buffer, _)| buffer.is_quarantined());
        self.open.is_empty()
            && self.sides.iter().all(balances)
            && (self.dropped_an_endpoint || !is_quarantined)
    }

    fn run(mut self) {
        (0..600).for_each(|_| self.call());
        refuse_next(0);
        // Only a purge ends the send behind an offer that was forgotten.
        for side in self.sides.iter().filter(|_| self.forgot_an_offer) {
            (0..self.ranks()).for_each(|peer| _ = side.endpoint.purge(Rank(peer), None).unwrap());
        }
        test_support::wait_for(&format!("the end of every operation and quarantine, {}", self.name), || {
            for _ in 0..20 {
                self.simulation.iter().for_each(|simulation| _ = simulation.advance(200 * TICK));
                for side in 0..2 {
                    while self.sides[side].device.help() {}
                    (0..PORTS).for_each(|port| self.poll(side, port.into()));
                    self.sides[side].offers.clear();
                }
            }
            self.is_at_rest()
        });
        while self.take_from_shelf().is_some() {}
    }
}

const ALWAYS_REACHED: [&str; 7] = [
    "a get was done",
    "a send was done",
    "a get was cancelled",
    "a send was cancelled",
    "an operation failed",
    "a write was refused",
    "a foreign offer",
];

fn assert_reached(seen: &Seen, cases: &[&str]) {
    assert!(cases.iter().all(|case| seen.get(case) >= Some(&5)), "{seen:?}");
}

#[test]
fn every_operation_completes_once_between_two_simulated_ranks() {
    let mut seen = Seen::new();
    for seed in 0..600 {
        let transport = [Transport::Auto, Transport::Mpi, Transport::Staged][seed as usize % 3];
        Trial::new(seed, transport, true, &mut seen).run();
    }
    assert_reached(&seen, &ALWAYS_REACHED);
    assert_reached(&seen, &["a get ran out of memory", "a send ran out of memory"]);
}

#[test]
fn every_operation_completes_once_on_two_endpoints_of_one_process() {
    let mut seen = Seen::new();
    for seed in 0..60 {
        Trial::new(seed, [Transport::Auto, Transport::Staged][seed as usize % 2], false, &mut seen).run();
    }
    assert_reached(&seen, &ALWAYS_REACHED);
}
