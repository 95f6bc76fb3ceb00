//! Judges the CRDs and operators that a user asks for.

use flow_cluster::{Crd, api_rank, release_rank};
use flow_engine::Problem;
use flow_engine::text::{count, some_of};
use flow_kube_client::{Json, Object};

/// Judges the CRD that the cluster has, if any, by its versions.
pub(super) fn judge_crd(wanted: &Crd, found: Option<&Object>) -> Result<String, Problem> {
    let crd = found.ok_or_else(|| {
        Problem::fail("missing_crd", "not installed")
            .with_fix(format!("install what provides {}", wanted.name()))
    })?;
    let served = crd["spec"]["versions"]
        .items()
        .iter()
        .filter(|version| version["served"] == true);
    let newest = served
        .map(|version| version["name"].text())
        .max_by_key(|version| api_rank(version));
    let newest = newest.ok_or_else(|| Problem::fail("missing_crd", "it serves no version"))?;
    let annotated = crd["metadata"]["annotations"]
        .entries()
        .find(|(key, _)| key.ends_with("/bundle-version"));
    let release = annotated
        .map(|(_, version)| version.text())
        .or(crd.label("app.kubernetes.io/version"));
    let old = |found: &str, floor: &str| {
        Err(
            Problem::fail("old_crd", format!("{found} is older than {floor}"))
                .with_fix(format!("upgrade what provides {}", wanted.name())),
        )
    };
    match (wanted.floors(), release) {
        ((Some(floor), _), _) if api_rank(newest) < api_rank(floor) => old(newest, floor),
        ((_, Some(floor)), _) if release.and_then(release_rank).is_none() => Err(Problem::error(
            "unknown_version",
            format!("it does not say which release it is, and {floor} is asked for"),
        )),
        ((_, Some(floor)), Some(release)) if release_rank(release) < release_rank(floor) => {
            old(release, floor)
        }
        (_, Some(release)) => Ok(format!("{newest}, release {release}")),
        (_, None) => Ok(newest.to_owned()),
    }
}

/// Judges an operator by the pods in its namespaces.
pub(super) fn judge_pods(pods: &[Object], namespaces: &[String]) -> Result<String, Problem> {
    let live: Vec<&Object> = pods
        .iter()
        .filter(|pod| !pod.has_ended() && !pod.is_terminating())
        .collect();
    let unready: Vec<&str> = live
        .iter()
        .filter(|pod| pod.holds("Ready").is_none())
        .map(|pod| pod.name())
        .collect();
    let Some(first) = live.first() else {
        return Err(Problem::fail(
            "missing_operator",
            format!("no pod runs in {}", namespaces.join(" or ")),
        )
        .with_fix("install it, or name the namespace in which it runs"));
    };
    if !unready.is_empty() {
        return Err(Problem::fail(
            "operator_unready",
            format!("not ready: {}", some_of(unready, 4)),
        )
        .with_fix(format!(
            "see `kubectl describe pods -n {}`",
            first.namespace()
        )));
    }
    Ok(format!(
        "{} ready in {}",
        count(live.len(), "pod"),
        first.namespace()
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn versions_of_a_crd_are_compared_as_versions() {
        for (served, release, api_floor, release_floor, want) in [
            ("v1", "v1.10.0", "v1beta2", "v1.9", None),
            ("v1alpha2", "v1.10.0", "v1beta1", "", Some("old_crd")),
            ("v1", "v1.2.0-rc.1", "", "1.2.0", Some("old_crd")),
            ("v1", "main", "", "v1.2.0", Some("unknown_version")),
            ("v1", "main", "", "", None),
        ] {
            let wanted: Crd = serde_json::from_value(json!({"name": "a.b", "min_api_version": api_floor, "min_release_version": release_floor})).unwrap();
            let versions =
                json!([{"name": served, "served": true}, {"name": "v9", "served": false}]);
            let found = json!({"metadata": {"annotations": {"b/bundle-version": release}}, "spec": {"versions": versions}});
            let reason = judge_crd(&wanted, Some(&found.into()))
                .err()
                .map(|problem| problem.reason);
            assert_eq!(reason.as_deref(), want, "{served} {release}");
        }
    }
}
