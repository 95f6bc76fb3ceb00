//! Gives the stand-ins the objects that real controllers were given, and compares what they make.

use std::sync::Arc;
use std::time::Duration;

use flow_engine::document::load;
use flow_engine::{Files, Source};
use flow_kube_client::{Api, Deletion, Json, Kind, Object, merge_patch};
use flow_model::Model;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::sandbox::{repository, shared};

const PLAIN: &str =
    "flavors: [{name: plain, quota: {nvidia.com/gpu: 8, vpc.amazonaws.com/efa: 8}}]";

/// One recorded state, played again.
struct Replay {
    state: &'static str,
    api: Api,
}

fn recorded(state: &str, kind: &Kind) -> Vec<Object> {
    let path = shared(&format!("field/controllers/{state}/{}.yaml", kind.plural));
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let read = |text| {
        load::<Value>(&Source::new("recorded.yaml", text))
            .unwrap()
            .into()
    };
    let documents = text.split("\n---\n").filter(|text| !text.is_empty());
    documents.map(read).collect()
}

/// An object as `flow` sent it, before any controller saw it.
fn as_sent(object: &Object) -> Value {
    let mut sent = Value::clone(object);
    let metadata = json!({"ownerReferences": null, "finalizers": null, "deletionTimestamp": null});
    let spec = json!({"suspend": null, "runtimePatches": null});
    merge_patch(
        &mut sent,
        &json!({"metadata": metadata, "spec": spec, "status": null}),
    );
    sent
}

impl Replay {
    /// `more` is further lines of the cluster file.
    async fn start(state: &'static str, more: &str) -> Self {
        let job = recorded(state, &Kind::TRAIN_JOB).remove(0);
        // Some states were recorded without their runtime, which differs only in its names.
        let mut runtime = recorded(state, &Kind::TRAINING_RUNTIME);
        runtime.extend(recorded("net-running", &Kind::TRAINING_RUNTIME));
        let mut runtime = as_sent(&runtime[0]);
        runtime["metadata"] = json!({"name": job.name(), "namespace": job.namespace()});

        let pod = &runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"];
        let pins = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let host = pins["nodeSelectorTerms"][0]["matchExpressions"][0]["values"][0].text();
        let group = host.rsplit_once('-').unwrap().0;
        let cluster = format!(
            "cluster: 1\nnodes: [{{name: {group}, count: 2, type: p6e-gb200.36xlarge}}]\n{more}"
        );
        let files = Files::new(Some(repository("workflows")), &[]);
        let model = Model::load(&Source::new("cluster.yaml", &cluster), &files).unwrap();
        let api = flow_rehearsal::start(&Arc::new(model));

        for domain in recorded(state, &Kind::COMPUTE_DOMAIN) {
            let address = Kind::COMPUTE_DOMAIN.of(&domain);
            api.create(&address, &as_sent(&domain)).await.unwrap();
        }
        let address = Kind::TRAINING_RUNTIME.of(&job);
        api.create(&address, &runtime).await.unwrap();
        let (address, sent) = (Kind::TRAIN_JOB.of(&job), as_sent(&job));
        while let Err(error) = api.create(&address, &sent).await {
            let lag = format!(
                "\"vtrainjob.kb.io\" denied the request: runtime '{}' not found",
                job.name()
            );
            assert!(error.message.ends_with(&lag), "{error}");
        }
        Self { state, api }
    }

    async fn made(&self, kind: &Kind) -> Vec<Object> {
        self.api.list(&kind.everywhere()).await.unwrap()
    }

    /// Asserts that `view` sees the same in what the stand-ins made as in what was recorded.
    async fn agrees(&self, kind: &Kind, view: impl Fn(&Object) -> Value) {
        // The anchor and the job that preempted ours were not played.
        let is_played = |object: &&Object| {
            !object.name().contains("other")
                && (*kind != Kind::JOB || object.label("flow/step").is_some())
        };
        let views = |objects: &[Object]| {
            let mut views: Vec<Value> = objects.iter().filter(is_played).map(&view).collect();
            views.iter_mut().for_each(Value::sort_all_objects);
            views.sort_by_key(Value::to_string);
            views
        };
        let real = views(&recorded(self.state, kind));
        assert!(!real.is_empty(), "no {} in {}", kind.plural, self.state);
        assert_eq!(
            views(&self.made(kind).await),
            real,
            "{} in {}",
            kind.plural,
            self.state
        );
    }

    async fn agrees_on_the_trainjob(&self) {
        let view = |job: &Object| {
            json!([
                job["spec"]["suspend"] == true,
                job["status"]["jobsStatus"],
                conditions(job)
            ])
        };
        self.agrees(&Kind::TRAIN_JOB, view).await;
    }

    async fn agrees_on_the_jobset(&self) {
        let view = |set: &Object| {
            let status = &set["status"];
            json!([
                set["spec"]["suspend"],
                status["replicatedJobsStatus"],
                status["terminalState"],
                conditions(set)
            ])
        };
        self.agrees(&Kind::JOB_SET, view).await;
    }
}

fn conditions(object: &Object) -> Value {
    let said = |it: &Value| json!([it["type"], it["status"], it["reason"], it["message"]]);
    object["status"]["conditions"]
        .items()
        .iter()
        .map(said)
        .collect()
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
async fn a_running_job_has_the_real_mounts_variables_and_children() {
    for state in ["net-running", "nvls-running"] {
        let replay = Replay::start(state, "faults: [{kind: hang}]").await;
        sleep(Duration::from_mins(1)).await;
        replay.agrees_on_the_trainjob().await;
        replay.agrees_on_the_jobset().await;
        let pods = |set: &Object| {
            let pod = |role: &Value| {
                let job = &role["template"]["spec"];
                let (pod, main) = (
                    &job["template"]["spec"],
                    &job["template"]["spec"]["containers"][0],
                );
                json!([
                    job["parallelism"],
                    job["completions"],
                    pod["volumes"],
                    main["volumeMounts"],
                    main["env"]
                ])
            };
            set["spec"]["replicatedJobs"]
                .items()
                .iter()
                .map(pod)
                .collect()
        };
        replay.agrees(&Kind::JOB_SET, pods).await;
        for kind in [Kind::CONFIG_MAP, Kind::SECRET, Kind::SERVICE, Kind::JOB] {
            let view = |it: &Object| {
                let keys: Vec<&str> = it["data"].entries().map(|(key, _)| key).collect();
                let owner = &it["metadata"]["ownerReferences"][0]["kind"];
                json!([it.name(), owner, keys, it["data"]["hostfile"], it["type"]])
            };
            replay.agrees(&kind, view).await;
        }
    }
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
async fn a_compute_domain_has_the_real_templates_and_daemons_until_it_goes() {
    let replay = Replay::start("nvls-running", "").await;
    sleep(Duration::from_secs(1)).await;
    let label = "resource.nvidia.com/computeDomain";
    let template = |it: &Object| {
        let devices = &it["spec"]["spec"]["devices"];
        let parameters = &devices["config"][0]["opaque"]["parameters"];
        let class = &devices["requests"][0]["exactly"]["deviceClassName"];
        let names_its_domain = parameters["domainID"] == it.label(label).unwrap();
        json!([
            it.namespace(),
            it["metadata"]["finalizers"],
            class,
            parameters["kind"],
            names_its_domain
        ])
    };
    replay.agrees(&Kind::CLAIM_TEMPLATE, template).await;
    let daemon_sets = Kind::local("apps/v1", "DaemonSet", "daemonsets");
    let daemons = |it: &Object| {
        let name = it.name().replace(it.label(label).unwrap(), "UID");
        json!([it.namespace(), name, it["metadata"]["finalizers"]])
    };
    replay.agrees(&daemon_sets, daemons).await;
    replay
        .agrees(&Kind::COMPUTE_DOMAIN, |it| it["status"].clone())
        .await;

    let domain = Kind::COMPUTE_DOMAIN.of(&replay.made(&Kind::COMPUTE_DOMAIN).await[0]);
    replay
        .api
        .delete(&domain, Deletion::default())
        .await
        .unwrap();
    sleep(Duration::from_secs(1)).await;
    for kind in [Kind::COMPUTE_DOMAIN, Kind::CLAIM_TEMPLATE, daemon_sets] {
        assert_eq!(replay.made(&kind).await, []);
    }
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
async fn a_job_ends_as_the_real_ones_did() {
    for (state, faults) in [
        ("net-completed", ""),
        ("failed-launcher", "{kind: wrong_results}"),
    ] {
        let replay = Replay::start(state, &format!("faults: [{faults}]")).await;
        sleep(Duration::from_mins(10)).await;
        replay.agrees_on_the_trainjob().await;
        replay.agrees_on_the_jobset().await;
        replay.agrees(&Kind::JOB, |job| json!(job.name())).await;
    }
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
async fn kueue_says_what_the_real_one_said() {
    for (state, setup) in [
        ("queued-for-quota", PLAIN.replace("gpu: 8", "gpu: 4")),
        ("queued-nvls-inadmissible", PLAIN.to_owned()),
        (
            "queued-tas-never-admitted",
            format!("{PLAIN}, topology_aware: true"),
        ),
        ("queued-then-admitted", PLAIN.to_owned()),
    ] {
        let more = format!("faults: [{{kind: hang}}]\nkueue: {{queues: [gpus], {setup}}}");
        let replay = Replay::start(state, &more).await;
        sleep(Duration::from_mins(1)).await;
        replay.agrees_on_the_trainjob().await;
        let workload = |it: &Object| {
            let quota = it.condition("QuotaReserved").unwrap();
            let why = (quota["status"] == "False").then_some(&quota["message"]);
            let stem = it.name().rsplit_once('-').unwrap().0;
            let sets = &it["status"]["admission"]["podSetAssignments"];
            json!([
                stem,
                it["metadata"]["finalizers"],
                quota["status"],
                quota["reason"],
                why,
                sets
            ])
        };
        replay.agrees(&Kind::WORKLOAD, workload).await;
        if state != "queued-tas-never-admitted" {
            replay.agrees_on_the_jobset().await;
        }
    }
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
async fn a_preempted_job_is_suspended_and_loses_its_pods() {
    let kueue = format!("kueue: {{queues: [gpus], {PLAIN}, busy_for: 5m, preempt_after: 5s}}");
    let replay = Replay::start("preempted", &kueue).await;
    sleep(Duration::from_mins(7)).await;
    replay.agrees_on_the_trainjob().await;
    replay.agrees_on_the_jobset().await;
    let job = |job: &Object| json!([job.name(), job["spec"]["suspend"], conditions(job)]);
    replay.agrees(&Kind::JOB, job).await;
    let workload = |it: &Object| {
        let said = |name| {
            it.condition(name)
                .map(|it| json!([it["status"], it["reason"]]))
        };
        json!(["QuotaReserved", "Evicted", "Admitted"].map(said))
    };
    replay.agrees(&Kind::WORKLOAD, workload).await;
    let pods = replay.api.list(&Kind::POD.within("preempted")).await;
    assert_eq!(pods.unwrap(), []);
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
async fn a_deleted_trainjob_gets_children_again_and_is_stuck_without_its_runtime() {
    let replay = Replay::start("expired-stuck", "faults: [{kind: hang}]").await;
    let (api, stuck) = (
        &replay.api,
        recorded(replay.state, &Kind::TRAIN_JOB).remove(0),
    );
    sleep(Duration::from_mins(1)).await;
    let held = json!({"metadata": {"finalizers": stuck["metadata"]["finalizers"]}});
    api.patch(&Kind::TRAIN_JOB.of(&stuck), &held).await.unwrap();
    let first = replay.made(&Kind::JOB_SET).await.remove(0);
    for kind in [Kind::TRAIN_JOB, Kind::TRAINING_RUNTIME, Kind::JOB_SET] {
        api.delete(&kind.of(&stuck), Deletion::default())
            .await
            .unwrap();
    }
    sleep(Duration::from_secs(1)).await;
    assert_ne!(replay.made(&Kind::JOB_SET).await[0].uid(), first.uid());

    let free = json!({"metadata": {"finalizers": null}});
    let denied = api
        .patch(&Kind::TRAIN_JOB.of(&stuck), &free)
        .await
        .unwrap_err();
    assert!(
        denied
            .message
            .ends_with("must be created before the TrainJob is created"),
        "{denied}"
    );
}
