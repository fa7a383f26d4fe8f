//! The report's history, over more time than a test can run the command for.

#[path = "../../src/report/timeline.rs"]
#[expect(dead_code, reason = "the page reads the other fields")]
mod history;

use std::time::Duration;

use firehaul::Limit;
use firehaul::job::Progress;

#[test]
fn ten_hours_fit_in_few_spans_and_lose_no_record_or_outage() {
    let (mut timeline, mut progress) = (history::Timeline::default(), Progress::default());
    for tick in 1..=360_000 {
        let is_out = (200_000..200_900).contains(&tick);
        progress.summary.written += if is_out { 0 } else { 50 };
        progress.limit = Some(if is_out { Limit::Outage } else { Limit::Rate });
        timeline.sample(Duration::from_millis(100 * tick), &progress);
    }
    let spans = timeline.spans();
    assert!((80..=160).contains(&spans.len()));
    let written: f64 = spans.iter().map(|span| span.throughput * (span.end - span.start)).sum();
    let out: f64 = spans.iter().filter_map(|span| span.limited.get(&Some(Limit::Outage))).sum();
    assert_eq!((written.round() as u64, out.round()), (progress.summary.written, 90.0));
}
