use std::time::Duration;

use clap::Parser;
use firehaul_qos::{OrderingMode, Profile, Qos, QosBuilder};
use serde_json::{Value, json};

use crate::rig::{build, ms, options, secs};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    qos: QosBuilder,
}

fn flags(line: &str) -> Result<QosBuilder, clap::Error> {
    Flags::try_parse_from(["test"].into_iter().chain(line.split_whitespace()))
        .map(|flags| flags.qos)
}

fn settings(value: Value) -> Result<Qos, String> {
    let builder: QosBuilder = serde_json::from_value(value).map_err(|error| error.to_string())?;
    builder.build(&Profile::default()).map_err(|error| error.to_string())
}

#[test]
fn the_defaults_are_the_documented_ones() {
    let documented = flags(
        "--ordering per-key --rate 0 --max-parallelism 64 --ramp-up on --request-timeout 30s
         --give-up-after 10m --max-attempts 5 --initial-backoff 5s --sample-period 2m
         --sample-period-bucket-size 10s --overload-ratio 1.05 --throttle-duration 5s
         --batch-initial-count 20 --batch-max-count 500 --batch-max-bytes 9.5MiB
         --batch-target-latency 5s --hint-max-num-workers 1 --buffer-max-count 100000
         --buffer-max-bytes 48MiB",
    );
    assert_eq!(build(documented.unwrap()), build(QosBuilder::default()));
    assert_eq!(flags("").unwrap(), QosBuilder::default());
}

#[test]
fn setters_flags_and_settings_agree() {
    let set = options()
        .ordering(OrderingMode::None)
        .rate(-1.0)
        .initial_backoff(ms(50))
        .request_timeout(ms(1500))
        .batch_max_bytes(1536)
        .report_diagnostic_metrics(true);
    let line = "--ramp-up off --ordering none --rate -1 --initial-backoff 50ms --request-timeout 1.5 --batch-max-bytes 1.5KiB --report-diagnostic-metrics";
    assert_eq!(flags(line).unwrap(), set);
    let value = json!({
        "ramp_up": false, "ordering": "none", "rate": -1, "initial_backoff": "50ms",
        "request_timeout": 1.5, "batch_max_bytes": 1536, "report_diagnostic_metrics": true,
        "give_up_after": null,
    });
    assert_eq!(settings(value), Ok(build(set.clone())));
    assert_eq!(build(set).rate(), None);
}

#[test]
fn a_value_out_of_range_is_refused_with_its_name_and_range() {
    for (option, value, expected) in [
        ("max_attempts", json!(300), "from 1 to 5, not 300"),
        ("initial_backoff", json!(0), "from 1ms to 2m, not 0s"),
        ("sample_period", json!("1m"), "from 2m to 20m, not 1m"),
        ("sample_period_bucket_size", json!("3m"), "from 10s to 2m, not 3m"),
        ("overload_ratio", json!(1.6), "from 1 to 1.5, not 1.6"),
        ("throttle_duration", json!(61), "from 1ms to 1m, not 1m 1s"),
        ("batch_initial_count", json!(0), "from 1 to 500, not 0"),
        ("batch_max_count", json!(501), "from 1 to 500, not 501"),
        ("batch_max_bytes", json!("10MiB"), "from 1 to 9961472, not 10485760"),
        ("batch_target_latency", json!("1h"), "from 1ms to 2m, not 1h"),
        ("hint_max_num_workers", json!(-1), "1 or more, not -1"),
        ("max_parallelism", json!(0), "from 1 to 10000, not 0"),
        ("request_timeout", json!("2h"), "from 1ms to 1h, not 2h"),
        ("give_up_after", json!(0), "from 1ms to 1year, not 0s"),
        ("buffer_max_count", json!(0), "from 1 to 1000000000, not 0"),
        ("buffer_max_bytes", json!(0), "1 or more, not 0"),
    ] {
        assert_eq!(settings(json!({ option: value })), Err(format!("{option} must be {expected}")));
    }
    assert!(options().rate(f64::NAN).build(&Profile::default()).is_err());
    assert!(options().overload_ratio(f64::NAN).build(&Profile::default()).is_err());
}

#[test]
fn what_cannot_be_read_is_refused_with_the_cause() {
    for (value, cause) in [
        (json!({"max_atempts": 1}), "unknown field `max_atempts`"),
        (json!({"initial_backoff": -1}), "-1 is not a duration"),
        (json!({"batch_max_bytes": "lots"}), "lots is not a size"),
        (json!({"ramp_up": "maybe"}), "maybe is neither on nor off"),
    ] {
        let error = settings(value).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_profile_moves_defaults_and_limits() {
    let profile = Profile {
        ramp_up: false,
        batch_max_count: 2000,
        batch_count_limit: 9000,
        ..Profile::default()
    };
    let qos = QosBuilder::default().build(&profile).unwrap();
    assert_eq!((qos.ramp_up(), qos.batch_max_count()), (false, 2000));
    assert!(options().batch_max_count(9000).build(&profile).is_ok());
    assert!(options().batch_max_count(9001).build(&profile).is_err());
}

#[test]
fn ordering_modes_are_shown_as_they_are_parsed() {
    for (mode, text) in [(OrderingMode::None, "none"), (OrderingMode::PerKey, "per-key")] {
        assert_eq!((mode.to_string().as_str(), text.parse()), (text, Ok(mode)));
    }
    assert!("PER_KEY".parse::<OrderingMode>().is_err());
}

#[test]
fn the_least_duration_follows_ramp_up_and_rate() {
    let least = |options, writes| build(options).least_duration(writes);
    assert_eq!(least(options(), 1 << 40), Duration::ZERO);
    assert_eq!(least(options().rate(10.0), 50), secs(5));
    assert_eq!(least(options().ramp_up(true), 150_000 + 7500), secs(310));
    assert_eq!(least(options().ramp_up(true).rate(600.0), 150_000 + 6000), secs(310));
}
