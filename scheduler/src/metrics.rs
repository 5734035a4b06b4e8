//! Prometheus metrics, read from the ledger at each scrape.

use std::sync::atomic::Ordering::Relaxed;

use blockx_common::{Result, api::Ledger, outcome::FailureCode, task::Lane};
use blockx_coordinator::{AttemptEnd, Sample};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use strum::IntoEnumIterator;

use crate::SchedulerService;

/// Maps a counter in the ledger to a Prometheus counter.
struct CounterSpec {
    ledger_name: &'static str,
    metric_name: &'static str,
    help: &'static str,
    label_names: &'static [&'static str],
    /// Converts the ledger's unit to the metric's.
    scale: f64,
}

const COUNTERS: &[CounterSpec] = &[
    CounterSpec {
        ledger_name: "tasks",
        metric_name: "blockx_tasks_total",
        help: "Finished tasks.",
        label_names: &["outcome", "failure_code"],
        scale: 1.0,
    },
    CounterSpec {
        ledger_name: "rows",
        metric_name: "blockx_rows_total",
        help: "Rows that finished tasks read and wrote.",
        label_names: &["direction"],
        scale: 1.0,
    },
    CounterSpec {
        ledger_name: "phase_micros",
        metric_name: "blockx_phase_seconds_total",
        help: "Time that finished tasks spent in each phase.",
        label_names: &["phase"],
        scale: 1e-6,
    },
    CounterSpec {
        ledger_name: "attempts",
        metric_name: "blockx_attempts_total",
        help: "Task attempts, by result. Some results cause a retry.",
        label_names: &["ending"],
        scale: 1.0,
    },
    CounterSpec {
        ledger_name: "cache",
        metric_name: "blockx_cache_requests_total",
        help: "Cache requests of finished tasks.",
        label_names: &["cache", "result"],
        scale: 1.0,
    },
    CounterSpec {
        ledger_name: "reorgs",
        metric_name: "blockx_reorgs_total",
        help: "Reorgs that were rolled back.",
        label_names: &["chain"],
        scale: 1.0,
    },
    CounterSpec {
        ledger_name: "write_jobs",
        metric_name: "blockx_write_jobs_total",
        help: "BatchWrite jobs that were opened and committed.",
        label_names: &["event"],
        scale: 1.0,
    },
];

/// The states of unfinished tasks that are not ready to run.
const BLOCKED_STATES: [&str; 2] = ["held", "waiting"];
/// The states of unfinished tasks that count toward the backlog.
const BACKLOG_STATES: [&str; 3] = ["pending", "queued", "running"];

/// Returns all metrics in the Prometheus text format.
pub fn render_metrics(service: &SchedulerService) -> Result<String> {
    let mut samples = build_zero_samples();
    samples.extend(service.coordinator.list_metric_samples()?);
    let registry = Registry::new();
    register_counters(&registry, &samples)?;
    register_task_gauges(&registry, &samples)?;
    register_live_gauges(&registry, service)?;
    register_service_gauges(&registry, service)?;
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}

/// Returns a zero sample for every known series. Prometheus computes no increase for a series' first sample.
fn build_zero_samples() -> Vec<Sample> {
    let mut samples = Vec::new();
    let mut add_sample = |name: &str, labels: [&str; 2]| {
        samples.push(Sample { name: name.into(), labels: labels.map(String::from), value: 0 });
    };
    add_sample("tasks", ["succeeded", ""]);
    for failure_code in FailureCode::iter() {
        add_sample("tasks", ["failed", &failure_code.name()]);
    }
    for direction in ["read", "written", "malformed", "set aside"] {
        add_sample("rows", [direction, ""]);
    }
    for phase in ["build", "calls", "write"] {
        add_sample("phase_micros", [phase, ""]);
    }
    for attempt_end in AttemptEnd::iter() {
        add_sample("attempts", [attempt_end.into(), ""]);
    }
    for event in ["opened", "committed"] {
        add_sample("write_jobs", [event, ""]);
    }
    for cache in ["call_results", "table_reads", "chain_reads"] {
        add_sample("cache", [cache, "hit"]);
        add_sample("cache", [cache, "miss"]);
    }
    for lane in Lane::ALL {
        for state in BLOCKED_STATES.into_iter().chain(BACKLOG_STATES) {
            add_sample("unfinished", [lane.name(), state]);
        }
    }
    samples
}

fn filter_samples<'a>(samples: &'a [Sample], name: &'a str) -> impl Iterator<Item = &'a Sample> {
    samples.iter().filter(move |sample| sample.name == name)
}

fn register_counters(registry: &Registry, samples: &[Sample]) -> Result<()> {
    for spec in COUNTERS {
        let counter = CounterVec::new(Opts::new(spec.metric_name, spec.help), spec.label_names)?;
        for sample in filter_samples(samples, spec.ledger_name) {
            let labels = &sample.labels[..spec.label_names.len()];
            counter.with_label_values(labels).inc_by(sample.value as f64 * spec.scale);
        }
        registry.register(Box::new(counter))?;
    }
    Ok(())
}

fn register_task_gauges(registry: &Registry, samples: &[Sample]) -> Result<()> {
    let unfinished = register_gauge(registry, "blockx_unfinished_tasks", "Tasks in each state.", &["lane", "state"])?;
    let backlog_help = "Tasks that are ready to run or running. Use this for autoscaling.";
    let backlog = register_gauge(registry, "blockx_backlog", backlog_help, &["lane"])?;
    for sample in filter_samples(samples, "unfinished") {
        let [lane, state] = &sample.labels;
        unfinished.with_label_values(&[lane, state]).add(sample.value as f64);
        if !BLOCKED_STATES.contains(&state.as_str()) {
            backlog.with_label_values(&[lane]).add(sample.value as f64);
        }
    }
    let open_write_count = filter_samples(samples, "open_writes").map(|sample| sample.value as f64).sum();
    register_scalar_gauge(registry, "blockx_open_write_jobs", "BatchWrite jobs not yet committed.", open_write_count)
}

fn register_live_gauges(registry: &Registry, service: &SchedulerService) -> Result<()> {
    let label_names = ["table", "writer"];
    let lag_help = "Blocks that a live pipeline's inputs have and it has not written.";
    let lag = register_gauge(registry, "blockx_live_lag_blocks", lag_help, &label_names)?;
    let failed_help = "Whether a live pipeline has stopped at a failure.";
    let failed = register_gauge(registry, "blockx_live_failed", failed_help, &label_names)?;
    for pipeline in service.coordinator.list_live_pipelines(None)? {
        let labels = [&pipeline.table, &pipeline.writer];
        lag.with_label_values(&labels).set(pipeline.lag as f64);
        failed.with_label_values(&labels).set(pipeline.failure.is_some().into());
    }
    Ok(())
}

fn register_service_gauges(registry: &Registry, service: &SchedulerService) -> Result<()> {
    let worker_count = service.list_workers()?.len();
    register_scalar_gauge(registry, "blockx_workers", "Registered workers.", worker_count as f64)?;
    let is_queue_up = service.is_queue_up.load(Relaxed);
    let queue_help = "Whether the latest queue operation succeeded.";
    register_scalar_gauge(registry, "blockx_queue_up", queue_help, is_queue_up.into())?;
    if service.settings.store.is_some() {
        let seconds = service.backup_timestamp_ms.load(Relaxed) as f64 / 1e3;
        let backup_help = "When the newest backup was last known to equal the ledger.";
        register_scalar_gauge(registry, "blockx_backup_timestamp_seconds", backup_help, seconds)?;
    }
    Ok(())
}

fn register_gauge(registry: &Registry, name: &str, help: &str, label_names: &[&str]) -> Result<GaugeVec> {
    let gauge = GaugeVec::new(Opts::new(name, help), label_names)?;
    registry.register(Box::new(gauge.clone()))?;
    Ok(gauge)
}

/// Registers a gauge that has no labels, and sets it to `value`.
fn register_scalar_gauge(registry: &Registry, name: &str, help: &str, value: f64) -> Result<()> {
    let gauge = register_gauge(registry, name, help, &[])?;
    gauge.with_label_values::<&str>(&[]).set(value);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_scaled_and_the_backlog_excludes_blocked_tasks() {
        let mut samples = build_zero_samples();
        for (name, labels, value) in [
            ("phase_micros", ["calls", ""], 2_000_000),
            ("unfinished", ["bundle", "held"], 1),
            ("unfinished", ["bundle", "queued"], 2),
            ("unfinished", ["bundle", "running"], 4),
        ] {
            samples.push(Sample { name: name.into(), labels: labels.map(String::from), value });
        }
        let registry = Registry::new();
        register_counters(&registry, &samples).unwrap();
        register_task_gauges(&registry, &samples).unwrap();
        let text = TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
        for expected_line in [
            r#"blockx_phase_seconds_total{phase="calls"} 2"#,
            r#"blockx_backlog{lane="bundle"} 6"#,
            r#"blockx_backlog{lane="block"} 0"#,
        ] {
            assert!(text.lines().any(|line| line == expected_line), "{expected_line} is not in:\n{text}");
        }
    }
}
