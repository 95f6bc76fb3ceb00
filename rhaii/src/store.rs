//! Keeps the report and the failed pings in ConfigMaps: within their size, and safe from a run
//! that writes at the same time.

use std::io::{Read, Write};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use flow_engine::Problem;
use flow_kube_client::{Backoff, Json, Kind, Object};
use flow_kubernetes::failed_to;
use serde_json::{Value, json};

use crate::namespace::{FAILURES, Namespace};
use crate::report::{PING, Report, Results, VERSION, Verdict};

const REPORT: &str = "rhaii-validate-report";

/// A ConfigMap holds 1 MiB in all. A report that needs more is stored twice: compressed, and
/// abridged as text.
const MOST_PLAIN_BYTES: usize = 950_000;
const MOST_COMPRESSED_BYTES: usize = 700_000;
const MOST_ABRIDGED_BYTES: usize = 300_000;

/// How long to keep trying while other runs write first.
const RETRY_FOR: Duration = Duration::from_mins(2);

/// Merges a run's results into the stored ones, and returns a line that says where they are.
/// `on_all_nodes` says that no flag narrowed the run to some nodes.
pub async fn save(
    namespace: &Namespace<'_>,
    results: &Results,
    on_all_nodes: bool,
) -> Result<String, Problem> {
    let mut status = String::new();
    update(namespace, REPORT, async |stored| {
        let mut report = stored.map(open).transpose()?.unwrap_or_default();
        report.merge(results, on_all_nodes);
        status.clone_from(&report.status);
        Ok(Some(contents(report)))
    })
    .await?;
    if results.tested.contains_key(PING) {
        save_failures(namespace, results).await?;
    }
    let namespace = namespace.name;
    Ok(format!(
        "stored; with earlier runs the cluster is {status}: kubectl get configmap {REPORT} -n {namespace} -o jsonpath='{{.data.report\\.json}}'"
    ))
}

/// Writes what `change` makes of a ConfigMap, unless that is `None`. If someone else wrote in
/// between, it starts again from what they wrote.
async fn update(
    namespace: &Namespace<'_>,
    name: &str,
    mut change: impl AsyncFnMut(Option<&Object>) -> Result<Option<Value>, Problem>,
) -> Result<Option<Object>, Problem> {
    let address = Kind::CONFIG_MAP.at(namespace.name, name);
    let mut backoff = Backoff::new(RETRY_FOR);
    loop {
        let stored = namespace.get(&Kind::CONFIG_MAP, name).await?;
        let Some(mut body) = change(stored.as_ref()).await? else {
            return Ok(None);
        };
        let written = if let Some(stored) = &stored {
            body["metadata"] = json!({"resourceVersion": stored["metadata"]["resourceVersion"]});
            namespace.api.patch(&address, &body).await
        } else {
            namespace
                .api
                .create(&address, &Namespace::object(&address, &body))
                .await
        };
        match written {
            Err(error)
                if (error.is(409) || (error.is(404) && stored.is_some()))
                    && backoff.wait().await => {}
            written => {
                return written
                    .map(Some)
                    .map_err(failed_to(format!("write {address}")));
            }
        }
    }
}

fn open(map: &Object) -> Result<Report, Problem> {
    let unreadable = |why: String| {
        Problem::error(
            "report_unreadable",
            format!("this run is not stored, as the ConfigMap {REPORT} cannot be read: {why}"),
        )
        .with_fix("upgrade flow, or delete that ConfigMap")
    };
    let mut text = map["data"]["report.json"]
        .as_str()
        .unwrap_or("{}")
        .to_owned();
    if let Some(packed) = map["binaryData"]["report.json.gz"].as_str() {
        let packed = BASE64_STANDARD
            .decode(packed)
            .map_err(|error| unreadable(error.to_string()))?;
        text.clear();
        GzDecoder::new(packed.as_slice())
            .read_to_string(&mut text)
            .map_err(|error| unreadable(error.to_string()))?;
    }
    let mut report: Report =
        serde_json::from_str(&text).map_err(|error| unreadable(error.to_string()))?;
    if report.flow > VERSION {
        return Err(unreadable(format!("it has version {}", report.flow)));
    }
    report.fill_in_old_results();
    Ok(report)
}

/// The ConfigMap's data, as a merge patch.
fn contents(mut report: Report) -> Value {
    let text = |report: &Report| serde_json::to_string(report).unwrap_or_default();
    let mut plain = text(&report);
    if plain.len() <= MOST_PLAIN_BYTES {
        return json!({"data": {"report.json": plain}, "binaryData": null});
    }
    let mut cuts = 0;
    let mut abridged = |report: &mut Report| {
        cuts += 1;
        abridge(report, cuts);
        text(report)
    };
    let mut packed = compress(&plain);
    while packed.len() > MOST_COMPRESSED_BYTES {
        plain = abridged(&mut report);
        packed = compress(&plain);
    }
    while plain.len() > MOST_ABRIDGED_BYTES {
        plain = abridged(&mut report);
    }
    json!({"data": {"report.json": plain}, "binaryData": {"report.json.gz": BASE64_STANDARD.encode(packed)}})
}

fn compress(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder
        .write_all(text.as_bytes())
        .and_then(|()| encoder.finish())
        .unwrap_or_default()
}

/// Shortens the report by one more stage; `cut` counts the stages from 1. Results that passed are
/// dropped first, and the nodes that failed are dropped last.
fn abridge(report: &mut Report, cut: u32) {
    fn halve<T>(list: &mut Vec<T>) {
        list.truncate(list.len() / 2);
    }
    let mut no_matrix = Vec::new();
    let matrix = report
        .pingmesh
        .as_mut()
        .map_or(&mut no_matrix, |mesh| &mut mesh.matrix);
    let left_out = match cut {
        1 => {
            report.job_results.retain(|row| row.status > Verdict::Pass);
            matrix.retain(|cell| cell.all.passed < cell.all.total);
            "pairs that passed"
        }
        2 => {
            report
                .rows_mut()
                .filter(|row| row.status <= Verdict::Pass)
                .for_each(|row| row.details = Value::Null);
            "pairs that passed, and the details of results that passed"
        }
        3 => {
            report
                .nodes
                .iter_mut()
                .for_each(|node| node.results.retain(|row| row.status > Verdict::Pass));
            "results of nodes and pairs that passed"
        }
        _ => {
            if !matrix.is_empty() || !report.job_results.is_empty() {
                halve(matrix);
                halve(&mut report.job_results);
            } else if let Some(detailed) = Some(
                report
                    .nodes
                    .iter()
                    .filter(|node| !node.results.is_empty())
                    .count(),
            )
            .filter(|count| *count > 1)
            {
                report
                    .nodes
                    .iter_mut()
                    .filter(|node| !node.results.is_empty())
                    .skip(detailed / 2)
                    .for_each(|node| node.results.clear());
            } else {
                report
                    .nodes
                    .sort_by_key(|node| std::cmp::Reverse(node.status));
                halve(&mut report.nodes);
                halve(&mut report.cluster_checks);
            }
            "results of nodes and pairs that passed, and some of the others"
        }
    };
    report.abridged = Some(format!("left out: {left_out}"));
}

/// Merges the failed pings into their ConfigMap, and deletes it once none is left.
///
/// Deleting takes two writes: the list is emptied first, and no run adds to an emptied list. So a
/// run that found no failure cannot delete the failures that another run has just stored.
async fn save_failures(namespace: &Namespace<'_>, results: &Results) -> Result<(), Problem> {
    let written = update(namespace, FAILURES, async |stored| {
        let mut failures = stored.map(failures_in).unwrap_or_default();
        if let Some(closed) = stored.filter(|_| failures.is_empty()) {
            // The write that follows then finds it gone, and starts again.
            namespace.delete(&Kind::CONFIG_MAP, closed).await?;
        }
        failures.retain(|failure| !results.retested(PING, [failure["node_a"].text(), failure["node_b"].text()]));
        failures.splice(..0, results.failures.iter().cloned());
        Ok((stored.is_some() || !failures.is_empty()).then(|| json!({"data": {"failures.json": failures_text(&results.report.timestamp, failures)}})))
    })
    .await?;
    match written.filter(|map| failures_in(map).is_empty()) {
        Some(closed) => namespace.delete(&Kind::CONFIG_MAP, &closed).await.map(drop),
        None => Ok(()),
    }
}

fn failures_in(map: &Object) -> Vec<Value> {
    let stored: Value = map["data"]["failures.json"]
        .text()
        .parse()
        .unwrap_or_default();
    stored["failures"].items().to_vec()
}

/// As many failures as fit, with the number of all.
fn failures_text(timestamp: &str, failures: Vec<Value>) -> String {
    let (total, mut size) = (failures.len(), 0);
    let fits = |failure: &Value| {
        size += failure.to_string().len() + 1;
        size < MOST_PLAIN_BYTES
    };
    let failures: Vec<Value> = failures.into_iter().take_while(fits).collect();
    json!({"flow": VERSION, "timestamp": timestamp, "total": total, "failures": failures})
        .to_string()
}

#[cfg(test)]
mod tests {
    use std::hash::{DefaultHasher, Hash, Hasher};

    use super::*;
    use crate::report::{NodeReport, Row};

    /// Text that does not compress, as node names and measurements hardly do.
    fn noise(seed: impl Hash) -> String {
        let mut hasher = DefaultHasher::new();
        seed.hash(&mut hasher);
        format!("{:x}", hasher.finish())
    }

    fn fleet(bad: usize) -> Report {
        let row = |node, check: usize| Row {
            node: format!("ip-{}.eu-west-1.compute.internal", noise(node)),
            status: if node >= 1000 - bad {
                Verdict::Fail
            } else {
                Verdict::Pass
            },
            message: noise((node, check)),
            details: json!({"bandwidth_gbps": noise((check, node, 0))}),
            step: "any".into(),
            ..Row::default()
        };
        let node = |node| NodeReport {
            node: row(node, 0).node,
            results: (0..4).map(|check| row(node, check)).collect(),
            ..NodeReport::default()
        };
        let job_results = (0..1000)
            .flat_map(|node| (10..13).map(move |check| row(node, check)))
            .collect();
        let mut report = Report {
            nodes: (0..1000).map(node).collect(),
            job_results,
            ..Report::default()
        };
        report.recount();
        report
    }

    #[test]
    fn a_thousand_nodes_fit_however_many_fail() {
        for bad in [1, 1000] {
            let report = fleet(bad);
            let map = Object::from(contents(report.clone()));
            let (plain, packed) = (
                map["data"]["report.json"].text(),
                map["binaryData"]["report.json.gz"].text(),
            );
            assert!(plain.len() + packed.len() / 4 * 3 < 1 << 20);
            let failed = |report: &Report| {
                report
                    .nodes
                    .iter()
                    .filter(|node| node.status == Verdict::Fail)
                    .count()
            };
            let shown: Report = serde_json::from_str(plain).unwrap();
            assert_eq!(
                (shown.summary, &*shown.status, failed(&shown)),
                (report.summary, "NOT READY", bad)
            );
            let mut kept = open(&map).unwrap();
            kept.recount();
            assert_eq!((kept.nodes.len(), failed(&kept)), (1000, bad));
        }
    }

    #[test]
    fn the_first_version_of_the_failures_opens_whole() {
        let text = include_str!("fixtures/failures-1.json").trim();
        let failures = failures_in(&json!({"data": {"failures.json": text}}).into());
        assert_eq!(failures_text("2026-03-01T10:00:00Z", failures), text);
    }

    #[test]
    fn failures_beyond_the_size_are_counted() {
        let text = failures_text("", vec![json!({"error": "x".repeat(200)}); 64_000]);
        assert!(text.len() < 1 << 20);
        assert_eq!(text.parse::<Value>().unwrap()["total"], 64_000);
    }
}
