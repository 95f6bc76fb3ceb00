//! The CRDs and operators that a user asks for, and how each is judged.

use flow_engine::text::{count, some_of};
use flow_engine::{Files, Invalid, Problem, document};
use flow_kube_client::{Json, Object};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// A file of `presets/`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Addons {
    pub(super) crds: Vec<Crd>,
    pub(super) operators: IndexMap<String, Vec<String>>,
}

/// A CRD that must be installed.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub(super) enum Crd {
    /// Its name, such as `certificates.cert-manager.io`.
    Named(String),
    /// Its name, with more demands.
    Detailed {
        /// Its name.
        name: String,
        /// Other names that will do.
        #[serde(default)]
        or: Vec<String>,
        /// The lowest API version that it must serve, such as `v1beta1`.
        min_api_version: Option<String>,
        /// Its lowest release, as its `bundle-version` annotation or version label gives it.
        min_release_version: Option<String>,
    },
}

impl Addons {
    pub(super) fn load(preset: Option<&str>, files: &Files) -> Result<Self, Problem> {
        let Some(name) = preset.filter(|name| !name.is_empty()) else {
            return Ok(Self::default());
        };
        let source = files
            .find(&format!("presets/{name}.yaml"))?
            .ok_or_else(|| {
                Problem::error("unknown_preset", format!("no preset is named `{name}`"))
                    .with_fix(format!("there is {}", some_of(files.list("presets"), 8)))
            })?;
        Ok(document::load(&source)?)
    }

    pub(super) fn with(mut self, crds: &[Crd], operators: &IndexMap<String, Vec<String>>) -> Self {
        for mut crd in crds.iter().cloned() {
            let replaced: Vec<Crd> = self
                .crds
                .extract_if(.., |known| known.names().any(|name| name == crd.name()))
                .collect();
            if let Crd::Detailed { or, .. } = &mut crd {
                or.extend(replaced.iter().flat_map(Crd::names).map(str::to_owned));
            }
            self.crds.push(crd);
        }
        self.operators.extend(operators.clone());
        self
    }

    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        let crds = self
            .crds
            .iter()
            .map(|crd| format!("the CRD {}", crd.name()));
        crds.chain(
            self.operators
                .keys()
                .map(|name| format!("the operator {name}")),
        )
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        // These go into the path of a request.
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
        };
        for crd in &self.crds {
            let (api, release) = crd.floors();
            let mistake = if let Some(name) = crd.names().find(|name| !is_name(name)) {
                format!("`{name}` is not the name of a CRD")
            } else if let Some(version) = api.filter(|version| api_rank(version).is_none()) {
                format!("`{version}` is not an API version, such as v1 or v1beta2")
            } else if let Some(version) = release.filter(|version| release_rank(version).is_none())
            {
                format!("`{version}` is not a release, such as v1.2.0")
            } else {
                continue;
            };
            return Err(Invalid::new("crds", mistake));
        }
        match self.operators.iter().find(|(_, namespaces)| {
            namespaces.is_empty() || !namespaces.iter().all(|name| is_name(name))
        }) {
            Some((name, _)) => Err(Invalid::new(
                "operators",
                format!("`{name}` needs a list of namespaces"),
            )),
            None => Ok(()),
        }
    }
}

impl Crd {
    pub(super) fn name(&self) -> &str {
        let (Self::Named(name) | Self::Detailed { name, .. }) = self;
        name
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let others = if let Self::Detailed { or, .. } = self {
            or.as_slice()
        } else {
            &[]
        };
        std::iter::once(self.name()).chain(others.iter().map(String::as_str))
    }

    /// The lowest API version and release. An empty one accepts any.
    fn floors(&self) -> (Option<&str>, Option<&str>) {
        let Self::Detailed {
            min_api_version,
            min_release_version,
            ..
        } = self
        else {
            return (None, None);
        };
        [min_api_version, min_release_version]
            .map(|floor| floor.as_deref().filter(|floor| !floor.is_empty()))
            .into()
    }

    pub(super) fn judge(&self, found: Option<&Object>) -> Result<String, Problem> {
        let crd = found.ok_or_else(|| {
            Problem::fail("missing_crd", "not installed")
                .with_fix(format!("install what provides {}", self.name()))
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
                    .with_fix(format!("upgrade what provides {}", self.name())),
            )
        };
        match (self.floors(), release) {
            ((Some(floor), _), _) if api_rank(newest) < api_rank(floor) => old(newest, floor),
            ((_, Some(floor)), _) if release.and_then(release_rank).is_none() => {
                Err(Problem::error(
                    "unknown_version",
                    format!("it does not say which release it is, and {floor} is asked for"),
                ))
            }
            ((_, Some(floor)), Some(release)) if release_rank(release) < release_rank(floor) => {
                old(release, floor)
            }
            (_, Some(release)) => Ok(format!("{newest}, release {release}")),
            (_, None) => Ok(newest.to_owned()),
        }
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

/// Orders `v1alpha2 < v1beta1 < v1 < v2alpha1`.
fn api_rank(version: &str) -> Option<(u32, usize, u32)> {
    let version = version.strip_prefix('v')?;
    for (rank, stage) in ["alpha", "beta"].into_iter().enumerate() {
        if let Some((major, minor)) = version.split_once(stage) {
            return Some((major.parse().ok()?, rank, minor.parse().ok()?));
        }
    }
    Some((version.parse().ok()?, 2, 0))
}

/// The three numbers of `v1.2.0`, and whether it is more than a release candidate.
pub(super) fn release_rank(version: &str) -> Option<([u32; 3], bool)> {
    let (numbers, suffix) = version.split_once(['-', '+']).unwrap_or((version, ""));
    let mut rank = [0; 3];
    for (place, number) in rank
        .iter_mut()
        .zip(numbers.trim_start_matches('v').split('.'))
    {
        *place = number.parse().ok()?;
    }
    Some((
        rank,
        !["rc", "alpha", "beta", "dev"]
            .iter()
            .any(|early| suffix.starts_with(early)),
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
            let reason = wanted
                .judge(Some(&found.into()))
                .err()
                .map(|problem| problem.reason);
            assert_eq!(reason.as_deref(), want, "{served} {release}");
        }
    }
}
