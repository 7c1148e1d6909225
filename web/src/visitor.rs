//! An operator who has signed in, and the page's line to the broker in their name.

use crate::app::{App, Place};
use crate::connections::Standing;
use crate::failure::{Failure, Result};
use crate::html::{self, Navigation, Page};
use askama::Template;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use writ_ipc::client::{Client, Door};
use writ_operator::words;
use writ_protocol::envelope::Envelope;
use writ_protocol::operator::Request;
use writ_protocol::passkey::SignIn;
use writ_protocol::report::{Events, InboxItem};
use writ_protocol::{Code, Refusal};

/// A handler that takes this is refused to anyone who has not signed in.
pub struct Visitor {
    pub app: Arc<App>,
    sign_in: Envelope,
}

impl FromRequestParts<Arc<App>> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let sign_in = app.sessions.find(&request.headers).ok_or_else(Failure::signed_out)?;
        // The broker judges it too, but only once the request has taken one of the places that are for operators.
        let SignIn { passkey, expires_at, .. } = sign_in.peek().map_err(Failure::internal)?;
        if writ_ipc::clock::now() >= expires_at || !app.layout.passkeys()?.has(&passkey) {
            return Err(Failure::signed_out());
        }
        request.extensions.get().inspect(|standing: &&Standing| standing.note_operator());
        Ok(Self { app: app.clone(), sign_in })
    }
}

impl Visitor {
    pub async fn read<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut Broker) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = self.app.reads.enter().await;
        self.run(place, work).await
    }

    /// For what can take long.
    pub async fn review<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut Broker) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = self.app.reviews.enter().await;
        self.run(place, work).await
    }

    pub async fn run<T: Send + 'static>(
        self,
        place: Place,
        work: impl FnOnce(&mut Broker) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        place.run(move || work(&mut self.connect()?)).await
    }

    fn connect(self) -> Result<Broker> {
        let Self { app, sign_in } = self;
        let SignIn { operator, .. } = sign_in.peek().map_err(Failure::internal)?;
        let mut client = Client::connect(&app.layout, Door::Operator)?;
        match client.call(&Request::SignIn { sign_in }) {
            Ok(()) => Ok(Broker { app, operator, client }),
            Err(Refusal { code: Code::NotPermitted, .. }) => Err(Failure::signed_out()),
            Err(refusal) => Err(refusal.into()),
        }
    }
}

pub struct Broker {
    pub app: Arc<App>,
    pub operator: u32,
    client: Client,
}

impl Broker {
    pub fn call<T: DeserializeOwned>(&mut self, request: &Request) -> std::result::Result<T, Refusal> {
        self.client.call(request)
    }

    pub fn inbox(&mut self) -> Result<Vec<InboxItem>> {
        Ok(self.call(&Request::Inbox)?)
    }

    pub fn item(&mut self, id: &str) -> Result<InboxItem> {
        let item = self.inbox()?.into_iter().find(|item| item.id == id);
        item.ok_or_else(|| Failure::not_found("This no longer waits for a decision."))
    }

    /// The number of the journal's newest event.
    pub fn newest_event(&mut self) -> Result<u64> {
        let events: Events =
            self.call(&Request::Log { after: u64::MAX, job: None, since: None, wait: false })?;
        Ok(events.cursor)
    }

    /// A whole page. What happens while `content` is gathered counts as news to it.
    pub fn page<T: Template>(
        &mut self,
        part: (&'static str, &'static str),
        title: &str,
        content: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Page> {
        let (seq, waiting) = (self.newest_event()?, self.inbox()?.len());
        let navigation = Navigation { part, operator: words::user(self.operator), waiting, seq };
        html::framed(title, Some(navigation), &content(self)?)
    }
}
