//! `flow graph`.

use std::collections::HashMap;
use std::fmt::Write;

use flow_engine::text::printable;
use flow_engine::{Exit, PlannedStep, Status};
use serde_json::json;

use crate::failure::Failure;
use crate::global::Global;
use crate::loading::WorkflowArgs;
use crate::render::{name_of, parent_of};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print DOT, for Graphviz
    #[arg(long)]
    dot: bool,
    /// Print Mermaid, as is the default
    #[arg(long, conflicts_with = "dot")]
    mermaid: bool,
    #[command(flatten)]
    workflow: WorkflowArgs,
}

/// The steps of a plan, which refer to each other by their index.
struct Graph<'a> {
    steps: &'a [PlannedStep],
    children: HashMap<&'a str, Vec<usize>>,
    edges: Vec<Edge>,
}

struct Edge {
    from: usize,
    to: usize,
    /// Whether the edge is a `needs`. Otherwise it is an `after`.
    needs: bool,
}

pub(super) fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let steps = args.workflow.load(global)?.plan()?;
    let graph = Graph::of(&steps);
    let (syntax, text) = if args.dot {
        ("dot", graph.dot())
    } else {
        ("mermaid", graph.mermaid())
    };
    let edges = graph.edges.iter().map(|edge| json!({"from": steps[edge.from].path, "to": steps[edge.to].path, "needs": edge.needs}));
    let paths: Vec<&String> = steps.iter().map(|step| &step.path).collect();
    global.emit(
        &json!({"steps": paths, "edges": edges.collect::<Vec<_>>(), syntax: text}),
        || text.clone(),
    )?;
    Ok(Exit::Success)
}

impl<'a> Graph<'a> {
    fn of(steps: &'a [PlannedStep]) -> Self {
        let places: HashMap<&str, usize> = steps
            .iter()
            .map(|step| step.path.as_str())
            .zip(0..)
            .collect();
        let mut graph = Self {
            steps,
            children: HashMap::new(),
            edges: Vec::new(),
        };
        for (to, step) in steps.iter().enumerate() {
            graph
                .children
                .entry(parent_of(&step.path))
                .or_default()
                .push(to);
            for (paths, needs) in [(&step.needs, true), (&step.after, false)] {
                graph.edges.extend(paths.iter().filter_map(|path| {
                    Some(Edge {
                        from: *places.get(path.as_str())?,
                        to,
                        needs,
                    })
                }));
            }
        }
        graph
    }

    fn inside(&self, path: &str) -> &[usize] {
        self.children.get(path).map_or(&[], Vec::as_slice)
    }

    fn label(&self, index: usize) -> Vec<String> {
        let step = &self.steps[index];
        let skipped = step
            .ends
            .as_ref()
            .filter(|problem| problem.status == Status::Skipped)
            .map(|_| "(skipped)");
        let uses = step
            .uses
            .as_deref()
            .filter(|_| self.inside(&step.path).is_empty());
        [Some(name_of(&step.path)), uses, skipped]
            .into_iter()
            .flatten()
            .map(|line| printable(line).replace('\n', " "))
            .collect()
    }

    /// Writes the steps inside `parent`. `draw` gives a step's line, or a group's first and last.
    fn nest(
        &self,
        parent: &str,
        depth: usize,
        text: &mut String,
        draw: &dyn Fn(usize, bool) -> (String, &'static str),
    ) {
        let margin = "  ".repeat(depth);
        for index in self.inside(parent) {
            let path = &self.steps[*index].path;
            let is_group = !self.inside(path).is_empty();
            let (first, last) = draw(*index, is_group);
            let _ = writeln!(text, "{margin}{first}");
            if is_group {
                self.nest(path, depth + 1, text, draw);
                let _ = writeln!(text, "{margin}{last}");
            }
        }
    }

    fn mermaid(&self) -> String {
        let entity = |c: char| {
            if c.is_alphanumeric() || " ._-/()[]".contains(c) {
                c.to_string()
            } else {
                format!("#{};", u32::from(c))
            }
        };
        let mut text = "flowchart LR\n".to_owned();
        self.nest("", 1, &mut text, &|index, is_group| {
            let lines: Vec<String> = self
                .label(index)
                .iter()
                .map(|line| line.chars().map(entity).collect())
                .collect();
            (
                format!(
                    "{}s{index}[\"{}\"]",
                    if is_group { "subgraph " } else { "" },
                    lines.join("<br>")
                ),
                "end",
            )
        });
        for Edge { from, to, needs } in &self.edges {
            let _ = writeln!(
                text,
                "  s{from} {} s{to}",
                if *needs { "-->" } else { "-.->" }
            );
        }
        text
    }

    fn dot(&self) -> String {
        let mut text =
            "digraph flow {\n  rankdir=LR; compound=true; node [shape=box];\n".to_owned();
        self.nest("", 1, &mut text, &|index, is_group| {
            let lines: Vec<String> = self
                .label(index)
                .iter()
                .map(|line| line.replace('\\', r"\\").replace('"', "\\\""))
                .collect();
            let label = lines.join(r"\n");
            (
                if is_group {
                    format!("subgraph cluster_{index} {{ label=\"{label}\";")
                } else {
                    format!("s{index} [label=\"{label}\"];")
                },
                "}",
            )
        });
        for Edge { from, to, needs } in &self.edges {
            // DOT has no edges between groups. One is drawn between two steps, and clipped at the groups' borders.
            let (tail, head) = (
                self.leaf(*from, <[usize]>::last),
                self.leaf(*to, <[usize]>::first),
            );
            let attributes = [
                (tail != *from, format!("ltail=cluster_{from}")),
                (head != *to, format!("lhead=cluster_{to}")),
                (!needs, "style=dashed".to_owned()),
            ];
            let attributes: Vec<String> = attributes
                .into_iter()
                .filter_map(|(wanted, attribute)| wanted.then_some(attribute))
                .collect();
            let attributes = if attributes.is_empty() {
                String::new()
            } else {
                format!(" [{}]", attributes.join(", "))
            };
            let _ = writeln!(text, "  s{tail} -> s{head}{attributes};");
        }
        text + "}\n"
    }

    fn leaf(&self, index: usize, pick: fn(&[usize]) -> Option<&usize>) -> usize {
        pick(self.inside(&self.steps[index].path)).map_or(index, |inner| self.leaf(*inner, pick))
    }
}
