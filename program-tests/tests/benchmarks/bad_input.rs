//! Each mistake is named with its remedy, and changes no file.

use test_support::{Launch, Need, need, program};

use crate::{SMALL, host, on, overdecomp};

const OLD_DUMP: &[u8] = b"\x93NUMPY old";

#[track_caller]
fn refused(launch: Launch, status: i32, phrases: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("other.csv"), "a,b\n1,2\n").unwrap();
    std::fs::write(folder.path().join("old.npy"), OLD_DUMP).unwrap();
    let ran = launch.within(&folder).exits(status);
    assert!(ran.says(phrases).stdout.is_empty(), "{ran}");
    assert_eq!(ran.stderr.matches(phrases[0]).count(), 1, "{ran}");
    let read = |name| std::fs::read(folder.path().join(name)).unwrap();
    assert_eq!(
        (read("other.csv"), read("old.npy"), folder.path().read_dir().unwrap().count()),
        ("a,b\n1,2\n".into(), OLD_DUMP.into(), 2)
    );
}

#[test]
fn bad_usage_exits_2() {
    let cases = [
        ("-W 0", "the grid width is 0", "from 1 to"),
        ("-h 0", "the block height is 0", "at least 1"),
        ("-W 99999999999", "the grid width is 99999999999", "from 1 to"),
        ("-W 1000000000 -H 1000000000", "cells, and the most is", "smaller"),
        ("-W -5", "unexpected argument", "--help"),
        ("-W 8 -w 9", "more than the grid's", "smaller block"),
        ("-W 4096 -H 4096 -w 1 -h 2", "8388608 chares, and the most is 4194304", "larger blocks"),
        ("-i 0", "0 timed iterations", "at least 1"),
        ("-i 4000000000 -u 4000000000", "more than 1000000000 iterations", "fewer"),
        ("--reps 0", "invalid value '0'", "--reps"),
        ("--lag 5", "with its unit", "5ms"),
        ("--timeout 0s", "--timeout must be", "100ms"),
        ("--latency 20s", "would miss the --timeout", "4 times"),
        ("-a --reuse double", "-a means callback-double", "drop one"),
        ("-P -r", "-r means once", "drop one"),
        ("-n -e", "cannot be used with", "--empty-messages"),
        ("-n --verify full", "nothing to check", "drop one"),
        ("-s --engine batched", "vary the per-chare engine", "drop"),
        ("--transport ipc", "this run is staged", "add -a"),
        ("+p3 +ppn 2", "is not 1 ranks of 2 PEs", "drop one"),
        ("+LBPeriod 1", "not a Charm++ option", "drop it"),
        ("+balancer MetisLB", "invalid value 'MetisLB'", "refine"),
        ("--fault melt:0@1", "KIND is corrupt", "corrupt:1@5"),
        ("--fault kill:1@1", "a rank that does not exist", "the last is 0"),
        ("--fault kill:0@110", "never comes", "the last is 109"),
        ("--fault stall:0@1", "needs another rank", "mpirun -n 2"),
        ("--fault corrupt:0@1 --verify off", "needs a check", "drop"),
        ("--fault corrupt:0@1 -W 4 -H 4 -w 4 -h 4", "receives no ghosts", "smaller blocks"),
        (
            "--fault corrupt:0@1 --verify field --init classic",
            "too small for the field check",
            "--verify full",
        ),
        ("--simulate 2 --doctor", "cannot be used with", "--doctor"),
        ("--engine dataflow", "cannot run the staged path", "add -a"),
        ("--engine dataflow -z", "cannot run unguarded", "add -a"),
        ("--engine dataflow -a +p2", "several ranks or PEs", "--engine batched"),
        ("--engine dataflow -a --stencil upwind", "such as upwind", "--engine batched"),
        ("--engine dataflow -a --lag 1ms", "cannot run --lag", "--engine batched"),
        ("--engine dataflow -a -y", "cannot run -y", "--engine batched"),
        ("--simulate 2", "writes nothing", "drop the output flags"),
        ("--trace ./old.npy", "named for two outputs", "its own file"),
        ("-W 8192 -H 8192 -p", "-p would print", "--dump"),
    ];
    for (flags, cause, remedy) in cases {
        refused(host(&format!("{flags} --csv new.csv --dump old.npy")), 2, &[cause, remedy]);
    }
    refused(on("cuda", "--threads 2"), 2, &["--threads is for the host device", "drop one"]);
}

#[test]
fn what_cannot_run_exits_1() {
    let cases: [(&str, &[&str]); 8] = [
        (
            "-W 1000000 -H 1000000 --csv new.csv",
            &["not enough host memory", "TiB needed", "available", "smaller grid"],
        ),
        (
            "--csv no/such/folder.csv --dump old.npy",
            &["cannot write no/such/folder.csv: there is no such folder", "folder that exists"],
        ),
        ("--dump other.csv", &["other.csv exists and is not a dump", "name another file"]),
        ("--trace old.npy", &["old.npy exists and is not a trace"]),
        ("--csv new.csv --dump .", &["cannot write .", "directory"]),
        ("--csv new.csv --trace /proc/trace.json", &["cannot write /proc/trace.json"]),
        ("--csv other.csv --dump old.npy", &["other.csv has another header", "name a new file"]),
        ("--csv new.csv --per-rank-csv other.csv", &["other.csv has another header"]),
    ];
    for (flags, phrases) in cases {
        refused(host(flags), 1, phrases);
    }
    refused(
        on("cuda", "").env("CUDA_VISIBLE_DEVICES", ""),
        1,
        &["CUDA cannot be used on rank 0", "--device host"],
    );
}

#[test]
fn a_gpu_without_nvrtc_or_enough_memory_is_explained_on_cuda() {
    need!(Need::Cuda);
    refused(
        on("cuda", "").env("NVRTC_LIBRARY", "/no/such/libnvrtc.so"),
        1,
        &["no NVRTC", "set NVRTC_LIBRARY"],
    );
    refused(
        on("cuda", "-W 400000 -H 400000 -a"),
        1,
        &["not enough memory on GPU 0", "TiB needed", "GiB available"],
    );
    refused(
        on("auto", SMALL).env("NVRTC_LIBRARY", "/no/such/libnvrtc.so"),
        1,
        &["no NVRTC", "--device host"],
    );
}

#[test]
fn several_copies_of_rank_0_are_refused() {
    // What another MPI's launcher leaves in the environment, without being able to speak to this one.
    let copy = host("--csv new.csv").env("PALS_LOCAL_SIZE", "4");
    refused(copy, 1, &["the launcher started 4 processes", "rank 0 of 1", "rebuild with"]);
}

#[test]
fn ranks_report_a_mistake_once() {
    need!(Need::Mpi);
    refused(host("-W 0").ranks(3), 2, &["the grid width is 0"]);
    refused(host("--no-such-flag").ranks(3), 2, &["unexpected argument"]);
    refused(host("+p4").ranks(3), 2, &["cannot be shared evenly by 3 ranks"]);
    refused(host("--csv other.csv").ranks(2), 1, &["has another header"]);
    let differing = |flags| {
        overdecomp(&format!("{SMALL} : -n 1 {} {SMALL} {flags}", program("jacobi-overdecomp").display()))
            .ranks(2)
    };
    for flags in ["--periodic", "--engine per-chare"] {
        refused(differing(flags), 2, &["rank 2 was given another problem", "the same flags"]);
    }
    differing("--help").exits(0).says(&["Examples:"]);
}

#[test]
fn too_little_shared_memory_ends_the_job() {
    need!(Need::Mpi);
    // Shared memory counts as a file, and this limit leaves room for MPI's own.
    let limited = host("-W 4000000 -H 2 -w 4000000 -h 1 --periodic -a -i 1 -u 0")
        .ranks(2)
        .wrapped(&["prlimit", "--fsize=33554432"]);
    limited.exits(1).says(&[
        "out of shared memory under `ulimit -f`",
        "61.0 MiB needed",
        "32.0 MiB available",
    ]);
}
