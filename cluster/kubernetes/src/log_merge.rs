//! Joins several readings of one container's log into one log, with no line twice and none lost.
//!
//! Each reading starts at the beginning of the kubelet's newest file: the log's first line, or a
//! later one after a rotation. Its start must overlap what is already stored.

use std::hash::{DefaultHasher, Hash, Hasher};

/// An overlap shorter than this could be a coincidence, unless it starts at the log's first line.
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
pub(super) enum MergeError {
    /// Lines are missing between what is stored and this reading.
    Gap,
    /// The kubelet sent these words in place of the log.
    Kubelet(String),
}

#[derive(Default)]
pub(super) struct LogMerger {
    /// A hash of each line given out.
    stored: Vec<u64>,
    /// The line of this reading that has no line break yet.
    line: Vec<u8>,
    /// The longest unfinished line seen after the last stored one.
    tail: Vec<u8>,
    place: Place,
}

/// Where a reading is, relative to what is stored.
#[derive(Default)]
enum Place {
    /// The reading is past the stored lines, so its lines are new.
    #[default]
    Ahead,
    /// Not known yet. A rotated file may start within a line, so one line may be unknown.
    Unknown { skipped: bool },
    /// The reading repeats stored lines. `next` holds each position that the next line may have.
    Behind { next: Vec<usize>, overlap: usize },
}

impl LogMerger {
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
    pub(super) fn feed(&mut self, bytes: &[u8], new: &mut Vec<u8>) -> Result<(), MergeError> {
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

    /// Refuses a reading whose unfinished line is an error message of the kubelet.
    pub(super) fn kubelet_failure(&self) -> Result<(), MergeError> {
        if KUBELET_FAILURES
            .iter()
            .any(|words| self.line.starts_with(words.as_bytes()))
        {
            return Err(MergeError::Kubelet(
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

    fn take_line(&mut self, new: &mut Vec<u8>) -> Result<(), MergeError> {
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
                    None if *skipped => return Err(MergeError::Gap),
                    None => *skipped = true,
                    Some(1) if !*skipped => {
                        self.place = Place::Behind {
                            next,
                            overlap: SURE_OVERLAP,
                        }
                    }
                    Some(_) => {
                        self.place = Place::Behind {
                            next,
                            overlap: self.line.len(),
                        }
                    }
                }
            }
            Place::Behind { overlap, .. } if caught_up && *overlap < SURE_OVERLAP => {
                return Err(MergeError::Gap);
            }
            Place::Behind { next, overlap } if !caught_up => {
                next.retain(|next| stored.get(*next) == Some(&hash));
                for position in next.iter_mut() {
                    *position += 1;
                }
                *overlap += self.line.len();
                if next.is_empty() {
                    return Err(MergeError::Gap);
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

    fn merge(readings: &[&[u8]]) -> Result<Vec<u8>, MergeError> {
        let (mut merger, mut out) = (LogMerger::default(), Vec::new());
        for reading in readings {
            merger.restart();
            reading
                .chunks(7)
                .try_for_each(|bytes| merger.feed(bytes, &mut out))?;
            merger.kubelet_failure()?;
        }
        out.extend(merger.tail());
        Ok(out)
    }

    #[test]
    fn a_log_cut_anywhere_is_whole_after_another_reading() {
        let log = log();
        for cut in 0..=log.len() {
            assert_eq!(
                merge(&[&log[..cut], &log[..cut / 2], &log]).as_ref(),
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
            match merge(&[&log[..cut], &log[start..]]) {
                Ok(whole) => assert_eq!(whole, log, "rotated at {start}"),
                Err(gap) => assert!(
                    gap == MergeError::Gap && start + 160 > cut,
                    "rotated at {start}"
                ),
            }
        }
    }

    #[test]
    fn the_kubelets_complaint_is_not_the_log() {
        let got = merge(&[b"row\nfailed to create fsnotify watcher: too many open files"]);
        assert!(matches!(got, Err(MergeError::Kubelet(words)) if words.ends_with("open files")));
    }
}
