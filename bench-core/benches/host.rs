//! The scheduler for each chare and iteration, the host kernel for each cell, and the balancer's choice.
#![expect(missing_docs, reason = "criterion's macros make public functions")]

use bench_core::micro::{Rig, choosing_owners};
use bench_core::{Benchmark, Jacobi2d, Options, Reuse, Verify};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};

fn rig(grid: u64, block: u64, verify: Verify) -> Rig {
    let mut options = Options::default();
    (options.reuse, options.verify) = (Some(Reuse::CallbackDouble), Some(verify));
    let mut benchmark = Benchmark::new(Jacobi2d, options);
    (benchmark.grid, benchmark.block) = ([Some(grid); 3], [Some(block); 3]);
    Rig::new(&benchmark).unwrap()
}

fn scheduler(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("scheduler");
    for across in [8, 32, 128, 256] {
        let mut rig = rig(8 * across, 8, Verify::Messages);
        group.sample_size(10).throughput(Throughput::Elements(across * across));
        group.bench_function(format!("{} chares", across * across), |bencher| {
            bencher.iter_custom(|iterations| rig.iterate(iterations as u32).unwrap().1);
        });
    }
    group.finish();
}

fn kernel(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("host kernel");
    for (grid, block) in [(512, 128), (4096, 128), (4096, 512)] {
        for verify in [Verify::Off, Verify::Messages] {
            let mut rig = rig(grid, block, verify);
            group.sample_size(10).throughput(Throughput::Elements(grid * grid));
            group.bench_function(format!("grid {grid}, block {block}, {verify:?}"), |bencher| {
                bencher.iter_custom(|iterations| rig.iterate(iterations as u32).unwrap().0);
            });
        }
    }
    group.finish();
}

fn balancer(criterion: &mut Criterion) {
    let mut benchmark = Benchmark::new(Jacobi2d, Options::default());
    (benchmark.grid, benchmark.block) = ([Some(128 << 10); 3], [Some(128); 3]);
    let choose = choosing_owners(&benchmark, 4096).unwrap();
    assert!(choose() > 30_000);
    let mut group = criterion.benchmark_group("balancer");
    group
        .sample_size(10)
        .bench_function("refine, 1,048,576 chares on 4,096 ranks", |bencher| bencher.iter(&choose));
    group.finish();
}

criterion_group!(benches, scheduler, kernel, balancer);
criterion_main!(benches);
