//! A job once its ranks have an endpoint, and so can tell a slow peer from a lost one.

use std::time::{Duration, Instant};

use device_buffer::{Background, Config, Device, Endpoint, Error, Rank};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::launch::{FAILING, Job, start_up_timeout};
use crate::{Failure, Result};

/// How long a failing rank waits for its device to give up the operations that it holds.
const ACCOUNTING_LIMIT: Duration = Duration::from_millis(500);

impl Job {
    /// Opens an endpoint and keeps it answering, or gives the reason why the ranks cannot. Collective.
    pub fn connect(&self, device: &Device, config: Config) -> Result<Connected<'_>> {
        let timeout = |limit| start_up_timeout(limit, "while trying the transports");
        let limit = self.start_up_limit.max(config.timeout);
        let watchdog = self.watch(limit, timeout(limit));
        let endpoint = Endpoint::new(&self.world, device, config);
        drop(watchdog);
        if let Err(Error::Timeout(limit)) = endpoint {
            // The ranks that are missing cannot agree to this.
            self.fail(&timeout(limit), "");
        }
        let endpoint = endpoint?;
        let background = (self.world.size() > 1).then(|| endpoint.answer_in_background()).transpose()?;
        Ok(Connected { job: self, _background: background, endpoint })
    }

    /// As [`connect`](Self::connect), but the reason ends the job.
    pub fn agree_to_connect(&self, device: &Device, config: Config) -> Connected<'_> {
        // The ranks fail alike, so only a failure needs to be agreed on.
        self.connect(device, config).unwrap_or_else(|failure| self.agree(Err(failure)))
    }
}

/// A job with an endpoint. Its collective calls wait for as long as the other ranks are alive.
pub struct Connected<'job> {
    /// The job.
    pub job: &'job Job,
    _background: Option<Background>,
    /// This rank's endpoint.
    pub endpoint: Endpoint,
}

impl Connected<'_> {
    /// Returns when every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        Ok(self.job.world.barrier(&mut self.endpoint.patience())?)
    }

    /// Every rank's value, on every rank.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        Ok(self.job.world.all_gather(value, &mut self.endpoint.patience())?)
    }

    /// Every rank's value on rank 0, and nothing on the others.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        Ok(self.job.world.gather(value, &mut self.endpoint.patience())?)
    }

    /// Fails if a peer has been lost. For long work that otherwise never waits.
    pub fn check_peers(&self) -> Result<()> {
        self.endpoint.keep_watch();
        Ok(self.endpoint.patience()()?)
    }

    /// The value, or else the end of the whole job. Any thread may call it.
    pub fn or_fail<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|failure| {
            let _first = FAILING.lock();
            let ledger = if matches!(failure, Failure::PeerLost(_)) { self.account() } else { String::new() };
            self.job.fail(&failure, &ledger)
        })
    }

    /// Gives up every peer, and says what became of each operation.
    fn account(&self) -> String {
        for rank in 0..self.job.world.size() as u32 {
            let _ = self.endpoint.purge(Rank(rank), None);
        }
        let (start, mut wait) = (Instant::now(), self.endpoint.patience());
        loop {
            let _ = wait();
            let stats = self.endpoint.stats();
            let open = stats.posted - stats.done - stats.failed - stats.cancelled;
            if open == 0 || start.elapsed() > ACCOUNTING_LIMIT {
                let held = if open > 0 { format!(" + {open} held by the device") } else { String::new() };
                return format!(
                    "\noperations: {} posted = {} done + {} failed + {} cancelled{held}",
                    stats.posted, stats.done, stats.failed, stats.cancelled
                );
            }
        }
    }
}
