//! Whether `halobench report` says only what its rows show, and says it alike in answers, tables and plots.

mod common;

use std::collections::{BTreeSet, HashMap};
use std::fs;

use common::{Outcome, Scratch};
use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Changes<'a> = &'a [(&'a str, &'a str)];
type Record = HashMap<String, String>;

const USUAL: [(&str, &str); 21] = [
    ("benchmark", "jacobi-overdecomp"),
    ("label", ""),
    ("mpi_library", "Open MPI"),
    ("ranks", "2"),
    ("devices", "1"),
    ("engine", "batched"),
    ("reuse", "callback-double"),
    ("transport", "ipc"),
    ("grid_w", "4096"),
    ("grid_h", "4096"),
    ("block_w", "1024"),
    ("block_h", "1024"),
    ("chares", "16"),
    ("latency_us", "0"),
    ("offrank_fraction", "0.5"),
    ("warnings", ""),
    ("verified", "pass"),
    ("floor_us", "1000"),
    ("run_id", ""),
    ("rep", ""),
    ("avg_iter_us", ""),
];

/// A benchmark's CSV. Each row is a launch of its own, unless it is given a `run_id`.
#[derive(Default)]
struct Rows(Vec<String>);

impl Rows {
    fn add(&mut self, block: u32, changes: Changes, times: &[f64]) -> &mut Self {
        let (size, chares) = (block.to_string(), (4096 / block).pow(2).to_string());
        for time in times {
            let (row, time) = (self.0.len().to_string(), time.to_string());
            let own = [
                ("block_w", &size[..]),
                ("block_h", &size),
                ("chares", &chares),
                ("run_id", &row),
                ("rep", &row),
                ("avg_iter_us", &time),
            ];
            let cell =
                |(name, _)| changes.iter().chain(&own).chain(&USUAL).find(|it| it.0 == name).unwrap().1;
            self.0.push(USUAL.map(cell).join(","));
        }
        self
    }

    /// Log-normal noise on the time and on the copy.
    fn add_noisy(&mut self, block: u32, changes: Changes, median: f64, noise: &mut Noise) {
        for _ in 0..noise.repetitions {
            let floor = (1000.0 * noise.factor()).to_string();
            self.add(block, &[changes, &[("floor_us", &floor)]].concat(), &[median * noise.factor()]);
        }
    }

    fn report(&self) -> Report {
        Report::of(&format!("{}\n{}\n", USUAL.map(|(name, _)| name).join(","), self.0.join("\n")))
    }
}

struct Noise {
    random: Rng,
    level: f64,
    repetitions: usize,
}

impl Noise {
    fn factor(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.random.f64()).ln()).sqrt();
        (self.level * radius * (std::f64::consts::TAU * self.random.f64()).cos()).exp()
    }
}

/// Three steady repetitions with this median.
fn steady(median: f64) -> [f64; 3] {
    [median * 1.002, median * 0.999, median]
}

struct Report {
    scratch: Scratch,
    text: String,
}

impl Report {
    fn of(contents: &str) -> Self {
        let scratch = Scratch::new();
        scratch.write("in.csv", contents);
        let Outcome { stdout, .. } = scratch.run("report in.csv --out out").exits(0);
        Self { scratch, text: stdout }
    }

    #[track_caller]
    fn says(&self, text: &str) -> &Self {
        assert!(self.text.contains(text), "{text:?} is not in:\n{}", self.text);
        self
    }

    #[track_caller]
    fn never_says(&self, text: &str) -> &Self {
        assert!(!self.text.contains(text), "{text:?} is in:\n{}", self.text);
        self
    }

    fn summary(&self) -> Vec<Record> {
        self.scratch.rows("out/summary.csv")
    }

    fn has_plot(&self, stem: &str) -> bool {
        self.scratch.path(&format!("out/plots/{stem}.svg")).exists()
    }

    /// A plot's data, without its dashed lines.
    fn points(&self, stem: &str) -> Vec<Record> {
        let mut points = self.scratch.rows(&format!("out/plots/{stem}.csv"));
        points.retain(|point| !point["runs"].is_empty());
        points
    }

    fn svg(&self, stem: &str) -> String {
        self.scratch.read(&format!("out/plots/{stem}.svg"))
    }

    /// The page's first table.
    fn table(&self) -> Vec<Record> {
        let page = self.scratch.read("out/report.html");
        let cell = |cell: &str| (between(cell, "\"", "\"").to_owned(), between(cell, ">", "<").to_owned());
        let row = |row: &str| row.split("<td ").skip(1).map(cell).collect();
        between(&page, "<table>", "</table>").split("<tr").skip(2).map(row).collect()
    }
}

#[track_caller]
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let rest = text.split_once(start).unwrap_or_else(|| panic!("{start:?} is not in {text}")).1;
    rest.split_once(end).unwrap().0
}

fn number(record: &Record, column: &str) -> f64 {
    record[column].parse().unwrap()
}

/// The heights of the first series' round markers, panel by panel and then in the legend.
fn marker_heights(svg: &str) -> Vec<i32> {
    let filled = svg.lines().filter(|line| line.starts_with("<circle") && line.contains("fill=\"#0072B2\""));
    filled.map(|line| between(line, "cy=\"", "\"").parse().unwrap()).collect()
}

/// The colour of the line that stands before `name` in the legend.
fn legend_colour<'a>(svg: &'a str, name: &str) -> &'a str {
    let before = svg.split_once(&format!(">\n{name}\n<")).unwrap_or_else(|| panic!("no {name} in {svg}")).0;
    between(before.lines().rfind(|line| line.contains("stroke-width=\"2\"")).unwrap(), "stroke=\"", "\"")
}

#[test]
fn noisy_floors_never_make_a_slower_block_look_better() {
    let report = Report::of(include_str!("data/noisy-floors.csv"));
    report.says("cannot tell which block is fastest: 1024×1024 (4 per device) takes 0.81 × the copy");
    report.says("34.6% more time (95% interval 19.8% less to 156.3% more)").says("did not mean more cores");
    let points = report.points("overdecomp");
    assert!(points.len() == 5 && points.iter().all(|point| point["floor_us"] == points[0]["floor_us"]));
    assert!(points.iter().map(|point| number(point, "times_copy_median")).is_sorted());
    // Against its own floor this one took 0.88, and looked the best.
    let row = report.table().into_iter().find(|row| row["µs"] == "9,547").unwrap();
    assert!(row["× copy"].starts_with("1.09 ("), "{row:?}");
}

#[test]
fn noisy_rows_get_no_advice_and_keep_their_warnings() {
    let report = Report::of(include_str!("data/noisy-answers.csv"));
    report.never_says("Use ").never_says(") is hidden").never_says("The fastest");
    assert_eq!(report.text.matches("cannot tell how much of 500 µs of added latency is hidden").count(), 6);
    for doubt in report.text.lines().filter(|line| line.contains("The data cannot tell")) {
        assert!(
            doubt.ends_with("repetitions could tell.") || doubt.contains("Even 1,000 repetitions"),
            "{doubt}"
        );
    }
    report.says("Warnings: long-tail, noisy.").says("noisy, in 15 cases: The repetitions differ");
    assert!(report.points("latency-hidden").iter().all(|point| point["hidden_percent_median"].is_empty()));
    assert!(marker_heights(&report.svg("latency-hidden")).len() == 1, "only the legend has a marker");
}

#[test]
fn a_benchmarks_warnings_reach_answer_table_plot_and_summary() {
    let warned = [("warnings", "oversubscribed+brand-new")];
    let report = Rows::default().add(1024, &[], &steady(1100.0)).add(256, &warned, &steady(1500.0)).report();
    report.says("    Warnings: brand-new, oversubscribed.").says("more busy threads than cores");
    assert_eq!(report.table()[1]["warnings"], "brand-new, oversubscribed");
    assert_eq!(report.summary()[1]["warnings"], "brand-new+oversubscribed");
    assert!(report.svg("overdecomp").contains("oversubscribed"));
}

#[test]
fn rows_without_a_warnings_column_imply_their_own() {
    let cases = [
        ("cuda-sim,1,16,100,1000,1000,1100", "simulated-device"),
        ("GPU,32,16,100,1000,1000,1100", "idle-pes"),
        ("GPU,1,16,4,1000,1000,1100", "too-short"),
        ("GPU,1,16,100,1000,900,2800", "long-tail"),
        ("GPU,1,16,100,1000,1000,1100", ""),
    ];
    for (cells, warning) in cases {
        let header = "benchmark,verified,device_name,pes,chares,iters,avg_iter_us,p50_iter_us,p99_iter_us";
        assert_eq!(
            Report::of(&format!("{header}\njacobi2d,pass,{cells}\n")).summary()[0]["warnings"],
            warning
        );
    }
}

#[test]
fn hidden_latency_is_what_an_iteration_does_not_pay() {
    let report = |delayed: &[f64]| {
        Rows::default().add(256, &[], &steady(1000.0)).add(256, &[("latency_us", "400")], delayed).report()
    };
    report(&steady(1100.0)).says("Of 400 µs of added latency, 75% (95% interval 74% to 76%) is hidden");
    report(&steady(3000.0)).says("0% (95% interval 0% to 0%) is hidden: an iteration goes from 1.00 to 3.00");
    report(&steady(999.0)).says("at least 99% is hidden").never_says("100% is");
    report(&steady(900.0))
        .says("A delay speeds nothing up")
        .never_says("% is hidden")
        .never_says(") is hidden");
    report(&[1100.0]).says("cannot tell how much").says("at least 3 repetitions").never_says("75%");
}

#[test]
fn latency_that_delayed_no_message_is_not_hidden() {
    let reasons: [Changes; 3] =
        [&[("ranks", "1"), ("transport", "none")], &[("offrank_fraction", "0.0")], &[("transport", "none")]];
    for reason in reasons {
        let delayed = [reason, &[("latency_us", "5000")]].concat();
        let report =
            Rows::default().add(256, reason, &steady(1000.0)).add(256, &delayed, &steady(1050.0)).report();
        report.never_says("hidden").says("--latency delayed nothing");
        assert!(!report.has_plot("latency-hidden") && !report.has_plot("latency-hiding"));
    }
}

#[test]
fn one_launch_claims_nothing_of_the_next() {
    let staged = [("reuse", "staged"), ("run_id", "b")];
    let report = Rows::default()
        .add(256, &[("run_id", "a")], &steady(1100.0))
        .add(256, &staged, &steady(1500.0))
        .report();
    report.says("In these launches, the fastest safe policy is callback-double").says(", one launch)");
    report.says("One launch cannot tell how far the next would differ").never_says("Use ");
    assert_eq!(report.table()[0]["repetitions"], "3 in 1 launch");

    // Six steady rows, but only two launches, and those far apart.
    let two = Rows::default()
        .add(256, &[("run_id", "a")], &steady(1000.0))
        .add(256, &[("run_id", "b")], &steady(1200.0))
        .report();
    let case = &two.summary()[0];
    assert!(number(case, "time_us_low") < 500.0 && case["launches"] == "2", "{case:?}");
}

#[test]
fn a_label_joins_cases_as_their_name_and_parts_them_as_a_variant() {
    let delayed = |label| [("label", label), ("latency_us", "400")];
    let mut rows = Rows::default();
    rows.add(256, &[("label", "plain")], &steady(1000.0)).add(256, &delayed("late"), &steady(1100.0));
    rows.report().says("75% (").says("labels differ");
    // With a twin under another label, "late" may stand for anything.
    rows.add(256, &delayed("tuned"), &steady(1300.0)).report().never_says("is hidden");
}

#[test]
fn intervals_in_the_summary_cover_the_truth_about_95_times_in_100() {
    for repetitions in [3, 5, 10] {
        let mut noise = Noise { random: Rng::with_seed(1), level: 0.2, repetitions };
        let mut rows = Rows::default();
        // A grid of its own gives each case a floor of its own, which is as noisy as it gets.
        (0..1000).for_each(|grid| rows.add_noisy(256, &[("grid_h", &grid.to_string())], 1500.0, &mut noise));
        let cases = rows.report().summary();
        for (measure, truth) in [("time_us", 1500.0), ("times_copy", 1.5)] {
            let bound = |case, end| number(case, &format!("{measure}_{end}"));
            let covered = cases
                .iter()
                .filter(|case| (bound(case, "low")..=bound(case, "high")).contains(&truth))
                .count();
            println!("{repetitions} repetitions: {measure} covered in {covered} of 1,000");
            assert!((930..=980).contains(&covered));
        }
    }
}

/// In how many of 100 reports some case is said to differ from another. Each has the usual case, and the `others`
/// at `slowdown` times its time.
fn reports_with_a_claim(others: &[(u32, Changes)], slowdown: f64, repetitions: usize) -> usize {
    const CLAIMS: [&str; 6] =
        ["The fastest", "Use ", "Safety costs time", "Safety costs nothing", "Yes:", "No:"];
    let mut noise = Noise { random: Rng::with_seed(2), level: 0.2, repetitions };
    let mut has_claim = || {
        let mut rows = Rows::default();
        rows.add_noisy(1024, &[], 1500.0, &mut noise);
        others
            .iter()
            .for_each(|(block, changes)| rows.add_noisy(*block, changes, 1500.0 * slowdown, &mut noise));
        let text = rows.report().text;
        CLAIMS.iter().any(|claim| text.contains(claim))
    };
    (0..100).filter(|_| has_claim()).count()
}

#[test]
fn equal_cases_with_20_percent_noise_differ_in_at_most_5_reports_of_100() {
    let many: [(u32, Changes); 8] = [
        (256, &[]),
        (64, &[]),
        (1024, &[("reuse", "double")]),
        (1024, &[("reuse", "callback")]),
        (256, &[("reuse", "staged")]),
        (1024, &[("transport", "mpi")]),
        (1024, &[("ranks", "4")]),
        (256, &[("ranks", "4")]),
    ];
    for (others, repetitions) in [(&many[..], 3), (&many, 5), (&many, 10), (&many[..1], 10)] {
        let claims = reports_with_a_claim(others, 1.0, repetitions);
        println!("{} equal cases, {repetitions} repetitions: a claim in {claims}", others.len() + 1);
        assert!(claims <= 5);
    }
}

#[test]
fn twice_the_time_is_told_through_20_percent_noise() {
    assert!(reports_with_a_claim(&[(256, &[])], 2.0, 10) >= 95);
}

/// Whether the numbers in `shown`, such as `1.06 (1.05 to 1.07)`, are those of `measure` in `record`, rounded.
fn shows(shown: &str, record: &Record, measure: &str) -> bool {
    let shown = shown.replace("95% interval", "").replace("needs 3", "").replace(',', "");
    let shown: Vec<f64> = shown.split([' ', '(', ')', '%']).filter_map(|word| word.parse().ok()).collect();
    let cells = ["median", "low", "high"].map(|part| &record[&format!("{measure}_{part}")]);
    let exact: Vec<f64> = cells.iter().filter_map(|cell| cell.parse().ok()).collect();
    let rounding =
        |value: f64| if measure == "hidden_percent" { 0.501 } else { (value * 0.00501).max(0.00501) };
    shown.len() == exact.len()
        && shown.iter().zip(exact).all(|(shown, exact)| (shown - exact).abs() <= rounding(exact))
}

/// The time that follows each mention of `name` in `answer`.
fn times_after<'a>(answer: &'a str, name: &str) -> Vec<&'a str> {
    let time = |rest: &'a str| {
        let start = [", at ", " takes ", ", takes ", ": it takes "].iter().find_map(|words| {
            let rest = if rest.starts_with(" is within") { &rest[rest.find(':')?..] } else { rest };
            rest.strip_prefix(words)
        })?;
        Some(&start[..=start.find(')')?]).filter(|time| time.contains("× the copy"))
    };
    answer.split(&format!(" {name}")).skip(1).filter_map(time).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 60,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn answer_table_and_plot_agree(
        medians in prop::array::uniform7(800.0..4000.0_f64),
        paid_us in -100.0..700.0_f64,
        level in prop::sample::select(&[0.002, 0.03, 0.3][..]),
        repetitions in 1..8_usize,
        seed: u64,
    ) {
        let mut noise = Noise { random: Rng::with_seed(seed), level, repetitions };
        let mut rows = Rows::default();
        for (block, median) in [1024, 512, 256, 128].into_iter().zip(medians) {
            rows.add_noisy(block, &[], median, &mut noise);
        }
        rows.add_noisy(1024, &[("reuse", "callback")], medians[4], &mut noise);
        rows.add_noisy(1024, &[("reuse", "staged")], medians[5], &mut noise);
        rows.add_noisy(1024, &[("ranks", "4")], medians[6], &mut noise);
        rows.add_noisy(512, &[("latency_us", "500")], medians[1] + paid_us, &mut noise);
        let report = rows.report();
        let (cases, table) = (report.summary(), report.table());

        prop_assert_eq!(table.len(), 8);
        for (case, row) in cases.iter().zip(&table) {
            prop_assert!(shows(&row["× copy"], case, "times_copy"), "{row:?} {case:?}");
            prop_assert!(report.text.contains(&row["× copy"]));
            let quotient = number(case, "time_us_median") / number(case, "floor_us");
            prop_assert!((quotient - number(case, "times_copy_median")).abs() < 1e-5);
        }

        let case_of = |point: &Record| cases.iter().find(|case| case["time_us_median"] == point["iter_us_median"]);
        let [blocks, policies] = ["How many blocks", "What does it cost"].map(|it| between(&report.text, it, "\n\n"));
        for (stem, answer, size) in [("overdecomp", blocks, 4), ("reuse", policies, 3)] {
            let points = report.points(stem);
            prop_assert_eq!(points.len(), size);
            let name = |case: &Record| match stem {
                "reuse" => case["reuse"].clone(),
                _ => format!("{0}×{0} ({1} per device)", case["block_w"], case["chares"].replace("1024", "1,024")),
            };
            let mut mentions = 0;
            for point in &points {
                let case = case_of(point).unwrap();
                for column in ["floor_us", "times_copy_median", "times_copy_low", "times_copy_high"] {
                    prop_assert_eq!(&point[column], &case[column]);
                }
                prop_assert_eq!(&point["floor_us"], &points[0]["floor_us"]);
                for time in times_after(answer, &name(case)) {
                    prop_assert!(shows(time, case, "times_copy"), "{time} {case:?}");
                    mentions += 1;
                }
            }
            prop_assert_eq!(mentions, answer.matches("× the copy (").count(), "{}", answer);

            let best = points.iter().min_by(|a, b| number(a, "iter_us_median").total_cmp(&number(b, "iter_us_median")));
            let best = name(case_of(best.unwrap()).unwrap());
            let leads = [format!("fastest: {best} takes"), format!(" is {best}, at")];
            let ranking = answer.lines().find(|line| line.contains("fastest")).unwrap();
            prop_assert!(leads.iter().any(|lead| ranking.contains(lead)), "{best}: {ranking}");
        }

        // In the first panel, a slower block is never drawn lower.
        let times = report.points("overdecomp").into_iter().map(|point| number(&point, "iter_us_median"));
        let mut drawn: Vec<_> = times.zip(marker_heights(&report.svg("overdecomp"))).collect();
        drawn.sort_by(|a, b| b.0.total_cmp(&a.0));
        prop_assert!(drawn.len() == 4 && drawn.iter().map(|marker| marker.1).is_sorted(), "{drawn:?}");

        let share = &report.points("latency-hidden")[0];
        let cell = &table.iter().find(|row| row["added latency µs"] == "500").unwrap()["latency hidden"];
        if share["hidden_percent_median"].is_empty() {
            prop_assert!(cell == "cannot tell" && report.text.contains("cannot tell how much of 500 µs"));
        } else {
            let answer = between(&report.text, "of added latency, ", " is hidden");
            let bound = format!("at least {}%", number(share, "hidden_percent_low").floor().min(99.0));
            prop_assert!(shows(cell, share, "hidden_percent"));
            prop_assert!(shows(answer, share, "hidden_percent") || answer == bound, "{answer} {share:?}");
        }

        let scaling = report.points("strong-scaling");
        let answer = between(&report.text, "ranks to 4 an iteration goes from ", " × the copy on 2 ranks");
        for (point, shown) in scaling.iter().zip(answer.split(" to ")) {
            prop_assert!(case_of(point).is_some());
            prop_assert!((number(point, "times_copy_median") / shown.parse::<f64>().unwrap() - 1.0).abs() < 0.02);
        }
    }
}

#[test]
fn the_plot_parts_one_copy_from_a_fifth_more_beside_a_hundred() {
    let mut rows = Rows::default();
    rows.add(1024, &[], &steady(1000.0)).add(256, &[], &steady(1200.0)).add(64, &[], &steady(100_000.0));
    let svg = rows.report().svg("overdecomp");
    let [_, _, _, one, fifth_more] = marker_heights(&svg)[..] else { panic!("{svg}") };
    assert!(one - fifth_more >= 50, "{one} and {fifth_more}");
    assert!(svg.contains("(× copy, log scale)") && svg.contains("per device (log scale)"));
}

#[test]
fn a_series_keeps_its_colour_and_its_legend_names_only_what_differs() {
    let mut rows = Rows::default();
    for (grid, engines) in
        [("4096", &["batched", "dataflow", "per-chare"][..]), ("8192", &["batched", "per-chare"])]
    {
        for engine in engines {
            let changes = [("grid_h", grid), ("engine", engine)];
            rows.add(1024, &changes, &steady(1100.0)).add(256, &changes, &steady(1300.0));
        }
    }
    let report = rows.report();
    let [first, second] = ["overdecomp", "overdecomp-2"].map(|stem| report.svg(stem));
    for engine in ["batched", "per-chare"] {
        assert_eq!(legend_colour(&first, engine), legend_colour(&second, engine));
    }
    let colours = ["batched", "dataflow", "per-chare"].map(|engine| legend_colour(&first, engine));
    assert_eq!(BTreeSet::from(colours).len(), 3);
}

#[test]
fn a_table_has_a_column_for_what_differs_and_none_that_is_empty() {
    let per_chare = [("engine", "per-chare")];
    let report =
        Rows::default().add(1024, &[], &steady(1100.0)).add(256, &per_chare, &steady(1500.0)).report();
    let columns = ["verdict", "engine", "chares", "block", "repetitions", "× copy", "µs", "copy µs"];
    assert_eq!(BTreeSet::from_iter(report.table()[0].keys().map(String::as_str)), columns.into());
    report.says("records it: jacobi-overdecomp, grid 4096×4096, 2 ranks, callback-double, over ipc\n");
}

#[test]
fn scaling_starts_from_a_rank_without_mpi_and_never_mixes_two_libraries() {
    let mut rows = Rows::default();
    rows.add(256, &[("ranks", "1"), ("transport", "none"), ("mpi_library", "")], &steady(4000.0));
    rows.add(256, &[], &steady(2000.0)).add(
        256,
        &[("ranks", "4"), ("mpi_library", "MPICH")],
        &steady(1600.0),
    );
    let report = rows.report();
    report.says("from 1 rank to 2 an iteration goes from 4.00 to 2.00");
    report.says("from 1 rank to 4 an iteration goes from 4.00 to 1.60");
    report.says("takes 60.0% less time (95% interval 59.9% to 60.1%)").says("  MPICH, ").says("  Open MPI, ");
}

#[test]
fn a_log_with_one_chare_for_each_device_gets_a_scaling_plot() {
    let report = Report::of(include_str!("data/charm/charm-devices.log"));
    report
        .says("Yes: from 6 ranks to 24 an iteration goes from 16,002 µs to 4,302 µs")
        .says("The speed is 93% (");
    let points = report.points("strong-scaling");
    assert_eq!(Vec::from_iter(points.iter().map(|point| &point["ranks"][..])), ["6", "12", "24"]);
}

#[test]
fn the_stored_gpu_results_answer_every_question_that_they_can() {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../results/cuda")).unwrap();
    let files = folder.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "csv");
    let report = Report::of(&files.map(|path| fs::read_to_string(path).unwrap()).collect::<String>());
    report.says("The smallest block shown").says("fastest safe policy").says("against double");
    report.says("of added latency").says("from 1 rank to 4").says("The highest bandwidth");
    for stem in ["overdecomp", "reuse", "latency-hidden", "strong-scaling", "pingpong-latency"] {
        assert!(report.has_plot(stem), "{stem}");
    }
    assert!(report.svg("pingpong-bandwidth").contains("(MB/s, log scale)"));
}
