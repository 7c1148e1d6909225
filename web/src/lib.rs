//! The owner's page. It runs as a user of its own, stores nothing, and can decide nothing.
//!
//! It reads, and stops things, in the name of an operator who has signed in. Every decision is a passkey's answer to
//! the issuer's challenge, which the page only carries. [`routes`] lists all that it serves.

mod actions;
mod app;
mod connections;
mod failure;
mod fields;
mod guard;
mod html;
mod pages;
mod sessions;
mod visitor;

use actions::{decide, sign_in, stop};
use app::App;
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodRouter, get, post};
use failure::Failure;
use pages::{agents, diff, grants, inbox, item, jobs, log};
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use writ_ipc::Layout;

/// Serves the page at `origin`. Returns only if it cannot start.
pub fn serve(
    layout: Layout,
    instance: &str,
    origin: &str,
    listeners: Vec<TcpListener>,
    ready: impl FnOnce(),
) -> io::Result<()> {
    let app = Arc::new(App::new(layout, instance, origin));
    let routes =
        routes().layer(axum::middleware::from_fn_with_state(app.clone(), guard::around)).with_state(app);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        connections::serve(listeners, &routes)?;
        tracing::info!("ready");
        ready();
        std::future::pending().await
    })
}

fn routes() -> Router<Arc<App>> {
    Router::new()
        // For anyone. They tell nothing about the instance.
        .route("/page.css", asset("text/css", include_str!("../assets/page.css")))
        .route("/page.js", asset("text/javascript", include_str!("../assets/page.js")))
        .route("/passkeys.js", asset("text/javascript", include_str!("../assets/passkeys.js")))
        .route("/live.js", asset("text/javascript", include_str!("../assets/live.js")))
        .route("/server.js", asset("text/javascript", include_str!("../assets/server.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .route("/enrol", get(sign_in::enrolment_page).post(sign_in::enrol))
        .route("/enrol/challenge", post(sign_in::begin_enrolment))
        .route("/sign-in/challenge", post(sign_in::challenge))
        .route("/sign-in", post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        // For an operator who has signed in.
        .route("/", get(inbox::list))
        .route("/inbox", get(inbox::list))
        .route("/inbox/{id}", get(item::show))
        .route("/diff/{id}", get(diff::file))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{agent}/{job}", get(jobs::show))
        .route("/changes/{attempt}", get(diff::of_attempt))
        .route("/output/{execution}", get(jobs::output))
        .route("/agents", get(agents::list))
        .route("/grants", get(grants::list))
        .route("/grants/{id}", get(grants::show))
        .route("/log", get(log::show))
        .route("/news", get(inbox::news))
        .route("/stop", post(stop::stop))
        .route("/decide/challenge", post(decide::challenge))
        // This one also needs the passkey itself.
        .route("/decide", post(decide::decide))
        .fallback(async |_: visitor::Visitor| Failure::not_found("There is no such page."))
}

fn asset(kind: &'static str, content: &'static str) -> MethodRouter<Arc<App>> {
    get(async move || ([(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], content))
}
