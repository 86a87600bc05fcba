//! Output files survive other jobs, editors, earlier releases, signals and full disks.

use std::collections::BTreeSet;
use std::fs::{File, read_to_string};
use std::path::Path;

use test_support::{Launch, RELEASES, Row, preloadable, released, wait_for};

use crate::{SMALL, host};

const TINY: &str = "-W 8 -H 8 -i 1 -a";

/// Raises a signal at the first large write. It can also pose as a file system without unnamed files.
const INTERRUPTER: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
static int open_at(int folder, const char *path, int flags, int mode) {
    if ((flags & O_TMPFILE) == O_TMPFILE && getenv("NO_UNNAMED_FILES")) return errno = EOPNOTSUPP, -1;
    return syscall(SYS_openat, folder, path, flags, mode);
}
int openat(int, const char *, int, ...) __attribute__((alias("open_at")));
int openat64(int, const char *, int, ...) __attribute__((alias("open_at")));
ssize_t write(int file, const void *bytes, size_t len) {
    ssize_t written = syscall(SYS_write, file, bytes, len);
    if (len > 4000) syscall(SYS_kill, getpid(), atoi(getenv("SIGNAL")));
    return written;
}
"#;

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let names =
        folder.as_ref().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    BTreeSet::from_iter(names).into_iter().collect()
}

/// A folder with a copy of one of the released program's files, and that file's text.
fn with_released(release: &str, name: &str) -> (tempfile::TempDir, String) {
    let (folder, text) = (tempfile::tempdir().unwrap(), read_to_string(released(release, name)).unwrap());
    std::fs::write(folder.path().join(name), &text).unwrap();
    (folder, text)
}

/// Asserts that the file has one header, every old line with only empty cells added, and `added` new rows.
#[track_caller]
fn assert_widened(path: &Path, old: &str, added: usize) {
    let new = read_to_string(path).unwrap();
    let (header, old_header) = (new.lines().next().unwrap(), old.lines().next().unwrap());
    let columns = header.strip_prefix(old_header).unwrap().matches(',').count();
    assert!(columns > 0 && header.contains(",cells_compared"), "{header}");
    for (before, after) in old.lines().zip(new.lines()).skip(1) {
        assert_eq!(after, format!("{before}{}", ",".repeat(columns)));
    }
    let rows = Row::parse(&new).split_off(old.lines().count() - 1);
    assert!(rows.iter().all(|row| row.text("cells_compared") == "64"), "{new}");
    let distinct = BTreeSet::from_iter(rows.iter().map(|row| (row.text("run_id"), row.text("rep"))));
    assert_eq!((rows.len(), distinct.len()), (added, added));
}

#[test]
fn jobs_that_append_at_once_lose_no_row() {
    let folder = tempfile::tempdir().unwrap();
    let launch =
        host("-W 8 -H 8 -i 1 -a --reps 50 --csv rows.csv --label").arg("=1+1, \"q\"\n<b>").within(&folder);
    let children: Vec<_> = (0..6).map(|_| launch.spawn()).collect();
    children.into_iter().for_each(|child| assert_eq!(launch.finish(child).status, Some(0)));
    let rows = Row::read(folder.path().join("rows.csv"));
    assert_eq!(
        rows.iter().map(|row| (row.text("run_id"), row.text("rep"))).collect::<BTreeSet<_>>().len(),
        300
    );
    assert!(rows.len() == 300 && rows.iter().all(|row| row.text("label") == "'=1+1, \"q\"\n<b>"));
}

#[test]
fn a_csv_that_an_editor_saved_is_appended_to() {
    let folder = tempfile::tempdir().unwrap();
    let (launch, path) =
        (host(&format!("{SMALL} --csv rows.csv")).within(&folder), folder.path().join("rows.csv"));
    launch.exits(0);
    let saved =
        format!("\u{feff}{}", std::fs::read_to_string(&path).unwrap().trim_end().replace('\n', "\r\n"));
    std::fs::write(&path, saved).unwrap();
    launch.exits(0);
    assert_eq!(Row::read(&path).len(), 2);
}

#[test]
fn outputs_follow_links_and_keep_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let (real, run) =
        (folder.path().join("real.npy"), |flags| host(&format!("{SMALL} {flags}")).within(&folder));
    symlink("real.npy", folder.path().join("link.npy")).unwrap();
    run("--dump link.npy --trace again.json").exits(0);
    std::fs::set_permissions(&real, PermissionsExt::from_mode(0o600)).unwrap();
    run("--dump link.npy --trace again.json").exits(0);
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    symlink("nowhere/rows.csv", folder.path().join("link.csv")).unwrap();
    assert!(run("--csv link.csv").exits(1).stdout.is_empty());
    assert_eq!(run("--csv /dev/stdout").exits(0).rows().len(), 1);
}

#[test]
fn jobs_that_share_a_released_file_widen_it_once_and_lose_no_row() {
    let files = [("--csv", "jacobi.csv"), ("--per-rank-csv", "per-rank.csv")];
    for (release, (flag, name)) in RELEASES.into_iter().flat_map(|release| files.map(|file| (release, file)))
    {
        let (folder, old) = with_released(release, name);
        let path = folder.path().join(name);
        // The lock holds them all back until each has the old file open.
        let gate = File::open(&path).unwrap();
        gate.lock().unwrap();
        let launch = host(&format!("{TINY} --reps 10 {flag} {name}")).within(&folder);
        let children: Vec<_> = (0..5).map(|_| launch.spawn()).collect();
        let inode = format!(":{} ", std::os::unix::fs::MetadataExt::ino(&gate.metadata().unwrap()));
        wait_for("five jobs at the lock", || {
            read_to_string("/proc/locks").unwrap().matches(&inode).count() > 5
        });
        gate.unlock().unwrap();
        children.into_iter().for_each(|child| assert_eq!(launch.finish(child).status, Some(0)));
        assert_widened(&path, &old, 50);
        assert_eq!(names_in(&folder), [name]);
    }
}

#[test]
fn a_file_of_a_later_release_gets_padded_rows() {
    let folder = tempfile::tempdir().unwrap();
    let (launch, path) =
        (host(&format!("{TINY} --csv rows.csv")).within(&folder), folder.path().join("rows.csv"));
    launch.exits(0);
    std::fs::write(&path, read_to_string(&path).unwrap().replace('\n', ",later\n")).unwrap();
    launch.exits(0);
    let rows = Row::read(&path);
    assert_eq!(rows.iter().map(|row| row.text("later")).collect::<Vec<_>>(), ["later", ""]);
}

#[test]
fn rows_go_by_name_into_a_file_whose_columns_were_moved_or_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.csv");
    std::fs::write(&path, "verified,my note,avg_iter_us,grid_w,benchmark\npass,kept,1.5,99,jacobi2d\n")
        .unwrap();
    host(&format!("{TINY} --csv rows.csv")).within(&folder).exits(0);
    let cells = |row: &Row| ["my note", "grid_w", "grid_h", "verified"].map(|name| row.text(name).to_owned());
    let rows = Vec::from_iter(Row::read(&path).iter().map(cells));
    assert_eq!(rows, [["kept", "99", "", "pass"], ["", "8", "8", "pass"]]);
}

#[test]
fn a_file_of_another_kind_of_row_is_refused_and_left_alone() {
    for (flag, name) in [
        ("--csv", "pingpong.csv"),
        ("--csv", "per-rank.csv"),
        ("--csv", "sweep/results.csv"),
        ("--per-rank-csv", "jacobi.csv"),
    ] {
        let (folder, text) =
            (tempfile::tempdir().unwrap(), read_to_string(released("70106f5", name)).unwrap());
        std::fs::write(folder.path().join("rows.csv"), &text).unwrap();
        host(&format!("{TINY} {flag} rows.csv")).within(&folder).exits(1).says(&["another header"]);
        assert_eq!(read_to_string(folder.path().join("rows.csv")).unwrap(), text);
    }
}

/// The signal comes after the first write to the draft.
fn signalled_while_writing(launch: Launch, number: i32, unnamed_files: bool) {
    let tools = tempfile::tempdir().unwrap();
    let preload = format!("LD_PRELOAD={}", preloadable(&tools, "nfs", INTERRUPTER));
    let launch = launch.wrapped(&["env", &preload]).env("SIGNAL", &number.to_string());
    // UCX, which MPICH may load, would take SIGHUP as a request to log more, and the process would go on.
    let launch = launch.env("UCX_DEBUG_SIGNO", "0");
    let ran = if unnamed_files { launch.run() } else { launch.env("NO_UNNAMED_FILES", "1").run() };
    assert!([None, Some(128 + number)].contains(&ran.says(&["Verification: PASS"]).status), "{ran}");
}

#[test]
fn a_job_that_is_killed_while_it_widens_leaves_the_released_file_as_it_was() {
    let (folder, mut old) = with_released("6a09937", "jacobi.csv");
    old += &old.split_inclusive('\n').skip(1).collect::<String>().repeat(600);
    let path = folder.path().join("jacobi.csv");
    std::fs::write(&path, &old).unwrap();
    let launch = host(&format!("{TINY} --csv jacobi.csv")).within(&folder);
    for (number, unnamed_files) in [(9, true), (15, false)] {
        signalled_while_writing(launch.clone(), number, unnamed_files);
        assert!(read_to_string(&path).unwrap() == old && names_in(&folder) == ["jacobi.csv"]);
    }
    launch.exits(0);
    assert_widened(&path, &old, 1);
}

#[test]
fn a_signal_during_a_dump_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    for (number, unnamed_files) in [(9, true), (15, true), (15, false), (1, false)] {
        let launch = host("-W 1024 -H 512 -i 1 -u 0 -a --dump field.npy").within(&folder);
        signalled_while_writing(launch, number, unnamed_files);
        assert_eq!(names_in(&folder), [""; 0]);
    }
}

#[test]
fn a_limit_on_file_size_is_named_and_leaves_whole_rows() {
    let folder = tempfile::tempdir().unwrap();
    let limited =
        |flags| host(&format!("{SMALL} -a {flags}")).wrapped(&["prlimit", "--fsize=2048"]).within(&folder);
    limited("--reps 6 --csv rows.csv").exits(1).says(&["cannot write rows.csv: File too large", "ulimit -f"]);
    let text = read_to_string(folder.path().join("rows.csv")).unwrap();
    assert!(text.ends_with('\n') && !Row::parse(&text).is_empty(), "{text}");
    limited("--dump field.npy").exits(1).says(&["cannot write field.npy: File too large"]);
    assert_eq!(names_in(&folder), ["rows.csv"]);
}

#[test]
fn rows_for_a_full_device_are_an_error_and_for_a_closed_pipe_are_not() {
    host(&format!("{TINY} --csv /dev/full")).exits(1).says(&["No space left on device", "make room"]);
    let launch = host(&format!("{TINY} --csv -"));
    let mut child = launch.wrapped(&["sh", "-c", r#"sleep 0.1; exec "$@""#, "sh"]).spawn();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("error"),
        "{output:?}"
    );
}

#[test]
fn a_row_that_was_cut_inside_quotes_does_not_swallow_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let (launch, path) =
        (host(&format!("{TINY} --label a,b --csv rows.csv")).within(&folder), folder.path().join("rows.csv"));
    launch.exits(0);
    let whole = read_to_string(&path).unwrap();
    std::fs::write(&path, &whole[..whole.find("\"a,").unwrap() + 3]).unwrap();
    launch.exits(0);
    let text = read_to_string(&path).unwrap();
    let [header, cut, next] = text.lines().collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert!(cut.ends_with("\"a,\""), "{cut}");
    assert_eq!(Row::parse(&format!("{header}\n{next}"))[0].text("label"), "a,b");
}
