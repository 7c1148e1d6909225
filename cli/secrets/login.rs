//! `writ secret login` and `logout`: OAuth 2's authorization code with PKCE. The broker redeems the code, so no token comes here.

use super::callback::Callback;
use super::say;
use super::store::{self, Binding};
use crate::context::Context;
use crate::progress::while_waiting;
use anyhow::{Context as _, Result, anyhow, bail, ensure};
use oauth2::basic::BasicClient;
use oauth2::{
    AuthUrl, ClientId, CsrfToken, HttpRequest, HttpResponse, PkceCodeChallenge, RedirectUrl, Scope,
};
use serde_json::{Value, json};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_egress::http;
use writ_operator::words;
use writ_protocol::net::Address;
use writ_protocol::operator::Request;
use writ_protocol::secret::{Login, Redemption, SecretInfo, SecretValue};
use writ_protocol::{rules, text};

#[derive(clap::Args)]
pub struct SignIn {
    name: String,
    #[command(flatten)]
    binding: Binding,
    /// The id of a client that is registered with the server
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The stored secret with which that client proves itself; it must be bound to the server
    #[arg(long, value_name = "NAME")]
    client_secret: Option<String>,
    /// Renew short tokens as work needs them, within the sign-in's 30 days
    #[arg(long)]
    refresh: bool,
    /// Stop renewing them, if the last sign-in did
    #[arg(long, conflicts_with = "refresh")]
    no_refresh: bool,
    /// The server, if it publishes its endpoints; otherwise give the URLs below
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// Where the browser signs in
    #[arg(long, value_name = "URL")]
    authorize_url: Option<String>,
    /// Where the code is exchanged for the credential
    #[arg(long, value_name = "URL")]
    token_url: Option<String>,
    /// Where `writ secret logout` revokes it
    #[arg(long, value_name = "URL")]
    revoke_url: Option<String>,
    /// A permission to ask for; can be repeated
    #[arg(long)]
    scope: Vec<String>,
    /// The port of http://127.0.0.1:PORT/callback, for a server that wants a fixed one
    #[arg(long)]
    port: Option<u16>,
}

#[derive(clap::Args)]
pub struct SignOut {
    name: String,
    /// Trust these certificates for the server, instead of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

/// How the operator's side reaches the authorization server.
struct Web {
    ca: Option<String>,
    upstream: Option<Address>,
}

impl Web {
    fn new(context: &Context, ca: Option<&Path>) -> Result<Self> {
        let upstream = context.layout.instance()?.proxy.as_deref().and_then(Address::parse);
        Ok(Self { ca: store::read_ca(ca)?, upstream })
    }

    fn send(&self, request: HttpRequest) -> io::Result<HttpResponse> {
        let send = || writ_egress::client::exchange(request, self.ca.as_deref(), self.upstream.clone());
        while_waiting("Waiting for the server", send)
    }

    fn metadata(&self, issuer: &str) -> Result<Value> {
        let issuer = issuer.trim_end_matches('/');
        let Address { origin, path, .. } = private(issuer, "--issuer")?;
        let oauth = format!("{origin}/.well-known/oauth-authorization-server{}", path.trim_end_matches('/'));
        for url in [oauth, format!("{issuer}/.well-known/openid-configuration")] {
            let reply = self.send(http::Request::get(url).body(Vec::new())?)?;
            let metadata: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
            if metadata["issuer"].as_str().is_some_and(|named| named.trim_end_matches('/') == issuer) {
                return Ok(metadata);
            }
        }
        bail!("{issuer} publishes no endpoints under that name. Give --authorize-url and --token-url.")
    }
}

/// An address that codes and credentials can be sent to without others reading them.
fn private(url: &str, option: &str) -> Result<Address> {
    let address = Address::parse(url)
        .filter(|address| address.origin.tls || address.origin.endpoint.host.is_loopback());
    address.ok_or_else(|| anyhow!("{option} must be an https URL, and {} is not.", text::quote(url)))
}

impl SignIn {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        // All that can refuse comes first: a credential that cannot be stored would stay live, unknown.
        ensure!(rules::is_name(&self.name), "A secret's name is up to 64 letters, digits, `-`, `_` and `.`.");
        let (old, me) = (store::find(context, &self.name)?, nix::unistd::geteuid());
        if let Some(old) = &old {
            ensure!(me.is_root() || me.as_raw() == old.owner, "`{}` belongs to uid {}.", old.name, old.owner);
            old.check_replaceable()?;
        }
        let receivers = self.binding.receivers(old.as_ref(), &[])?;
        let web = Web::new(context, self.binding.ca.as_deref())?;
        let login = self.settings(&web, old.and_then(|secret| secret.login))?;
        if let Some(name) = &login.client_secret {
            check_client_secret(context, name, &login)?;
        }

        let (callback, wants_refresh) = (Callback::listen(self.port)?, login.refresh);
        let redirect_url = callback.url.clone();
        let (code, verifier) = obtain_code(&login, callback)?;
        let redemption =
            Redemption { name: self.name, receivers, login, code, verifier, redirect_url, ca: web.ca };
        let redeem = || context.broker(&Request::Redeem(redemption.into()));
        let info: SecretInfo = while_waiting("Waiting for the server", redeem)?;
        let login = info.login.as_ref().context("the broker stored no sign-in")?;
        if wants_refresh && !login.refresh {
            say(
                "warning: the server gave no refresh token. Many give one only with `--scope offline_access`.",
            );
        }
        let (until, how) =
            (words::time(login.expires_at), if login.refresh { "is renewed" } else { "lasts" });
        let again = format!("Before then, sign in again with `writ secret login {}`.", info.name);
        context.show(&info, || format!("{}\nIt {how} until {until}. {again}", store::stored(&info)))
    }

    /// Each comes from its option, or else from the issuer, or else from the last sign-in.
    fn settings(&self, web: &Web, old: Option<Login>) -> Result<Login> {
        let published = self.issuer.as_deref().map(|issuer| web.metadata(issuer)).transpose()?;
        // Another server must not inherit the endpoint to which credentials go for revocation.
        let same_server = old.as_ref().filter(|_| self.issuer.is_none() && self.token_url.is_none());
        let url = |given: &Option<String>, field: &str, kept: Option<&String>, option: &str| {
            let published = published.as_ref().and_then(|metadata| metadata[field].as_str());
            let url = given.as_deref().or(published).or(kept.map(String::as_str));
            url.map(|url| private(url, option).map(|_| url.to_owned())).transpose()
        };
        let kept = same_server.map(|login| &login.authorize_url);
        let authorize_url = url(&self.authorize_url, "authorization_endpoint", kept, "--authorize-url")?;
        let kept = same_server.map(|login| &login.token_url);
        let token_url = url(&self.token_url, "token_endpoint", kept, "--token-url")?;
        let kept = same_server.and_then(|login| login.revoke_url.as_ref());
        let revoke_url = url(&self.revoke_url, "revocation_endpoint", kept, "--revoke-url")?;
        let (authorize_url, token_url) = authorize_url
            .zip(token_url)
            .context("Name the server, with --issuer or with --authorize-url and --token-url.")?;
        let same_client = same_server.filter(|_| self.client_id.is_none());
        let client_secret =
            self.client_secret.clone().or(same_client.and_then(|login| login.client_secret.clone()));
        let refresh = self.refresh || (!self.no_refresh && same_server.is_some_and(|login| login.refresh));
        let (old_id, old_scopes) = old.map(|login| (login.client_id, login.scopes)).unzip();
        Ok(Login {
            client_id: self.client_id.clone().or(old_id).context("Name the client, with --client-id.")?,
            authorize_url,
            token_url,
            revoke_url,
            scopes: old_scopes.filter(|_| self.scope.is_empty()).unwrap_or_else(|| self.scope.clone()),
            expires_at: writ_ipc::clock::now(),
            refresh,
            client_secret,
            lapse: None,
        })
    }
}

/// The broker judges this too, but only once the person has signed in.
fn check_client_secret(context: &Context, name: &str, login: &Login) -> Result<()> {
    let origin = private(&login.token_url, "--token-url")?.origin.to_string();
    let is_bound = store::find(context, name)?.is_some_and(|secret| secret.receivers.contains(&origin));
    ensure!(is_bound, "Store the client's secret first: `writ secret set {name} --for {origin}`.");
    Ok(())
}

/// The browser's code, and the verifier that goes with it.
fn obtain_code(login: &Login, callback: Callback) -> Result<(SecretValue, SecretValue)> {
    let client = BasicClient::new(ClientId::new(login.client_id.clone()))
        .set_auth_uri(AuthUrl::new(login.authorize_url.clone())?)
        .set_redirect_uri(RedirectUrl::new(callback.url.clone())?);
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let scopes = login.scopes.iter().cloned().map(Scope::new);
    let mut request =
        client.authorize_url(CsrfToken::new_random).add_scopes(scopes).set_pkce_challenge(challenge);
    // OpenID Connect ignores that scope otherwise.
    if login.refresh && login.scopes.iter().any(|scope| scope == "offline_access") {
        request = request.add_extra_param("prompt", "consent");
    }
    let (url, state) = request.url();
    say(&format!(
        "Open this in a browser and sign in:\n\n{url}\n\nIf the browser is on another machine, it will end on \
         a page that does not load.\nPaste that page's address here, and press Enter."
    ));
    Ok((SecretValue::new(callback.code(state.secret())?), SecretValue::new(verifier.into_secret())))
}

impl SignOut {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let (name, ca) = (self.name, store::read_ca(self.ca.as_deref())?);
        let log_out = || context.broker::<()>(&Request::Logout { name: name.clone(), ca });
        while_waiting("Waiting for the server", log_out)?;
        context
            .show(&json!({ "revoked": name }), || format!("The server revoked `{name}`, and it is deleted."))
    }
}
