//! An application with its own MPI, GPU memory and stream. Each rank sends to the next, and repacks
//! in the source callback.
//!
//!     cargo build --release --features mpi --example ring && mpirun -n 2 target/release/examples/ring

use cudarc::driver::{CudaContext, result};
use device_buffer::{Address, Buffer, Config, Device, Endpoint, Notice, Port, Rank, Stream, World};

const LEN: usize = 1 << 16;
const ROUNDS: u8 = 10;

/// Packs on the application's stream and sends. Nothing here waits for the GPU or the receiver.
fn pack_and_send(port: &mut Port, buffer: Buffer, round: u8, to: Address, stream: Stream, raw_stream: usize) {
    // SAFETY: we own the buffer, so nobody is reading it.
    unsafe { result::memset_d8_async(buffer.address(), round, LEN, raw_stream as _) }.expect("packing");
    port.send(buffer, to, round.into(), &stream.clone(), move |port, buffer, outcome| {
        outcome.into_result().expect("sending");
        if round < ROUNDS {
            pack_and_send(port, buffer, round + 1, to, stream, raw_stream);
        }
    });
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let universe = mpi::initialize().ok_or("MPI is initialised already")?;
    let world = World::attach(&universe.world())?;
    let ordinal = world.rank().index() % Device::cuda_count()?;
    let own_stream = CudaContext::new(ordinal)?.new_stream()?;
    // SAFETY: the context is current, and the memory is freed only at the end.
    let memory = unsafe { result::malloc_sync(2 * LEN)? };

    let device = Device::cuda(ordinal)?;
    let mut port = Endpoint::new(&world, &device, Config::default())?.port(0)?;
    // SAFETY: the memory and the stream are this GPU's, and outlive every use below.
    let (mut inbox, stream) = unsafe {
        (
            Buffer::from_raw(&device, memory, 2 * LEN),
            Stream::from_cuda(&device, own_stream.cu_stream().cast())?,
        )
    };
    let next = Address { rank: Rank((world.rank().0 + 1) % world.size() as u32), port: 0 };
    pack_and_send(&mut port, inbox.split_to(LEN)?, 1, next, stream.clone(), own_stream.cu_stream() as usize);

    let (mut inbox, mut offers, mut received) = (Some(inbox), Vec::new(), 0);
    while received < ROUNDS {
        match port.wait()? {
            Notice::Offer(offer) => offers.push(offer),
            Notice::Got { token: round, buffer, outcome } => {
                let mut bytes = vec![0; LEN];
                outcome.into_result().and_then(|()| buffer.read(0, &mut bytes))?;
                assert!(bytes.iter().all(|&byte| u64::from(byte) == round), "round {round} is corrupt");
                (inbox, received) = (Some(buffer), received + 1);
            }
            Notice::Lost(error) => return Err(error.into()),
            _ => {}
        }
        if let Some(buffer) = inbox.take_if(|_| !offers.is_empty()) {
            let offer = offers.remove(0);
            let round = offer.tag();
            port.get(offer, buffer, &stream, round);
        }
    }
    // Other ranks may still need our rounds and acknowledgements; the barrier keeps us polling for them.
    world.barrier(&mut || port.poll())?;
    port.quiet(None)?;
    world.barrier(&mut || port.poll())?;
    println!("rank {} received {ROUNDS} rounds intact", world.rank());
    drop(port);
    // SAFETY: nothing is in flight.
    Ok(unsafe { result::free_sync(memory) }?)
}
