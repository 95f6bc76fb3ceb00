//! A folder that a task or a job may write to.

use flow_engine::{Invalid, Problem};
use schemars::JsonSchema;
use serde::Deserialize;

/// A folder to write to. Programs find its path in `$FLOW_VOLUME`. It must exist already, and
/// `flow` removes nothing from it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    /// A folder of each node, such as `/scratch`. In a container it has the same path.
    pub host: Option<String>,
    /// In place of `host`, on Kubernetes: a PersistentVolumeClaim in the run's namespace.
    pub claim: Option<String>,
}

/// Where a volume comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeSource<'a> {
    /// A folder of the node.
    Host(&'a str),
    /// A PersistentVolumeClaim.
    Claim(&'a str),
}

impl Volume {
    /// The environment variable that holds the volume's path.
    pub const VARIABLE: &str = "FLOW_VOLUME";

    /// Where the volume comes from. It refuses what the schema cannot, as the key `volume`.
    pub fn source(&self) -> Result<VolumeSource<'_>, Invalid> {
        let [host, claim] =
            [&self.host, &self.claim].map(|text| text.as_deref().filter(|text| !text.is_empty()));
        match (host, claim) {
            (Some(folder), None) => host_folder(folder).map(VolumeSource::Host),
            (None, Some(name)) if is_claim_name(name) => Ok(VolumeSource::Claim(name)),
            (None, Some(name)) => Err(Invalid::new(
                "volume.claim",
                format!("`{name}` is not the name of a PersistentVolumeClaim"),
            )
            .with_hint("use lower-case letters, digits, hyphens and dots")),
            _ => Err(Invalid::new("volume", "give either `host` or `claim`")),
        }
    }

    /// The node's folder, for a back end that has no claims.
    pub fn host_folder(&self) -> Result<&str, Problem> {
        match self.source()? {
            VolumeSource::Host(folder) => Ok(folder),
            VolumeSource::Claim(name) => Err(Problem::unsupported(
                "no_claims",
                format!("the volume is the claim {name}, and only Kubernetes has claims"),
            )
            .with_fix("name a folder of the nodes in `volume.host`")),
        }
    }
}

impl<'a> VolumeSource<'a> {
    /// The path at which programs see the volume.
    pub fn path(self) -> &'a str {
        match self {
            Self::Host(folder) => folder,
            Self::Claim(_) => "/volume",
        }
    }
}

fn host_folder(written: &str) -> Result<&str, Invalid> {
    let folder = written.trim_end_matches('/');
    let why = if !written.starts_with('/') {
        "is not an absolute path"
    } else if folder.split('/').all(|part| ["", "."].contains(&part)) {
        "is the node's root, which would hide a container's own files"
    } else if folder.split('/').any(|part| part == "..") {
        "has `..` in it"
    } else if folder.contains([',', ':']) || folder.contains(char::is_control) {
        // Container runtimes separate mounts with commas and colons, and cannot escape them.
        "has a comma, a colon or a control character, so it cannot be mounted"
    } else {
        return Ok(folder);
    };
    Err(Invalid::new("volume.host", format!("`{written}` {why}"))
        .with_hint("name a folder such as /scratch"))
}

fn is_claim_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_one_absolute_folder_or_one_claim() {
        for (host, claim, want) in [
            ("/scratch/", "", Some(VolumeSource::Host("/scratch"))),
            ("/my data", "", Some(VolumeSource::Host("/my data"))),
            ("", "data-0", Some(VolumeSource::Claim("data-0"))),
            ("", "", None),
            ("/scratch", "data", None),
            ("scratch", "", None),
            ("/", "", None),
            ("//.", "", None),
            ("/scratch/..", "", None),
            ("/a,/etc:/etc", "", None),
            ("", "Data", None),
            ("", "data/", None),
        ] {
            let volume = Volume {
                host: Some(host.to_owned()),
                claim: Some(claim.to_owned()),
            };
            assert_eq!(volume.source().ok(), want, "{volume:?}");
        }
    }
}
