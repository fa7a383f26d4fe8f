//! The arithmetic of Beam's `RpcQosImpl`, at its default options.

use std::collections::VecDeque;

const OVERLOAD_RATIO: f64 = 1.05;
const THROTTLE_SECONDS: f64 = 5.0;
const LONGEST_SLEEP: f64 = 60.0;
const TARGET_MILLIS: u64 = 5000;
const BUCKET_SECONDS: f64 = 10.0;
const BUCKETS: u64 = 12;

/// The chance that a draw is throttled.
pub fn throttle_probability(sent: u64, succeeded: u64) -> f64 {
    ((sent as f64 - OVERLOAD_RATIO * succeeded as f64) / (sent as f64 + 1.0)).max(0.0)
}

/// The sleep after `nth` throttled draws in a row, from 0, or `None` once a draw is let through.
pub fn throttle_sleep(nth: i32) -> Option<f64> {
    let nominal = |n| THROTTLE_SECONDS * 1.5f64.powi(n);
    let left = LONGEST_SLEEP - (0..nth).map(nominal).sum::<f64>();
    (left > 0.0).then(|| nominal(nth).min(left))
}

/// One writer's budget in writes a second, after that many whole minutes.
pub fn ramp_up_budget(hint_max_num_workers: u32, minutes: i32) -> u64 {
    let steps = ((minutes - 5) / 5).max(0);
    (500.0 / f64::from(hint_max_num_workers) * 1.5f64.powi(steps)) as u64
}

/// The batch that should take the target latency, given the mean milliseconds per write.
pub fn batch_target(millis_per_write: u64) -> u64 {
    TARGET_MILLIS / millis_per_write.max(1)
}

/// The wait before the `nth` retry of a request, from 1, before ±50% of jitter.
pub fn backoff(nth: i32) -> f64 {
    (THROTTLE_SECONDS * 1.5f64.powi(nth - 1)).min(LONGEST_SLEEP)
}

/// A sum over the sample period, forgotten a bucket at a time.
#[derive(Default)]
pub(super) struct MovingSum(VecDeque<(u64, u64)>);

impl MovingSum {
    pub(super) fn add(&mut self, now: f64, value: u64) {
        let bucket = (now / BUCKET_SECONDS) as u64;
        match self.0.back_mut() {
            Some((last, sum)) if *last >= bucket => *sum += value,
            _ => self.0.push_back((bucket, value)),
        }
    }

    pub(super) fn get(&mut self, now: f64) -> u64 {
        self.0.retain(|(bucket, _)| bucket + BUCKETS > (now / BUCKET_SECONDS) as u64);
        self.0.iter().map(|(_, sum)| sum).sum()
    }
}
