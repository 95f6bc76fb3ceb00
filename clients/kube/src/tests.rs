//! `Api` and `Mirror` against a server that follows a script.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{BoxFuture, pending, ready};
use futures::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    Address, Api, ApiError, Backend, Bytes, Call, Change, Changes, Kind, Mirror, Object, Query,
};

/// Gives its answers in order, and then none. A watch goes silent after its last event.
#[derive(Default)]
struct Script {
    answers: Mutex<VecDeque<Result<Value, ApiError>>>,
    watches: Mutex<VecDeque<Vec<Result<Change, ApiError>>>>,
    watched_from: Mutex<Vec<String>>,
}

impl Backend for Script {
    fn call<'a>(&'a self, _: Call<'a>) -> BoxFuture<'a, Result<Value, ApiError>> {
        let answer = self.answers.lock().unwrap().pop_front();
        answer.map_or_else(|| pending().boxed(), |answer| ready(answer).boxed())
    }

    fn watch<'a>(
        &'a self,
        _: &'a Query,
        version: &'a str,
    ) -> BoxFuture<'a, Result<Changes, ApiError>> {
        self.watched_from.lock().unwrap().push(version.to_owned());
        let events = self
            .watches
            .lock()
            .unwrap()
            .pop_front()
            .ok_or_else(|| status(503));
        // As on a connection, an event is not there the moment that the one before is taken.
        let arrive = async |event| {
            tokio::task::yield_now().await;
            event
        };
        let changes = |events| stream::iter(events).then(arrive).chain(stream::pending());
        ready(events.map(|events| changes(events).boxed())).boxed()
    }

    fn log<'a>(
        &'a self,
        _: &'a Address,
        _: &'a str,
        _: bool,
    ) -> BoxFuture<'a, Result<Bytes, ApiError>> {
        pending().boxed()
    }
}

fn scripted(
    answers: Vec<Result<Value, ApiError>>,
    watches: Vec<Vec<Result<Change, ApiError>>>,
) -> (Api, Arc<Script>) {
    let script = Arc::new(Script {
        answers: Mutex::new(answers.into()),
        watches: Mutex::new(watches.into()),
        ..Script::default()
    });
    (Api::new(script.clone()), script)
}

fn status(code: u16) -> ApiError {
    ApiError::refused(code, "scripted")
}

fn pod(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "uid": name, "resourceVersion": version}})
}

fn page(names: &[&str], version: &str, token: &str) -> Value {
    let items: Value = names.iter().map(|name| pod(name, version)).collect();
    json!({"metadata": {"resourceVersion": version, "continue": token}, "items": items})
}

#[tokio::test(start_paused = true)]
async fn a_call_rides_out_passing_errors_and_heeds_retry_after() {
    let busy = ApiError {
        retry_after: Some(Duration::from_secs(7)),
        ..status(429)
    };
    let (api, _) = scripted(
        vec![
            Err(status(500)),
            Err(ApiError::lost("reset")),
            Err(busy),
            Ok(pod("a", "1")),
        ],
        vec![],
    );
    let start = Instant::now();
    assert_eq!(
        api.get(&Kind::POD.at("n", "a"))
            .await
            .unwrap()
            .unwrap()
            .name(),
        "a"
    );
    assert!(start.elapsed() >= Duration::from_secs(7));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_final_and_silence_ends_in_an_error() {
    let (api, _) = scripted(vec![Err(status(403))], vec![]);
    assert_eq!(
        api.get(&Kind::POD.at("n", "a")).await.unwrap_err().code,
        Some(403)
    );
    assert_eq!(
        api.get(&Kind::POD.at("n", "a")).await.unwrap_err().code,
        None
    );
}

#[tokio::test(start_paused = true)]
async fn a_list_whose_token_expires_starts_again() {
    let answers = vec![
        Ok(page(&["a"], "1", "more")),
        Err(status(410)),
        Ok(page(&["a"], "2", "more")),
        Ok(page(&["b"], "2", "")),
    ];
    let listed = scripted(answers, vec![])
        .0
        .list(&Kind::POD.everywhere())
        .await
        .unwrap();
    assert_eq!(
        listed.iter().map(Object::name).collect::<Vec<_>>(),
        ["a", "b"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_mirror_resumes_a_stalled_watch_and_finds_what_was_deleted_in_a_gap() {
    let watches = vec![
        vec![Ok(Change::Put(pod("b", "2").into()))],
        vec![Err(status(410))],
    ];
    let (api, script) = scripted(
        vec![Ok(page(&["a"], "1", "")), Ok(page(&["b"], "9", ""))],
        watches,
    );
    let mut mirror = Mirror::open(&api, Kind::POD.everywhere()).await.unwrap();
    mirror.changed().await.unwrap();
    assert_eq!(
        mirror.objects().map(Object::name).collect::<Vec<_>>(),
        ["a", "b"]
    );

    let changes = mirror.changed().await.unwrap();
    assert!(matches!(&changes[0], Change::Gone(pod) if pod.name() == "a"));
    assert!(mirror.get("a").is_none());
    assert_eq!(script.watched_from.lock().unwrap()[..2], ["1", "2"]);

    // The server now refuses every watch, which must not be waited out for ever.
    assert_eq!(mirror.changed().await.unwrap_err().code, Some(503));
}

#[tokio::test(start_paused = true)]
async fn a_mirror_reads_on_while_its_caller_pauses() {
    let put = |number: u32| Ok(Change::Put(pod(&format!("p{number}"), "2").into()));
    let (api, _) = scripted(
        vec![Ok(page(&[], "1", ""))],
        vec![(0..300).map(put).collect()],
    );
    let mut mirror = Mirror::open(&api, Kind::POD.everywhere()).await.unwrap();
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_eq!(mirror.changed().await.unwrap().len(), 300);
}

#[tokio::test(start_paused = true)]
async fn one_stalled_try_is_followed_by_another_unless_no_retry_is_wanted() {
    for (patience, tries) in [(0, 1), (5, 2), (20, 2)] {
        let (api, _) = scripted(Vec::new(), Vec::new());
        let (api, began) = (
            api.with_patience(Duration::from_secs(patience)),
            Instant::now(),
        );
        api.get(&Kind::POD.at("n", "p")).await.unwrap_err();
        assert_eq!(began.elapsed().as_secs() / 20, tries, "{patience}");
    }
}
