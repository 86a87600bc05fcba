//! A test that no flag can make: two fields change places in a message between its pack and its get.

use device_buffer::{Address, Device, Pool, Rank, Transfer};
use halo_pattern::Direction;
use test_support::{Need, need};

use super::{DeviceResources, Pe, kernel_spec};
use crate::config::{Machine, Settings};
use crate::kernels::SlotRange;
use crate::{Benchmark, Jacobi3d, Options, Precision, Reuse, kernels};

/// The direction and the field of each finding, after fields 1 and 2 of one message were swapped.
fn findings_of_a_swap(
    device: &Device,
    precision: Precision,
    towards: Direction,
    with_seals: bool,
) -> Vec<(Direction, u32)> {
    let mut benchmark = Benchmark::new(Jacobi3d, Options::default());
    (benchmark.grid, benchmark.block) = ([Some(5); 3], [Some(5); 3]);
    (benchmark.options.periodic, benchmark.options.reuse) = (true, Some(Reuse::CallbackDouble));
    (benchmark.halo.corners, benchmark.halo.fields, benchmark.halo.precision) =
        (true, Some(3), Some(precision));
    let settings =
        Settings::resolve(&benchmark, Machine { ranks: 1, on_gpu: device.is_cuda(), cores: 1 }).unwrap();
    let spec = kernel_spec(&benchmark, &settings).unwrap();
    let (program, pool) = (kernels::build(&spec, device).unwrap(), Pool::new(device));
    let shared = DeviceResources { device, spec: &spec, program: &program, pool: &pool, ranks: None };
    let pe = Pe::new(&settings, Address { rank: Rank(0), port: 0 }, &shared, |_| {}).unwrap();
    pe.start().unwrap();

    let (storage, cells) =
        (&pe.kernels.storage, spec.general().unwrap().layout.shapes[0].sent[towards.index()]);
    let (message, spare) =
        (storage.readable_address(0, towards, 0), device.allocate(8 * cells.words as usize).unwrap());
    let swap_with_next = |word: u64, words: u64| {
        let (first, len) = (message + 8 * word, 8 * words);
        for (from, to) in [(first, spare.address()), (first + len, first), (spare.address(), first + len)] {
            // SAFETY: these are in the message and the spare buffer, which outlive the wait below.
            unsafe { pe.stream.copy(&[Transfer { from, to, len }]).unwrap() };
        }
    };
    swap_with_next(cells.set_words.into(), cells.set_words.into());
    if with_seals {
        swap_with_next(u64::from(3 * cells.set_words + cells.pieces), cells.pieces.into());
    }
    let all = [SlotRange::all(1, 0)];
    pe.kernels.get(&pe.stream, &all).unwrap();
    pe.kernels.update(&pe.stream, &all).unwrap();
    pe.stream.synchronize().unwrap();
    storage.findings().map(|finding| (finding.direction(), finding.field)).collect()
}

fn two_swapped_fields_are_caught(device: Device) {
    // A face, an edge and a corner, which has one cell of each field.
    for (precision, index, with_seals) in
        [(Precision::F64, 0, false), (Precision::F32, 7, true), (Precision::F64, 25, true)]
    {
        let towards = Direction::from_index(index).unwrap();
        let findings = findings_of_a_swap(&device, precision, towards, with_seals);
        assert!(
            matches!(findings[..], [(from, 1 | 2)] if from == towards.opposite()),
            "{towards}: {findings:?}"
        );
    }
}

#[test]
fn two_swapped_fields_are_caught_on_the_host() {
    two_swapped_fields_are_caught(Device::host(0).unwrap());
}

#[test]
fn two_swapped_fields_are_caught_on_cuda() {
    need!(Need::Cuda);
    two_swapped_fields_are_caught(Device::cuda(0).unwrap());
}
