//! The back end that speaks to a real API server.

use std::error::Error;
use std::fmt::Write as _;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{AsyncBufReadExt, FutureExt, StreamExt, TryStreamExt};
use http::{Method, Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::{Value, json};

use crate::login::Login;
use crate::mirror::WATCH_LIFE;
use crate::{
    Address, ApiError, Backend, Bytes, Call, Change, Changes, Deletion, Json, Kind, Query,
};

const PAGE_SIZE: &str = "500";

/// Leaves TLS, proxies and credentials to kube, and sends plain JSON through it.
pub(crate) struct Http(pub(crate) Login);

impl Http {
    /// A request that is refused for its credentials was not done, and is safe to send again.
    async fn send(
        &self,
        method: Method,
        url: String,
        body: Option<&Value>,
    ) -> Result<Body, ApiError> {
        let used = self.0.client().await;
        match Self::send_by(&used, method.clone(), url.clone(), body).await {
            Err(error) if error.is(401) => {
                let renewed = self.0.renew(&used).await.ok_or(error)?;
                Self::send_by(&renewed, method, url, body).await
            }
            answer => answer,
        }
    }

    async fn send_by(
        client: &kube::Client,
        method: Method,
        url: String,
        body: Option<&Value>,
    ) -> Result<Body, ApiError> {
        tracing::debug!(%method, url);
        let content_type = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = Request::builder()
            .method(method)
            .uri(url)
            .header(header::CONTENT_TYPE, content_type)
            .header(
                header::USER_AGENT,
                concat!("flow/", env!("CARGO_PKG_VERSION")),
            )
            .body(body.map_or_else(Body::empty, |body| body.to_string().into_bytes().into()))
            .map_err(|error| ApiError::refused(400, error.to_string()))?;
        let response = client.send(request).await.map_err(|error| match error {
            kube::Error::Auth(_) => ApiError::refused(401, causes(&error)),
            _ => lost(&error),
        })?;
        let (head, body) = response.into_parts();
        // 204 is how the server says that a pod has no node yet, and so no log.
        if head.status.is_success() && head.status != 204 {
            return Ok(body);
        }
        let retry_after = head
            .headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let error = ApiError::from_body(head.status.as_u16(), &collect(body).await?);
        Err(ApiError {
            retry_after: retry_after.map(Duration::from_secs),
            ..error
        })
    }
}

impl Backend for Http {
    fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Result<Value, ApiError>> {
        const STRICT: (&str, &str) = ("fieldValidation", "Strict");
        let create = |at: &Address, dry_run| {
            with(
                collection(&at.kind, &at.namespace),
                &[STRICT, ("dryRun", dry_run)],
            )
        };
        async move {
            let options;
            let (method, url, body) = match call {
                Call::Discover(api_version) => (Method::GET, root(api_version), None),
                Call::Get(at) => (Method::GET, object(at), None),
                Call::List(query, token) => (
                    Method::GET,
                    select(query, &[("limit", PAGE_SIZE), ("continue", token)]),
                    None,
                ),
                Call::Create(at, body) => (Method::POST, create(at, ""), Some(body)),
                Call::DryRun(at, body) => (Method::POST, create(at, "All"), Some(body)),
                Call::Patch(at, body) => (Method::PATCH, with(object(at), &[STRICT]), Some(body)),
                Call::PatchStatus(at, body) => (
                    Method::PATCH,
                    with(object(at) + "/status", &[STRICT]),
                    Some(body),
                ),
                Call::Delete(at, how) => {
                    options = delete_options(how);
                    (Method::DELETE, object(at), Some(&options))
                }
            };
            let body = collect(self.send(method, url, body).await?).await?;
            serde_json::from_slice(&body)
                .map_err(|error| ApiError::lost(format!("the answer is not JSON: {error}")))
        }
        .boxed()
    }

    fn watch<'a>(
        &'a self,
        query: &'a Query,
        version: &'a str,
    ) -> BoxFuture<'a, Result<Changes, ApiError>> {
        async move {
            let life = WATCH_LIFE.as_secs().to_string();
            let options = [
                ("watch", "true"),
                ("resourceVersion", version),
                ("allowWatchBookmarks", "true"),
                ("timeoutSeconds", &life),
            ];
            let body = self
                .send(Method::GET, select(query, &options), None)
                .await?;
            let lines = body
                .into_data_stream()
                .map_err(std::io::Error::other)
                .into_async_read()
                .lines();
            // A connection that breaks, even within a line, only ends the watch: it is then resumed.
            let events = lines.scan((), |(), line| {
                std::future::ready(
                    line.ok()
                        .and_then(|line| serde_json::from_str(&line).ok())
                        .map(change),
                )
            });
            Ok(events.boxed())
        }
        .boxed()
    }

    fn log<'a>(
        &'a self,
        pod: &'a Address,
        container: &'a str,
        follow: bool,
    ) -> BoxFuture<'a, Result<Bytes, ApiError>> {
        async move {
            let url = with(
                object(pod) + "/log",
                &[
                    ("container", container),
                    ("follow", if follow { "true" } else { "" }),
                ],
            );
            let body = self.send(Method::GET, url, None).await?;
            Ok(body
                .into_data_stream()
                .map_ok(Vec::from)
                .map_err(|error| lost(&error))
                .boxed())
        }
        .boxed()
    }
}

fn change(mut event: Value) -> Result<Change, ApiError> {
    let object = event.get_mut("object").map(Value::take).unwrap_or_default();
    match event["type"].text() {
        "ADDED" | "MODIFIED" => Ok(Change::Put(object.into())),
        "DELETED" => Ok(Change::Gone(object.into())),
        "BOOKMARK" => Ok(Change::Bookmark(object.into())),
        _ => {
            let code = object["code"]
                .as_u64()
                .and_then(|code| code.try_into().ok());
            Err(ApiError::refused(
                code.unwrap_or(500),
                object["message"].text(),
            ))
        }
    }
}

fn delete_options(how: Deletion<'_>) -> Value {
    let mut options =
        json!({"propagationPolicy": if how.foreground { "Foreground" } else { "Background" }});
    if let Some(uid) = how.uid {
        options["preconditions"] = json!({"uid": uid});
    }
    if how.at_once {
        options["gracePeriodSeconds"] = json!(0);
    }
    options
}

async fn collect(body: Body) -> Result<Vec<u8>, ApiError> {
    Ok(body
        .collect()
        .await
        .map_err(|error| lost(&error))?
        .to_bytes()
        .into())
}

fn lost(error: &kube::Error) -> ApiError {
    ApiError::lost(causes(error))
}

/// The outer errors of a failed connection say only "client error"; the last cause says why.
pub(crate) fn causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            let _ = write!(text, ": {cause}");
        }
    }
    text
}

/// Names come from users' manifests, and must stay one segment of the path.
fn segment(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
        None if api_version.is_empty() => "/apis".to_owned(),
        None => format!("/api/{}", segment(api_version)),
    }
}

fn collection(kind: &Kind, namespace: &str) -> String {
    match namespace {
        "" => format!("{}/{}", root(&kind.api_version), kind.plural),
        _ => format!(
            "{}/namespaces/{}/{}",
            root(&kind.api_version),
            segment(namespace),
            kind.plural
        ),
    }
}

fn object(at: &Address) -> String {
    format!(
        "{}/{}",
        collection(&at.kind, &at.namespace),
        segment(&at.name)
    )
}

fn select(query: &Query, options: &[(&str, &str)]) -> String {
    let selectors = [
        ("labelSelector", query.labels.as_str()),
        ("fieldSelector", query.fields.as_str()),
    ];
    with(
        collection(&query.kind, &query.namespace),
        &[&selectors, options].concat(),
    )
}

/// Adds the options that are not empty to a URL.
fn with(path: String, options: &[(&str, &str)]) -> String {
    let start = path.len() + 1;
    form_urlencoded::Serializer::for_suffix(path + "?", start)
        .extend_pairs(options.iter().filter(|(_, value)| !value.is_empty()))
        .finish()
}
