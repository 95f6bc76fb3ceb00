//! A run packed for a vendor's ticket: findings, raw evidence, and the command that retests.
//!
//! The journal and the workflow's text stay out: they hold paths, environments and inputs.
//! Credentials and the values of environment variables are masked in the rest.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use flow_engine::{Problem, Redactor, Report, RunFolder};
use serde_json::Value;

/// Prefixes of the variables that tune a test. They are not masked, because a vendor needs to see them.
const SETTINGS: [&str; 19] = [
    "NCCL_", "RCCL_", "FI_", "OFI_", "UCX_", "OMPI_", "PMIX_", "CUDA_", "NVIDIA_", "HIP_", "HSA_",
    "ROCR_", "GLOO_", "TORCH_", "OMP_", "LD_", "LC_", "LANG", "PATH",
];

/// Writes the bundle to `path`, as a gzipped tar archive. `retest` is the command to end it with.
pub fn write(
    path: &Path,
    folder: &RunFolder,
    report: &Report,
    retest: Option<&str>,
) -> Result<(), Problem> {
    crate::files::replace(path, |to| {
        let history = folder.history().map_err(io::Error::other)?;
        let is_setting = |name: &str| SETTINGS.iter().any(|start| name.starts_with(start));
        let mut redactor = Redactor::new(&history, report, is_setting)?;
        let evidence = files_in(&folder.path().join("evidence"))?;
        for file in &evidence {
            redactor.learn(BufReader::new(File::open(file)?))?;
        }

        let root = Path::new(&format!("flow-{}", report.run)).to_owned();
        let mut archive =
            tar::Builder::new(GzEncoder::new(File::create(to)?, Compression::default()));
        let report = redactor.report(&portable(report, folder)?)?;
        let retest = retest.map(|command| retest_section(&redactor.text(command)));
        let readme = crate::markdown::summary(&report) + &retest.unwrap_or_default();
        let files = [
            ("README.md", readme),
            (
                "findings.json",
                serde_json::to_string_pretty(&report.findings)?,
            ),
            ("report.json", serde_json::to_string_pretty(&report)?),
            ("report.html", crate::html::page(&report)),
        ];
        for (name, text) in files {
            add(
                &mut archive,
                &root.join(name),
                text.len() as u64,
                text.as_bytes(),
            )?;
        }
        for file in &evidence {
            // Tar needs a file's size first, and masking changes the size, so this goes through a file.
            let mut masked = tempfile::tempfile()?;
            redactor.copy(BufReader::new(File::open(file)?), &masked)?;
            let size = masked.stream_position()?;
            masked.rewind()?;
            let name = file.strip_prefix(folder.path()).map_err(io::Error::other)?;
            add(&mut archive, &root.join(name), size, masked)?;
        }
        archive.into_inner()?.finish()?.flush()
    })
}

fn retest_section(command: &str) -> String {
    let masks = if command.contains("[secret:") {
        " Put its value back in place of each `[secret:NAME]`."
    } else {
        ""
    };
    format!(
        "\n## Retest\n\nThis tests the nodes that are named above, with the healthy partners that they need.{masks}\n\n{}",
        crate::wording::indent(command, "    ")
    )
}

/// The plain files at any depth of `folder`, which need not exist.
fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if folder.is_dir() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            match entry.file_type()? {
                kind if kind.is_dir() => files.extend(files_in(&entry.path())?),
                kind if kind.is_file() => files.push(entry.path()),
                _ => {}
            }
        }
    }
    files.sort_unstable();
    Ok(files)
}

/// The report, with the paths of its evidence made relative to the bundle's root.
fn portable(report: &Report, folder: &RunFolder) -> serde_json::Result<Report> {
    let quoted = Value::from(format!("{}/", folder.path().display())).to_string();
    serde_json::from_str(&serde_json::to_string(report)?.replace(quoted.trim_matches('"'), ""))
}

fn add(
    archive: &mut tar::Builder<impl Write>,
    path: &Path,
    size: u64,
    contents: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o644);
    header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
    archive.append_data(&mut header, path, contents)
}
