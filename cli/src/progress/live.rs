//! Redraws the tree of steps on a terminal.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use console::Term;
use flow_engine::Event;
use indicatif::{ProgressBar, ProgressStyle};

use super::tree::Tree;
use crate::global::say;

const REDRAW_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Live {
    tree: Arc<Mutex<Tree>>,
    area: ProgressBar,
}

impl Live {
    pub(super) fn start() -> Self {
        let style = ProgressStyle::with_template("{msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let live = Self {
            tree: Arc::default(),
            area: ProgressBar::no_length().with_style(style),
        };
        let drawer = live.clone();
        // This needs its own thread: a rehearsal's clock skips waits, so a timer there would spin.
        std::thread::spawn(move || {
            while drawer.redraw() {
                std::thread::sleep(REDRAW_EVERY);
            }
        });
        live
    }

    pub(super) fn observe(&self, event: Event<'_>) {
        self.tree().observe(event);
    }

    /// Clears the tree while `print` writes, and draws it again below.
    pub(super) fn above(&self, print: impl FnOnce()) {
        self.area.suspend(print);
    }

    pub(super) fn finish(&self) {
        let tree = self.tree();
        if !self.area.is_finished() {
            self.area.finish_and_clear();
            let last = draw(&tree);
            if !last.is_empty() {
                say(&format!("{last}\n"));
            }
        }
    }

    /// Draws the tree, and returns whether to go on. The tree's lock keeps this from drawing after `finish`.
    fn redraw(&self) -> bool {
        let tree = self.tree();
        if !self.area.is_finished() {
            let text = draw(&tree);
            let plain = !crate::global::stderr_has_colour();
            self.area.set_message(if plain {
                console::strip_ansi_codes(&text).into_owned()
            } else {
                text
            });
        }
        !self.area.is_finished()
    }

    fn tree(&self) -> MutexGuard<'_, Tree> {
        self.tree.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn draw(tree: &Tree) -> String {
    let (rows, columns) = Term::stderr().size();
    let lines = tree.lines(usize::from(rows).saturating_sub(4).max(3));
    lines
        .iter()
        .map(|line| {
            console::truncate_str(line, usize::from(columns).saturating_sub(1).max(10), "…")
        })
        .collect::<Vec<_>>()
        .join("\n")
}
