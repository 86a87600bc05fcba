//! The simulator's own checks: each planted fault is caught and named, and its legal twin is not.

use std::ffi::CString;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent_flags, CUfunction, CUresult, CUstream};
use cudarc::driver::{CudaContext, DriverError, result};
use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};
use test_support::{Launch, Need, need, simulator};

const LEGAL: &str = "";

/// Runs the calling test again with `calls` as its body, so that the simulator's complaints can be read.
/// There must be one for each of `expected`, in that order.
fn complains<'a>(expected: impl IntoIterator<Item = &'a str>, calls: impl FnOnce()) {
    const MARK: &str = "HALOBENCH_TEST_IS_CHILD";
    need!(Need::Cuda);
    let Some(_) = simulator() else { return };
    if std::env::var_os(MARK).is_some() {
        return calls();
    }
    let flags = format!("--exact {} --nocapture", std::thread::current().name().unwrap());
    let child = Launch::new(std::env::current_exe().unwrap(), &flags).env(MARK, "1");
    let ran = child.env("CUDA_SIM_DEVICES", "2").exits(0);
    let found: Vec<_> = ran.stderr.lines().filter(|line| line.starts_with("cuda-sim: ")).collect();
    let expected: Vec<_> = expected.into_iter().collect();
    assert_eq!(found.len(), expected.len(), "{ran}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.contains(expected), "no {expected:?} in {found:?}");
    }
}

fn compile() -> CString {
    let options =
        CompileOptions { arch: Some("compute_90"), name: Some("faults.cu".into()), ..Default::default() };
    CString::new(compile_ptx_with_opts(include_str!("faults.cu"), options).unwrap().to_src()).unwrap()
}

/// A context with one kernel of `faults.cu`, its memory and a stream. Dropping it clears a sticky error.
struct Gpu {
    context: Arc<CudaContext>,
    kernel: CUfunction,
    memory: u64,
    stream: CUstream,
}

impl Gpu {
    /// It becomes the current context.
    fn open(ordinal: usize, image: &CString, kernel: &str) -> Self {
        let context = CudaContext::new(ordinal).unwrap();
        let stream = result::stream::create(result::stream::StreamKind::NonBlocking).unwrap();
        // SAFETY: the image is NVRTC's, and the module is never unloaded.
        unsafe {
            let module = result::module::load_data(image.as_ptr().cast()).unwrap();
            let kernel = result::module::get_function(module, CString::new(kernel).unwrap()).unwrap();
            Self { context, kernel, memory: result::malloc_sync(1024).unwrap(), stream }
        }
    }

    fn run(&self, grid: (u32, u32, u32), mut arguments: [i32; 2]) -> Result<(), DriverError> {
        let (mut memory, [a, b]) = (self.memory, &mut arguments);
        let mut parameters = [(&raw mut memory).cast(), (&raw mut *a).cast(), (&raw mut *b).cast()];
        // SAFETY: every kernel takes these parameters, and the simulator contains its faults.
        unsafe {
            result::launch_kernel(self.kernel, grid, (64, 1, 1), 0, self.stream, &mut parameters)?;
            result::stream::synchronize(self.stream)
        }
    }
}

/// Each case is a kernel, its two arguments, and the complaint about that launch.
fn judges(cases: &[(&str, [i32; 2], &str)]) {
    complains(cases.iter().map(|case| case.2).filter(|&complaint| complaint != LEGAL), || {
        let image = compile();
        for &(kernel, arguments, complaint) in cases {
            let outcome = Gpu::open(0, &image, kernel).run((2, 1, 1), arguments);
            assert_eq!(outcome.is_ok(), complaint == LEGAL, "{kernel}{arguments:?}");
        }
    });
}

#[test]
fn a_bad_access_or_a_failed_assertion_is_caught_on_cuda() {
    judges(&[
        ("store", [1020, 0], LEGAL),
        ("store", [2, 0], "misaligned address at faults.cu:"),
        ("store", [1024, 0], "illegal address"),
        ("store", [0, 1], "assertion failed: b == 0"),
    ]);
}

#[test]
fn an_illegal_prefetch_is_caught_on_cuda() {
    let outside = "a prefetch that does not lie within one allocation";
    judges(&[
        ("bulk_prefetch", [0, 1024], LEGAL),
        ("bulk_prefetch", [1008, 16], LEGAL),
        ("bulk_prefetch", [0, 4], "size is not a multiple of 16"),
        ("bulk_prefetch", [8, 16], "address is not a multiple of 16"),
        ("bulk_prefetch", [1008, 32], outside),
        ("bulk_prefetch", [-16, 32], outside),
        ("prefetch", [1023, 0], LEGAL),
        ("prefetch", [1024, 0], outside),
        ("prefetch", [-1, 0], outside),
    ]);
}

#[test]
fn a_read_only_load_of_what_the_launch_writes_is_caught_on_cuda() {
    let written = "__ldg of memory that this launch has written";
    judges(&[
        ("load_then_store", [1, 7], LEGAL),
        ("load_then_store", [1, 16], LEGAL),
        ("load_then_store", [1, 15], "a store to memory that this launch has read by __ldg"),
        ("store_then_load", [9, 0], LEGAL),
        ("store_then_load", [8, 0], written),
        ("store_then_load", [11, 1], written),
        ("store_then_load", [8, 2], written),
        ("store_then_load", [8, 3], written),
        ("load_in_one_block_and_store_in_another", [0, 64], LEGAL),
        ("load_in_one_block_and_store_in_another", [0, 63], "__ldg"),
    ]);
}

#[test]
fn threads_at_different_barriers_are_caught_on_cuda() {
    let apart = "threads meet at different barriers, at faults.cu:";
    judges(&[
        ("barriers_in_branches", [0, 0], LEGAL),
        ("barriers_in_branches", [64, 0], LEGAL),
        ("barriers_in_branches", [1, 0], apart),
        ("barriers_in_branches", [32, 0], apart),
        ("barriers_in_templates", [64, 0], LEGAL),
        ("barriers_in_templates", [32, 0], apart),
    ]);
}

#[test]
fn signed_overflow_is_caught_on_cuda() {
    judges(&[
        ("add", [i32::MAX, 0], LEGAL),
        ("add", [i32::MAX, 1], "signed overflow in an addition at faults.cu:"),
        ("subtract", [i32::MIN, 1], "signed overflow in a subtraction"),
        ("multiply", [1 << 15, 1 << 15], LEGAL),
        ("multiply", [1 << 16, 1 << 15], "signed overflow in a multiplication"),
        ("negate", [i32::MIN, 0], "signed overflow in a negation"),
        ("divide", [i32::MIN, -1], "signed overflow in a division"),
        ("wrap", [i32::MAX, i32::MAX], LEGAL),
    ]);
}

#[test]
fn a_function_stream_or_event_of_another_context_is_refused_on_cuda() {
    let expected = [
        "a launch of a function of another context",
        "a launch on a stream of another context",
        "an event is recorded on a stream of another context",
        "the time is taken to an event of another context",
    ];
    complains(expected, || {
        let image = compile();
        let [(other, other_event), (own, own_event)] = [0, 1].map(|ordinal| {
            let gpu = Gpu::open(ordinal, &image, "add");
            let event = result::event::create(CUevent_flags::CU_EVENT_DEFAULT).unwrap();
            // SAFETY: both were just made.
            unsafe { result::event::record(event, gpu.stream).and(result::event::synchronize(event)) }
                .unwrap();
            (gpu, event)
        });
        let refused = Some(DriverError(CUresult::CUDA_ERROR_INVALID_HANDLE));
        let launch = |kernel, stream| {
            Gpu { kernel, stream, context: own.context.clone(), ..own }.run((1, 1, 1), [0; 2])
        };
        assert_eq!(launch(own.kernel, own.stream).err(), None);
        assert_eq!(launch(other.kernel, own.stream).err(), refused);
        assert_eq!(launch(own.kernel, other.stream).err(), refused);
        // SAFETY: the events and the streams are never destroyed.
        unsafe {
            assert_eq!(result::event::record(other_event, own.stream).err(), refused);
            assert_eq!(result::event::elapsed(own_event, other_event).err(), refused);
            // Waiting for another context's event is legal.
            let flags = cudarc::driver::sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
            assert_eq!(result::stream::wait_event(own.stream, other_event, flags).err(), None);
        }
    });
}

#[test]
fn a_skipped_launch_still_has_its_geometry_checked_on_cuda() {
    complains(["out of range: add 1 65536 1 64 1 1 0"], || {
        // SAFETY: this process runs only this test, and has yet to load the driver.
        unsafe { std::env::set_var("CUDA_SIM_SKIP_KERNELS", "1") };
        let gpu = Gpu::open(0, &compile(), "add");
        // This would overflow, if it ran.
        assert!(gpu.run((1 << 30, 65_535, 1), [i32::MAX; 2]).is_ok());
        assert!(gpu.run((1, 65_536, 1), [0; 2]).is_err());
    });
}
