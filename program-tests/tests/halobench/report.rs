//! What `halobench report` concludes from given rows.

use std::process::{Command, Stdio};

use test_support::program;

use crate::common::{Outcome, Scratch, Table, around};

fn report(table: &Table) -> (Scratch, Outcome) {
    let scratch = Scratch::new();
    scratch.write("in.csv", table.csv());
    let outcome = scratch.run("report in.csv --out out").exits(0);
    (scratch, outcome)
}

fn four_blocks(changes: &[(&str, &str)]) -> Table {
    let times = [(1024, 95.0), (256, 100.0), (64, 150.0), (16, 900.0)];
    times.into_iter().fold(Table::new(), |table, (size, time)| table.block(size, changes, &around(time)))
}

#[test]
fn it_names_the_smallest_blocks_that_cost_little_more_than_a_copy() {
    let (scratch, outcome) = report(&four_blocks(&[("devices", "2")]));
    let answer = "The smallest block shown to be within 1.2 × the floor is 256×256 (128 per device), at 1.09 × the floor \
                  (95% interval 1.08 to 1.10).";
    outcome.says(answer).says("within 2 × the floor is 64×64 (2,048 per device), at 1.63");
    let page = scratch.read("out/report.html");
    assert!(page.find(answer).unwrap() < page.find("<svg").unwrap());
    assert!(
        !page.contains("src=") && !page.replace("href=\"#", "").contains("href="),
        "the page must stand alone"
    );

    let data = scratch.rows("out/plots/overdecomp.csv");
    let point = ["chares_per_device", "iter_us_median", "iter_us_low", "iter_us_high", "runs"]
        .map(|name| &data[1][name]);
    assert_eq!(point, ["128", "100", "99.139242", "101.035435", "3"]);
    assert!(data[4]["series"].starts_with("floor") && data[4]["iter_us_median"] == "91.8");
}

#[test]
fn a_case_that_ever_failed_has_no_timing() {
    let table = four_blocks(&[]).block(32, &[], &[77.7, 77.7]).block(32, &[("verified", "fail")], &[77.7]);
    let (scratch, outcome) = report(&table);
    assert!(!outcome.says("FAIL in 1").says("should be safe").stdout.contains("77.7"));
    for file in ["summary.csv", "plots/overdecomp.csv"] {
        assert!(!scratch.read(&format!("out/{file}")).contains("77.7"), "{file}");
    }
    assert!(scratch.read("out/plots/overdecomp.svg").contains("1 case that failed verification"));
}

#[test]
fn unguarded_is_never_recommended_however_fast() {
    let policies = [("unguarded", 50.0), ("double", 60.0), ("callback", 120.0), ("callback-double", 100.0)];
    let table = policies
        .iter()
        .fold(Table::new(), |table, (policy, time)| table.case(&[("reuse", policy)], &around(*time)));
    report(&table).1.says("Use callback-double").says(
        "against unguarded, which can give wrong values, callback-double takes 2 times as long (95% interval",
    );

    let only_unguarded = report(&four_blocks(&[("reuse", "unguarded")])).1.says("unguarded (unsafe)");
    assert!(!only_unguarded.stdout.contains("smallest block"));
}

#[test]
fn the_race_matrix_tells_a_catch_from_a_miss_and_a_bug() {
    let cells = [
        ("unguarded", "jacobi", "pass"),
        ("double", "jacobi", "pass"),
        ("double", "upwind", "fail"),
        ("callback", "upwind", "fail"),
    ];
    let table = cells.iter().fold(Table::new(), |table, (reuse, stencil, verified)| {
        table.case(
            &[("reuse", reuse), ("stencil", stencil), ("verified", verified), ("lag_us", "5000")],
            &[9.0],
        )
    });
    report(&table).1.says(
        "WRONG although it should be safe: callback on upwind.\n    Caught with wrong values: double on upwind.\n    \
         Not caught this time, but unsafe: unguarded on jacobi.\n    Right in every run: double on jacobi.",
    );
}

#[test]
fn machines_and_configurations_are_never_pooled() {
    for change in [("host", "node2"), ("driver", "590.0"), ("label", "tuned"), ("stencil", "upwind")] {
        let slower =
            Table::new().block(1024, &[change], &around(500.0)).block(256, &[change], &around(600.0));
        let mut table = four_blocks(&[]);
        table.rows.extend(slower.rows.into_iter().skip(1));
        let (scratch, _) = report(&table);
        assert!(scratch.rows("out/summary.csv").iter().all(|case| case["runs"] == "3"));
        let data = scratch.rows("out/plots/overdecomp.csv");
        let slow = data.iter().find(|point| point["iter_us_median"] == "500").unwrap();
        assert!(slow["series"].contains(change.1) && slow["series"] != data[0]["series"], "{slow:?}");
    }
}

#[test]
fn scaling_follows_each_transport_from_the_one_rank_run() {
    let mut table = Table::new().case(&[], &around(400.0));
    for (ranks, transport, time) in
        [("2", "ipc", 200.0), ("4", "ipc", 125.0), ("2", "mpi", 300.0), ("4", "mpi", 200.0)]
    {
        table = table.case(&[("ranks", ranks), ("devices", ranks), ("transport", transport)], &around(time));
    }
    let weak = table
        .case(&[("ranks", "2"), ("devices", "2"), ("grid_w", "8192"), ("chares", "32")], &around(1000.0));
    let (scratch, outcome) = report(&weak);
    outcome
        .says("Yes: from 1 rank to 4 an iteration goes from 4.36 to 1.36 × the floor on 1 rank")
        .says("The speed is 80% (95% interval 79% to 81%)")
        .says("The speed is 50% (")
        .says("No: from 1 rank to 2 an iteration goes from 4.36 to 10.9 × the floor on 1 rank")
        .says("The speed is 40% (");
    assert_eq!(
        scratch.rows("out/plots/strong-scaling.csv").iter().filter(|point| point["runs"] == "3").count(),
        6
    );
}

#[test]
fn charm_logs_stand_in_the_same_plot_unverified() {
    let scratch = Scratch::new();
    scratch.write("ours.csv", four_blocks(&[]).csv());
    let start = "Charm++> Running in SMP mode: 1 processes, 4 worker threads (PEs) + 1 comm threads per process, 4 PEs total\n\
                 Grid: 4096 x 4096, Block: 512 x 512, Chares: 8 x 8, Iterations: 100, Warm-up: 10, Zerocopy: 1\n";
    let result = |chares, time| {
        format!(
            "JACOBI_OD_RESULT pes=2 nodes=2 phys_nodes=1 visible_devices=2 chares={chares} \
             chares_per_visible_device=8.00 iters=100 avg_iter_us={time} zerocopy=0\n"
        )
    };
    scratch.write("plain.log", format!("{start}Total time: 0.3 s\nAverage iteration time: 3215.000 us\n"));
    scratch
        .write("both.log", format!("{start}Average iteration time: 2000.004 us\n{}", result(64, "2000.00")));
    scratch.write("grepped.log", result(16, "730.00") + &result(1024, "55747.00"));
    scratch
        .run("report ours.csv plain.log both.log grepped.log --out out")
        .exits(0)
        .says("4 cases went unverified");

    let data = scratch.rows("out/plots/overdecomp.csv");
    let charm: Vec<_> = data.iter().filter(|point| point["series"].contains("Charm++")).collect();
    let mut points: Vec<_> =
        charm.iter().map(|it| format!("{}@{}", it["iter_us_median"], it["chares_per_device"])).collect();
    points.sort();
    assert_eq!(points, ["2000@32", "3215@64", "55747@512", "730@8"]);
    assert!(charm.iter().all(|point| point["series"].ends_with("(unverified)")));
    assert!(data.iter().any(|point| point["iter_us_median"] == "900"));

    scratch.write("cut.log", format!("\n{}", &result(16, "730.00")[..60]));
    scratch.run("report cut.log --out out").exits(1).says("cut.log, line 2").says("lacks chares=");
    scratch.write("own.log", result(16, "730.00").replace('\n', " verified=pass\n"));
    scratch.run("report own.log --out out").exits(1).says("not Charm++").says("--csv");
}

#[test]
fn a_report_removes_the_plots_of_the_one_before_and_nothing_else() {
    let (scratch, _) = report(&four_blocks(&[]));
    let exists = |name: &str| scratch.path(&format!("out/plots/{name}")).exists();
    assert!(exists("overdecomp.svg") && exists("overdecomp.csv"));
    scratch.write("out/plots/mine.svg", "mine");
    scratch.write("race.csv", Table::new().case(&[("lag_us", "5000")], &[9.0]).csv());
    scratch.run("report race.csv --out out").exits(0);
    assert!(!exists("overdecomp.svg") && !exists("overdecomp.csv") && exists("mine.svg"));
}

#[test]
fn a_report_never_overwrites_its_input() {
    let scratch = Scratch::new();
    scratch.write("summary.csv", four_blocks(&[]).csv());
    scratch.run("report summary.csv --out .").exits(1).says("would overwrite");
    assert_eq!(scratch.read("summary.csv"), four_blocks(&[]).csv());
}

#[test]
fn closed_output_is_no_error() {
    let (scratch, _) = report(&four_blocks(&[]));
    scratch.write("new.csv", Table::new().case(&[], &around(90.0)).csv());
    for args in ["report in.csv in.csv --out out", "compare in.csv new.csv", "completions bash"] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = Command::new(program("halobench"));
        command.args(args.split(' ')).current_dir(scratch.path(""));
        command.stdout(Stdio::from(closed.try_clone().unwrap())).stderr(closed);
        assert_eq!(command.status().unwrap().code(), Some(0), "{args}");
    }
}

#[test]
fn help_has_examples_and_the_version_has_a_commit() {
    let scratch = Scratch::new();
    for command in ["", "sweep ", "report ", "compare ", "completions "] {
        scratch.run(&format!("{command}--help")).exits(0).says("Example");
    }
    for command in ["", "sweep ", "report ", "compare ", "check "] {
        let help = scratch.run(&format!("{command}--help")).stdout;
        assert!(help.find("Examples:").unwrap() < help.find("Options:").unwrap(), "{help}");
    }
    scratch.run("--version").exits(0).says(" (commit ");
    scratch.run("completions zsh").exits(0).says("--dry-run");
}

#[test]
fn a_pass_with_a_corrupted_halo_is_a_broken_check() {
    let header = "benchmark,grid_w,fault,verify,verified,avg_iter_us\n";
    let report = |verify: &str, verdicts: [&str; 2]| {
        let scratch = Scratch::new();
        let rows = verdicts.map(|verdict| format!("jacobi2d,64,corrupt:0@2,{verify},{verdict},10\n"));
        scratch.write("in.csv", format!("{header}jacobi2d,64,,full,pass,10\n{}", rows.concat()));
        let outcome = scratch.run("report in.csv --out out").exits(0);
        let broken = scratch.rows("out/summary.csv").iter().any(|case| case["broken_check"] == "1");
        assert_eq!(scratch.read("out/report.html").contains("\"verdict alarming\""), broken);
        assert_eq!(outcome.stdout.contains("the check is broken"), broken);
        (outcome, broken)
    };
    for (verdicts, cell) in [(["pass", "pass"], "BROKEN CHECK in 2"), (["fail", "pass"], "BROKEN CHECK in 1")]
    {
        let (outcome, broken) = report("full", verdicts);
        assert!(
            broken && !outcome.says(cell).says(" 1 case passed verification.").stdout.contains("as expected")
        );
    }
    // The final field may no longer show the damage.
    assert!(!report("field", ["pass", "pass"]).1 && !report("full", ["fail", "fail"]).1);
}

#[test]
fn the_summary_gives_the_shared_floor_and_each_cases_own() {
    let table = Table::new()
        .block(1024, &[("floor_us", "90")], &around(100.0))
        .block(256, &[("floor_us", "110")], &around(120.0))
        .block(64, &[("floor_us", "500"), ("lag_us", "5000")], &around(9000.0));
    let rows = report(&table).0.rows("out/summary.csv");
    let floors: Vec<_> = rows.iter().map(|case| [&case["floor_us"], &case["own_floor_us"]]).collect();
    assert_eq!(floors, [["100", "90"], ["100", "110"], ["500", "500"]]);
}
