//! A scratch directory to run the real binary in, and rows to feed it.

pub mod sweeping;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use test_support::{Row, program};

pub struct Scratch(tempfile::TempDir);

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let said = format!("{}{}", self.stdout, self.stderr);
        assert!(said.contains(text), "{text:?} is not in:\n{said}");
        self
    }
}

impl Scratch {
    pub fn new() -> Self {
        // Beside the binary, so that it can be hard-linked here.
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Every row of a file, which must have one.
    #[track_caller]
    pub fn rows(&self, name: &str) -> Vec<HashMap<String, String>> {
        Row::read(self.path(name)).into_iter().map(|row| HashMap::from_iter(row.0)).collect()
    }

    /// The `summary.json` of a report in `out`.
    #[track_caller]
    pub fn summary(&self) -> Value {
        serde_json::from_str(&self.read("out/summary.json")).unwrap()
    }

    /// Runs `halobench` here, with `args` split at spaces.
    pub fn run(&self, args: &str) -> Outcome {
        Outcome::of(Command::new(program("halobench")).args(args.split(' ')).current_dir(self.path("")))
    }
}

const COLUMNS: [(&str, &str); 24] = [
    ("schema", "1"),
    ("benchmark", "jacobi-overdecomp"),
    ("run_id", ""),
    ("label", ""),
    ("host", "node1"),
    ("device_name", "Test GPU"),
    ("driver", "580.1"),
    ("mpi_library", "Open MPI v4.1.4"),
    ("ranks", "1"),
    ("devices", "1"),
    ("reuse", "callback-double"),
    ("transport", "none"),
    ("stencil", "jacobi"),
    ("grid_w", "4096"),
    ("grid_h", "4096"),
    ("grid_d", "1"),
    ("block_w", "1024"),
    ("block_h", "1024"),
    ("chares", "16"),
    ("lag_us", "0"),
    ("avg_iter_us", ""),
    ("floor_us", "91.8"),
    ("verified", "pass"),
    ("bytes_mpi", "0"),
];

/// A benchmark's CSV, built case by case.
pub struct Table {
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new() -> Self {
        Self { rows: vec![COLUMNS.map(|(name, _)| name.to_owned()).to_vec()] }
    }

    /// Adds a row for each of `times`, with `changes` to the usual values.
    pub fn case(mut self, changes: &[(&str, &str)], times: &[f64]) -> Self {
        for time in times {
            let own = [("run_id", format!("run{}", self.rows.len())), ("avg_iter_us", time.to_string())];
            let cell = |(name, usual): (&str, &str)| {
                let own = own.iter().map(|(name, value)| (*name, value.as_str()));
                changes
                    .iter()
                    .copied()
                    .chain(own)
                    .find(|cell| cell.0 == name)
                    .map_or(usual, |cell| cell.1)
                    .to_owned()
            };
            self.rows.push(COLUMNS.map(cell).to_vec());
        }
        self
    }

    /// Adds a case with square blocks of this size.
    pub fn block(self, size: u32, changes: &[(&str, &str)], times: &[f64]) -> Self {
        let (chares, size) = ((4096 / size).pow(2).to_string(), size.to_string());
        self.case(
            &[&[("block_w", &size[..]), ("block_h", &size), ("chares", &chares)], changes].concat(),
            times,
        )
    }

    pub fn delimited(&self, delimiter: u8) -> String {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        self.rows.iter().for_each(|row| writer.write_record(row).unwrap());
        String::from_utf8(writer.into_inner().unwrap()).unwrap()
    }

    pub fn csv(&self) -> String {
        self.delimited(b',')
    }
}

/// A draw from the standard normal distribution.
pub fn normal(random: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

/// Three repetitions with this median.
pub fn around(median: f64) -> [f64; 3] {
    [median + 0.5, median - 0.25, median]
}
