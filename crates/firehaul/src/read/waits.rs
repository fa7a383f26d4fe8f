//! What a job's read streams are waiting for.

use firehaul_qos::Limit;
use parking_lot::Mutex;

/// How many streams wait for each limit.
#[derive(Default)]
pub(super) struct Waits(Mutex<Vec<(Limit, usize)>>);

/// One stream's wait, which ends when this is dropped.
pub(super) struct Wait<'a>(&'a Waits, usize);

impl Waits {
    pub(super) fn begin(&self, limit: Limit) -> Wait<'_> {
        let mut counts = self.0.lock();
        let index = counts.iter().position(|count| count.0 == limit).unwrap_or_else(|| {
            counts.push((limit, 0));
            counts.len() - 1
        });
        counts[index].1 += 1;
        Wait(self, index)
    }

    pub(super) fn commonest(&self) -> Option<Limit> {
        let counts = self.0.lock();
        counts.iter().filter(|count| count.1 > 0).max_by_key(|count| count.1).map(|count| count.0)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.0.lock()[self.1].1 -= 1;
    }
}
