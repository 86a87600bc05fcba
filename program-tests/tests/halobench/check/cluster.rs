//! Clusters with uneven wiring, and the rows that `pingpong` would write on them.

use std::fmt::Write;

use fastrand::Rng;

use crate::common::normal;

/// The way from one GPU to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub gb_s: f64,
    pub us: f64,
    pub transport: &'static str,
}

pub struct Cluster {
    /// For each rank, its host and its GPU there.
    pub ranks: Vec<[usize; 2]>,
    /// For each host, the number of its build and the model of its GPUs.
    pub hosts: Vec<(usize, &'static str)>,
    /// By sender and receiver.
    pub links: Vec<Vec<Link>>,
    pub reps: usize,
    /// The standard deviation of a figure's logarithm.
    pub noise: f64,
    /// The share of the figures that something interrupted.
    pub interrupted: f64,
}

impl Cluster {
    /// `link` is given each end's host and GPU.
    pub fn new(
        hosts: Vec<(usize, &'static str)>,
        gpus: impl Fn(usize) -> usize,
        mut link: impl FnMut([usize; 2], [usize; 2]) -> Link,
    ) -> Self {
        let ranks =
            Vec::from_iter((0..hosts.len()).flat_map(|host| (0..gpus(host)).map(move |gpu| [host, gpu])));
        let links = ranks.iter().map(|&from| ranks.iter().map(|&to| link(from, to)).collect()).collect();
        Self { ranks, hosts, links, reps: 5, noise: 0.01, interrupted: 0.0 }
    }

    pub fn rank(&self, host: usize, gpu: usize) -> usize {
        self.ranks.iter().position(|&place| place == [host, gpu]).unwrap()
    }

    /// Changes a link both ways.
    pub fn change(&mut self, [a, b]: [usize; 2], change: impl Fn(&mut Link)) {
        change(&mut self.links[a][b]);
        change(&mut self.links[b][a]);
    }

    /// The seed also names the run, and gives its day.
    pub fn rows(&self, seed: u64) -> String {
        let (mut random, ranks) = (Rng::with_seed(seed), self.ranks.len());
        let mut text = String::from(
            "benchmark,timestamp,run_id,host,hosts,device,ranks,transport,bytes,rep,latency_p50_us,bandwidth_mb_s,rank_a,\
             rank_b,host_a,host_b,gpu_a,gpu_b,device_name_a,device_name_b,verified\n",
        );
        let start = format!(
            "pingpong,2026-11-{:02}T09:30:00Z,r{seed},node0,{},cuda,{ranks}",
            1 + seed % 28,
            self.hosts.len()
        );
        let paths = || (0..ranks).flat_map(|a| (0..ranks).map(move |b| [a, b])).filter(|[a, b]| a != b);
        for (rep, [a, b]) in (0..self.reps).flat_map(|rep| paths().map(move |path| (rep, path))) {
            let (Link { gb_s, us, transport }, [[host_a, gpu_a], [host_b, gpu_b]]) =
                (self.links[a][b], [a, b].map(|it| self.ranks[it]));
            for bytes in [8.0, 2_097_152.0] {
                let pause = if random.f64() < self.interrupted { 1.0 + 2.0 * random.f64() } else { 1.0 };
                let [us, mb_s] =
                    [us * pause, 1e3 * gb_s / pause].map(|it| it * (self.noise * normal(&mut random)).exp());
                let us = us + bytes / mb_s;
                let mb_s = if bytes > 8.0 { mb_s } else { bytes / us };
                let [model_a, model_b] = [host_a, host_b].map(|host| self.hosts[host].1);
                writeln!(
                    text,
                    "{start},{transport},{bytes},{rep},{us:.3},{mb_s:.3},{a},{b},node{host_a},node{host_b},{gpu_a},{gpu_b},\
                     {model_a},{model_b},pass"
                )
                .unwrap();
            }
        }
        text
    }

    /// A healthy one of one or two builds, on a network that may have rails, far NICs and two levels of switches.
    pub fn made_up(hosts: usize, random: &mut Rng) -> Self {
        let builds = [(); 2].map(|()| made_up_host(random));
        let of_second = if random.f64() < 0.25 { random.usize(0..=hosts / 2) } else { 0 };
        // A host with the same GPUs as its like, but fewer, is not healthy.
        let second_model =
            if random.bool() && builds[0].len() == builds[1].len() { "GPU A" } else { "GPU B" };
        let mut hosts = Vec::from_iter(
            (0..hosts).map(|host| if host < of_second { (1, second_model) } else { (0, "GPU A") }),
        );
        random.shuffle(&mut hosts);
        let mut sometimes = |chance: f64, [least, most]: [f64; 2], usual: f64| {
            if random.f64() < chance { least + (most - least) * random.f64() } else { usual }
        };
        let (gb_s, us) = (sometimes(1.0, [10.0, 48.0], 0.0), sometimes(1.0, [1.0, 6.0], 0.0));
        let (far_from_nic, off_rail) = (sometimes(0.3, [0.4, 0.9], 1.0), sometimes(0.3, [0.5, 0.95], 1.0));
        let (hop_us, uplink) = (sometimes(1.0, [0.2, 1.0], 0.0), sometimes(0.15, [0.5, 0.9], 1.0));
        let (per_leaf, noise) =
            (sometimes(0.5, [2.0, 13.0], 16.0) as usize, sometimes(1.0, [0.005, 0.04], 0.0));
        // A narrow uplink that serves one host is no different from a slow NIC.
        let uplink = if hosts.len() % per_leaf == 1 { 1.0 } else { uplink };
        let (build_of, mut variation) = (|host: usize| &builds[hosts[host].0], random.fork());
        let link = |[host_a, a]: [usize; 2], [host_b, b]: [usize; 2]| {
            let is_far = |host, gpu| 2 * gpu > build_of(host).len();
            let mut link =
                if host_a == host_b { build_of(host_a)[a][b] } else { Link { gb_s, us, transport: "verbs" } };
            for (applies, share, more_us) in [
                (is_far(host_a, a) || is_far(host_b, b), far_from_nic, 1.0 - far_from_nic),
                (a != b, off_rail, 1.0 - off_rail),
                (host_a / per_leaf != host_b / per_leaf, uplink, hop_us),
            ] {
                if applies && host_a != host_b {
                    (link.gb_s, link.us) = (link.gb_s * share, link.us + more_us);
                }
            }
            // No two healthy links are quite the same.
            Link { gb_s: link.gb_s * (0.01 * normal(&mut variation)).exp(), ..link }
        };
        Self { noise, interrupted: 0.01, ..Self::new(hosts.clone(), |host| build_of(host).len(), link) }
    }
}

/// The links between the GPUs of one host, in up to three tiers.
fn made_up_host(random: &mut Rng) -> Vec<Vec<Link>> {
    let gpus = [1, 2, 3, 4, 4, 4, 5, 6, 8, 8][random.usize(..10)];
    let mut tiers =
        vec![Link { gb_s: 20.0 + 280.0 * random.f64(), us: 1.5 + random.f64(), transport: "ipc" }];
    for tier in 0..2 {
        let Link { gb_s, us, .. } = tiers[tier];
        let is_staged = tier == 1 && random.f64() < 0.3;
        let (us, transport) =
            if is_staged { (10.0 * us, "mpi") } else { (us * (0.8 + 0.8 * random.f64()), "ipc") };
        tiers.push(Link { gb_s: gb_s / (1.1 + 2.4 * random.f64()), us, transport });
    }
    let (shape, socket) = (random.usize(..6), gpus / 2 + random.usize(..2));
    let at_random = Vec::from_iter((0..gpus * gpus).map(|_| random.usize(..3)));
    let tier = |a: usize, b: usize| match shape {
        // A switch; two sockets; bridged pairs; pairs on two sockets; a ring; and no pattern at all.
        0 => 0,
        1 => usize::from((a < socket) != (b < socket)),
        2 => usize::from(a / 2 != b / 2),
        3 => usize::from(a / 2 != b / 2) + usize::from((a < socket) != (b < socket)),
        4 => (b - a).min(gpus - (b - a)).clamp(1, 3) - 1,
        _ => at_random[a * gpus + b],
    };
    (0..gpus).map(|a| (0..gpus).map(|b| tiers[tier(a.min(b), a.max(b))]).collect()).collect()
}
