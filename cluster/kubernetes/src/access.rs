//! Asks what the cluster has and what this user may do, without making anything.

use flow_cluster::{Candidate, Images};
use flow_engine::{Problem, StepContext};
use serde_json::json;

use super::session::POD_RIGHTS;
use super::{Kubernetes, failed_to, nodes};
use flow_kube_client::Kind;

impl Kubernetes {
    /// Every node, without a look at what runs there.
    pub(crate) async fn all_nodes(&self) -> Result<Vec<Candidate>, Problem> {
        let listed = self
            .session()
            .await?
            .api
            .list(&Kind::NODE.everywhere())
            .await;
        Ok(nodes::candidates(
            &listed.map_err(failed_to("list nodes"))?,
            &[],
        ))
    }

    /// Whether this user may run tasks.
    pub(crate) async fn check_rights(&self) -> Result<String, Problem> {
        let session = self.session().await?;
        session
            .require_rights(&POD_RIGHTS, &session.namespace)
            .await?;
        Ok(format!("may run pods in {}", session.namespace))
    }

    /// Whether Pod Security, and on OpenShift an SCC, admits the most privileged of a run's pods.
    pub(crate) async fn check_privileges(&self, context: &StepContext) -> Result<String, Problem> {
        let (session, marks) = (self.session().await?, self.marks(&context.identity()));
        let image = Images::load(context.files(), marks.target)?.probe();
        let mut pod = json!({"spec": {
            "hostNetwork": true,
            "hostPID": true,
            "containers": [{"name": "probe", "image": image, "securityContext": {"privileged": true}}],
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
        }});
        marks.pod(&mut pod);
        session.admit(&marks, &pod).await?;
        Ok(format!("admitted in {}", session.namespace))
    }
}
