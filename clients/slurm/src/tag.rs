//! The tag that `flow submit` and `slurm.sbatch` put in a job's comment. It is a stored format:
//!
//! `flow:v1:KEY:FAMILY:SHAPE:CHAIN.hHOP[:SWEEP[:SCRIPT]]`

use std::fmt;

const PREFIX: &str = "flow:v1:";

/// Names one submission of a job, and the history that the job belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobTag<'a> {
    /// The key of the job's history.
    pub key: &'a str,
    /// A wider key, which stays the same across edits and commits.
    pub family: Option<&'a str>,
    /// The nodes and tasks that it asks for, such as `N2n8`.
    pub shape: Option<&'a str>,
    /// The id of the job's chain of resubmissions.
    pub chain: Option<&'a str>,
    /// Which submission of the chain it is, from 0.
    pub hop: u32,
    /// A key that all jobs of a parameter sweep share.
    pub sweep: Option<&'a str>,
    /// A key that all jobs of the script share.
    pub script: Option<&'a str>,
}

impl<'a> JobTag<'a> {
    /// Finds the first tag in a job's comment or in its sbatch command line.
    pub fn find(text: &'a str) -> Option<Self> {
        let mut fields = (Self::word_after(PREFIX, text)?.split(':'))
            .map(|field| (!field.is_empty()).then_some(field));
        let mut next = || fields.next().flatten();
        let (key, family, shape) = (next()?, next(), next());
        let (chain, hop) = next().and_then(|field| field.split_once('.')).unzip();
        Some(Self {
            key,
            family,
            shape,
            chain,
            hop: (hop.and_then(|hop| hop.strip_prefix('h')?.parse().ok())).unwrap_or_default(),
            sweep: next(),
            script: next(),
        })
    }

    /// The rest of the word that starts with `prefix`, in a comment or a command line.
    pub fn word_after(prefix: &str, text: &'a str) -> Option<&'a str> {
        let (_, rest) = text.split_once(prefix)?;
        let word = rest.split([' ', '\n', '"', '\'']).next()?;
        (!word.is_empty()).then_some(word)
    }
}

impl fmt::Display for JobTag<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [family, shape, chain] =
            [self.family, self.shape, self.chain].map(Option::unwrap_or_default);
        let (key, hop) = (self.key, self.hop);
        write!(f, "{PREFIX}{key}:{family}:{shape}:{chain}.h{hop}")?;
        let mut optional = [self.sweep, self.script].into_iter().map_while(|key| key);
        optional.try_for_each(|key| write!(f, ":{key}"))
    }
}
