use std::time::Duration;

use firehaul_sandbox::{Cluster, Config};

const SECOND: Duration = Duration::from_secs(1);

fn queueing(nodes: usize) -> Config {
    Config { capacity: Some(1000.0), queue: true, nodes, ..Config::default() }
}

fn millis(time: Duration) -> u128 {
    (time.as_micros() + 500) / 1000
}

#[test]
fn a_request_waits_for_the_work_before_it_on_its_own_nodes() {
    let (config, mut cluster) =
        (Config { split_at: vec!["m".into()], ..queueing(2) }, Cluster::new(0));
    let mut serve =
        |key, count| millis(cluster.serve(&config, Duration::ZERO, "t", vec![key; count]));
    assert_eq!([serve("a", 100), serve("b", 1), serve("m", 1)], [200, 202, 2]);
    let load = cluster.take_load(&config, SECOND);
    assert_eq!((load.served, (1000.0 * load.share()).round()), (102, 102.0));
}

#[test]
fn the_application_waits_as_long_as_the_queue_is() {
    let (config, mut cluster) = (Config { app_rate: Some(100.0), ..queueing(1) }, Cluster::new(1));
    assert!(cluster.take_load(&config, 10 * SECOND).wait(0.99).unwrap() <= SECOND / 500);
    cluster.serve(&config, 10 * SECOND, "t", vec!["a"; 1000]);
    let load = cluster.take_load(&config, 11 * SECOND);
    assert!(
        load.share() == 1.0 && (450..650).contains(&millis(load.wait(0.5).unwrap())),
        "{load:?}"
    );
}

#[test]
fn a_table_that_splits_under_load_comes_to_use_every_node() {
    let (config, mut cluster) =
        (Config { split_after: Some(SECOND), ..queueing(4) }, Cluster::new(2));
    let (mut rng, mut now) = (fastrand::Rng::with_seed(3), Duration::ZERO);
    let times = [(); 30].map(|()| {
        let done = cluster.serve(&config, now, "t", (0..200).map(|_| rng.u64(..).to_be_bytes()));
        millis(done - std::mem::replace(&mut now, done))
    });
    assert!(times[0] == 800 && times[29] < 320, "{times:?}");
}
