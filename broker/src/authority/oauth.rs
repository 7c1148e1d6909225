//! The requests to an authorization server's token and revocation endpoints (RFC 6749 and 7009). A courier carries each.

use crate::launcher::Launcher;
use base64::{Engine, prelude::BASE64_STANDARD};
use oauth2::basic::{BasicClient, BasicErrorResponse, BasicErrorResponseType, BasicTokenResponse};
use oauth2::{
    AuthorizationCode, ClientId, ClientSecret, EndpointNotSet, EndpointSet, HttpRequest, HttpResponse,
    PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, TokenResponse, TokenUrl,
};
use std::io;
use url::form_urlencoded;
use writ_egress::http;
use writ_protocol::launch::Form;
use writ_protocol::secret::{LOGIN_LIFETIME, Login, Redemption, SecretValue};
use writ_protocol::text;

type TokenClient = BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

/// writ, as a client of one server.
pub struct Client {
    pub login: Login,
    pub secret: Option<SecretValue>,
    pub ca: Option<String>,
    pub proxy: Option<String>,
    pub launcher: &'static Launcher,
}

pub struct Tokens {
    pub access: SecretValue,
    /// Seconds that `access` lasts.
    pub lifetime: u64,
    pub refresh: Option<SecretValue>,
}

pub enum Failure {
    /// The server has turned the grant or the client down, and would again.
    Refused(String),
    Unavailable(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Refused(why) | Self::Unavailable(why)) = self;
        f.write_str(why)
    }
}

impl Client {
    pub async fn redeem(&self, redemption: &Redemption) -> Result<Tokens, Failure> {
        let redirect = RedirectUrl::new(redemption.redirect_url.clone()).map_err(unavailable)?;
        let client = self.for_tokens()?.set_redirect_uri(redirect);
        let exchange = client
            .exchange_code(AuthorizationCode::new(redemption.code.expose().to_owned()))
            .set_pkce_verifier(PkceCodeVerifier::new(redemption.verifier.expose().to_owned()));
        tokens(exchange.request_async(&|request| self.send(request)).await)
    }

    pub async fn refresh(&self, token: &SecretValue) -> Result<Tokens, Failure> {
        let (client, token) = (self.for_tokens()?, RefreshToken::new(token.expose().to_owned()));
        tokens(client.exchange_refresh_token(&token).request_async(&|request| self.send(request)).await)
    }

    /// `kind` is `access_token` or `refresh_token`.
    pub async fn revoke(&self, url: &str, kind: &str, token: &SecretValue) -> Result<(), Failure> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("token", token.expose()), ("token_type_hint", kind)]);
        let mut request = http::Request::post(url);
        if let Some(secret) = &self.secret {
            let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            let login = format!("{}:{}", encode(&self.login.client_id), encode(secret.expose()));
            request = request.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(login)));
        } else {
            form.append_pair("client_id", &self.login.client_id);
        }
        let request = request.body(form.finish().into_bytes()).map_err(unavailable)?;
        match self.send(request).await.map_err(unavailable)?.status() {
            status if matches!(status.as_u16(), 200 | 204) => Ok(()),
            status => Err(Failure::Unavailable(format!("the server answered {status}"))),
        }
    }

    fn for_tokens(&self) -> Result<TokenClient, Failure> {
        let url = TokenUrl::new(self.login.token_url.clone()).map_err(unavailable)?;
        let client = BasicClient::new(ClientId::new(self.login.client_id.clone())).set_token_uri(url);
        Ok(match &self.secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.expose().to_owned())),
            None => client,
        })
    }

    async fn send(&self, request: HttpRequest) -> io::Result<HttpResponse> {
        let secret = |bytes: &[u8]| SecretValue::new(String::from_utf8_lossy(bytes).into_owned());
        let form = Form {
            url: request.uri().to_string(),
            authorization: request.headers().get("authorization").map(|value| secret(value.as_bytes())),
            body: secret(request.body()),
            ca: self.ca.clone(),
            proxy: self.proxy.clone(),
        };
        let posted = async { self.launcher.open_session()?.post(form).await };
        let (status, body) = posted.await.map_err(|refusal| io::Error::other(refusal.message))?;
        http::Response::builder().status(status).body(body.expose().into()).map_err(io::Error::other)
    }
}

/// No error quotes the reply, which may hold a credential.
fn tokens(
    reply: Result<BasicTokenResponse, RequestTokenError<io::Error, BasicErrorResponse>>,
) -> Result<Tokens, Failure> {
    let reply = reply.map_err(|error| match error {
        RequestTokenError::ServerResponse(refusal) => match refusal.error() {
            BasicErrorResponseType::Extension(_) => {
                unavailable("the server answered with an error of its own")
            }
            known => Failure::Refused(format!("the server answered `{known}`")),
        },
        RequestTokenError::Request(error) => unavailable(error),
        RequestTokenError::Parse(..) | RequestTokenError::Other(_) => unavailable("its reply is not a token"),
    })?;
    Ok(Tokens {
        access: SecretValue::new(reply.access_token().secret().clone()),
        lifetime: reply
            .expires_in()
            .map_or(LOGIN_LIFETIME, |lifetime| lifetime.as_secs().min(LOGIN_LIFETIME)),
        refresh: reply.refresh_token().map(|token| SecretValue::new(token.secret().clone())),
    })
}

fn unavailable(why: impl ToString) -> Failure {
    Failure::Unavailable(text::visible(&why.to_string()))
}
