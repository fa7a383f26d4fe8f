//! The rate-limited map, on a paused clock.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use firehaul::RateLimiter;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use tokio::time::{Instant, sleep, timeout};

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// When each call began, in milliseconds from now. A call lasts as many milliseconds as its item.
async fn starts(limiter: &RateLimiter, lengths: impl IntoIterator<Item = u64>) -> Vec<u128> {
    let origin = Instant::now();
    let call = move |length| {
        let began = origin.elapsed().as_millis();
        sleep(ms(length)).map(move |()| began)
    };
    limiter.in_order().map(stream::iter(lengths), call).collect().await
}

#[tokio::test(start_paused = true)]
async fn calls_are_evenly_spaced_even_after_idling() {
    let limiter = RateLimiter::new().with_rate_limit(10.0);
    for _ in 0..2 {
        assert_eq!(starts(&limiter, [500; 4]).await, [0, 100, 200, 300]);
        sleep(ms(60_000)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_finer_than_the_timer_is_kept() {
    let limiter = RateLimiter::new().with_rate_limit(20_000.0).with_max_parallelism(64);
    assert_eq!(starts(&limiter, [0; 2001]).await.last(), Some(&100));
}

#[tokio::test(start_paused = true)]
async fn with_no_rate_sixteen_calls_run_at_once() {
    for rate in [0.0, -1.0] {
        let began = starts(&RateLimiter::new().with_rate_limit(rate), [100; 17]).await;
        assert_eq!((began[15], began[16]), (0, 100));
    }
}

#[tokio::test(start_paused = true)]
async fn slots_that_come_free_together_cause_no_burst() {
    let limiter = RateLimiter::new().with_rate_limit(10.0).with_max_parallelism(3);
    let held = [limiter.acquire().await, limiter.acquire().await, limiter.acquire().await];
    let release = sleep(ms(5000)).map(|()| drop(held));
    assert_eq!(tokio::join!(starts(&limiter, [0; 3]), release).0, [5000, 5100, 5200]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_is_given_up_uses_no_turn() {
    let limiter = RateLimiter::new().with_rate_limit(1.0);
    drop(limiter.acquire().await);
    for _ in 0..5 {
        timeout(ms(100), limiter.acquire()).await.unwrap_err();
    }
    assert_eq!(starts(&limiter, [0]).await, [500]);
}

#[tokio::test(start_paused = true)]
async fn clones_share_the_rate() {
    let limiter = RateLimiter::new().with_rate_limit(10.0);
    let clone = limiter.clone();
    let (first, second) = tokio::join!(starts(&limiter, [0; 2]), starts(&clone, [0; 2]));
    let mut all = [first, second].concat();
    all.sort();
    assert_eq!(all, [0, 100, 200, 300]);
}

#[test]
fn clones_share_the_slots_across_runtimes() {
    let limiter = RateLimiter::new().with_max_parallelism(1);
    let runtime = || tokio::runtime::Builder::new_current_thread().build().unwrap();
    let permit = runtime().block_on(limiter.acquire());
    let clone = limiter.clone();
    let mut waiting = Box::pin(async move { clone.acquire().await });
    assert!(runtime().block_on(async { (&mut waiting).now_or_never() }).is_none());
    let other = std::thread::spawn(move || drop(runtime().block_on(waiting)));
    drop(permit);
    other.join().unwrap();
}

#[tokio::test(start_paused = true)]
async fn results_come_as_they_finish_or_in_order() {
    for (limiter, expected) in
        [(RateLimiter::new(), [10, 20, 30]), (RateLimiter::new().in_order(), [30, 10, 20])]
    {
        let results = limiter.map(stream::iter([30, 10, 20]), |n| sleep(ms(n)).map(move |()| n));
        assert_eq!(results.collect::<Vec<_>>().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_consumer_takes_little_input_and_holds_no_slot() {
    let limiter = RateLimiter::new().with_rate_limit(10.0).with_max_parallelism(2);
    let taken = AtomicUsize::new(0);
    let input = stream::repeat_with(|| taken.fetch_add(1, SeqCst));
    let mut stalled = limiter.map(input, |_| sleep(ms(50)));
    assert_eq!(taken.load(SeqCst), 0);
    stalled.next().await;
    assert_eq!(starts(&limiter, [1000, 1000]).await, [150, 250]);
    assert_eq!(taken.load(SeqCst), 2);
}

#[tokio::test(start_paused = true)]
async fn one_map_can_feed_another_on_a_single_slot() {
    let limiter = RateLimiter::new().with_max_parallelism(1);
    let doubled = limiter.map(stream::iter(1..4), async |n| n * 2);
    assert_eq!(limiter.map(doubled, async |n| n + 1).collect::<Vec<_>>().await, [3, 5, 7]);
}

#[tokio::test(start_paused = true)]
async fn an_error_surfaces_and_the_calls_after_it_are_never_made() {
    let limiter = RateLimiter::new().with_rate_limit(10.0);
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let results = limiter.map(stream::iter(0..), move |n| {
        counted.fetch_add(1, SeqCst);
        future::ready(if n == 2 { Err("two") } else { Ok(n) })
    });
    assert_eq!(results.try_collect::<Vec<_>>().await, Err("two"));
    sleep(ms(60_000)).await;
    assert_eq!(calls.load(SeqCst), 3);
}

#[tokio::test(start_paused = true)]
async fn a_panic_reaches_the_consumer_and_frees_its_slot() {
    let limiter = RateLimiter::new().with_max_parallelism(1);
    let fail = |_| -> u8 { panic!("broken") };
    let asynchronous = limiter.map(stream::iter([1]), move |n| async move { fail(n) }).boxed();
    for results in [asynchronous, limiter.map_blocking(stream::iter([1]), fail).boxed()] {
        let payload = AssertUnwindSafe(results.count()).catch_unwind().await.unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"broken"));
    }
    assert_eq!(starts(&limiter, [0]).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn blocking_calls_run_side_by_side() {
    let all_three = Barrier::new(3);
    let limiter = RateLimiter::new().with_max_parallelism(3).in_order();
    let results = limiter.map_blocking(stream::iter(0..6), move |n| {
        all_three.wait();
        n
    });
    assert_eq!(results.collect::<Vec<_>>().await, [0, 1, 2, 3, 4, 5]);
}
