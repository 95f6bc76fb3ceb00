//! Finds runs' objects by their labels, among every kind that the cluster serves.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use flow_cluster::{Answer, Heartbeats, LeftoverFinder, RunLeftovers, is_run_id};
use flow_engine::{Leftover, Problem};
use flow_kube_client::{Address, ApiError, Backoff, Deletion, Json, Kind, Object};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::anchor::{SILENCE, USER, clock_start, is_alive};
use super::object_labels::{RUN_LABEL, STEP_LABEL};
use super::removal::{FINALIZER_PATIENCE, POD_PATIENCE, waits_in_foreground, why_it_stays};
use super::tasks::FAN_OUT;
use super::{Session, failed_to};

const MANAGED: &str = "app.kubernetes.io/managed-by=flow";

/// Kubernetes copies a Service's labels to these, and removes them with it.
const DERIVED: [&str; 2] = ["Endpoints", "EndpointSlice"];

pub(crate) struct LabelSearch<'a> {
    session: &'a Session,
    all_namespaces: bool,
    /// The kinds of which the survey found an object.
    kinds: RefCell<Vec<Kind>>,
}

struct Found {
    address: Address,
    object: Object,
}

impl Found {
    fn run(&self) -> &str {
        self.object.label(RUN_LABEL).unwrap_or_default()
    }

    fn is_anchor(&self) -> bool {
        self.address.kind == Kind::JOB
            && self.address.name.strip_prefix("flow-") == Some(self.run())
    }

    /// Objects that are meant to last, such as a stored report, have no step label and are kept.
    fn is_for_cleanup(&self) -> bool {
        is_run_id(self.run()) && (self.is_anchor() || self.object.label(STEP_LABEL).is_some())
    }

    fn is_pod(&self) -> bool {
        self.address.kind == Kind::POD
    }

    fn heartbeat(&self) -> Option<String> {
        let deadline = &self.object["spec"]["activeDeadlineSeconds"];
        (self.is_anchor() && is_alive(&self.object))
            .then(|| format!("{} {deadline}", self.object.uid()))
    }

    /// Describes the remaining lease, if this is an anchor that has one. The server ends the lease of an anchor
    /// whose clock runs, so our own clock decides only for one that is suspended.
    fn lease(&self) -> Option<String> {
        self.heartbeat()?;
        let anchor = &self.object;
        let start = clock_start(anchor);
        let created = || anchor["metadata"]["creationTimestamp"].text().parse().ok();
        let since: Timestamp = start.or_else(created)?;
        let age = Timestamp::now().as_second() - since.as_second();
        let left = anchor["spec"]["activeDeadlineSeconds"]
            .as_i64()?
            .saturating_sub(age);
        let left = Duration::from_secs(left.try_into().unwrap_or(0));
        (start.is_some() || !left.is_zero()).then(|| {
            format!(
                "its lease runs for about {} more",
                flow_engine::Duration(left)
            )
        })
    }
}

/// The objects of some kinds, and whether Jobs could be listed in every namespace.
struct Listing {
    found: Vec<Found>,
    sees_all_anchors: bool,
}

impl<'a> LabelSearch<'a> {
    pub(crate) fn new(session: &'a Session, all_namespaces: bool) -> Self {
        Self {
            session,
            all_namespaces,
            kinds: RefCell::default(),
        }
    }

    /// One kind's objects, and whether they are those of the whole cluster.
    async fn list_kind(&self, kind: &Kind, labels: &str) -> Result<(Vec<Object>, bool), ApiError> {
        let (api, namespace) = (&self.session.api, &self.session.namespace);
        let is_denied =
            |answer: &Result<_, ApiError>| answer.as_ref().is_err_and(|error| error.is(403));
        let mut answer = api.list(&kind.everywhere().labelled(labels)).await;
        let everywhere = !is_denied(&answer);
        if !everywhere && kind.namespaced && !self.all_namespaces {
            answer = api.list(&kind.within(namespace).labelled(labels)).await;
        }
        match answer {
            // Only Jobs must be listed, because the anchors tell whether a run is alive.
            Err(error) if *kind != Kind::JOB && !error.is_transient() => Ok((Vec::new(), false)),
            answer => Ok((answer?, everywhere)),
        }
    }

    async fn list(&self, kinds: &[Kind], labels: &str) -> Result<Listing, Problem> {
        let list = async |kind: &Kind| {
            let answer = self.list_kind(kind, labels).await;
            let listed = answer.map_err(failed_to(format!("list {}", kind.resource())))?;
            Ok::<_, Problem>((kind.clone(), listed))
        };
        let lists: Vec<_> = stream::iter(kinds)
            .map(list)
            .buffered(FAN_OUT)
            .try_collect()
            .await?;
        let mut listing = Listing {
            found: Vec::new(),
            sees_all_anchors: false,
        };
        for (kind, (objects, everywhere)) in lists {
            listing.sees_all_anchors |= kind == Kind::JOB && everywhere;
            let found = objects.into_iter().map(|object| Found {
                address: kind.of(&object),
                object,
            });
            listing.found.extend(found.filter(Found::is_for_cleanup));
        }
        Ok(listing)
    }

    /// Whether a run belongs to the searched namespace. Its anchor decides, or else any of its objects.
    fn is_in_reach(&self, objects: &[Found]) -> bool {
        let is_here = |found: &Found| found.address.namespace == self.session.namespace;
        self.all_namespaces
            || match objects.iter().find(|found| found.is_anchor()) {
                Some(anchor) => is_here(anchor),
                None => {
                    objects.iter().any(is_here)
                        || objects.iter().all(|found| !found.address.kind.namespaced)
                }
            }
    }

    async fn runs(&self) -> Result<Vec<RunLeftovers>, Problem> {
        let api = &self.session.api;
        let mut kinds = api
            .removable_kinds()
            .await
            .map_err(failed_to("discover the cluster's kinds"))?;
        kinds.retain(|kind| !DERIVED.contains(&&*kind.name) && *kind != Kind::JOB);
        let labels = format!("{MANAGED},{RUN_LABEL}");
        let others = self.list(&kinds, &labels).await?.found;
        // Jobs last: a run that starts meanwhile must not be seen without its anchor.
        let mut listing = self.list(&[Kind::JOB], &labels).await?;
        listing.found.extend(others);
        // A controller may yet make pods for what was found.
        kinds.retain(|kind| {
            *kind == Kind::POD
                || listing
                    .found
                    .iter()
                    .any(|found| found.address.kind == *kind)
        });
        kinds.push(Kind::JOB);
        self.kinds.replace(kinds);

        let mut runs: BTreeMap<String, Vec<Found>> = BTreeMap::new();
        for found in listing.found {
            runs.entry(found.run().to_owned()).or_default().push(found);
        }
        let user = api.user().await;
        let in_reach = runs
            .into_iter()
            .filter(|(_, objects)| self.is_in_reach(objects));
        let leftovers = |(run, objects): (String, Vec<Found>)| RunLeftovers {
            id: run,
            things: objects
                .iter()
                .map(|found| found.address.to_string())
                .collect(),
            foreign: foreign(&objects, user.as_deref(), listing.sees_all_anchors),
            leased: objects.iter().find_map(Found::lease),
            heartbeats: objects.iter().filter_map(Found::heartbeat).collect(),
        };
        Ok(in_reach.map(leftovers).collect())
    }

    /// Deletes each, and gives the reason for each that could not be.
    async fn delete(&self, objects: impl Iterator<Item = &Found>) -> Vec<(Address, String)> {
        let delete = async |found: &Found| {
            // In the background: see `waits_in_foreground`.
            let how = Deletion {
                uid: Some(found.object.uid()),
                ..Deletion::default()
            };
            let error = self.session.api.delete(&found.address, how).await.err()?;
            Some((found.address.clone(), error.message))
        };
        let standing = objects
            .filter(|found| !found.object.is_terminating() || waits_in_foreground(&found.object));
        let answers = stream::iter(standing).map(delete).buffer_unordered(FAN_OUT);
        answers.filter_map(std::future::ready).collect().await
    }

    async fn remove_run(&self, run: &str) -> Result<Vec<Leftover>, Problem> {
        let (kinds, labels) = (
            self.kinds.borrow().clone(),
            format!("{MANAGED},{RUN_LABEL}={run}"),
        );
        let (mut for_finalizers, mut for_pods) =
            (Backoff::new(FINALIZER_PATIENCE), Backoff::new(POD_PATIENCE));
        loop {
            let left = self.list(&kinds, &labels).await?.found;
            // Pods last, or their controllers would replace them.
            let (pods, others): (Vec<_>, Vec<_>) = left.iter().partition(|found| found.is_pod());
            let (anchors, owned): (Vec<_>, Vec<_>) =
                others.into_iter().partition(|found| found.is_anchor());
            let backoff = if pods.is_empty() {
                &mut for_finalizers
            } else {
                &mut for_pods
            };
            let mut refusals = Vec::new();
            for objects in [owned, anchors, pods] {
                refusals.extend(self.delete(objects.into_iter()).await);
            }
            if left.is_empty() || !backoff.wait().await {
                let leftover =
                    |found: &Found| {
                        let refusal = refusals
                            .iter()
                            .find(|(address, _)| *address == found.address);
                        Leftover {
                            what: found.address.to_string(),
                            error: Some(refusal.map_or_else(
                                || why_it_stays(&found.object),
                                |(_, why)| why.clone(),
                            )),
                        }
                    };
                return Ok(left.iter().map(leftover).collect());
            }
        }
    }
}

/// Why a run's objects may not be this user's to remove.
fn foreign(objects: &[Found], user: Option<&str>, sees_all_anchors: bool) -> Option<String> {
    let Some(anchor) = objects.iter().find(|found| found.is_anchor()) else {
        let is_anchored = |found: &Found| {
            let mut owners = found.object["metadata"]["ownerReferences"].items().iter();
            owners.any(|owner| owner["name"].text().contains(found.run()))
        };
        return (!sees_all_anchors && !objects.iter().any(is_anchored))
            .then(|| "it may still be going, in a namespace that this user cannot see".to_owned());
    };
    let owner = anchor.object["metadata"]["annotations"][USER].as_str()?;
    (Some(owner) != user).then(|| format!("it belongs to {owner}"))
}

impl LeftoverFinder for LabelSearch<'_> {
    fn place(&self) -> String {
        let context = self
            .session
            .endpoint()
            .map_or("", |endpoint| &endpoint.context);
        if self.all_namespaces {
            format!("all namespaces of the Kubernetes context {context}")
        } else {
            format!(
                "namespace {} of the Kubernetes context {context}",
                self.session.namespace
            )
        }
    }

    fn silence(&self) -> Duration {
        SILENCE
    }

    fn find(&self) -> Answer<'_, Vec<RunLeftovers>> {
        self.runs().boxed_local()
    }

    fn heartbeats<'a>(&'a self, runs: &'a [RunLeftovers]) -> Answer<'a, Vec<Heartbeats>> {
        async {
            let jobs = self.list(&[Kind::JOB], MANAGED).await?.found;
            let heartbeats = |run: &RunLeftovers| {
                let own = jobs.iter().filter(|job| job.run() == run.id);
                own.filter_map(Found::heartbeat).collect()
            };
            Ok(runs.iter().map(heartbeats).collect())
        }
        .boxed_local()
    }

    fn remove<'a>(&'a self, run: &'a RunLeftovers) -> Answer<'a, Vec<Leftover>> {
        self.remove_run(&run.id).boxed_local()
    }
}
