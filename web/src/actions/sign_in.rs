//! Enrolling a passkey, and signing in and out. The issuer judges all of it.

use crate::app::App;
use crate::failure::{Failure, Result};
use crate::fields::{Fields, MAX_BODY};
use crate::html::{self, Page};
use askama::Template;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::SET_COOKIE;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::sync::Arc;
use writ_protocol::issuing::PageRequest;
use writ_protocol::passkey::{Challenge, Decision};

#[derive(Template)]
#[template(path = "enrol.html")]
struct Enrol;

pub async fn enrolment_page() -> Result<Page> {
    html::bare("Add a passkey", &Enrol)
}

pub async fn begin_enrolment(State(app): State<Arc<App>>, body: Body) -> Result<Response> {
    let token = Fields::read(body, MAX_BODY).await?.get("token").unwrap_or_default().to_owned();
    let options: Value = ask_issuer(&app, PageRequest::BeginEnrolment { token }).await?;
    Ok(html::json(&json!({ "options": options })))
}

pub async fn enrol(State(app): State<Arc<App>>, body: Body) -> Result<Response> {
    let fields = Fields::read(body, MAX_BODY).await?;
    let (token, name) = (fields.required("token")?, fields.required("name")?);
    begin_session(&app, PageRequest::Enrol { token, name, credential: fields.json("credential")? }).await
}

pub async fn challenge(State(app): State<Arc<App>>) -> Result<Response> {
    let request = PageRequest::Challenge { decision: Decision::SignIn, operator: None };
    Ok(html::json(&ask_issuer::<Challenge>(&app, request).await?))
}

pub async fn sign_in(State(app): State<Arc<App>>, body: Body) -> Result<Response> {
    let response = Fields::read(body, MAX_BODY).await?.json("response")?;
    begin_session(&app, PageRequest::SignIn(response)).await
}

pub async fn sign_out(State(app): State<Arc<App>>, headers: HeaderMap) -> Response {
    ([(SET_COOKIE, app.sessions.end(&headers))], html::json(&json!({ "message": "Signed out." })))
        .into_response()
}

async fn begin_session(app: &Arc<App>, request: PageRequest) -> Result<Response> {
    let cookie = app.sessions.begin(ask_issuer(app, request).await?);
    Ok(([(SET_COOKIE, cookie)], html::json(&json!({ "message": "" }))).into_response())
}

async fn ask_issuer<T: DeserializeOwned + Send + 'static>(app: &Arc<App>, request: PageRequest) -> Result<T> {
    let (place, app) = (app.anyone.enter().await, app.clone());
    place.run(move || app.issuer(request)).await.map_err(Failure::without_details)
}
