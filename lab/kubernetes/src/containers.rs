//! Starts a job's pods for real: their own scripts, under Open MPI and OpenSSH, with the
//! environment and the programs of their image.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use flow_kube_client::Json;
use flow_rehearsal::{Recording, Starter};
use serde_json::Value;
use tempfile::TempDir;

use crate::image::Image;
use crate::{ControlPlane, repository};

/// What Google's installers put on a node, as far as a pod's script reads it.
const HOST_FILES: [(&str, &str); 2] = [
    (
        "/home/kubernetes/bin/gib/scripts/set_nccl_env.sh",
        "export NCCL_NET=gIB\n",
    ),
    (
        "/home/kubernetes/bin/nvidia/lib64/nccl-env-profile.sh",
        "export NCCL_FASTRAK_CTRL_DEV=eth0 NCCL_DEBUG_SUBSYS=INIT,NET,ENV,COLL,GRAPH\n",
    ),
];

/// The files of a Secret or a ConfigMap, by key.
pub type Data = BTreeMap<String, String>;

/// What the ranks of a job found once MPI had joined them.
#[derive(Clone, Debug, Default)]
pub struct Ranks {
    /// The host of each.
    pub hosts: Vec<String>,
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// The environment of the last one, which was started over SSH.
    pub env: BTreeMap<String, String>,
}

/// A new key pair of the kind that Trainer makes, under the keys of Trainer's Secret and of ours.
pub fn ssh_keys() -> Data {
    let folder = TempDir::new().unwrap();
    let arguments = ["-q", "-t", "ecdsa", "-m", "PEM", "-N", "", "-f", "key"];
    let status = Command::new("ssh-keygen")
        .args(arguments)
        .current_dir(&folder)
        .status();
    assert!(status.unwrap().success());
    [
        ("ssh-privatekey", "key"),
        ("ssh-publickey", "key.pub"),
        ("id_rsa", "key"),
        ("authorized_keys", "key.pub"),
    ]
    .map(|(key, file)| {
        (
            key.to_owned(),
            fs::read_to_string(folder.path().join(file)).unwrap(),
        )
    })
    .into()
}

/// Starts the jobs of a lab, with their Secrets and ConfigMaps, and adds their ranks to `started`.
pub(crate) fn starter(plane: &Arc<ControlPlane>, started: &Arc<Mutex<Vec<Ranks>>>) -> Starter {
    let (plane, started) = (Arc::clone(plane), Arc::clone(started));
    Arc::new(move |pods| {
        let for_trainer = ssh_keys();
        let data = |kind: &str, name: &str| {
            // The stand-in for Trainer makes no real keys.
            if name.ends_with("-mpi-ssh-auth") {
                return for_trainer.clone();
            }
            let decode = if kind == "secret" {
                "| base64decode"
            } else {
                ""
            };
            let template =
                "go-template={{range $key, $text := .data}}{{$key}}={{$text DECODE}}~{{end}}";
            let arguments = [
                "-n",
                pods[0].namespace(),
                "get",
                &kind.to_lowercase(),
                name,
                "-o",
                &template.replace("DECODE", decode),
            ];
            let entries = plane.kubectl(&arguments, "");
            let files = entries.split('~').filter_map(|entry| entry.split_once('='));
            files
                .map(|(key, text)| (key.to_owned(), text.to_owned()))
                .collect()
        };
        let ranks = start(&pods.iter().map(|pod| &**pod).collect::<Vec<_>>(), &data)?;
        started.lock().unwrap().push(ranks.clone());
        Ok(ranks.env)
    })
}

/// Runs the pods until the first, the launcher, ends. `data` looks up a kind of object by its name.
/// A job that fails gives its output and its exit code.
pub fn start(pods: &[&Value], data: &dyn Fn(&str, &str) -> Data) -> Result<Ranks, Recording> {
    let folder = TempDir::new().unwrap();
    let hosts: Vec<&str> = pods
        .iter()
        .map(|pod| pod["spec"]["hostname"].text())
        .collect();
    for (pod, host) in pods.iter().zip(&hosts) {
        let container = &pod["spec"]["containers"][0];
        let (image, root) = (
            Image::of(container["image"].text()),
            folder.path().join(format!("{host}.root")),
        );
        image.unpack(&root);
        for mount in container["volumeMounts"].items() {
            let mut volumes = pod["spec"]["volumes"].items().iter();
            let volume = volumes
                .find(|volume| volume["name"] == mount["name"])
                .unwrap();
            project(volume, &root.join(&mount["mountPath"].text()[1..]), data);
        }
        fs::write(folder.path().join(host), command_line(pod, &image)).unwrap();
    }
    let output = Command::new("timeout")
        .args(["--signal=KILL", "200"])
        .arg(repository("lab/kubernetes/pods"))
        .arg(folder.path())
        .arg(pods[0]["spec"]["subdomain"].text())
        .args(hosts)
        .output()
        .unwrap();
    if !output.status.success() {
        let code = output.status.code().unwrap_or(137);
        return Err(Recording {
            log: [output.stdout, output.stderr].concat(),
            code,
        });
    }
    let text = String::from_utf8(output.stdout).unwrap();
    let after = |start: &'static str| {
        text.lines()
            .filter_map(move |line| line.strip_prefix(start))
    };
    let variables = after("env ").filter_map(|set| set.split_once('='));
    Ok(Ranks {
        hosts: after("host ").map(str::to_owned).collect(),
        argv: after("arg ").map(str::to_owned).collect(),
        env: variables
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect(),
    })
}

/// The arguments for `env`: the image's variables, then the pod's, then its command.
fn command_line(pod: &Value, image: &Image) -> String {
    let container = &pod["spec"]["containers"][0];
    // The kubelet turns `$$` into `$`.
    let expanded = |word: &Value| word.text().replace("$$", "$");
    let index = &pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"];
    let mut env = image.env();
    env.insert("JOB_COMPLETION_INDEX".to_owned(), expanded(index));
    for set in container["env"]
        .items()
        .iter()
        .filter(|set| set["value"].is_string())
    {
        env.insert(set["name"].text().to_owned(), expanded(&set["value"]));
    }
    let argv = container["command"]
        .items()
        .iter()
        .chain(container["args"].items());
    let settings = env.iter().map(|(name, value)| format!("{name}={value}"));
    settings
        .chain(argv.map(expanded))
        .map(|word| word + "\0")
        .collect()
}

/// Writes a volume's files, with the names and modes that the kubelet would give them.
fn project(volume: &Value, folder: &Path, data: &dyn Fn(&str, &str) -> Data) {
    let write = |name: &str, text: &str, mode: Option<u64>| {
        let (path, mode) = (folder.join(name), mode.unwrap_or(0o644).try_into().unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
    };
    if let Some(shared) = volume["hostPath"]["path"].as_str() {
        for (path, text) in HOST_FILES {
            if let Ok(name) = Path::new(path).strip_prefix(shared) {
                write(name.to_str().unwrap(), text, None);
            }
        }
    }
    for (kind, name) in [("secret", "secretName"), ("configMap", "name")] {
        let Some(source) = volume.get(kind) else {
            continue;
        };
        let (files, mode) = (
            data(kind, source[name].text()),
            source["defaultMode"].as_u64(),
        );
        if source["items"].is_null() {
            for (key, text) in &files {
                write(key, text, mode);
            }
        }
        for item in source["items"].items() {
            write(
                item["path"].text(),
                &files[item["key"].text()],
                item["mode"].as_u64().or(mode),
            );
        }
    }
}
