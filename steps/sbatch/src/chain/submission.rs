//! Turns a hop into what sbatch is given.

use flow_slurm_client::{Sbatch, Script, hostlist};

use super::{Chain, Hop};
use crate::Waits;
use flow_slurm_client::Options;

impl Chain {
    /// The current hop as a submission, with the script as it was first read.
    pub fn sbatch(&self) -> Sbatch {
        let (job, hop) = (&self.job, &self.progress.current);
        let mut env = job.env.clone();
        env.extend([
            ("FLOW_HOP".to_owned(), hop.number.to_string()),
            ("FLOW_MAX_HOPS".to_owned(), self.policy.max_hops.to_string()),
            ("FLOW_CHAIN".to_owned(), self.id.clone()),
        ]);
        let mut options = self.options(hop);
        // Unless everything is exported, the job sees only the variables that are named.
        if let Some(export) = job.option("export").filter(|export| {
            !export
                .split(',')
                .any(|item| item.eq_ignore_ascii_case("ALL"))
        }) {
            let named = export
                .split(',')
                .filter(|item| !matches!(item.to_uppercase().as_str(), "NONE" | "NIL"));
            options.set(
                "export",
                env.keys()
                    .map(String::as_str)
                    .chain(named)
                    .collect::<Vec<_>>()
                    .join(","),
            );
        }
        let waits = self.waits.as_ref().filter(|_| hop.number == 0);
        let own_comment = job.option("comment").map(str::to_owned);
        let comments = own_comment
            .into_iter()
            .chain(waits.and_then(Waits::comment));
        Sbatch {
            flags: options.flags(),
            script: job
                .path
                .clone()
                .map(Script::Path)
                .or_else(|| job.text.clone().map(Script::Text))
                .unwrap_or_default(),
            args: job.args.clone(),
            env: env.into_iter().collect(),
            dir: Some(job.dir.clone()),
            comment: comments.reduce(|own, waits| format!("{own} {waits}")),
            token: self.token(hop),
        }
    }

    fn options(&self, hop: &Hop) -> Options {
        let job = &self.job;
        let mut options = job.flags.clone();
        options.remove("comment");
        options.remove("test-only");
        if let Some(memory) = hop.memory {
            memory.apply(&mut options);
        }
        if let Some(waits) = &self.waits {
            waits.apply(&mut options);
        }
        if hop.number == 0 {
            return options;
        }
        if let Some(time) = hop.time {
            options.set("time", time.to_string());
        }
        if let Some(tasks) = &hop.tasks {
            options.set("array", tasks.to_string());
        }
        if !hop.exclude.is_empty() {
            let failed = hostlist::compress(&hop.exclude);
            options.set(
                "exclude",
                job.option("exclude")
                    .map_or_else(|| failed.clone(), |own| format!("{own},{failed}")),
            );
        }
        // What the first hop waited for has happened, and Slurm may have forgotten those jobs.
        match job.option("dependency") {
            Some(old) if old.contains("singleton") => options.set("dependency", "singleton"),
            // Only a flag can overrule the script's own line.
            Some(_) if job.directives.has("dependency") => {
                let before = self.progress.earlier.last().and_then(|hop| hop.job);
                options.set(
                    "dependency",
                    format!("afterany:{}", before.unwrap_or_default()),
                );
            }
            _ => options.remove("dependency"),
        }
        if job.has("begin") {
            options.set("begin", "now");
        }
        // A log with a fixed name would otherwise lose the account of the failure.
        if !job.has("open-mode") && (job.has("output") || job.has("error")) {
            options.set("open-mode", "append");
        }
        options
    }
}
