//! `--tune`: for each search of a case, take the stored winner, or else time and check the candidates.
//!
//! Rank 0 alone reads and writes the store, and measures for the job. It tells the other ranks what it finds, so all
//! take the same steps and end with the same shape, whatever files their hosts have.

mod search;
mod store;
mod trial;

use std::time::SystemTime;

use device_buffer::Port;
use search::Search;
use store::{Store, Winner};
use trial::{TrialCase, Trials};

use super::connected::Connected;
use super::device_context::DeviceContext;
use crate::config::{Machine, Settings};
use crate::kernel_shape::KernelShape;
use crate::kernels::Modules;
use crate::output::complain;
use crate::output::reports::RankSetup;
use crate::output::verdict::describe;
use crate::verify::Outcome;
use crate::{Benchmark, Result};

/// The candidates take turns, so that a drifting clock favours none, and each one's best time counts.
const TURNS: u32 = 3;
/// The built-in shape stays unless another takes less than this share of its time.
const WINNING_RATIO: f64 = 0.99;

pub(super) struct Tuner<'run> {
    pub ranks: &'run Connected<'run>,
    /// Only rank 0 has them.
    pub setups: &'run [RankSetup],
    pub contexts: &'run [DeviceContext],
    pub modules: &'run [Modules],
    pub ports: &'run mut [Port],
}

/// How the trials of a search ended.
enum Finish {
    /// The microseconds of an iteration, for each candidate.
    Timed(Vec<f64>),
    /// A candidate gave wrong values.
    Wrong,
    /// The rule made cells NaN or infinite, so that a wrong candidate could have passed.
    Unchecked,
}

impl Tuner<'_> {
    /// The benchmark in its best shape; or `None` if a candidate gave wrong values, which it has reported. Collective.
    pub fn tune(
        &mut self,
        benchmark: &Benchmark,
        settings: &Settings,
        machine: Machine,
    ) -> Result<Option<Benchmark>> {
        let case = TrialCase::new(benchmark, settings, machine);
        let (mut best, mut trials) = (KernelShape::default(), None);
        let of_trials = case.settings(&best)?;
        let searches = Search::all(&of_trials);
        if searches.is_empty() {
            self.say("this case has nothing to tune");
        }
        for search in searches {
            let key = search.key(&of_trials, self.setups);
            let stored = self.ranks.job.is_root().then(|| self.look_up(&search, &key)).flatten();
            let beside_best = |shape: &KernelShape| best.clone().into_iter().chain(shape.clone()).collect();
            let winner = match self.ranks.all_gather(&stored)?[0] {
                Some(stored) => stored,
                None => {
                    let trials = match &mut trials {
                        Some(trials) => trials,
                        none => none.insert(Trials::new(self.ranks, &case, self.contexts, self.modules)?),
                    };
                    match self.try_all(trials, &search, beside_best)? {
                        Finish::Timed(times_us) => self.choose(&search, &key, &times_us, &of_trials),
                        Finish::Wrong => return Ok(None),
                        Finish::Unchecked => 0,
                    }
                }
            };
            best = beside_best(&search.candidates[winner]);
        }
        Ok(Some(trial::shaped(benchmark, &best)))
    }

    /// Which candidate is stored. Only those are known to suit this build's kernels.
    fn look_up(&self, search: &Search, key: &str) -> Option<usize> {
        let found = Store::find().and_then(|store| Ok((store.get(key)?, store)));
        let (winner, store) = found.inspect_err(|why| self.warn(&format!("tuning afresh: {why}"))).ok()?;
        let (Winner { shape, timed }, path) = (winner?, store.path.display());
        let place = search.candidates.iter().position(|candidate| shape.parse().as_ref() == Ok(candidate));
        match place {
            Some(_) => self.say(&format!("{}: {shape} is stored in {path} ({timed})", search.name)),
            None => self.warn(&format!(
                "tuning afresh: {path} has {shape:?} for {}, which is no candidate of this build",
                search.name
            )),
        }
        place
    }

    /// After a wrong candidate the others are still tried, since it helps to know which are right.
    fn try_all(
        &mut self,
        trials: &Trials,
        search: &Search,
        completed: impl Fn(&KernelShape) -> KernelShape,
    ) -> Result<Finish> {
        let (name, shapes) = (&search.name, &search.candidates);
        let (mut candidates, mut times_us) = (Vec::new(), vec![Some(f64::MAX); shapes.len()]);
        for turn in 0..TURNS {
            for (nth, shape) in shapes.iter().enumerate() {
                if turn == 0 {
                    self.say(&format!("{name}: checking {shape} ({} of {})", nth + 1, shapes.len()));
                    candidates.push(trials.build(&completed(shape))?);
                }
                let Some(best_us) = times_us[nth] else { continue };
                let ((time_us, verdict), settings) =
                    (trials.run(&candidates[nth], self.ports)?, &candidates[nth].settings);
                times_us[nth] = Some(best_us.min(time_us));
                match verdict.outcome(&settings.checks) {
                    Outcome::Pass => {}
                    Outcome::Fail => {
                        let found = describe(&verdict, settings);
                        self.say(&format!(
                            "{name}: {shape} gave WRONG VALUES\n{}",
                            found.lines().next().unwrap_or("")
                        ));
                        times_us[nth] = None;
                    }
                    Outcome::Off | Outcome::Inconclusive if times_us.contains(&None) => {}
                    Outcome::Off | Outcome::Inconclusive => {
                        self.warn("the rule makes cells NaN or infinite, so --tune cannot check its candidates, and keeps the built-in shape; make the rule stable");
                        return Ok(Finish::Unchecked);
                    }
                }
            }
        }
        self.print_times(search, &times_us);
        let wrong = shapes.iter().zip(&times_us).filter(|(_, time_us)| time_us.is_none());
        let wrong = Vec::from_iter(wrong.map(|(shape, _)| completed(shape).to_string()));
        if wrong.is_empty() {
            return Ok(Finish::Timed(times_us.into_iter().flatten().collect()));
        }
        if self.ranks.job.is_root() {
            complain(&format!(
                "{}: error: {} of {} candidates gave wrong values, so no winner is stored and the case is not run. No \
                 shape may change a value: this is a fault of the program, the compiler or the machine. To see it \
                 again, give --kernel-shape {} in the place of --tune; please report it with that command line",
                self.ranks.job.name,
                wrong.len(),
                shapes.len(),
                wrong[0]
            ));
        }
        Ok(Finish::Wrong)
    }

    fn print_times(&self, Search { name, candidates, .. }: &Search, times_us: &[Option<f64>]) {
        let width = candidates.iter().map(|shape| shape.to_string().len()).max().unwrap_or(0);
        let is_simulated = self.setups.iter().flat_map(|setup| &setup.devices).any(|device| device.simulated);
        let caveat = if is_simulated { " on a simulated GPU" } else { "" };
        for (nth, (shape, time_us)) in candidates.iter().zip(times_us).enumerate() {
            let time = time_us.map_or("WRONG".into(), |us| format!("{us:10.3} us per iteration{caveat}"));
            self.say(&format!("{name}: {shape:width$} {time}{}", if nth == 0 { " (built-in)" } else { "" }));
        }
    }

    /// Returns the winner, which rank 0 stores.
    fn choose(
        &self,
        search: &Search,
        key: &str,
        times_us: &[f64],
        Settings { problem, .. }: &Settings,
    ) -> usize {
        let faster = (1..times_us.len()).filter(|&nth| times_us[nth] < WINNING_RATIO * times_us[0]);
        let winner = faster.min_by(|&a, &b| times_us[a].total_cmp(&times_us[b])).unwrap_or(0);
        if self.ranks.job.is_root() {
            let (shape, ratio) = (search.candidates[winner].to_string(), times_us[winner] / times_us[0]);
            self.say(&format!(
                "{}: the winner is {shape}, at {ratio:.3} x the built-in shape's time",
                search.name
            ));
            let timed = format!(
                "{ratio:.3} x the built-in shape's time on a grid of {}, {}",
                problem.show(problem.grid().size(), "x"),
                humantime::format_rfc3339_seconds(SystemTime::now())
            );
            match Store::find().and_then(|store| store.put(key, Winner { shape, timed }).map(|()| store)) {
                Ok(store) => self.say(&format!("stored it in {}", store.path.display())),
                Err(why) => self.warn(&format!("the winner is used but not stored: {why}")),
            }
        }
        winner
    }

    /// On standard error, since it is no result of the run.
    fn say(&self, text: &str) {
        if self.ranks.job.is_root() {
            complain(&format!("tuning: {text}"));
        }
    }

    fn warn(&self, text: &str) {
        self.ranks.job.warn(text);
    }
}
