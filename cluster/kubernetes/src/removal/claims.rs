//! Removes the volume claims of an applied StatefulSet, which Kubernetes leaves behind.
//!
//! `k8s.apply` writes the step's labels into the StatefulSet's claim templates. A claim that the
//! controller makes has them, and one that was there before does not.

use std::fmt;
use std::rc::Rc;

use flow_cluster::Site;
use flow_engine::text::some_of;
use flow_engine::{Lifetime, Problem, Remover, StepContext};
use flow_kube_client::{ApiError, Backoff, Deletion, Endpoint, Kind, Object};
use serde::{Deserialize, Serialize};

use super::{POD_PATIENCE, reach, text, why_it_stays};
use crate::{ObjectLabels, Session};

const CLAIM: Kind = Kind::local("v1", "PersistentVolumeClaim", "persistentvolumeclaims");

/// The claims of one step in one namespace. A stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ClaimSet {
    cluster: Option<Endpoint>,
    namespace: String,
    labels: String,
    /// Whether the run's anchor owns them, and so takes them along at the latest.
    anchored: bool,
}

impl fmt::Display for ClaimSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the volume claims in {} labelled {}",
            self.namespace, self.labels
        )
    }
}

impl Session {
    /// Journals the step's claims in `namespace`. Call it before anything that uses them is made,
    /// so that they are removed after it.
    pub(crate) fn own_claims(
        &self,
        marks: &ObjectLabels<'_>,
        namespace: &str,
        context: &StepContext,
    ) -> Result<(), Problem> {
        let set = ClaimSet {
            cluster: self.endpoint().cloned(),
            namespace: namespace.to_owned(),
            labels: marks.selector(),
            anchored: namespace == marks.namespace,
        };
        context.own::<ClaimSets>(&set, Lifetime::Group).map(drop)
    }
}

pub(super) struct ClaimSets(pub(super) Rc<Site>);

impl Remover for ClaimSets {
    const KIND: &'static str = "kubernetes.claims";
    const REATTACH: bool = true;
    type Resource = ClaimSet;

    async fn remove(&self, set: &ClaimSet) -> Result<(), String> {
        let Some(api) = reach(&self.0, set.cluster.as_ref()).await? else {
            return Ok(());
        };
        let query = CLAIM.within(&set.namespace).labelled(&set.labels);
        let mut backoff = Backoff::new(POD_PATIENCE);
        loop {
            let deleted = async {
                let claims = api.list(&query).await?;
                for claim in claims.iter().filter(|claim| !claim.is_terminating()) {
                    let how = Deletion {
                        uid: Some(claim.uid()),
                        ..Deletion::default()
                    };
                    api.delete(&CLAIM.of(claim), how).await?;
                }
                Ok::<_, ApiError>(claims)
            };
            let claims = match deleted.await {
                Err(error) if error.is(403) && set.anchored => return Ok(()),
                claims => claims.map_err(text)?,
            };
            if claims.is_empty() {
                return Ok(());
            }
            if !backoff.wait().await {
                let why = |claim: &Object| format!("{}: {}", claim.name(), why_it_stays(claim));
                return Err(some_of(claims.iter().map(why), 3));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_stored_form_opens() {
        let frozen =
            r#"{"cluster":null,"namespace":"checks","labels":"flow/run=r","anchored":true}"#;
        let set: ClaimSet = serde_json::from_str(frozen).unwrap();
        assert_eq!(
            set.to_string(),
            "the volume claims in checks labelled flow/run=r"
        );
    }
}
