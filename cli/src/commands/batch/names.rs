//! Finds chains by the name of their script.

use std::path::Path;

use flow_sbatch::Chain;

/// The chains of the script or the job name `name`, in their order. If `name` is a file here, it
/// means that file and no namesake in another folder of this machine.
pub(super) fn of_script<'a>(chains: &'a [Chain], name: &str) -> Vec<&'a Chain> {
    let here = Path::new(name)
        .canonicalize()
        .ok()
        .filter(|path| path.is_file());
    let is_named = |chain: &&Chain| match (chain.job.path.as_deref().map(Path::new), &here) {
        _ if chain.job.option("job-name") == Some(name) => true,
        (Some(path), Some(here)) if chain.job.host.is_none() => {
            path.canonicalize().is_ok_and(|path| path == *here)
        }
        (Some(path), _) => !name.is_empty() && path.ends_with(name.trim_start_matches("./")),
        (None, _) => false,
    };
    chains.iter().filter(is_named).collect()
}
