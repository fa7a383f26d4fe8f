//! A writer's and a scan's totals, and the same through the `metrics` facade.

use firehaul::{QosBuilder, Scan, Selection};
use firehaul_sandbox::{Action, Config, Fate};
use futures::TryStreamExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use tonic::Status;

use crate::support::{MILLISECOND, Rig, Store, on_both_stores};

/// The sum of the series whose name and labels hold all of these words.
fn total(page: &str, words: &[&str]) -> f64 {
    let lines = page.lines().filter(|line| words.iter().all(|word| line.contains(word)));
    let values = lines.filter(|line| !line.starts_with('#')).map(|line| line.rsplit(' ').next());
    let values: Vec<f64> = values.map(|value| value.unwrap().parse().unwrap()).collect();
    assert!(!values.is_empty(), "no {words:?} in {page}");
    values.iter().sum()
}

/// Three writes meet a server error, and then one is refused and one fails.
async fn write_with_trouble(store: Store, qos: QosBuilder) -> firehaul::Metrics {
    let rig = Rig::with(store, Config { latency: 40 * MILLISECOND, ..Config::default() }).await;
    let mut script = vec![
        Action::Entries(vec![
            (0, Fate::Fail(Status::resource_exhausted("busy"))),
            (1, Fate::Fail(Status::already_exists("taken"))),
        ]),
        Action::Fail(Status::internal("broken")),
    ];
    // Bigtable may blame a write for another's fault, so it is asked again about that one alone.
    if store == Store::Bigtable {
        script.insert(0, Action::Entries(vec![(0, Fate::Fail(Status::already_exists("taken")))]));
    }
    rig.sandbox.intercept(move |_| script.pop().unwrap_or(Action::Serve));
    let writer = rig.strict().qos(qos).on_failure(drop).start().unwrap();
    writer.write_all([0, 1, 2].map(|key| writer.prepare(store.set(key, "v")))).await.unwrap();
    writer.close().await.unwrap();
    writer.metrics()
}

on_both_stores! {
    async fn a_writer_keeps_its_own_totals(store) {
        let metrics = write_with_trouble(store, QosBuilder::default()).await;
        let again = u64::from(store == Store::Bigtable);
        assert_eq!((metrics.requests_succeeded, metrics.requests_failed), (2 + again, 1));
        assert_eq!((metrics.records, metrics.permanent_failures, metrics.in_doubt), (2, 1, 0));
        assert_eq!((metrics.retryable_failures, metrics.refusals), (4, 1));
        let (sizes, times) = (metrics.batch_size, metrics.request_micros);
        assert_eq!([sizes.count, sizes.sum, sizes.min, sizes.max], [3 + again, 7 + again, 1, 3]);
        assert_eq!((times.count, times.max), (3 + again, 40_000));
        assert!(metrics.bytes > 0);
    }

    async fn the_facade_agrees_and_has_diagnostics_only_on_request(store) {
        for diagnostics in [false, true] {
            let recorder = PrometheusBuilder::new().build_recorder();
            let _local = metrics::set_default_local_recorder(&recorder);
            let qos = QosBuilder::default().report_diagnostic_metrics(diagnostics);
            let metrics = write_with_trouble(store, qos).await;
            let page = recorder.handle().render();
            for (words, expected) in [
                (&["firehaul_records_total", "write"][..], 2),
                (&["firehaul_bytes_total"], metrics.bytes),
                (&["firehaul_requests_failed_total"], 1),
                (&["firehaul_retryable_failures_total"], 4),
                (&["firehaul_permanent_failures_total"], 1),
                (&["firehaul_errors_total", "INTERNAL"], 3),
                (&["firehaul_errors_total", "ALREADY_EXISTS"], 1 + u64::from(store == Store::Bigtable)),
                (&["firehaul_batch_size_sum"], metrics.batch_size.sum),
                (&["firehaul_buffered_records"], 0),
                (&["firehaul_limited_by"], 0),
            ] {
                assert_eq!(total(&page, words), expected as f64, "{words:?}");
            }
            assert_eq!(page.contains("firehaul_qos_"), diagnostics);
        }
    }

    async fn time_under_a_rate_counts_as_throttled_for_writes_and_reads(store) {
        let rig = Rig::with(store, Config { cut_after: Some(8), ..Config::default() }).await;
        let qos = QosBuilder::default().rate(10.0).max_parallelism(1);
        let writer = rig.strict().qos(qos.clone()).start().unwrap();
        for key in 0..21 {
            writer.write(store.set(key, "v")).await.unwrap();
        }
        writer.close().await.unwrap();
        let scan = Scan::new(&rig.database(), &Selection::default(), &qos).unwrap();
        assert_eq!(scan.records().try_collect::<Vec<_>>().await.unwrap().len(), 21);
        for metrics in [writer.metrics(), scan.metrics()] {
            assert_eq!(metrics.records, 21);
            assert!((1_800_000..=2_050_000).contains(&metrics.throttled_micros), "{metrics:?}");
        }
        let read = scan.metrics();
        assert_eq!((read.requests_failed, read.retryable_failures), (2, 2));
        assert_eq!(read.request_micros.count, read.requests_failed + read.requests_succeeded);
    }
}
