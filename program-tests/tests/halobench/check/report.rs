//! The machine's verdict in the page and in `summary.json`.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::json;
use test_support::program;

use super::cluster::Cluster;
use super::machine::{SMALL, slowed};
use super::trials::noisy_machine;
use super::wiring::described;
use crate::common::{Outcome, Scratch, Table, around};

/// With `HALOBENCH_TEST_KEEP`, its files are copied to that folder, to be timed or looked at.
#[test]
fn the_pairs_of_512_ranks_fit_a_small_page_that_begins_with_the_culprits() {
    let (scratch, machine) = (Scratch::new(), noisy_machine(512, 7));
    let slowdown = slowed(1.3, |at| at.touches(200) || at.touches(17) && at.touches(400));
    for (name, rows) in
        [("ranks.csv", machine.rank_rows(&slowdown)), ("pairs.csv", machine.pair_rows(&slowdown))]
    {
        scratch.write(name, &rows);
        if let Ok(folder) = std::env::var("HALOBENCH_TEST_KEEP") {
            std::fs::write(format!("{folder}/{name}"), &rows).unwrap();
        }
    }
    scratch.run("report ranks.csv pairs.csv --out out").exits(0).says("REJECTED: 2 culprits");
    let page = scratch.read("out/report.html");
    assert!(page.len() < 5_000_000, "{}", page.len());
    let order =
        ["REJECTED", "the link between rank 17 (", "rank 200 (", "Each rank beside", "Each pair beside"];
    assert!(order.map(|text| page.find(text).expect(text)).is_sorted());
    assert_eq!(scratch.read("out/plots/pairs.csv").lines().count(), 1 + 2 * 130_816);
    assert_eq!(scratch.rows("out/plots/ranks.csv").len(), 512);
}

#[test]
fn the_summary_has_the_documented_keys() {
    let scratch = Scratch::new();
    scratch.write("ranks.csv", SMALL.rank_rows(slowed(2.0, |at| at.rank == 6)));
    scratch.write("jobs.csv", Table::new().case(&[], &around(100.0)).csv());
    scratch.run("report ranks.csv jobs.csv --out out").exits(0);
    let all = scratch.summary();
    let (machine, culprit) = (&all["machine"], &all["machine"]["culprits"][0]);
    let reason = &culprit["reasons"][0];
    assert_eq!(json!([all["schema"], all["verified"], machine["verdict"]]), json!([1, "pass", "rejected"]));
    assert_eq!(
        culprit["ranks"],
        json!([{ "rank": 6, "host": "node1", "gpu": "2", "gpu_uuid": "", "gpu_pci": "", "device_name": "New GPU", "nic": "mlx5_2" }])
    );
    assert_eq!(
        json!([culprit["kind"], reason["cause"], reason["measure"]]),
        json!(["rank", "slow", "solo_ns_per_cell"])
    );
    assert!((reason["value"].as_f64().unwrap() / reason["peers"].as_f64().unwrap() - 2.0).abs() < 0.2);
    assert_eq!(all["cases"][0]["time_us_median"], 100.0, "{}", all["cases"]);

    let manual = include_str!("../../../../docs/output.md");
    for object in [
        &all,
        machine,
        culprit,
        &culprit["ranks"][0],
        reason,
        &machine["comparisons"][0],
        &machine["covered"],
    ] {
        for key in object.as_object().unwrap().keys() {
            assert!(manual.contains(&format!("`{key}`")), "the manual lacks {key}");
        }
    }
    scratch.run("report jobs.csv --out out").exits(0);
    assert!(scratch.summary()["machine"].is_null());
}

#[test]
fn a_heat_map_gives_each_pairs_figure_in_its_unit() {
    let scratch = Scratch::new();
    scratch.write("pairs.csv", Cluster { noise: 0.0, ..described("power9-x3").0 }.rows(1));
    scratch.run("report pairs.csv --out out").exits(0);
    let [rates, times] = ["pairs", "pairs-2"].map(|stem| scratch.read(&format!("out/plots/{stem}.svg")));
    assert!(rates.contains("From 24 to 69.2 GB/s") && rates.matches("\n69.2\n").count() == 6, "{rates}");
    assert!(times.contains("From 2 to 3.3 µs") && times.matches("\n3.3\n").count() == 96, "{times}");
    assert!(
        scratch.read("out/report.html").contains("Measured on 2026-11-02 at 09:30 UTC: 3 hosts, 12 GPUs")
    );
    assert_eq!(scratch.summary()["machine"]["covered"]["links"], 66);
}

#[test]
fn a_report_that_cannot_be_written_leaves_the_whole_old_one() {
    let scratch = Scratch::new();
    let files = || {
        let entries =
            ["out", "out/plots"].into_iter().flat_map(|name| std::fs::read_dir(scratch.path(name)).unwrap());
        BTreeMap::from_iter(
            entries.map(|entry| entry.unwrap().path()).map(|path| (path.clone(), std::fs::read(path).ok())),
        )
    };
    scratch.write("ranks.csv", SMALL.rank_rows(|_| 1.0));
    scratch.run("report ranks.csv --out out").exits(0);
    let old = files();
    scratch.write("ranks.csv", SMALL.rank_rows(slowed(2.0, |at| at.rank == 6)));
    for blocks in [1, 12] {
        let mut limited = Command::new("sh");
        limited.args([
            "-c",
            &format!("ulimit -f {blocks}; exec \"$0\" report ranks.csv --out out"),
            program("halobench").to_str().unwrap(),
        ]);
        Outcome::of(limited.current_dir(scratch.path(""))).exits(1).says("ulimit -f");
        assert!(files() == old, "{blocks} blocks");
    }
}

#[test]
fn host_names_and_labels_stay_text() {
    const MARKUP: &str = "</text></svg><script>alert(1)</script>&'\\";
    let scratch = Scratch::new();
    for name in [MARKUP, "007", "1e5", "null", "true"] {
        let slowdown = slowed(2.0, |at| at.touches(6));
        let labelled = |rows: String| {
            let (header, rest) = rows.split_once('\n').unwrap();
            format!("{header},label\n{}", rest.replace("node1", name).replace('\n', &format!(",{name}\n")))
        };
        scratch.write("ranks.csv", labelled(SMALL.rank_rows(&slowdown)));
        scratch.write("pairs.csv", labelled(SMALL.pair_rows(&slowdown)));
        scratch
            .write("jobs.csv", Table::new().case(&[("host", name), ("label", name)], &around(100.0)).csv());
        scratch.run("report ranks.csv pairs.csv jobs.csv --out out").exits(0);

        let all = scratch.summary();
        assert_eq!(all["machine"]["culprits"][0]["ranks"][0]["host"], name);
        let cases = all["cases"].as_array().unwrap();
        assert!(
            cases.iter().all(|case| case["label"] == name) && cases.iter().any(|case| case["host"] == name)
        );
        if name == MARKUP {
            for file in ["report.html", "plots/ranks.svg", "plots/pairs.svg"] {
                let text = scratch.read(&format!("out/{file}"));
                assert!(!text.contains("<script") && text.contains("&lt;script&gt;"), "{file}");
            }
        }
    }
}
