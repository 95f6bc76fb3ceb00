//! Credentials that are loaded again when the server stops accepting them.
//!
//! kube renews a token only when it knows that it is due. One can also be revoked early, or be
//! replaced in the kubeconfig by a new login.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::{Connection, Endpoint};

/// Loading may run a credential plugin, which may open a browser.
const LEAST_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Login {
    endpoint: Endpoint,
    current: Mutex<Current>,
}

struct Current {
    client: Arc<kube::Client>,
    renewed: Option<Instant>,
}

impl Login {
    pub(crate) fn new(endpoint: Endpoint, client: kube::Client) -> Self {
        let current = Current {
            client: Arc::new(client),
            renewed: None,
        };
        Self {
            endpoint,
            current: Mutex::new(current),
        }
    }

    pub(crate) async fn client(&self) -> Arc<kube::Client> {
        Arc::clone(&self.current.lock().await.client)
    }

    /// A newer client than the one that was `refused`, if there is one to be had.
    pub(crate) async fn renew(&self, refused: &Arc<kube::Client>) -> Option<Arc<kube::Client>> {
        let mut current = self.current.lock().await;
        if Arc::ptr_eq(&current.client, refused) {
            if current
                .renewed
                .is_some_and(|at| at.elapsed() < LEAST_INTERVAL)
            {
                return None;
            }
            current.renewed = Some(Instant::now());
            // `recall` refuses a context that has come to point at another server.
            let connection = Connection::recall(&self.endpoint).ok()?;
            current.client = Arc::new(connection.client().await.ok()?);
        }
        Some(Arc::clone(&current.client))
    }
}
