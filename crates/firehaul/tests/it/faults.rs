//! Whole jobs under every random fault at once. `FIREHAUL_SEEDS` sets how many are run.

use std::collections::{HashMap, HashSet};

use firehaul_sandbox::Config;
use tokio::time::{sleep, timeout};

use crate::support::*;

const WRITES: u64 = 240;

fn weather(seed: u64, rng: &mut fastrand::Rng) -> Config {
    let mut share = |most: f64| if rng.bool() { most * rng.f64() } else { 0.0 };
    Config {
        seed,
        aborted: share(0.3),
        refused: share(0.2),
        missing: share(0.03),
        lost: share(0.2),
        late: share(0.2),
        late_by: 40 * SECOND,
        late_times_out: rng.bool(),
        reorder: rng.bool(),
        capacity: rng.bool().then_some(40.0),
        refuse_whole_requests: rng.bool(),
        latency: 10 * MILLISECOND,
        jitter: 200 * MILLISECOND,
        ..Config::default()
    }
}

async fn check(store: Store, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let rig = Rig::with(store, weather(seed, &mut rng)).await;
    let options = qos()
        .buffer_max_count(rng.i64(20..300) as _)
        .batch_max_count(rng.i64(20..60) as _)
        .give_up_after(100_000 * SECOND);
    let writer = rig.writer_with(options);
    // Each increment of a counter has a bit of its own, so that the sum tells which were applied, and how often.
    let (mut values, mut counters) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for index in 0..WRITES {
        let spread = if rng.bool() { 3 } else { 60 };
        let key = format!("k{}", rng.u8(..spread));
        let record = match rng.u8(..8) {
            0 => {
                values.entry(key.clone()).or_default().push((index, None));
                store.delete(key)
            }
            1 | 2 => {
                let key = format!("sum-{key}");
                let adds = counters.entry(key.clone()).or_default();
                adds.push(index);
                store.add(key, 1 << (2 * (adds.len() - 1)))
            }
            _ => {
                values.entry(key.clone()).or_default().push((index, Some(index.to_string())));
                store.set(key, index)
            }
        };
        writer.write(record).await.unwrap();
        match rng.u8(..100) {
            0 => rig.sandbox.restart(),
            1..20 => sleep(rng.u32(..100) * MILLISECOND).await,
            _ => {}
        }
    }
    let [_, failed, in_doubt, unsent] = counts(writer.close().await.unwrap());
    // Whatever was late has landed or expired by now.
    sleep(60 * SECOND).await;

    let failures = rig.failures.take();
    let indexes = |in_doubt| -> HashSet<_> {
        failures.iter().filter(|one| one.is_in_doubt() == in_doubt).map(|one| one.index()).collect()
    };
    let (refused, doubted) = (indexes(false), indexes(true));
    assert_eq!([refused.len() as u64, doubted.len() as u64, 0], [failed, in_doubt, unsent]);
    assert_eq!(writer.summary().read, WRITES);
    for (key, writes) in values {
        let mut possible = vec![None];
        for (index, value) in writes.into_iter().filter(|(index, _)| !refused.contains(index)) {
            possible.retain(|_| doubted.contains(&index));
            possible.push(value);
        }
        let found = rig.value(&key);
        assert!(possible.contains(&found), "seed {seed}: {key} is {found:?}, not {possible:?}");
    }
    for (key, adds) in counters {
        for (place, index) in adds.iter().enumerate() {
            let times = rig.sum(&key) >> (2 * place) & 3;
            let possible = match () {
                () if refused.contains(index) => 0..=0,
                () if doubted.contains(index) => 0..=1,
                () => 1..=1,
            };
            assert!(possible.contains(&times), "seed {seed}: write {index} landed {times} times");
        }
    }
}

on_both_stores! {
    async fn counts_add_up_keys_end_in_their_last_state_and_nothing_lands_twice(store) {
        let seeds = std::env::var("FIREHAUL_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
        for seed in 0..seeds {
            let ended = timeout(1_000_000 * SECOND, check(store, seed)).await;
            assert!(ended.is_ok(), "seed {seed} hangs");
        }
    }
}

on_both_stores! {
    async fn a_job_ends_though_most_large_replies_lack_a_status(store) {
        let rig = Rig::with(store, Config { missing: 0.05, latency: 50 * MILLISECOND, ..Config::default() }).await;
        assert_eq!(run(rig.writer(), rig.numbered(2000)).await, [2000, 0, 0, 0]);
        assert_eq!(rig.stored(), 2000);
    }
}
