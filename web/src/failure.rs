//! Why a request came to nothing, as a page or as JSON.

use crate::html;
use askama::Template;
use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use writ_protocol::{Code, Refusal, text};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Template)]
#[template(path = "failure.html")]
pub struct Failure {
    status: StatusCode,
    message: String,
    next: String,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn;

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>, next: impl Into<String>) -> Self {
        Self { status, message: message.into(), next: next.into() }
    }

    pub fn signed_out() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "You are not signed in.", "")
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message, "")
    }

    pub fn malformed(what: impl std::fmt::Display) -> Self {
        let message = text::clip(&format!("The request is not valid: {what}."), 500);
        Self::new(StatusCode::BAD_REQUEST, message, "Load the page again.")
    }

    pub fn changed() -> Self {
        let next = "Nothing was decided. Read it again.";
        Self::new(StatusCode::CONFLICT, "This has changed since it was shown.", next)
    }

    pub fn internal(error: impl std::fmt::Display) -> Self {
        tracing::error!("{error}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "The page has failed.", "Its log says why.")
    }

    /// For someone who has not signed in, who is not to learn paths or uids from it.
    pub fn without_details(self) -> Self {
        if !self.status.is_server_error() {
            return self;
        }
        tracing::warn!("{}", self.message);
        Self::new(self.status, "writ cannot do that now.", "`writ doctor` says why.")
    }

    pub fn as_json(&self) -> Response {
        let words = text::visible_lines(format!("{} {}", self.message, self.next).trim_end());
        (self.status, html::json(&json!({ "message": words }))).into_response()
    }

    pub fn as_page(&self) -> Response {
        let page = match self.status {
            StatusCode::UNAUTHORIZED => html::bare("Sign in", &SignIn),
            _ => html::bare("Not available", self),
        };
        (self.status, page.ok().unwrap_or(axum::response::Html(String::new()))).into_response()
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { code, message, next }: Refusal) -> Self {
        let status = match code {
            Code::NotFound | Code::UnknownJob => StatusCode::NOT_FOUND,
            Code::NotPermitted => StatusCode::FORBIDDEN,
            Code::Conflict => StatusCode::CONFLICT,
            Code::BrokerUnavailable | Code::IssuerUnavailable | Code::StorageUnavailable => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self { status, message, next }
    }
}

/// The guard gives it its form, as that depends on the request.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}
