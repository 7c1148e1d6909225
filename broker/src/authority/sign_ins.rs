//! The life of a sign-in: its code is redeemed, its access token is renewed while work needs it, and it is revoked.
//!
//! A refresh token may work only once, so one request at a time goes to the server for each secret, and its answer is
//! stored before anything uses it.

use super::oauth::{Client, Failure, Tokens};
use super::secrets::{Renewal, Stored};
use crate::Result;
use crate::authority::Authority;
use crate::journal::Subject;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Mutex;
use writ_ipc::{clock, fault};
use writ_protocol::audit::Audit;
use writ_protocol::job::{Job, Task};
use writ_protocol::secret::{self, LOGIN_LIFETIME, Lapse, Login, Redemption, SecretInfo, SecretValue, Use};
use writ_protocol::{Code, Refusal, Timestamp, later};

/// The least time between two renewals that succeed.
const SHORTEST_USE: Duration = Duration::from_millis(250);
/// After a failure, a token that still works is used for this long before the next try.
pub const RETRY: u64 = 10;

impl Authority {
    pub async fn redeem(&self, redemption: Redemption, operator: u32) -> Result<SecretInfo> {
        let Redemption { name, receivers, mut login, ca, .. } = redemption.clone();
        let dealing = self.dealing(&name);
        let (_held, now) = (dealing.lock().await, clock::now());
        // All that can refuse comes first: a credential that cannot be stored would stay live, unknown.
        let next_generation = || self.secrets.next_generation(&name, receivers.clone(), operator, now);
        let owner = next_generation()?.owner;
        self.journal.check_room()?;
        let client = self.client(&login, &login.token_url, ca.clone(), owner)?;
        let tokens = client.redeem(&redemption).await.map_err(|why| {
            let message = format!("Nothing was stored. The server gave no credential for the code: {why}.");
            Refusal::new(Code::SecretUnavailable, message, "Sign in again.")
        })?;
        let refresh_token = tokens.refresh.clone().filter(|_| login.refresh);
        let renewal = refresh_token.map(|token| renewal(token, ca, &tokens, now));
        login.refresh = renewal.is_some();
        login.expires_at = later(now, if login.refresh { LOGIN_LIFETIME } else { tokens.lifetime });
        // A sign-out may have come meanwhile, and must stand.
        let mut info = next_generation()?;
        info.login = Some(Login { lapse: None, ..login });
        self.journal.write(|| {
            self.journal.event(Subject::default().by(operator), Audit::SecretSet { name })?;
            self.secrets.store(info, tokens.access, renewal)
        })
    }

    /// Whether `task` uses a sign-in whose token is renewed.
    pub fn uses_short_tokens(&self, job: &Job, task: Task<'_>) -> bool {
        let is_renewed = |name| {
            self.secrets.read(name).is_ok_and(|stored| stored.is_some_and(|stored| stored.renewal.is_some()))
        };
        secret::uses(job, task).into_iter().any(|(name, _)| is_renewed(name))
    }

    /// Renews each token that `task` may use and that is due. Refuses if one has expired and cannot be renewed.
    pub async fn renew_tokens(&'static self, job: &Job, task: Task<'_>, approvers: &[u32]) -> Result<()> {
        for (name, used) in secret::uses(job, task) {
            if self.secrets.permitted(name, used, approvers, clock::now()).is_ok_and(|stored| is_due(&stored))
            {
                // In a task of its own, so that no cancellation can lose the server's answer.
                let name = name.to_owned();
                let renewed = tokio::task::spawn_local(async move { self.renew(&name).await }).await;
                renewed.unwrap_or(Ok(()))?;
            }
        }
        Ok(())
    }

    async fn renew(&self, name: &str) -> Result<()> {
        let dealing = self.dealing(name);
        let _held = dealing.lock().await;
        let Some(Stored { info, renewal: Some(old), .. }) = self.secrets.read(name)?.filter(is_due) else {
            return Ok(());
        };
        let (Some(login), asked_at) = (&info.login, clock::now()) else { return Ok(()) };
        // The old token is spent by the request, so there must be room for the new one.
        let client = self.client(login, &login.token_url, old.ca.clone(), info.owner);
        let answer = match self.journal.check_room().and(client) {
            Ok(client) => client.refresh(&old.refresh_token).await,
            Err(refusal) => Err(Failure::Unavailable(refusal.message.trim_end_matches('.').to_owned())),
        };
        fault::point("broker.refreshed");

        // Meanwhile it may have been signed out, and must then keep the new tokens for their revocation.
        let is_same =
            |stored: &Stored| (stored.info.generation, stored.info.set_at) == (info.generation, info.set_at);
        let Some(Stored { mut info, value, .. }) = self.secrets.read(name)?.filter(is_same) else {
            return Ok(());
        };
        match answer {
            Ok(tokens) => {
                let token = tokens.refresh.clone().unwrap_or(old.refresh_token);
                let renewal = renewal(token, old.ca, &tokens, asked_at);
                self.secrets.store(info, tokens.access, Some(renewal)).map(drop)
            }
            Err(Failure::Refused(cause)) => {
                if let Some(login) = &mut info.login {
                    login.expires_at = login.expires_at.min(old.expires_at);
                    login.lapse = Some(Lapse { since: clock::now(), cause: cause.clone() });
                }
                // It may still be live at the server, so it is kept for a sign-out to revoke.
                self.secrets.store(info, value, Some(old))?;
                self.journal.event(Subject::default(), Audit::SecretLapsed { name: name.to_owned(), cause })
            }
            Err(Failure::Unavailable(_)) if clock::now() < old.expires_at => {
                let due = later(clock::now(), RETRY).min(old.expires_at);
                self.secrets.store(info, value, Some(Renewal { due, ..old })).map(drop)
            }
            Err(Failure::Unavailable(why)) => {
                let message =
                    format!("The token of the secret `{name}` has expired, and was not renewed: {why}.");
                Err(Refusal::new(Code::SecretUnavailable, message, "Try again in a while."))
            }
        }
    }

    /// Has the server revoke a sign-in that has been disabled.
    pub async fn revoke_sign_in(&self, name: &str, ca: Option<String>) -> Result<()> {
        let dealing = self.dealing(name);
        let _held = dealing.lock().await;
        let Stored { info, value, renewal, .. } = self.secrets.existing(name)?;
        let not_revoked = |why: String, next: String| {
            Refusal::new(
                Code::SecretUnavailable,
                format!("No step can use `{name}` any more, but {why}."),
                next,
            )
        };
        let Some(login @ Login { revoke_url: Some(url), .. }) = &info.login else {
            let next = format!("Revoke it in your account there, then run `writ secret rm {name}`.");
            return Err(not_revoked("its server has no known way to revoke it".to_owned(), next));
        };
        let again = |why: String| {
            let next = format!("It is kept until it is. Run `writ secret logout {name}` again.");
            not_revoked(format!("it is not revoked yet: {}", why.trim_end_matches('.')), next)
        };
        let ca = ca.or(renewal.as_ref().and_then(|renewal| renewal.ca.clone()));
        let client = self.client(login, url, ca, info.owner).map_err(|why| again(why.message))?;
        if let Some(Renewal { refresh_token, .. }) = renewal {
            client
                .revoke(url, "refresh_token", &refresh_token)
                .await
                .map_err(|why| again(why.to_string()))?;
        }
        client.revoke(url, "access_token", &value).await.map_err(|why| again(why.to_string()))
    }

    /// A client for the endpoint at `url`, to which the client's secret must be bound.
    fn client(&self, login: &Login, url: &str, ca: Option<String>, owner: u32) -> Result<Client> {
        let release = |name: &String| {
            self.secrets.permitted(name, Use::Client(url, ca.as_deref()), &[owner], clock::now())
        };
        let secret = login.client_secret.as_ref().map(release).transpose()?.map(|stored| stored.value);
        let proxy = self.trust()?.instance.proxy.clone();
        Ok(Client { login: login.clone(), secret, ca, proxy, launcher: self.launcher })
    }

    fn dealing(&self, name: &str) -> Rc<Mutex<()>> {
        self.dealings.borrow_mut().entry(name.to_owned()).or_default().clone()
    }
}

fn is_due(stored: &Stored) -> bool {
    let (now, Stored { info, renewal, .. }) = (clock::now(), stored);
    let is_live = !info.disabled
        && info.login.as_ref().is_some_and(|login| now < login.expires_at && login.lapse.is_none());
    is_live && renewal.as_ref().is_some_and(|renewal| now >= renewal.due)
}

/// A token is renewed after half its life. Servers count in whole seconds, so that life may be one shorter.
fn renewal(refresh_token: SecretValue, ca: Option<String>, tokens: &Tokens, asked_at: Timestamp) -> Renewal {
    let half = (Duration::from_secs(tokens.lifetime.saturating_sub(1)) / 2).max(SHORTEST_USE);
    let expires_at = later(asked_at, tokens.lifetime);
    Renewal { refresh_token, ca, due: asked_at.checked_add(half).unwrap_or(expires_at), expires_at }
}
