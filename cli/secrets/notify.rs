//! `writ notify`: the job with which the broker delivers notifications.

use super::{say, store};
use crate::context::Context;
use crate::roles::users;
use anyhow::{Context as _, Result, anyhow, ensure};
use writ_operator::resolve::{self, Person, programs};

use serde_json::{Value, json};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_ipc::files;
use writ_protocol::instance::{Instance, Notifier, Users};
use writ_protocol::job::{Job, Work};
use writ_protocol::net::SECRET_SLOT;
use writ_protocol::operator::Request;
use writ_protocol::rules::{self, Fault};
use writ_protocol::{jobfile, text};
use writ_worker::changeable_part;

const STEP: &str = Notifier::STEP;
const PARAMS: [&str; 3] = ["event", "job", "text"];
/// A parameter only of a notifier that uses it. It is empty while the page is off.
const LINK: &str = "link";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command for each notification
    ///
    /// {event}, {job} and {text} in its arguments are replaced. With none of them, the three are added
    /// at the end. {link} is replaced too. It shares the machine's network and /run, and sees only system directories.
    #[command(name = "command")]
    Run(Run),
    /// POST each notification as JSON
    Webhook(Webhook),
    /// Send no notifications
    Off,
    /// Show how notifications are sent
    Show,
    /// Send one now
    Test,
}

#[derive(clap::Args)]
pub struct Run {
    /// Who runs it [default: you, also under sudo]
    #[arg(long, value_name = "USER_OR_UID")]
    user: Option<String>,
    /// Another path that it may read; can be repeated
    #[arg(long, value_name = "PATH")]
    tool: Vec<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    argv: Vec<String>,
}

#[derive(clap::Args)]
pub struct Webhook {
    /// Where to send it. Leave it out when the URL is itself the secret
    #[arg(required_unless_present = "secret")]
    url: Option<String>,
    /// A secret from `writ secret set`: the URL, or else the credential for it
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// How the credential is sent [default: "Authorization: Bearer {secret}"]
    #[arg(long, requires = "secret")]
    header: Option<String>,
    /// The JSON to send, with {event}, {job}, {text} and {link} in its strings
    #[arg(long, value_name = "JSON", default_value = r#"{"event":"{event}","job":"{job}","text":"{text}"}"#)]
    body: String,
    /// Send it in the form that this service takes, as plain text that mentions nobody
    #[arg(long, value_name = "SERVICE", conflicts_with = "body")]
    format: Option<Format>,
    /// ntfy's topic, or Telegram's chat id
    #[arg(long, value_name = "NAME", requires = "format", allow_hyphen_values = true)]
    #[arg(required_if_eq_any = [("format", "ntfy"), ("format", "telegram")])]
    to: Option<String>,
    /// Trust these certificates for it, instead of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Ntfy,
    Slack,
    Discord,
    Telegram,
}

impl Format {
    /// The text can hold an agent's words, so each form turns off what the service would make of them.
    fn body(self, to: Option<&str>) -> Value {
        const DISCORDS_NO_PREVIEWS: u32 = 1 << 2;
        match self {
            Self::Ntfy => json!({ "topic": to, "title": "writ", "message": "{text}", "click": "{link}" }),
            // Slack reads mentions and links in `text`, but not in a block of plain text.
            Self::Slack => json!({
                "text": "writ: {event} {job}",
                "blocks": [{ "type": "section", "text": { "type": "plain_text", "text": "{text}", "emoji": false } },
                    { "type": "context", "elements": [{ "type": "mrkdwn", "text": "writ {link}" }] }],
            }),
            Self::Discord => {
                json!({ "content": "{text}", "allowed_mentions": { "parse": [] }, "flags": DISCORDS_NO_PREVIEWS })
            }
            Self::Telegram => {
                json!({ "chat_id": to, "text": "{text}", "link_preview_options": { "is_disabled": true } })
            }
        }
    }
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let (instance, me) = (context.layout.instance()?, nix::unistd::geteuid());
        let is_owner = matches!(instance.users, Users::Single { uid, .. } if uid == me.as_raw());
        ensure!(
            me.is_root() || is_owner,
            "The notifier runs with no grant, so it is root's to manage. Use sudo."
        );
        let file = context.layout.notifier_file();
        match self {
            Self::Run(run) => save(context, &instance, run.job_file(&instance)?)?,
            Self::Webhook(webhook) => save(context, &instance, webhook.job_file(context)?)?,
            Self::Off => files::remove(&file).and_then(|()| files::sync_parent(&file))?,
            Self::Show => {}
            Self::Test => {
                ensure!(load(&file)?.is_some(), "{}", describe(None));
                context.broker::<()>(&Request::TestNotification)?;
                let words = "A test notification is on its way. If it does not come, `writ status` says why.";
                return context.show(&json!({ "queued": true }), || words.to_owned());
            }
        }
        let job = load(&file)?;
        context.show(&json!({ "notifier": job }), || describe(job.as_ref()))
    }
}

impl Run {
    fn job_file(mut self, instance: &Instance) -> Result<Value> {
        let slots = PARAMS.map(|name| format!("{{{name}}}"));
        if !self.argv.iter().any(|arg| slots.iter().any(|slot| arg.contains(slot))) {
            self.argv.extend(slots);
        }
        if self.argv[0].contains('/') {
            let program = std::path::absolute(&self.argv[0])?;
            self.argv[0] = program.to_string_lossy().into_owned();
            let is_roots = matches!(changeable_part(&program, None), Ok(None));
            self.tool.extend((!(programs::is_system(&program) && is_roots)).then_some(program));
        }
        let mut step = json!({ "run": self.argv, "system": true });
        if instance.is_single_user() {
            ensure!(self.user.is_none(), "In single-user mode the command runs as you. Leave out --user.");
        } else {
            let you = || users::sudoer().map_or("root".to_owned(), |uid| uid.to_string());
            step["user"] = self.user.unwrap_or_else(you).into();
        }
        Ok(json!({ "tools": self.tool, "steps": { STEP: step } }))
    }
}

impl Webhook {
    fn job_file(self, context: &Context) -> Result<Value> {
        let body: Value = match self.format {
            Some(format) => format.body(self.to.as_deref()),
            None => serde_json::from_str(&self.body).context("--body is not JSON")?,
        };
        let path =
            self.url.as_deref().and_then(|url| url::Url::parse(url).ok()).map(|url| url.path().to_owned());
        ensure!(
            !matches!(self.format, Some(Format::Ntfy)) || path.is_none_or(|path| path == "/"),
            "ntfy takes JSON only at its root. Give the URL without the topic, and the topic with --to."
        );
        if let Some(name) = self.secret.as_ref().filter(|name| matches!(store::find(context, name), Ok(None)))
        {
            say(&format!("warning: there is no such secret yet. Run `writ secret set {name} --for ORIGIN`."));
        }
        ensure!(
            self.url.as_ref().is_none_or(|url| !url.contains(['?', '@'])),
            "A URL with a query or a password is a secret: store it with `writ secret set NAME --for ORIGIN`, \
             and give only `--secret NAME` here."
        );
        let bearer =
            (self.url.is_some() && self.secret.is_some()).then(|| "Authorization: Bearer {secret}".into());
        let url = self.url.unwrap_or(SECRET_SLOT.into());
        let mut service =
            json!({ "url": url, "secret": self.secret, "header": self.header.or(bearer), "ca": self.ca });
        service.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let http = json!({ "service": STEP, "method": "POST", "path": "/", "json": body });
        Ok(json!({ "services": { STEP: service }, "steps": { STEP: { "http": http } } }))
    }
}

/// Goes the way of any job file, so that the same rules and lookups apply.
fn save(context: &Context, instance: &Instance, mut file: Value) -> Result<()> {
    (file["id"], file["title"]) = ("notifier".into(), "Deliver notifications".into());
    file["steps"][STEP]["timeout"] = "1m".into();
    let has_link = file.to_string().contains("{link}");
    for name in PARAMS.into_iter().chain(has_link.then_some(LINK)) {
        file["steps"][STEP]["params"][name] =
            json!({ "type": "string", "max_length": 2000, "allow_dash": true });
    }
    let refuse = |faults: Vec<Fault>| {
        let lines: String = faults.iter().map(|fault| format!("\n  {} {}", fault.cause, fault.fix)).collect();
        anyhow!("Nothing was changed:{lines}")
    };
    let toml = toml::to_string(&file).context("Nothing was changed: --body may not hold null")?;
    let draft = jobfile::parse(toml.as_bytes())
        .map_err(|faults| refuse(faults.into_iter().map(|located| located.fault).collect()))?;
    let job = resolve::look_up(draft, &std::env::current_dir()?, &Person::current(users::sudoer()))
        .map_err(refuse)?;
    let faults = rules::resolved(&job, &[0]);
    ensure!(faults.is_empty(), refuse(faults));
    if let Some((Work::Run(command), Some(user))) =
        job.steps.get(STEP).map(|step| (&step.action.work, &step.action.reach.user))
        && let Some(part) = changeable_part(command.program.as_ref(), Some(user.uid))?
    {
        let cause = format!(
            "{} would run as {}, but others can change {}.",
            command.program,
            user.name,
            part.display()
        );
        let fix = "Take their right away with `chmod go-w`, or put it in /usr/local/bin, owned by root.";
        return Err(refuse(vec![Fault::new("", cause, fix)]));
    }
    let path = context.layout.notifier_file();
    files::write_json(&path, &Notifier { format: Notifier::FORMAT, job }, 0o640)?;
    let broker = instance.broker();
    let owner = instance.is_single_user().then_some(broker.uid);
    Ok(std::os::unix::fs::chown(&path, owner, Some(broker.gid)).map_err(files::at(&path))?)
}

fn load(file: &Path) -> io::Result<Option<Job>> {
    match files::read_versioned::<Notifier>(file, Notifier::FORMAT) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(|notifier| Some(notifier.job)),
    }
}

fn describe(job: Option<&Job>) -> String {
    let Some((job, step)) = job.and_then(|job| Some((job, job.steps.get(STEP)?))) else {
        return "Notifications are off. Set them up with `writ notify command` or `writ notify webhook`."
            .into();
    };
    let how = match (&step.action.work, job.services.get(STEP)) {
        (Work::Run(command), _) => {
            let user = step.action.reach.user.as_ref().map_or("you", |user| &user.name);
            format!("runs, as {user}: {} {}", command.program, command.args.join(" "))
        }
        (Work::Http(http), service) => {
            let (url, secret) =
                service.map(|service| (service.url.as_str(), service.secret.as_deref())).unwrap_or_default();
            let to = match secret {
                Some(name) if url == SECRET_SLOT => format!("the URL in the secret `{name}`"),
                Some(name) => format!("{url}, with the secret `{name}`"),
                None => url.to_owned(),
            };
            format!("is posted to {to}, as {}", text::json(&http.json))
        }
    };
    format!("Each notification {}\nTry it with `writ notify test`.", text::visible(&how))
}
