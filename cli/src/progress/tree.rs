//! The state of every step, as the lines of a tree.

use std::time::Instant;

use anstyle::{AnsiColor, Style};
use flow_engine::text::{printable, shorten, some_of};
use flow_engine::{Event, Status};
use indexmap::IndexMap;

use crate::render::{FAINT, Table, elapsed, name_of, parent_of, style_of};

/// The start of a message. The report has all of it.
pub(super) fn first_line(message: &str) -> String {
    printable(&shorten(message.lines().next().unwrap_or_default(), 200)).into_owned()
}

#[derive(Default)]
pub(super) struct Tree {
    steps: IndexMap<String, Step>,
    top: Vec<usize>,
    removing: Vec<String>,
}

struct Step {
    state: State,
    /// What it waits for, or how it ended.
    news: String,
    inside: Vec<usize>,
}

enum State {
    /// With the paths of the steps that it waits for.
    Pending(Vec<String>),
    Running(Instant),
    Ended(Status, f64),
}

impl Tree {
    pub(super) fn observe(&mut self, event: Event<'_>) {
        match event {
            Event::Pending { path, waits_for } => self.add(path, waits_for),
            Event::Started { path } => {
                self.update(path, Some(State::Running(Instant::now())), String::new());
            }
            Event::Waiting { path, what } => {
                self.update(path, None, format!("waiting for {}", first_line(what)));
            }
            Event::Ended {
                path,
                status,
                message,
                duration_s,
            } => self.update(
                path,
                Some(State::Ended(status, duration_s)),
                first_line(message),
            ),
            Event::Removing { what } => self.removing.push(what.to_owned()),
            Event::Removed { what, .. } => self.removing.retain(|other| other != what),
            Event::Note { .. } => {}
        }
    }

    fn add(&mut self, path: &str, waits_for: &[&str]) {
        let prefix = &path[..path.len() - name_of(path).len()];
        let state = State::Pending(
            waits_for
                .iter()
                .map(|name| format!("{prefix}{name}"))
                .collect(),
        );
        // Another round or attempt announces its steps again.
        if self.steps.contains_key(path) {
            return self.update(path, Some(state), String::new());
        }
        let (index, _) = self.steps.insert_full(
            path.to_owned(),
            Step {
                state,
                news: String::new(),
                inside: Vec::new(),
            },
        );
        match self.steps.get_mut(parent_of(path)) {
            Some(parent) => parent.inside.push(index),
            None => self.top.push(index),
        }
    }

    fn update(&mut self, path: &str, state: Option<State>, news: String) {
        if let Some(step) = self.steps.get_mut(path) {
            step.news = news;
            if let Some(state) = state {
                step.state = state;
            }
        }
    }

    /// At most `height` lines. If the steps do not fit, those that run or went wrong are shown first.
    pub(super) fn lines(&self, height: usize) -> Vec<String> {
        let mut rows = Vec::new();
        self.walk(&self.top, 0, &mut rows);
        let room = height.saturating_sub(1 + usize::from(!self.removing.is_empty()));
        let mut shown: Vec<usize> = (0..rows.len()).collect();
        shown.sort_by_key(|row| match self.steps[rows[*row].0].state {
            State::Running(_) => 0,
            State::Ended(status, _) if status > Status::Pass => 1,
            State::Pending(_) => 2,
            State::Ended(..) => 3,
        });
        shown.truncate(room);
        shown.sort_unstable();
        let mut table = Table::default();
        for row in &shown {
            self.draw(rows[*row], &mut table);
        }
        let mut lines: Vec<String> = table.to_string().lines().map(str::to_owned).collect();
        if rows.len() > shown.len() {
            let ended = self
                .steps
                .values()
                .filter(|step| matches!(step.state, State::Ended(..)))
                .count();
            lines.push(format!(
                "and {} more; {ended} of {} steps have ended",
                rows.len() - shown.len(),
                rows.len()
            ));
        }
        lines.extend(
            self.removing
                .last()
                .map(|what| format!("removing {}", first_line(what))),
        );
        lines
    }

    fn walk(&self, steps: &[usize], depth: usize, rows: &mut Vec<(usize, usize)>) {
        for index in steps {
            rows.push((*index, depth));
            self.walk(&self.steps[*index].inside, depth + 1, rows);
        }
    }

    fn draw(&self, (index, depth): (usize, usize), table: &mut Table) {
        let Some((path, step)) = self.steps.get_index(index) else {
            return;
        };
        let mut news = step.news.clone();
        let (style, word, time) = match &step.state {
            State::Pending(waits_for) => {
                let open = |path: &&String| {
                    self.steps
                        .get(*path)
                        .is_some_and(|other| !matches!(other.state, State::Ended(..)))
                };
                let names = some_of(waits_for.iter().filter(open).map(|path| name_of(path)), 4);
                if !names.is_empty() {
                    news = format!("waiting for {names}");
                }
                (FAINT, "waiting", String::new())
            }
            State::Running(since) => (
                AnsiColor::Cyan.on_default(),
                "running",
                elapsed(since.elapsed().as_secs_f64()),
            ),
            State::Ended(status, seconds) => (style_of(*status), status.name(), elapsed(*seconds)),
        };
        let name = "  ".repeat(depth) + name_of(path);
        table.styled_row([
            (Style::new(), name.as_str()),
            (style, word),
            (Style::new(), &time),
            (FAINT, &news),
        ]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(tree: &Tree, height: usize) -> Vec<String> {
        tree.lines(height)
            .iter()
            .map(|line| console::strip_ansi_codes(line).into_owned())
            .collect()
    }

    #[test]
    fn shows_what_each_step_waits_for_and_keeps_to_the_screen() {
        let mut tree = Tree::default();
        for (path, waits_for) in [
            ("nodes", &[][..]),
            ("net", &["nodes"]),
            ("nvls", &["nodes", "net"]),
            ("net/launch", &[]),
        ] {
            tree.observe(Event::Pending { path, waits_for });
        }
        tree.observe(Event::Ended {
            path: "nodes",
            status: Status::Pass,
            message: "2 \x1b[2Jnodes",
            duration_s: 75.0,
        });
        tree.observe(Event::Ended {
            path: "net/launch",
            status: Status::Fail,
            message: "slow",
            duration_s: 1.0,
        });
        tree.observe(Event::Waiting {
            path: "net",
            what: "the pool `gpus`",
        });
        assert_eq!(
            lines(&tree, 10),
            [
                r"nodes     pass     1m15s  2 \u{1b}[2Jnodes",
                "net       waiting         waiting for the pool `gpus`",
                "  launch  fail     1.0s   slow",
                "nvls      waiting         waiting for net",
            ]
        );
        assert_eq!(
            lines(&tree, 2),
            [
                "  launch  fail  1.0s  slow",
                "and 3 more; 2 of 4 steps have ended"
            ]
        );
    }
}
