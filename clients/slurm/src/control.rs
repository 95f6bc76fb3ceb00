//! `scontrol show`: the site's settings, and what the controller remembers of a job.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Error, JobId, Slurm};

/// One record of `Key=value` text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(BTreeMap<String, String>);

impl Fields {
    /// Reads a record. A value may hold spaces. The first of two equal keys wins, because free
    /// text such as a comment comes late and may look like a key.
    pub fn parse(text: &str) -> Self {
        let mut pairs: Vec<(&str, String)> = Vec::new();
        for word in text.split_whitespace() {
            match (word.split_once('='), pairs.last_mut()) {
                (Some((key, value)), _) if key.starts_with(char::is_uppercase) => {
                    pairs.push((key, value.to_owned()));
                }
                (_, Some((_, value))) => value.extend([" ", word]),
                (_, None) => {}
            }
        }
        Self(
            pairs
                .into_iter()
                .rev()
                .map(|(key, value)| (key.to_owned(), value))
                .collect(),
        )
    }

    /// A value, unless it is missing or `(null)`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .get(key)
            .map(String::as_str)
            .filter(|value| !matches!(*value, "" | "(null)"))
    }
}

/// The settings of a site that change how its jobs can be followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// Whether sacct works.
    pub accounting: bool,
    /// Whether sacct shows comments.
    pub stores_comments: bool,
    /// How long the controller remembers a job that ended.
    pub min_job_age: Duration,
}

impl Config {
    fn parse(text: &str) -> Self {
        let get = |name| setting_in(text, name);
        let min_job_age = get("MinJobAge").trim_end_matches("sec").trim().parse().ok();
        Self {
            accounting: !matches!(
                get("AccountingStorageType"),
                "(null)" | "accounting_storage/none"
            ),
            stores_comments: get("AccountingStoreFlags").contains("job_comment"),
            // 0 means that nothing is ever forgotten.
            min_job_age: Duration::from_secs(
                min_job_age.filter(|&seconds| seconds > 0).unwrap_or(300),
            ),
        }
    }
}

/// The value of a setting in the output of `scontrol show config`. Empty if it is missing.
fn setting_in<'a>(config: &'a str, name: &str) -> &'a str {
    let mut settings = config.lines().filter_map(|line| line.split_once('='));
    (settings.find(|(key, _)| key.trim() == name)).map_or("", |(_, value)| value.trim())
}

impl Slurm {
    /// One of the site's settings, such as `MpiDefault`. Empty if Slurm does not list it.
    pub async fn setting(&self, name: &str) -> Result<String, Error> {
        let scontrol = self.query("scontrol").args(["show", "config"]);
        Ok(setting_in(&self.read(&scontrol).await?, name).to_owned())
    }

    /// The site's settings.
    pub async fn config(&self) -> Result<Config, Error> {
        Ok(Config::parse(
            &self
                .read(&self.query("scontrol").args(["show", "config"]))
                .await?,
        ))
    }

    /// Changes one field of a job that has not started, such as `Dependency`.
    pub async fn update(&self, job: &JobId, field: &str, value: &str) -> Result<(), Error> {
        let words = [
            "update".to_owned(),
            format!("JobId={job}"),
            format!("{field}={value}"),
        ];
        self.read(&self.query("scontrol").args(words))
            .await
            .map(drop)
    }

    /// A record for the job, or for each of its tasks or parts. None once it is forgotten.
    pub async fn show_job(&self, job: u64) -> Result<Vec<Fields>, Error> {
        match self
            .read(
                &self
                    .query("scontrol")
                    .args(["-d", "-o", "show", "job", &job.to_string()]),
            )
            .await
        {
            Ok(text) => Ok(text
                .lines()
                .filter(|line| line.starts_with("JobId="))
                .map(Fields::parse)
                .collect()),
            Err(Error::Failed { message, .. }) if message.contains("Invalid job id") => {
                Ok(Vec::new())
            }
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_spaces_and_free_text_overrides_nothing() {
        let fields = Fields::parse(
            "JobId=4 JobName=a b JobState=FAILED TRES=cpu=1,mem=1G QOS=(null) Comment=x JobState=COMPLETED",
        );
        assert_eq!(fields.get("JobName"), Some("a b"));
        assert_eq!(fields.get("JobState"), Some("FAILED"));
        assert_eq!(fields.get("TRES"), Some("cpu=1,mem=1G"));
        assert_eq!(fields.get("QOS"), None);
    }

    #[test]
    fn a_site_without_slurmdbd_is_recognised() {
        let config = Config::parse(
            "AccountingStorageType   = accounting_storage/none\nMinJobAge = 10 sec\n",
        );
        assert_eq!(
            config,
            Config {
                accounting: false,
                stores_comments: false,
                min_job_age: Duration::from_secs(10)
            }
        );
    }
}
