//! The machine's verdict in the page and in `summary.json`.

use serde_json::{Value, json};

use crate::common::{Scratch, Table, around};
use crate::machine::{SMALL, slowed};
use crate::trials::noisy_machine;

fn summary(scratch: &Scratch) -> Value {
    serde_json::from_str(&scratch.read("out/summary.json")).unwrap()
}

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
    let all = summary(&scratch);
    let (machine, culprit) = (&all["machine"], &all["machine"]["culprits"][0]);
    let reason = &culprit["reasons"][0];
    assert_eq!(json!([all["schema"], all["verified"], machine["verdict"]]), json!([1, "pass", "rejected"]));
    assert_eq!(
        culprit["ranks"],
        json!([{ "rank": 6, "host": "node1", "gpu": "2", "gpu_uuid": "", "device_name": "New GPU", "nic": "mlx5_2" }])
    );
    assert_eq!(
        json!([culprit["kind"], reason["cause"], reason["measure"]]),
        json!(["rank", "slow", "solo_ns_per_cell"])
    );
    assert!((reason["value"].as_f64().unwrap() / reason["peers"].as_f64().unwrap() - 2.0).abs() < 0.2);
    assert_eq!(all["cases"][0]["time_us_median"], 100.0, "{}", all["cases"]);

    let manual = include_str!("../../../docs/reports.md");
    for object in [&all, machine, culprit, &culprit["ranks"][0], reason, &machine["comparisons"][0]] {
        for key in object.as_object().unwrap().keys() {
            assert!(manual.contains(&format!("`{key}`")), "the manual lacks {key}");
        }
    }
    scratch.run("report jobs.csv --out out").exits(0);
    assert!(summary(&scratch)["machine"].is_null());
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

        let all = summary(&scratch);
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
