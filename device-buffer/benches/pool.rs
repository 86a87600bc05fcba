//! Taking a buffer from the pool and giving it back.
#![expect(missing_docs, reason = "criterion's macros make public functions")]

use criterion::{Criterion, criterion_group, criterion_main};
use device_buffer::{Device, Pool};

fn pool(criterion: &mut Criterion) {
    for live in [0, 10_000] {
        let pool = Pool::new(&Device::host(0).unwrap());
        let _held: Vec<_> = (0..live).map(|_| pool.allocate(4096).unwrap()).collect();
        criterion.bench_function(&format!("pool, {live} buffers live"), |bencher| {
            bencher.iter(|| pool.allocate(4096).unwrap())
        });
    }
}

criterion_group!(benches, pool);
criterion_main!(benches);
