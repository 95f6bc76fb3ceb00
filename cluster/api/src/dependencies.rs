//! What `cluster.deps` asks of a back end, and what it gets back.

use flow_engine::text::some_of;
use flow_engine::{Files, Invalid, Problem, document};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Capabilities, Node};

/// What a back end is asked to check.
#[derive(Clone, Copy)]
pub struct DependencyQuery<'a> {
    /// The cluster's platform, such as `eks`.
    pub service: &'a str,
    /// The GPU nodes within the node flags, usable or not.
    pub nodes: &'a [&'a Node],
    /// What the workflow asks for, besides what `flow` itself needs.
    pub addons: &'a Addons,
}

/// What a back end found.
pub struct Dependencies {
    /// Every check that it made.
    pub checks: Vec<Dependency>,
    /// The resource that grants pods the RDMA devices, if there is one.
    pub rdma_resource: Option<String>,
}

/// The result of checking one thing.
pub struct Dependency {
    /// `device_plugin`, `crd`, `operator` or `access`.
    pub category: &'static str,
    /// What was checked.
    pub name: String,
    /// What was found, or what is wrong.
    pub verdict: Result<String, Problem>,
}

impl Dependency {
    /// The result of checking `name`.
    pub fn new(category: &'static str, name: &str, verdict: Result<String, Problem>) -> Self {
        Self {
            category,
            name: name.to_owned(),
            verdict,
        }
    }
}

impl Dependencies {
    /// The answer of a cluster that cannot have CRDs or operators: each is `unsupported`.
    pub fn without_addons(addons: &Addons, cluster: &Capabilities) -> Self {
        let problem = Problem {
            fix: None,
            ..cluster.not_kubernetes()
        };
        let unsupported = |name: String| Dependency::new("crd", &name, Err(problem.clone()));
        Self {
            checks: addons.names().map(unsupported).collect(),
            rdma_resource: None,
        }
    }
}

/// The CRDs and operators that must be installed: a file of `presets/`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Addons {
    /// The CRDs.
    pub crds: Vec<Crd>,
    /// The operators, each with the namespaces in which it may be.
    pub operators: IndexMap<String, Vec<String>>,
}

/// A CRD that must be installed.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum Crd {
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
    /// Reads a preset. Without one, nothing is asked for.
    pub fn load(preset: Option<&str>, files: &Files) -> Result<Self, Problem> {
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

    /// Adds more. A CRD replaces an earlier one of the same name.
    #[must_use]
    pub fn with(mut self, crds: &[Crd], operators: &IndexMap<String, Vec<String>>) -> Self {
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

    /// What a message calls each of them.
    pub fn names(&self) -> impl Iterator<Item = String> {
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

    /// Refuses names and versions that are not well formed.
    pub fn validate(&self) -> Result<(), Invalid> {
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
    /// Its name.
    pub fn name(&self) -> &str {
        let (Self::Named(name) | Self::Detailed { name, .. }) = self;
        name
    }

    /// Its name, then the others that will do.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let others = if let Self::Detailed { or, .. } = self {
            or.as_slice()
        } else {
            &[]
        };
        std::iter::once(self.name()).chain(others.iter().map(String::as_str))
    }

    /// The lowest API version and release. An empty one accepts any.
    pub fn floors(&self) -> (Option<&str>, Option<&str>) {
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
}

/// Orders `v1alpha2 < v1beta1 < v1 < v2alpha1`.
pub fn api_rank(version: &str) -> Option<(u32, usize, u32)> {
    let version = version.strip_prefix('v')?;
    for (rank, stage) in ["alpha", "beta"].into_iter().enumerate() {
        if let Some((major, minor)) = version.split_once(stage) {
            return Some((major.parse().ok()?, rank, minor.parse().ok()?));
        }
    }
    Some((version.parse().ok()?, 2, 0))
}

/// The three numbers of `v1.2.0`, and whether it is more than a release candidate.
pub fn release_rank(version: &str) -> Option<([u32; 3], bool)> {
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
