//! The host's kernels take many forms, by instruction set, block and cache. All must give the same bits.

use test_support::{Launch, say_skipped};

use crate::{host, jacobi3d};

/// Each form that is compiled apart has a case. `passes` means that the field equals the plain reference's.
fn cases() -> Vec<Launch> {
    let flat = [8, 16, 32, 40, 5, 13].map(|side| format!("-W 170 -H 131 --block {side}"));
    let flat_others = ["--exchange-every 3", "--radius 5 --precision f32", "--radius 4 --corners --fields 2"];
    let deep = [
        "--block 8",
        "--block 16,5,1",
        "--block 12 --exchange-every 2",
        "--block 8 --corners",
        "--block 8 --radius 4 --corners --fields 3 --periodic=x,z",
        "--block 16,8,8 --radius 8 --precision f32 --periodic",
        "--block 12 --radius 3 --exchange-only",
        "--block 8 --stencil d3q19",
    ];
    let flat = flat.into_iter().chain(flat_others.map(|flags| format!("-W 160 -H 128 --block 32 {flags}")));
    let flat = flat.map(|flags| host(&format!("-a -u 0 -i 5 {flags}")));
    flat.chain(deep.map(|flags| jacobi3d(&format!("--device host -a -x 32 -y 24 -z 24 -w 0 -i 3 {flags}"))))
        .collect()
}

#[test]
fn every_instruction_set_gives_the_same_bits() {
    #[cfg(target_arch = "x86_64")]
    let has_another = is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    let has_another = false;
    if !has_another {
        return say_skipped("needs AVX2, or only the portable loops can run");
    }
    for (best, portable) in cases().into_iter().zip(cases()) {
        let (best, portable) = (best.passes(), portable.env("HALOBENCH_INSTRUCTIONS", "portable").passes());
        assert_eq!(best.text("digest"), portable.text("digest"), "{}", best.text("command"));
    }
}

/// Cells, messages and ghosts are then written past the cache, where they are whole cache lines.
#[test]
fn fields_larger_than_the_cache_match_the_reference() {
    for halo in ["--block 704,517 --radius 3 --fields 2", "--block 48,21 --fields 3 --precision f32"] {
        host(&format!("-W 1411 -H 1031 -i 2 -u 0 -a --corners --periodic {halo}")).passes();
    }
    for flags in ["-a --block 32", "-a --block 30,7", "--reuse callback --block 512 --radius 8"] {
        host(&format!("-W 4096 -H 1024 -i 2 -u 0 {flags}")).passes();
    }
    jacobi3d("--device host -x 64 -y 64 -z 32 -i 2 -w 0 -a --block 16 --radius 4 --corners --fields 11")
        .passes();
}

#[test]
fn an_update_does_its_own_gets_unless_they_must_run_apart() {
    let run = |flags| host(&format!("--threads 1 -W 64 -H 64 --block 8 -u 0 -i 10 {flags}"));
    let fused = run("-a").passes();
    assert_eq!(fused.number("launches"), 10.0);
    for flags in ["--reuse callback", "-a -y", "-a --profile"] {
        let apart = run(flags).passes();
        assert_eq!(apart.number("launches"), 20.0, "{flags}");
        for column in ["digest", "messages_checked", "bytes_local"] {
            assert_eq!(apart.text(column), fused.text(column), "{flags}: {column}");
        }
    }
}
