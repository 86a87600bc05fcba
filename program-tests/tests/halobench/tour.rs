//! `halobench sweep tour` and `race`, on the stand-ins.

use crate::common::Outcome;
use crate::common::sweeping::{column, command, install, sweep};

#[test]
fn the_tour_prints_a_few_lines_and_one_answer_for_each_question() {
    for device in ["host", "cuda"] {
        let scratch = install(true);
        scratch.write("plan.toml", "include = 'tour'\nstop_after = '1ns'");
        let tour = Outcome::of(command(&scratch, "plan.toml").env("DEVICE", device)).exits(0);
        assert!(
            tour.stderr.lines().count() <= 4 && tour.stdout.lines().count() <= 45,
            "{}{}",
            tour.stderr,
            tour.stdout
        );
        let (summary, page) = (scratch.summary(), scratch.read("out/report.html"));
        let printed = Vec::from_iter(tour.stdout.split_whitespace()).join(" ");
        let answers = summary["answers"].as_array().unwrap();
        for answer in answers {
            let [question, lead] =
                [&answer["question"], &answer["findings"][0]].map(|text| text.as_str().unwrap());
            let after_question = printed.split_once(question).map_or("", |(_, rest)| rest);
            assert!(after_question.contains(lead), "{lead} is not in {printed}");
            assert!(page.find(lead).unwrap() < page.find("<h2").unwrap(), "{lead}");
        }
        for asked in [
            "The race is caught",
            "cost to reuse send buffers safely",
            "That is with",
            "overdecomposition pay",
            "a slow rank",
            "Cutting from",
        ] {
            assert!(printed.contains(asked), "{device}: {asked} is not in {printed}");
        }
    }
}

#[test]
fn a_brief_sweep_still_says_what_went_amiss() {
    let scratch = install(false);
    let swept =
        sweep(&scratch, "brief = true\nrepetitions = 1\ncase = [{ args = '--then crash' }, { args = '-a' }]");
    swept
        .exits(1)
        .says("--then crash --csv -\n    failed: ")
        .says("Did not finish: ")
        .says("1 launch did not finish");
    let wrong = "brief = true\nrepetitions = 1\ncase = [{ args = '-a -w 64 -h 64 --then go-wrong' }]";
    sweep(&install(false), wrong).exits(3).says("FAILED verification: Test CPU, jacobi-overdecomp");
}

#[test]
fn a_sweep_that_is_out_of_time_stops_between_repetitions_once_it_has_three() {
    let scratch = install(false);
    let plan = "stop_after = '1ns'\nrepetitions = 5\ncase = [{ vary = [['-w 64', '-w 128']] }]";
    sweep(&scratch, plan).exits(0).says("after 3 repetitions");
    assert_eq!(column(&scratch, "rep").concat(), "001122");
    sweep(&scratch, plan).exits(0).says("after 4 repetitions");
    sweep(&scratch, "stop_after = '1'\n[[case]]").exits(2).says("`stop_after` must be a time");
}

#[test]
fn the_race_plan_draws_its_curves() {
    let scratch = install(false);
    scratch.write("plan.toml", "include = 'race'\nrepetitions = 3");
    Outcome::of(&mut command(&scratch, "plan.toml")).exits(0).says("The race is caught");
    for (stem, points) in [("race-chares", 20), ("race-lag", 20), ("race-cost-2", 20), ("race-time-4", 15)] {
        let rows = scratch.rows(&format!("out/plots/{stem}.csv"));
        assert_eq!(rows.iter().filter(|row| row["runs"] == "3").count(), points, "{stem}");
    }
}
