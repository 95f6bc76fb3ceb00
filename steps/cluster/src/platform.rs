//! What a caller outside any run can ask of a site.

use flow_engine::{Files, Problem};
use flow_kube_client::Api;

use crate::Site;

impl Site {
    /// Its API server, if it is a real Kubernetes cluster.
    pub async fn api(&self) -> Result<Option<&Api>, Problem> {
        if self.is_slurm() || self.rehearsal().is_some() {
            return Ok(None);
        }
        Ok(Some(&self.kubernetes()?.session().await?.api))
    }

    /// Its platform, as `cluster.nodes` would name it.
    pub async fn service(&self, files: &Files) -> Result<String, Problem> {
        if self.is_slurm() {
            return Ok("slurm".to_owned());
        }
        if let Some(service) = &self.target().service {
            return Ok(service.clone());
        }
        let nodes = self.kubernetes()?.all_nodes().await?;
        Ok(crate::steps::gpu_nodes(self, files, nodes)?.0)
    }
}
