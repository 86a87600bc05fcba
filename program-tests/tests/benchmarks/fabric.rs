//! The choice and set-up of NICs, against a stand-in for InfiniBand adapters and a sysfs tree to match.
#![cfg(feature = "verbs")]

use std::fs::{create_dir_all, write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use tempfile::TempDir;
use test_support::{Launch, Need, Ran, need, simulator};

use crate::{SMALL, on, pingpong, small_digest, stand_ins};

/// For each GPU of a DGX H100: its PCI bus, and the number and bus of the NIC under the same switch.
const DGX_H100_PAIRS: [(u8, u8, u8); 8] = [
    (0x1b, 0, 0x18),
    (0x43, 3, 0x40),
    (0x52, 4, 0x4f),
    (0x61, 5, 0x5e),
    (0x9d, 6, 0x9a),
    (0xc3, 9, 0xc0),
    (0xd1, 10, 0xce),
    (0xdf, 11, 0xdc),
];
/// Its two cards for storage and management: the number of the first port, and the bus.
const DGX_H100_STORAGE: [(u8, u8); 2] = [(1, 0x29), (7, 0xaa)];

struct Machine {
    sysfs: TempDir,
    library: PathBuf,
}

fn address(bus: u8) -> String {
    format!("0000:{bus:02x}:00.0")
}

impl Machine {
    fn without_nics() -> Self {
        let sysfs = tempfile::tempdir().unwrap();
        create_dir_all(sysfs.path().join("class/infiniband")).unwrap();
        Self { library: stand_ins::build("verbs", sysfs.path()), sysfs }
    }

    fn dgx_h100() -> Self {
        let machine = Self::without_nics();
        let switch = |bus: u8| format!("pci0000:{0:02x}/0000:{0:02x}:01.0/{1}", bus - 3, address(bus - 2));
        for (gpu, nic, nic_bus) in DGX_H100_PAIRS {
            let port = |number| format!("{}/0000:{:02x}:{number}.0", switch(nic_bus), nic_bus - 1);
            machine.add_nic(nic, nic_bus, &format!("{}/{}", port("00"), address(nic_bus)));
            // The GPU's board has a switch of its own.
            let board = format!("{}/{}/{}", port("02"), address(gpu - 2), address(gpu - 1));
            machine.add_device(gpu, &format!("{board}/{}", address(gpu)));
        }
        for (first, bus) in DGX_H100_STORAGE {
            for function in 0..2 {
                let path = format!("{}/{}/0000:{bus:02x}:00.{function}", switch(bus), address(bus - 1));
                machine.add_nic(first + function, bus, &path);
                machine.set(first + function, "rate", "200 Gb/sec (4X HDR)");
            }
        }
        machine
    }

    fn add_device(&self, bus: u8, path: &str) -> PathBuf {
        let (folder, links) =
            (self.sysfs.path().join("devices").join(path), self.sysfs.path().join("bus/pci/devices"));
        [&folder, &links].iter().for_each(|folder| create_dir_all(folder).unwrap());
        write(folder.join("numa_node"), format!("{}\n", bus / 0x80)).unwrap();
        symlink(&folder, links.join(folder.file_name().unwrap())).unwrap();
        folder
    }

    fn add_nic(&self, nic: u8, bus: u8, path: &str) {
        let folder = self.sysfs.path().join(format!("class/infiniband/mlx5_{nic}"));
        create_dir_all(folder.join("ports/1/pkeys")).unwrap();
        symlink(self.add_device(bus, path), folder.join("device")).unwrap();
        for (file, text) in [("state", "4: ACTIVE"), ("rate", "400 Gb/sec (4X NDR)"), ("pkeys/0", "0xffff")] {
            self.set(nic, file, text);
        }
    }

    fn set(&self, nic: u8, file: &str, text: &str) {
        write(self.sysfs.path().join(format!("class/infiniband/mlx5_{nic}/ports/1/{file}")), text).unwrap();
    }

    fn launch(&self, device: &str, flags: &str) -> Launch {
        self.hosting(on(device, flags))
    }

    fn hosting(&self, launch: Launch) -> Launch {
        stand_ins::preloaded(launch, &self.library)
            .ranks(2)
            .env("STAND_IN_SYSFS", self.sysfs.path().to_str().unwrap())
            .env("CUDA_SIM_DEVICES", "8")
            .env("CUDA_SIM_PCI_IDS", &DGX_H100_PAIRS.map(|(gpu, ..)| address(gpu)).join(","))
            .env("CUDA_SIM_GPUDIRECT", "1")
            // MPI itself must keep off the stand-in.
            .env("OMPI_MCA_btl", "self,vader")
            .env("UCX_TLS", "self,sm")
            .env("UCX_SOCKADDR_TLS_PRIORITY", "tcp")
    }

    fn run_by_verbs(&self, device: &str, flags: &str) -> Launch {
        self.launch(device, &format!("{SMALL} -a --transport verbs {flags}"))
    }
}

/// The numbers of the NICs that `--doctor` shows, by rank.
fn nics(doctor: &Ran) -> Vec<u8> {
    let number = |line: &str| line.strip_prefix("  nic: mlx5_")?.split(':').next()?.parse().ok();
    doctor.stdout.lines().filter_map(number).collect()
}

#[test]
fn each_rank_of_a_dgx_h100_gets_the_nic_beside_its_gpu_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let machine = Machine::dgx_h100();
    let ran = machine.launch("cuda", "--doctor").ranks(8).exits(0);
    assert_eq!(nics(&ran), [0, 3, 4, 5, 6, 9, 10, 11], "{ran}");
    assert!(!ran.stdout.contains("is far from"), "{ran}");
    ran.says(&[
        "verbs: usable, through mlx5_0:1:0, from GPU to GPU",
        "at 0000:df:00.0",
        "kernels: NVRTC",
        "libnvrtc",
    ]);

    // The rank whose NIC is down takes a fast one on its NUMA node, and not a storage port.
    machine.set(6, "state", "1: DOWN");
    let ran = machine.launch("cuda", "--doctor").env("CUDA_VISIBLE_DEVICES", "2,4").exits(0);
    assert_eq!(nics(&ran), [4, 9], "{ran}");
    ran.says(&["warning: NIC mlx5_9 is far from GPU 0000:9d:00.0", "mlx5_6 is beside that GPU"]);
    let named =
        machine.run_by_verbs("cuda", "--nic mlx5_11,mlx5_3").env("CUDA_VISIBLE_DEVICES", "0,1").exits(0);
    named.says(&["warning: NIC mlx5_11 is far from GPU 0000:1b:00.0", "different NUMA nodes"]);
    assert_eq!(named.stderr.matches("is far from").count(), 1, "{named}");
}

#[test]
fn ranks_without_gpus_take_the_fastest_nics_or_those_named() {
    need!(Need::Mpi);
    let machine = Machine::dgx_h100();
    let doctor = |flags: &str| machine.launch("host", &format!("--doctor {flags}")).ranks(3).exits(0);
    assert_eq!(nics(&doctor("")), [0, 3, 4]);
    assert_eq!(nics(&doctor("--nic mlx5_7")), [7, 7, 7]);
    assert_eq!(nics(&doctor("--nic mlx5_10,mlx5_2,mlx5_5")), [10, 2, 5]);
    doctor("--nic mlx5_0,mlx5_3").says(&["verbs: unusable", "on rank 2", "one for each rank of a host"]);
}

#[test]
fn the_partition_is_found_and_the_labels_of_packets_can_be_set() {
    need!(Need::Mpi);
    let machine = Machine::dgx_h100();
    for (nic, keys) in [(0, ["0x7fff", "0x8012", "0x8034"]), (3, ["0x7fff", "0x8034", "0x8012"])] {
        keys.iter().enumerate().for_each(|(index, key)| machine.set(nic, &format!("pkeys/{index}"), key));
    }
    let only_says = |flags: &str, labels: &str| {
        let ran = machine.run_by_verbs("host", flags).measured(0);
        assert_eq!(ran.says(&[labels, "with relaxed ordering"]).rows()[0].text("digest"), small_digest());
        assert_eq!(ran.stderr.matches("connected in").count(), ran.stderr.matches(labels).count(), "{ran}");
        assert!(!ran.stderr.contains("strict ordering"), "{ran}");
    };
    only_says("", "partition 0x8012, service level 0, traffic class 0");
    only_says(
        "--nic-pkey 0x34 --nic-service-level 3 --nic-traffic-class 106",
        "partition 0x8034, service level 3, traffic class 106",
    );
    machine
        .run_by_verbs("host", "--nic-pkey 0x7fff")
        .exits(1)
        .says(&["not all full members", "[7fff, 8012, 8034]"]);
}

#[test]
fn gpu_memory_that_the_nic_cannot_read_is_found_by_a_trial_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let machine = Machine::dgx_h100();
    let passes = |launch: Launch, staged: bool| {
        let ran = launch.measured(0);
        let row = ran.rows().remove(0);
        assert!(row.number("bytes_verbs") > 0.0 && row.text("digest") == small_digest(), "{ran}");
        assert_eq!(row.number("bytes_staged"), if staged { row.number("bytes_verbs") } else { 0.0 }, "{ran}");
        ran
    };
    let launch = |flags| machine.run_by_verbs("cuda", flags);
    let cut_off = |flags, reads| launch(flags).env("STAND_IN_GPU_READS", reads);
    // Scattered, some reads are short enough for an adapter to return them inside their completions.
    passes(launch("--gpudirect on --map scatter"), false);
    assert!(!passes(launch("--gpudirect off"), true).stderr.contains("registered GPU memory"));
    passes(cut_off("", "errors"), true).says(&[
        "not using GPUDirect RDMA",
        "protection error",
        "ACS or an IOMMU",
    ]);
    // It is the second GPU of rank 0.
    let one_of_four =
        cut_off("+ppn 2", "zeros").env("CUDA_VISIBLE_DEVICES", "0,1,2,3").env("STAND_IN_CUT_OFF_GPU", "1");
    passes(one_of_four, true).says(&["not using GPUDirect RDMA", "read the wrong bytes"]);
    cut_off("--gpudirect on", "zeros")
        .exits(1)
        .says(&["GPUDirect RDMA cannot be used", "read the wrong bytes"]);
}

#[test]
fn rows_name_the_fallbacks_that_a_job_took_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let check = |machine: &Machine, gpu_reads: Option<&str>, transport: &str, fallback: Option<&str>| {
        for launch in [on("cuda", &format!("{SMALL} -a")), pingpong("--transport auto")] {
            // GPUs that are no peers need the network.
            let launch = machine.hosting(launch).env("CUDA_SIM_PEERS", "0");
            let ran = gpu_reads
                .iter()
                .fold(launch, |launch, reads| launch.env("STAND_IN_GPU_READS", reads))
                .measured(0);
            for row in ran.rows() {
                let named = Vec::from_iter(
                    row.text("warnings").split('+').filter(|name| name.ends_with("-fallback")),
                );
                assert_eq!((row.text("transport"), &named[..]), (transport, fallback.as_slice()), "{ran}");
            }
        }
    };
    let machine = Machine::dgx_h100();
    check(&machine, None, "verbs", None);
    check(&machine, Some("errors"), "verbs", Some("gpudirect-fallback"));
    (0..12).for_each(|nic| machine.set(nic, "state", "1: DOWN"));
    check(&machine, None, "mpi", Some("verbs-fallback"));
    // The stand-in cannot hide the NICs that the kernel lists.
    let has_real_nic = std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut all| all.next().is_some());
    check(&Machine::without_nics(), None, "mpi", has_real_nic.then_some("verbs-fallback"));
}
