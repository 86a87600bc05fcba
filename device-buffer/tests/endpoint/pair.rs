//! A rank and its peer, which in a job of one is itself.

use std::collections::{BTreeMap, VecDeque};

use device_buffer::*;

/// The bytes that `seed` stands for.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.min(4099)];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    let mut bytes = bytes.repeat(len.div_ceil(4099));
    bytes.truncate(len);
    bytes
}

pub fn contents(buffer: &Buffer) -> Vec<u8> {
    let mut bytes = vec![0; buffer.len()];
    buffer.read(0, &mut bytes).unwrap();
    bytes
}

pub struct Pair {
    pub world: World,
    pub transport: Transport,
    pub port: Port,
    pub peer: Address,
    pub pool: Pool,
    pub stream: Stream,
    pub offers: VecDeque<Offer>,
    pub got: BTreeMap<u64, (Buffer, Outcome)>,
    pub sent: BTreeMap<u64, (SendSet, Outcome)>,
    pub checked: BTreeMap<u64, Liveness>,
}

impl Pair {
    pub fn new(world: &World, device: &Device, transport: Transport, registration: Registration) -> Self {
        let mut config = Config::default();
        (config.transport, config.registration) = (transport, registration);
        Self::over(
            world,
            device,
            transport,
            &Endpoint::new(world, device, config).unwrap(),
            Rank((world.rank().0 + 1) % world.size() as u32),
        )
    }

    pub fn over(
        world: &World,
        device: &Device,
        transport: Transport,
        endpoint: &Endpoint,
        peer: Rank,
    ) -> Self {
        Self {
            world: world.clone(),
            transport,
            port: endpoint.port(0).unwrap(),
            peer: Address { rank: peer, port: 0 },
            pool: Pool::new(device),
            stream: device.stream(Default::default()).unwrap(),
            offers: VecDeque::new(),
            got: BTreeMap::new(),
            sent: BTreeMap::new(),
            checked: BTreeMap::new(),
        }
    }

    pub fn filled(&self, seed: u64, len: usize) -> Buffer {
        let mut buffer = self.pool.allocate(len).unwrap();
        buffer.write(0, &pattern(seed, len)).unwrap();
        buffer
    }

    /// The tag is also the token.
    pub fn send(&mut self, buffer: Buffer, tag: u64) {
        let route = Route::new(0..buffer.len(), self.peer, tag);
        self.port.send_set(SendSet::new(buffer), &[route], &self.stream, tag);
    }

    pub fn get(&mut self, offer: Offer) {
        let (tag, poisoned) = (offer.tag(), self.filled(u64::MAX, offer.len()));
        self.port.get(offer, poisoned, &self.stream, tag);
    }

    /// Files a notice, and asserts that nothing completes twice.
    pub fn file(&mut self, notice: Notice) {
        match notice {
            Notice::Offer(offer) => self.offers.push_back(offer),
            Notice::Got { token, buffer, outcome } => {
                assert!(self.got.insert(token, (buffer, outcome)).is_none())
            }
            Notice::Sent { token, set, outcome } => {
                assert!(self.sent.insert(token, (set, outcome)).is_none())
            }
            Notice::Checked { token, liveness } => assert!(self.checked.insert(token, liveness).is_none()),
            _ => {}
        }
    }

    pub fn file_all(&mut self) {
        while let Some(notice) = self.port.next_notice() {
            self.file(notice);
        }
    }

    pub fn wait_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            let notice = self.port.wait().unwrap();
            self.file(notice);
        }
    }

    pub fn take_offers(&mut self, count: usize) -> Vec<Offer> {
        self.wait_until(|pair| pair.offers.len() >= count);
        self.offers.drain(..count).collect()
    }

    pub fn barrier(&mut self) {
        let mut patience = || {
            std::thread::yield_now();
            self.stream.device().help();
            self.port.poll()
        };
        self.world.barrier(&mut patience).unwrap();
    }

    /// Waits for this many sends and gets, and asserts that all are done and each get holds its tag's pattern.
    pub fn settle(&mut self, sends: usize, gets: usize) -> Vec<SendSet> {
        self.port.quiet(Some(self.peer.rank)).unwrap();
        self.file_all();
        assert_eq!((self.sent.len(), self.got.len()), (sends, gets));
        for (tag, (buffer, outcome)) in std::mem::take(&mut self.got) {
            assert_eq!(outcome, Outcome::Done);
            assert!(
                contents(&buffer) == pattern(tag, buffer.len()),
                "{:?}: message {tag} of {} bytes",
                self.transport,
                buffer.len()
            );
        }
        self.barrier();
        let done = |(set, outcome): (SendSet, Outcome)| outcome.into_result().map(|()| set).unwrap();
        std::mem::take(&mut self.sent).into_values().map(done).collect()
    }

    /// Sends the buffers, tagged from `first_tag` on, and gets as many, the last first.
    pub fn swap(&mut self, buffers: Vec<Buffer>, first_tag: u64) -> Vec<SendSet> {
        let count = buffers.len();
        buffers.into_iter().zip(first_tag..).for_each(|(buffer, tag)| self.send(buffer, tag));
        self.take_offers(count).into_iter().rev().for_each(|offer| self.get(offer));
        self.settle(count, count)
    }
}
