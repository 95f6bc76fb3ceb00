//! `--only`: the steps that were named, and all that they need.

use std::collections::HashSet;

use petgraph::graph::NodeIndex;
use petgraph::visit::{Dfs, Reversed, Walker};

use super::{Edge, Group, Step, Workflow, child_path};
use crate::{Diagnostic, Diagnostics, Problem, Status, StepReport};

/// The steps that a run is to take.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Paths without item numbers; `None` takes every step.
    paths: Option<HashSet<String>>,
    /// Those that were asked for by name.
    named: Vec<String>,
}

/// A step and the groups around it, outermost first.
type Chain<'a> = Vec<(&'a Group, &'a Step)>;

impl Selection {
    /// The steps at `paths`, what is inside them and what they need. No paths means all steps.
    pub fn only(workflow: &Workflow, paths: &[String]) -> Result<Self, Diagnostics> {
        if paths.is_empty() {
            return Ok(Self::default());
        }
        let mut pending = paths
            .iter()
            .map(|path| find(&workflow.root, path))
            .collect::<Result<Vec<_>, _>>()?;
        let (mut taken, mut whole) = (HashSet::new(), HashSet::new());
        while let Some(chain) = pending.pop() {
            if !whole.insert(path_of(&chain)) {
                continue;
            }
            for (depth, (_, step)) in chain.iter().enumerate() {
                if taken.insert(path_of(&chain[..=depth])) {
                    if step.reads_roster() {
                        pending.extend(awaited(&chain[..=depth]));
                    }
                    for link in step
                        .links
                        .iter()
                        .filter(|link| link.reads || link.edge == Edge::Needs)
                    {
                        let (group, _) = chain[depth - link.up];
                        pending.push(
                            [
                                &chain[..depth - link.up],
                                &[(group, &group.steps[link.index])],
                            ]
                            .concat(),
                        );
                    }
                }
            }
            if let Some(group) = chain.last().and_then(|(_, step)| step.body.group()) {
                pending.extend(
                    group
                        .steps
                        .iter()
                        .map(|inner| [chain.as_slice(), &[(group, inner)]].concat()),
                );
            }
        }
        Ok(Self {
            paths: Some(taken),
            named: paths.to_vec(),
        })
    }

    /// How a step ends that is not taken.
    pub(crate) fn left_out() -> Problem {
        Problem::new(Status::Skipped, "not_selected", "left out by --only")
    }

    pub(crate) fn takes(&self, path: &str) -> bool {
        self.paths
            .as_ref()
            .is_none_or(|paths| paths.contains(&without_items(path)))
    }

    /// Whether the step at `path` is taken with everything inside it.
    pub(crate) fn takes_all_of(&self, path: &str) -> bool {
        let path = without_items(path) + "/";
        let holds_it = |named: &String| path.starts_with(&format!("{named}/"));
        self.paths.is_none() || self.named.iter().any(holds_it)
    }

    /// The problem if a step that `--only` names was skipped: it was asked for, and not measured.
    pub(crate) fn unmet(&self, steps: &[StepReport]) -> Option<Problem> {
        let ran = |named: &&String| {
            let mut taken = steps.iter().filter(|step| step.status != Status::Skipped);
            taken.any(|step| without_items(&step.path) == **named)
        };
        let skipped = self.named.iter().find(|named| !ran(named))?;
        Some(Problem::unsupported(
            "named_step_skipped",
            format!("--only names `{skipped}`, which was skipped, so it measured nothing"),
        ))
    }
}

/// Every step that the last one of `chain` waits for, directly or not. The roster is their work.
fn awaited<'a>(chain: &[(&'a Group, &'a Step)]) -> Vec<Chain<'a>> {
    let mut found = Vec::new();
    for (depth, &(group, step)) in chain.iter().enumerate() {
        let (back, start) = (
            Reversed(&group.graph),
            NodeIndex::new(group.names[&step.name]),
        );
        for earlier in Dfs::new(back, start).iter(back).skip(1) {
            found.push([&chain[..depth], &[(group, &group.steps[earlier.index()])]].concat());
        }
    }
    found
}

fn without_items(path: &str) -> String {
    let names: Vec<&str> = path
        .split('/')
        .map(|part| part.split('[').next().unwrap_or(part))
        .collect();
    names.join("/")
}

fn path_of(chain: &[(&Group, &Step)]) -> String {
    chain.iter().fold(String::new(), |path, (_, step)| {
        child_path(&path, &step.name)
    })
}

fn find<'a>(root: &'a Group, path: &str) -> Result<Chain<'a>, Diagnostic> {
    let mut chain = Chain::new();
    let mut inside = Some(root);
    for name in path.split('/') {
        let Some((group, index)) = inside.and_then(|group| Some((group, *group.names.get(name)?)))
        else {
            let mut known = Vec::new();
            all_paths(root, "", &mut known);
            return Err(
                Diagnostic::new(format!("--only: no step has the path `{path}`"))
                    .suggesting(path, known.iter().map(String::as_str)),
            );
        };
        chain.push((group, &group.steps[index]));
        inside = group.steps[index].body.group();
    }
    Ok(chain)
}

fn all_paths(group: &Group, parent: &str, paths: &mut Vec<String>) {
    for step in &group.steps {
        let path = child_path(parent, &step.name);
        paths.push(path.clone());
        if let Some(inner) = step.body.group() {
            all_paths(inner, &path, paths);
        }
    }
}
