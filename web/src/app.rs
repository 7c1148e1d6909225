//! What all requests share.

use crate::failure::{Failure, Result};
use crate::sessions::Sessions;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use writ_ipc::Layout;
use writ_ipc::client::{Client, Door};
use writ_protocol::issuing::{PageRequest, Request};

pub struct App {
    pub layout: Layout,
    pub origin: String,
    pub sessions: Sessions,
    /// For those who have not signed in.
    pub anyone: Lane,
    pub reads: Lane,
    /// For resolving jobs and comparing files, which can take long.
    pub reviews: Lane,
    pub decisions: Lane,
    pub stops: Lane,
}

impl App {
    pub fn new(layout: Layout, instance: &str, origin: &str) -> Self {
        Self {
            layout,
            origin: origin.to_owned(),
            sessions: Sessions::new(instance, origin),
            anyone: Lane::new(2),
            reads: Lane::new(4),
            reviews: Lane::new(4),
            decisions: Lane::new(4),
            stops: Lane::new(2),
        }
    }

    pub fn issuer<T: DeserializeOwned>(&self, request: PageRequest) -> Result<T> {
        Ok(Client::connect(&self.layout, Door::Issuer)?.call(&Request::Page(request))?)
    }
}

/// A few threads for one kind of work. No kind waits for another, so nothing delays a revocation.
pub struct Lane(Arc<Semaphore>);

/// One of a lane's threads.
pub struct Place(Option<OwnedSemaphorePermit>);

impl Lane {
    fn new(places: usize) -> Self {
        Self(Arc::new(Semaphore::new(places)))
    }

    pub async fn enter(&self) -> Place {
        Place(self.0.clone().acquire_owned().await.ok())
    }
}

impl Place {
    /// The work goes on, and keeps its place, if the browser leaves.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let work = move || {
            let _place = self.0;
            work()
        };
        tokio::task::spawn_blocking(work).await.map_err(Failure::internal)?
    }
}
