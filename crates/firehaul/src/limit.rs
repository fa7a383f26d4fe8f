//! The rate-limited map.

use std::sync::Arc;
use std::{mem, panic};

use firehaul_qos::Pacer;
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::{self, JoinError};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

/// Bounds how often a function is called, and how many calls run at once.
///
/// Calls start evenly spaced, with no burst after idling. Clones share one limit, across streams,
/// threads and runtimes; the `with_` methods make a new limit, so call them before cloning.
///
/// ```
/// use futures::{TryStreamExt, stream};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), std::num::ParseIntError> {
/// let limiter = firehaul::RateLimiter::new().with_rate_limit(50.0).with_max_parallelism(8);
/// let parse = async |text: &str| text.parse::<u32>();
/// let numbers: Vec<_> = limiter.in_order().map(stream::iter(["1", "2"]), parse).try_collect().await?;
/// assert_eq!(numbers, [1, 2]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct RateLimiter {
    rate: f64,
    max_parallelism: usize,
    in_order: bool,
    /// The lock is fair, and is the queue: only its holder waits for a slot and for the rate.
    pacer: Arc<Mutex<Pacer>>,
    slots: Arc<Semaphore>,
}

/// Permission to make one call. Dropping it frees its slot in the [`RateLimiter`].
#[derive(Debug)]
#[must_use = "the slot is given back at once"]
pub struct Permit {
    _slot: OwnedSemaphorePermit,
}

impl Default for RateLimiter {
    fn default() -> Self {
        Self::new()
    }
}

impl RateLimiter {
    /// No limit on the rate, and 16 calls at once.
    pub fn new() -> Self {
        Self::limited(0.0, 16, false)
    }

    fn limited(rate: f64, max_parallelism: usize, in_order: bool) -> Self {
        let pacer = Arc::new(Mutex::new(Pacer::new(rate)));
        let slots = Arc::new(Semaphore::new(max_parallelism));
        Self { rate, max_parallelism, in_order, pacer, slots }
    }

    /// Starts at most `rate` calls a second; 0 or less means no limit.
    ///
    /// # Panics
    /// If `rate` is NaN.
    #[must_use]
    pub fn with_rate_limit(self, rate: f64) -> Self {
        assert!(!rate.is_nan(), "the rate limit must be a number");
        Self::limited(rate, self.max_parallelism, self.in_order)
    }

    /// Runs at most `calls` at once.
    ///
    /// # Panics
    /// If `calls` is 0.
    #[must_use]
    pub fn with_max_parallelism(self, calls: usize) -> Self {
        assert!(calls > 0, "max_parallelism must be 1 or more");
        Self::limited(self.rate, calls.min(Semaphore::MAX_PERMITS), self.in_order)
    }

    /// A handle on the same limit whose maps give results in input order.
    #[must_use]
    pub fn in_order(&self) -> Self {
        Self { in_order: true, ..self.clone() }
    }

    /// Waits until a call may start: a slot is free, and the rate allows it.
    ///
    /// Callers are served in turn, so one that is neither polled nor dropped holds up the rest.
    /// One that is dropped uses up nothing.
    pub async fn acquire(&self) -> Permit {
        let mut pacer = self.pacer.lock().await;
        // The slot comes first: turns booked while every slot was taken would all start together.
        let slot = self.slots.clone().acquire_owned().await.expect("the slots are never closed");
        let now = Instant::now();
        let turn = Instant::from_std(pacer.clone().reserve(now.into_std(), 1));
        if turn > now {
            sleep_until(turn).await;
        }
        pacer.reserve(Instant::now().into_std(), 1);
        Permit { _slot: slot }
    }

    /// Calls an async function on each item, and gives the results as they finish.
    ///
    /// At most `max_parallelism` items are taken ahead of the results collected. Each call is a
    /// task, so it finishes and frees its slot however slow the consumer is. An `Err` is a result
    /// like any other, a panic is raised again in the consumer, and dropping the stream cancels
    /// the calls that remain.
    pub fn map<S, F, R>(
        &self,
        input: S,
        function: F,
    ) -> impl Stream<Item = R::Output> + use<S, F, R>
    where
        S: Stream<Item: Send + 'static>,
        F: Fn(S::Item) -> R + Send + Sync + 'static,
        R: Future<Output: Send + 'static> + Send + 'static,
    {
        self.run(input, move |item, permit| function(item).inspect(|_| drop(permit)))
    }

    /// Like [`map`](Self::map), for a function that blocks. It runs on tokio's blocking threads.
    ///
    /// A call that has begun cannot be cancelled, and keeps its slot until it returns.
    pub fn map_blocking<S, F, T>(
        &self,
        input: S,
        function: F,
    ) -> impl Stream<Item = T> + use<S, F, T>
    where
        S: Stream<Item: Send + 'static>,
        F: Fn(S::Item) -> T + Send + Sync + 'static,
        T: Send + 'static,
    {
        let function = Arc::new(function);
        self.run(input, move |item, permit| {
            let function = function.clone();
            let call = task::spawn_blocking(move || {
                let _permit = permit;
                function(item)
            });
            AbortOnDropHandle::new(call).map(unwind)
        })
    }

    fn run<S, F, R>(&self, input: S, call: F) -> impl Stream<Item = R::Output> + use<S, F, R>
    where
        S: Stream<Item: Send + 'static>,
        F: Fn(S::Item, Permit) -> R + Send + Sync + 'static,
        R: Future<Output: Send + 'static> + Send + 'static,
    {
        let (limiter, call) = (self.clone(), Arc::new(call));
        // Tasks run in no set order, so each waits until the one before it has its permit.
        let (_, mut last) = oneshot::channel::<()>();
        let calls = input.map(move |item| {
            let (limiter, call) = (limiter.clone(), call.clone());
            let (waiting, next) = oneshot::channel();
            let previous = mem::replace(&mut last, next);
            let task = tokio::spawn(async move {
                previous.await.ok();
                let permit = limiter.acquire().await;
                drop(waiting);
                call(item, permit).await
            });
            AbortOnDropHandle::new(task).map(unwind)
        });
        if self.in_order {
            calls.buffered(self.max_parallelism).left_stream()
        } else {
            calls.buffer_unordered(self.max_parallelism).right_stream()
        }
    }
}

/// A task's output, or its panic.
fn unwind<T>(joined: Result<T, JoinError>) -> T {
    joined.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(payload) => panic::resume_unwind(payload),
        Err(_) => panic!("the runtime of a rate-limited call was shut down"),
    })
}
