//! An allocation that meets a limit names it. The limit holds for the whole process, so this has its own.

use device_buffer::{Device, Error, Pool};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

#[test]
fn an_allocation_past_ulimit_v_names_it() {
    const LIMIT: u64 = 512 << 20;
    let device = Device::host(0).unwrap();
    setrlimit(Resource::RLIMIT_AS, LIMIT, getrlimit(Resource::RLIMIT_AS).unwrap().1).unwrap();
    let len = LIMIT as usize;
    for (kind, result) in [("host", device.allocate(len)), ("shared", Pool::new(&device).allocate(len))] {
        let error = result.unwrap_err();
        let Error::OutOfMemory { place, limit, needed: LIMIT, available: ..LIMIT, .. } = &error else {
            panic!("{error}")
        };
        assert_eq!((*place, limit.as_deref()), (kind, Some("`ulimit -v`")));
        assert!(
            error.to_string().starts_with(&format!("out of {kind} memory under `ulimit -v`: 512.0 MiB")),
            "{error}"
        );
    }
}
