//! `--metrics-addr`.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::http::header::CONTENT_TYPE;
use axum::routing::{Router, get};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder};
use tokio::net::TcpListener;

const SECONDS: &[f64] = &[0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30.];
const COUNTS: &[f64] = &[1., 2., 5., 10., 20., 50., 100., 200., 500., 1000., 10_000.];

/// Serves the process's metrics at `/metrics` until it ends, and says where.
pub(crate) async fn serve(address: &str) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(address).await?;
    let bound = listener.local_addr()?;
    let metrics = PrometheusBuilder::new()
        .set_buckets(COUNTS)
        .and_then(|all| all.set_buckets_for_metric(Matcher::Suffix("seconds".into()), SECONDS))
        .and_then(PrometheusBuilder::install_recorder)
        .map_err(io::Error::other)?;
    let kept = metrics.clone();
    // Samples pile up until they are folded into their buckets, whether or not anyone scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            kept.run_upkeep();
        }
    });
    let page = async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render());
    tokio::spawn(axum::serve(listener, Router::new().route("/metrics", get(page))).into_future());
    Ok(bound)
}
