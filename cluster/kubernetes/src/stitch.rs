//! Joins several readings of one container's log into one log, with no line twice and none lost.
//!
//! Each reading starts at the beginning of the kubelet's newest file: the log's first line, or a
//! later one after a rotation. Its start must overlap what is already stored.

use std::hash::{DefaultHasher, Hash, Hasher};

/// The fewest bytes of overlap that cannot be chance, unless they start at the first line.
const SURE_OVERLAP: usize = 64;

/// The kubelet answers 200 before it opens a log, so its failures arrive as the log's text.
const KUBELET_FAILURES: [&str; 4] = [
    "unable to retrieve container logs for",
    "failed to try resolving symlinks",
    "failed to create fsnotify watcher",
    "failed to open log file",
];

/// Why a reading cannot be used.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Break {
    /// Lines are missing between what is stored and this reading.
    Gap,
    /// The kubelet sent these words in place of the log.
    Kubelet(String),
}

#[derive(Default)]
pub(super) struct Stitcher {
    /// A hash of each line given out.
    stored: Vec<u64>,
    /// The open line of this reading.
    line: Vec<u8>,
    /// The longest open line seen after the last stored one.
    tail: Vec<u8>,
    place: Place,
}

/// Where a reading is, relative to what is stored.
#[derive(Default)]
enum Place {
    /// Past it: lines are new.
    #[default]
    Ahead,
    /// Not known yet. A rotated file may start within a line, so one line may be unknown.
    Unknown { skipped: bool },
    /// Repeating it. `next` holds each position that the next line may have.
    Behind { next: Vec<usize>, sureness: usize },
}

impl Stitcher {
    /// Starts another reading.
    pub(super) fn restart(&mut self) {
        self.line.clear();
        self.place = if self.stored.is_empty() {
            Place::Ahead
        } else {
            Place::Unknown { skipped: false }
        };
    }

    /// Takes the next bytes of a reading, and adds its new whole lines to `new`.
    pub(super) fn feed(&mut self, bytes: &[u8], new: &mut Vec<u8>) -> Result<(), Break> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            if piece.ends_with(b"\n") {
                self.kubelet_failure()?;
                self.take_line(new)?;
                self.line.clear();
            }
        }
        if self.caught_up() && self.line.len() > self.tail.len() && self.kubelet_failure().is_ok() {
            self.tail.clone_from(&self.line);
        }
        Ok(())
    }

    /// Refuses a reading whose open line is the kubelet's complaint.
    pub(super) fn kubelet_failure(&self) -> Result<(), Break> {
        if KUBELET_FAILURES
            .iter()
            .any(|words| self.line.starts_with(words.as_bytes()))
        {
            return Err(Break::Kubelet(
                String::from_utf8_lossy(&self.line).trim().to_owned(),
            ));
        }
        Ok(())
    }

    /// Whether this reading has reached the end of what is stored.
    pub(super) fn caught_up(&self) -> bool {
        match &self.place {
            Place::Ahead => true,
            Place::Unknown { .. } => false,
            Place::Behind { next, .. } => next.first() == Some(&self.stored.len()),
        }
    }

    /// Grows whenever the container has printed something new.
    pub(super) fn progress(&self) -> (usize, usize) {
        (self.stored.len(), self.tail.len())
    }

    /// The last line, if it never got its newline.
    pub(super) fn tail(&self) -> &[u8] {
        &self.tail
    }

    fn take_line(&mut self, new: &mut Vec<u8>) -> Result<(), Break> {
        let mut hasher = DefaultHasher::new();
        self.line.hash(&mut hasher);
        let hash = hasher.finish();
        let caught_up = self.caught_up();
        let stored = &self.stored;
        match &mut self.place {
            Place::Unknown { skipped } => {
                let next: Vec<usize> = (1..=stored.len())
                    .filter(|next| stored[next - 1] == hash)
                    .collect();
                match next.first() {
                    None if *skipped => return Err(Break::Gap),
                    None => *skipped = true,
                    Some(1) if !*skipped => {
                        self.place = Place::Behind {
                            next,
                            sureness: SURE_OVERLAP,
                        }
                    }
                    Some(_) => {
                        self.place = Place::Behind {
                            next,
                            sureness: self.line.len(),
                        }
                    }
                }
            }
            Place::Behind { sureness, .. } if caught_up && *sureness < SURE_OVERLAP => {
                return Err(Break::Gap);
            }
            Place::Behind { next, sureness } if !caught_up => {
                next.retain(|next| stored.get(*next) == Some(&hash));
                for position in next.iter_mut() {
                    *position += 1;
                }
                *sureness += self.line.len();
                if next.is_empty() {
                    return Err(Break::Gap);
                }
            }
            Place::Behind { .. } | Place::Ahead => {
                self.place = Place::Ahead;
                self.stored.push(hash);
                self.tail.clear();
                new.extend(&self.line);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log() -> Vec<u8> {
        let line = |n| {
            format!("#\nrow {n}, long enough to be told from any other by more than mere chance\n")
                .into_bytes()
        };
        (0..6).flat_map(line).chain(*b"\xff open end").collect()
    }

    fn stitch(readings: &[&[u8]]) -> Result<Vec<u8>, Break> {
        let (mut stitcher, mut out) = (Stitcher::default(), Vec::new());
        for reading in readings {
            stitcher.restart();
            reading
                .chunks(7)
                .try_for_each(|bytes| stitcher.feed(bytes, &mut out))?;
            stitcher.kubelet_failure()?;
        }
        out.extend(stitcher.tail());
        Ok(out)
    }

    #[test]
    fn a_log_cut_anywhere_is_whole_after_another_reading() {
        let log = log();
        for cut in 0..=log.len() {
            assert_eq!(
                stitch(&[&log[..cut], &log[..cut / 2], &log]).as_ref(),
                Ok(&log),
                "cut at {cut}"
            );
        }
    }

    #[test]
    fn a_rotated_log_is_whole_or_refused() {
        let log = log();
        let cut = log.len() / 2;
        for start in 0..log.len() - 100 {
            match stitch(&[&log[..cut], &log[start..]]) {
                Ok(whole) => assert_eq!(whole, log, "rotated at {start}"),
                Err(gap) => assert!(gap == Break::Gap && start + 160 > cut, "rotated at {start}"),
            }
        }
    }

    #[test]
    fn the_kubelets_complaint_is_not_the_log() {
        let got = stitch(&[b"row\nfailed to create fsnotify watcher: too many open files"]);
        assert!(matches!(got, Err(Break::Kubelet(words)) if words.ends_with("open files")));
    }
}
