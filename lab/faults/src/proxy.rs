//! Passes requests on to the API server as its administrator, unless a rule says otherwise.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use flow_lab_kubernetes::ControlPlane;
use http::header::{AUTHORIZATION, RETRY_AFTER};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::wire::Wire;
use crate::{Request, Verb};

/// What happens to one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nothing.
    None,
    /// It gets this status and never reaches the server. 429 comes with `Retry-After: 1`.
    Refuse(u16),
    /// The server does it, and the connection breaks before the answer.
    LoseReply,
    /// It gets no answer at all.
    Swallow,
    /// A watch is told that its version is too old, inside a 200 as the server does it.
    Gone,
    /// The server is given a token that it does not know.
    Expired,
    /// Only these bytes of the body arrive.
    Body(Range<usize>, Ending),
}

/// What follows a part of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// A proper end, as if it were whole.
    Clean,
    /// The connection breaks.
    Cut,
    /// Silence.
    Stall,
}

/// A request, and what became of it.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// The request.
    pub request: Request,
    /// When it came.
    pub at: Instant,
    /// What was done to it.
    pub fault: Fault,
    /// What the real server answered, once it has.
    pub status: Option<u16>,
    is_open: bool,
    awaits_server: bool,
}

/// All that a proxy has seen.
#[derive(Debug, Default)]
pub struct Traffic {
    /// In the order of their arrival.
    pub exchanges: Vec<Exchange>,
    /// The most requests that were open at once, without watches.
    pub most_in_flight: usize,
    /// The most watches that were open at once.
    pub most_watches: usize,
}

impl Traffic {
    /// The name of each object of this kind that the server really made, as often as it did.
    pub fn made(&self, resource: &str) -> Vec<String> {
        let made = |exchange: &&Exchange| {
            exchange.request.is(Verb::Create, resource) && exchange.status == Some(201)
        };
        self.exchanges
            .iter()
            .filter(made)
            .map(|exchange| exchange.request.name.clone())
            .collect()
    }

    /// Whether the server has answered all that it was sent.
    pub fn is_settled(&self) -> bool {
        !self.exchanges.iter().any(|exchange| exchange.awaits_server)
    }

    fn open(&mut self, request: Request, fault: Fault) -> usize {
        self.exchanges.push(Exchange {
            request,
            at: Instant::now(),
            fault,
            status: None,
            is_open: true,
            awaits_server: false,
        });
        let open = || self.exchanges.iter().filter(|exchange| exchange.is_open);
        let watches = open()
            .filter(|exchange| exchange.request.verb == Verb::Watch)
            .count();
        self.most_in_flight = self.most_in_flight.max(open().count() - watches);
        self.most_watches = self.most_watches.max(watches);
        self.exchanges.len() - 1
    }
}

type Rule = Box<dyn FnMut(&Request) -> Fault + Send>;

/// A running proxy. It stops when it is dropped.
pub struct Proxy {
    port: u16,
    state: Arc<State>,
    _stop: oneshot::Sender<()>,
}

struct State {
    rule: Mutex<Rule>,
    traffic: Mutex<Traffic>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Proxy {
    /// Starts one that breaks nothing yet.
    pub fn start(plane: &ControlPlane) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(State {
            rule: Mutex::new(Box::new(|_| Fault::None)),
            traffic: Mutex::default(),
        });
        let (stop, stopped) = oneshot::channel();
        let (kubeconfig, shared) = (
            Kubeconfig::read_from(plane.file("kubeconfig")).unwrap(),
            Arc::clone(&state),
        );
        let tokens = std::fs::read_to_string(plane.file("tokens.csv")).unwrap();
        let admin = tokens.split(',').next().unwrap().to_owned();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime.unwrap().block_on(async {
                let relay = Relay::new(kubeconfig, admin, shared).await;
                tokio::spawn(relay.serve(listener.try_into().unwrap()));
                let _ = stopped.await;
            });
        });
        Self {
            port,
            state,
            _stop: stop,
        }
    }

    /// A kubeconfig that leads here. Any token will do, and a rule can see which it was.
    pub fn kubeconfig(&self, namespace: &str, token: &str) -> String {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://127.0.0.1:{}", self.port)}}],
            "users": [{"name": "user", "user": {"token": token}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "user", "namespace": namespace}}],
        })
        .to_string()
    }

    /// Sets the rule that decides what happens to each later request. All traffic waits while the
    /// rule runs.
    pub fn rule(&self, rule: impl FnMut(&Request) -> Fault + Send + 'static) {
        *locked(&self.state.rule) = Box::new(rule);
    }

    /// What it has seen. All traffic waits while this is held.
    pub fn traffic(&self) -> MutexGuard<'_, Traffic> {
        locked(&self.state.traffic)
    }
}

#[derive(Clone)]
struct Relay {
    server: kube::Client,
    admin: String,
    state: Arc<State>,
}

impl Relay {
    async fn new(kubeconfig: Kubeconfig, admin: String, state: Arc<State>) -> Self {
        let options = KubeConfigOptions::default();
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .unwrap();
        (config.auth_info, config.default_retry, config.proxy_url) =
            (AuthInfo::default(), false, None);
        Self {
            server: config.try_into().unwrap(),
            admin,
            state,
        }
    }

    async fn serve(self, listener: TcpListener) {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(self.clone().converse(Wire::new(connection)));
        }
    }

    /// Any error drops the connection, which is also how a fault breaks one.
    async fn converse(self, mut wire: Wire) -> io::Result<()> {
        loop {
            let message = wire.request().await?;
            let request = Request::of(&message);
            let fault = locked(&self.state.rule)(&request);
            let index = locked(&self.state.traffic).open(request, fault.clone());
            let answered = self.answer(message, fault, index, &mut wire).await;
            self.note(index, |exchange| exchange.is_open = false);
            answered?;
        }
    }

    fn note(&self, index: usize, change: impl FnOnce(&mut Exchange)) {
        change(&mut locked(&self.state.traffic).exchanges[index]);
    }

    async fn answer(
        &self,
        mut message: http::Request<Vec<u8>>,
        fault: Fault,
        index: usize,
        wire: &mut Wire,
    ) -> io::Result<()> {
        let token = match fault {
            Fault::Refuse(status) => {
                wire.head(status, (status == 429).then_some("1")).await?;
                wire.chunk(b"the proxy was told to refuse this\n").await?;
                return wire.end().await;
            }
            Fault::Gone => {
                let status = json!({"kind": "Status", "code": 410, "reason": "Expired", "message": "too old resource version"});
                wire.head(200, None).await?;
                wire.chunk(format!("{}\n", json!({"type": "ERROR", "object": status})).as_bytes())
                    .await?;
                return wire.end().await;
            }
            Fault::Swallow => return Err(wire.closed().await),
            Fault::Expired => "expired",
            Fault::None | Fault::LoseReply | Fault::Body(..) => &self.admin,
        };
        message
            .headers_mut()
            .insert(AUTHORIZATION, format!("Bearer {token}").parse().unwrap());
        self.note(index, |exchange| exchange.awaits_server = true);
        let response = self.server.send(message.map(Body::from)).await;
        let status = response
            .as_ref()
            .ok()
            .map(|response| response.status().as_u16());
        self.note(index, |exchange| {
            (exchange.status, exchange.awaits_server) = (status, false);
        });
        let (head, body) = response.map_err(io::Error::other)?.into_parts();
        let (served, ending) = match fault {
            Fault::LoseReply => return Err(io::ErrorKind::ConnectionReset.into()),
            Fault::Body(served, ending) if head.status == 200 => (served, ending),
            _ => (0..usize::MAX, Ending::Clean),
        };
        let retry_after = head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok());
        wire.head(head.status.as_u16(), retry_after).await?;
        if head.status == 204 {
            return Ok(());
        }
        copy(body, served, wire).await?;
        match ending {
            Ending::Clean => wire.end().await,
            Ending::Cut => Err(io::ErrorKind::ConnectionReset.into()),
            Ending::Stall => Err(wire.closed().await),
        }
    }
}

async fn copy(mut body: Body, served: Range<usize>, wire: &mut Wire) -> io::Result<()> {
    let mut at = 0;
    while at < served.end {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            error = wire.closed() => return Err(error),
        };
        let Some(frame) = frame else { break };
        let bytes = frame
            .map_err(io::Error::other)?
            .into_data()
            .unwrap_or_default();
        let within = |position: usize| position.saturating_sub(at).min(bytes.len());
        wire.chunk(&bytes[within(served.start)..within(served.end)])
            .await?;
        at += bytes.len();
    }
    Ok(())
}
