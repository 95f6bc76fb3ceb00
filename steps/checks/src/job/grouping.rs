//! Divides the nodes into jobs, and leaves out those that cannot take part.

use flow_cluster::{MpiJob, Node, Site};
use flow_engine::text::some_of;
use flow_engine::{Files, Problem, Status};
use indexmap::IndexMap;

use super::params::Params;

/// The jobs that cover a step's nodes.
#[derive(Default)]
pub(super) struct Jobs {
    pub(super) ready: Vec<MpiJob>,
    /// The names of the nodes that no job covers, with the reason.
    pub(super) left_out: Vec<(Vec<String>, Problem)>,
}

impl Jobs {
    /// One job for each type of node and, over NVLink, for each clique.
    pub(super) fn of(params: &Params, site: &Site, files: &Files) -> Result<Self, Problem> {
        let mut groups: IndexMap<_, Vec<Node>> = IndexMap::new();
        for node in &params.nodes {
            let clique = node.clique.as_ref().filter(|_| params.is_nvls());
            let kind = (&node.service, &node.accelerator, &node.hardware, clique);
            groups.entry(kind).or_default().push(node.clone());
        }
        let mut jobs = Self::default();
        for mut nodes in groups.into_values() {
            while !nodes.is_empty() {
                let job = params.job(jobs.ready.len(), nodes.clone());
                match check(&job, params, site, files) {
                    Ok(()) => {
                        jobs.ready.push(job);
                        break;
                    }
                    Err(problem) if problem.status == Status::Error => return Err(problem),
                    Err(problem) => jobs.leave_out(&mut nodes, problem),
                }
            }
        }
        let has_faults = jobs
            .left_out
            .iter()
            .any(|(_, why)| why.status == Status::Fail);
        if jobs.ready.is_empty() && !has_faults {
            let empty =
                || Problem::unsupported("too_few_nodes", "there is no node to run the job on");
            return Err(jobs.left_out.pop().map_or_else(empty, |(_, why)| why));
        }
        Ok(jobs)
    }

    /// Takes out the nodes that `problem` names, or all if it names none. One node that lacks a
    /// device must not keep the others from being tested.
    fn leave_out(&mut self, nodes: &mut Vec<Node>, problem: Problem) {
        let is_named = |node: &Node| {
            problem
                .findings
                .iter()
                .any(|finding| finding.node.as_ref() == Some(&node.name))
        };
        let names_some = nodes.iter().any(is_named);
        let left_out = nodes.extract_if(.., |node| !names_some || is_named(node));
        let names = left_out.map(|node| node.name).collect();
        self.left_out.push((names, problem));
    }
}

fn check(job: &MpiJob, params: &Params, site: &Site, files: &Files) -> Result<(), Problem> {
    let names = || some_of(job.nodes.iter().map(|node| &node.name), 4);
    if job.is_nvls() && job.node().clique.is_none() {
        let problem = Problem::unsupported(
            "no_clique",
            format!("no NVLink clique is known for {}", names()),
        );
        return Err(
            problem.with_fix("leave out `variant: nvls`, or choose nodes that NVLink joins")
        );
    }
    job.require_all_gpus(files)?;
    // By itself, such a node would pass without having talked to any other.
    if job.nodes.len() == 1 && params.nodes.len() > 1 {
        let (reason, group) = if job.is_nvls() {
            ("alone_in_clique", "NVLink clique")
        } else {
            ("alone_of_its_type", "type")
        };
        let problem = Problem::unsupported(
            reason,
            format!("too few nodes: {} is the only one of its {group}", names()),
        );
        return Err(problem.with_fix(format!("choose at least two nodes of each {group}")));
    }
    site.cluster().check_mpi(job, files)
}
