//! A file system that stands for a pinned image, built from its record in `workflows/images/`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use flow_engine::{Source, document};
use flow_kube_client::Json;
use serde_json::Value;

use crate::repository;

/// Where a pod sees this machine's programs. It is on no `PATH`.
const HOST: &str = "/host";

/// Installs the two packages that the pods' scripts may ask for, and knows no others.
const APT_GET: &str = r#"#!/bin/sh
for word; do :; done
case "$1 $word" in
  update*) ;;
  "install openssh-server") /host/usr/bin/ln -s /host/usr/sbin/sshd /usr/sbin/ ;;
  "install openssh-client") /host/usr/bin/ln -s /host/usr/bin/ssh /host/usr/bin/ssh-keygen /usr/bin/ ;;
  *) echo "E: Unable to locate package $word" >&2; exit 100 ;;
esac
"#;

/// What is recorded of one image.
pub struct Image(Value);

impl Image {
    /// The record of a pinned image.
    pub fn of(reference: &str) -> Self {
        let files = fs::read_dir(repository("workflows/images")).unwrap();
        let record = files
            .map(|file| file.unwrap().path())
            .filter(|path| path.extension().is_some_and(|ending| ending == "yaml"))
            .map(|path| document::load::<Value>(&Source::read(&path).unwrap()).unwrap())
            .find(|record| record["reference"] == reference);
        Self(record.unwrap_or_else(|| panic!("workflows/images has no record of {reference}")))
    }

    pub(crate) fn env(&self) -> BTreeMap<String, String> {
        let entries = self.0["env"].entries();
        entries
            .map(|(name, value)| (name.to_owned(), value.text().to_owned()))
            .collect()
    }

    /// The libraries that a rank would not find with this `LD_LIBRARY_PATH`, on this kind of CPU.
    pub fn libraries_missing(&self, search_path: &str, machine: &str) -> Vec<&str> {
        let is_searched = |folder: &Value| {
            let folder = folder.text().replace("{machine}", machine);
            search_path.split(':').any(|searched| searched == folder)
        };
        let libraries = self.0["libraries"].entries();
        libraries
            .filter(|(_, folders)| !folders.items().iter().any(is_searched))
            .map(|(name, _)| name)
            .collect()
    }

    /// Puts the recorded programs under `root`, and no others.
    pub(crate) fn unpack(&self, root: &Path) {
        let built = built();
        let inside = |path: &str| {
            let path = root.join(path.trim_start_matches('/'));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        for (folder, names) in self.0["programs"].entries() {
            for name in names.items().iter().map(Json::text) {
                let path = inside(&format!("{folder}/{name}"));
                let of_this_machine = ["/usr/bin", "/usr/sbin"]
                    .iter()
                    .find_map(|folder| Path::new(folder).join(name).canonicalize().ok());
                if name == "apt-get" {
                    fs::write(&path, APT_GET).unwrap();
                    fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
                } else if name.contains("_perf") {
                    fs::copy(built.join("nccl-tests"), path).unwrap();
                } else if let Some(real) = of_this_machine {
                    symlink(format!("{HOST}{}", real.display()), path).unwrap();
                }
            }
        }
        // Installing sshd makes these.
        for key in fs::read_dir(built.join("etc/ssh"))
            .unwrap()
            .map(Result::unwrap)
        {
            fs::copy(
                key.path(),
                inside("etc/ssh/key").with_file_name(key.file_name()),
            )
            .unwrap();
        }
        let env = self.env();
        // Open MPI looks for its own files under this prefix.
        if let Some(prefix) = env.get("OPAL_PREFIX") {
            for (folder, real) in [
                ("lib", "/usr/lib"),
                ("share", "/usr/share"),
                ("etc", "/etc/openmpi"),
            ] {
                symlink(real, inside(&format!("{prefix}/{folder}"))).unwrap();
            }
        }
        if let Some(library) = env.get("LD_PRELOAD") {
            fs::copy(built.join("empty.so"), inside(library)).unwrap();
        }
    }
}

/// A folder with the stand-ins for nccl-tests and for a preloaded library, and with host keys.
fn built() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = repository("target/lab-image");
        fs::create_dir_all(folder.join("etc/ssh")).unwrap();
        let script = r#"mpicc -Wall -Wextra -Werror "$0" -o nccl-tests &&
            mpicc -shared -x c /dev/null -o empty.so && ssh-keygen -A -f ."#;
        let output = Command::new("sh")
            .args(["-c", script])
            .arg(repository("lab/kubernetes/nccl-tests.c"))
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        folder
    })
}
