//! A secret shows nowhere, however a server or a program echoes it.

use crate::server::{Authority, Out, Request, Server, reply};
use crate::steps::*;
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use std::io::{self, Write};
use std::path::Path;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_echoed_secret_reaches_no_result_artifact_or_record,
        an_echoed_secret_does_not_reach_the_steps_own_processes,
        no_process_of_a_step_holds_a_services_secret,
        a_basic_password_and_a_secret_url_are_scrubbed_too,
        a_secret_in_the_environment_is_scrubbed_from_output_and_denials,
        output_that_is_cut_inside_a_secret_shows_none_of_it,
    ]
}

const WAYS: [&str; 9] = ["plain", "chunks", "gzip", "deflate", "base64", "url", "head", "long", "brotli"];

/// With the most detailed log, which is among the places where no secret may show.
fn logging_all() -> Writ {
    Setup { env: vec![("WRIT_LOG".into(), "trace".into())], ..Setup::default() }.start()
}

fn url_encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// Sends back the `Authorization` header, in the way that the path names.
fn echo(request: &Request, out: Out) -> io::Result<()> {
    let credential = request.header("authorization");
    let text = format!("<{credential}>");
    match &request.path()[1..] {
        "chunks" => {
            out.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
            text.chars().try_for_each(|c| write!(out, "1\r\n{c}\r\n").and_then(|()| out.flush()))?;
            write!(out, "0\r\nX-Trailer: {credential}\r\n\r\n")
        }
        "gzip" => {
            let mut packed = GzEncoder::new(Vec::new(), Compression::best());
            packed.write_all(text.as_bytes())?;
            reply(out, 200, "Content-Encoding: gzip\r\n", packed.finish()?)
        }
        "deflate" => {
            let mut packed = ZlibEncoder::new(Vec::new(), Compression::best());
            packed.write_all(text.as_bytes())?;
            reply(out, 200, "Content-Encoding: deflate\r\n", packed.finish()?)
        }
        // Not really brotli: what writ cannot read must be withheld, whatever it is.
        "brotli" => reply(out, 200, "Content-Encoding: br\r\n", text),
        "base64" => reply(out, 200, "", BASE64_STANDARD.encode(text)),
        "url" => reply(out, 200, "", url_encoded(&text)),
        "head" => write!(
            out,
            "HTTP/1.1 200 {credential}\r\nX-Echo: {credential}\r\nSet-Cookie: {credential}\r\n\r\n{text}"
        ),
        "long" => reply(out, 200, "", format!("{text}{:.<16370}", "").repeat(8)),
        _ => reply(out, 200, "", format!("{text} at {}", request.target)),
    }
}

/// Any twelve bytes of the secret, as it is, URL-encoded or in base64.
fn shows(bytes: &[u8], secret: &str) -> bool {
    let base64 = (0..3).map(|skip| BASE64_STANDARD.encode(&secret[skip..]));
    let forms: Vec<_> = base64.chain([secret.to_owned(), url_encoded(secret)]).collect();
    let pieces =
        forms.iter().flat_map(|form| (0..=form.len() - 12).map(|at| regex::escape(&form[at..at + 12])));
    regex::bytes::Regex::new(&pieces.collect::<Vec<_>>().join("|")).unwrap().is_match(bytes)
}

/// All that writ has stored or will tell anyone, but the secrets' own files.
#[track_caller]
fn assert_nowhere(writ: &Writ, secret: &str) {
    let mut directories = vec![writ.layout.broker_private(), writ.layout.launcher_private()];
    let (mut holders, mut read) = (Vec::new(), 0);
    while let Some(directory) = directories.pop() {
        for path in std::fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path()) {
            if path.is_symlink() || path.is_dir() {
                directories.extend((!path.is_symlink()).then_some(path));
            } else if let Ok(bytes) = std::fs::read(&path) {
                read += bytes.len();
                holders.extend(shows(&bytes, secret).then_some(path));
            }
        }
    }
    assert!(read > 4096 && holders.len() == 1, "{holders:?}");
    assert_eq!(holders[0].parent().and_then(Path::file_name).unwrap(), "secrets");
    for command in ["log", "status", "audit export", "secret list", "inbox", "grants show j"] {
        for json in [&[][..], &["--json"]] {
            let said = writ.run(&[json, &command.split(' ').collect::<Vec<_>>()].concat()).ok().to_string();
            assert!(!shows(said.as_bytes(), secret), "{said}");
        }
    }
    assert!(!shows((writ.stdout() + &writ.stderr()).as_bytes(), secret));
}

fn echoing(writ: &Writ, step: &str) -> (Server, Mcp) {
    let server = Server::tls(&Authority::new(writ, "ca"), echo);
    set_secret(writ, "token", CANARY, &["--for", &server.url, "--ca", "ca.pem"]).ok();
    let agent = begin(writ, &(service(&server.url, "ca = 'ca.pem'\nallow = ['GET /*']") + step));
    (server, agent)
}

fn an_echoed_secret_reaches_no_result_artifact_or_record() {
    let writ = logging_all();
    let step = "[steps.get]\nhttp = { service = 'api', method = 'GET', path = '/{way}' }\nparams.way.type = 'string'";
    let (server, mut agent) = echoing(&writ, step);
    for way in WAYS {
        let result = agent.step("j", "get", json!({ "way": way })).ok();
        assert!(!shows(result.body.to_string().as_bytes(), CANARY), "{}", result.body);
        let result = result.says(if way == "brotli" { "withheld" } else { "[secret]" });
        if way == "long" {
            let part =
                json!({ "job": "j", "artifact": result["artifact"], "offset": 16_000, "length": 1000 });
            agent.call("work_artifact_read", part).ok().says(".<Bearer [secret]>.");
        }
    }
    let got = |request: &Request| request.header("authorization") == format!("Bearer {CANARY}");
    assert_eq!(server.requests().iter().filter(|it| got(it)).count(), WAYS.len());
    assert_nowhere(&writ, CANARY);
}

/// The step turns each letter into the next, so scrubbing its output could not hide a leak.
const DISGUISE: &str = "tr a-yA-Y b-zB-Z";

fn unmask(text: &str) -> Vec<u8> {
    text.bytes().map(|byte| if matches!(byte, b'b'..=b'z' | b'B'..=b'Z') { byte - 1 } else { byte }).collect()
}

fn an_echoed_secret_does_not_reach_the_steps_own_processes() {
    needs::program("curl");
    let writ = logging_all();
    let (server, mut agent) = echoing(&writ, &shell_step(WITH_API));
    let leaked = agent.sh(&format!("echo '{CANARY}' | {DISGUISE}")).ok();
    assert!(shows(&unmask(leaked.text("output")), CANARY), "this test would not notice a leak");
    for way in WAYS {
        let result =
            agent.sh(&format!("curl -isS --compressed -r 9-20 $API/{way} | tr -d . | {DISGUISE}")).ok();
        let seen = String::from_utf8(unmask(result.text("output"))).unwrap();
        assert!(!shows(seen.as_bytes(), CANARY), "{seen}");
        assert!(seen.contains(if way == "brotli" { "withheld" } else { "[secret]" }), "{way}: {seen}");
    }
    assert!(server.requests().iter().all(|it| it.header("range").is_empty()));
}

fn no_process_of_a_step_holds_a_services_secret() {
    needs::program("curl");
    let writ = logging_all();
    let (_server, mut agent) = echoing(&writ, &shell_step(WITH_API));
    // Twice: the second sandbox is made by a supervisor that has held the secret.
    for _ in 0..2 {
        let look = format!(
            "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n' | {DISGUISE}"
        );
        let open = "for m in /proc/[0-9]*/mem; do (exec 3<$m) 2>/dev/null && cat ${m%mem}comm; done; true";
        let seen = unmask(agent.sh(&format!("curl -fsS $API/plain >/dev/null; {look}")).ok().text("output"));
        assert!(seen.windows(8).any(|it| it == b"API=http") && !shows(&seen, CANARY));
        assert!(agent.sh(open).ok().text("output").lines().all(|name| name == "sh"));
    }
    assert_nowhere(&writ, CANARY);
}

fn a_basic_password_and_a_secret_url_are_scrubbed_too() {
    let (writ, server) = (logging_all(), Server::start(echo));
    let hidden = "T01/B02/Xq7Hn3Vd9Kp5Rw2Zs8Lc";
    set_secret(&writ, "token", CANARY, &["--for", &server.url]).ok();
    set_secret(&writ, "hook", &format!("{}/{hidden}", server.url), &["--for", &server.url]).ok();
    let mut agent = begin(
        &writ,
        &format!(
            "services.forge = {{ url = '{}', secret = 'token', basic_user = 'git' }}
            services.hook = {{ url = '{{secret}}', secret = 'hook' }}
            steps.forge.http = {{ service = 'forge', method = 'GET', path = '/a' }}
            steps.hook.http = {{ service = 'hook', method = 'POST' }}",
            server.url
        ),
    );
    let forge = agent.run("forge").ok().says("[secret]");
    assert!(!shows(forge.body.to_string().as_bytes(), CANARY));
    agent.run("hook").ok().has("output", "<> at [secret]");

    let requests = server.requests();
    let login = BASE64_STANDARD.encode(format!("git:{CANARY}"));
    assert_eq!(
        (requests[0].header("authorization"), &requests[1].target[1..]),
        (&*format!("Basic {login}"), hidden)
    );
    assert_nowhere(&writ, CANARY);
    assert_nowhere(&writ, hidden);
}

fn a_secret_in_the_environment_is_scrubbed_from_output_and_denials() {
    needs::program("curl");
    let (writ, server) = (logging_all(), Server::start(echo));
    let secret = "k8Hq2vNc5Xr9Tb4Wm7Zd";
    set_secret(&writ, "token", CANARY, &["--for", &server.url]).ok();
    set_secret(&writ, "key", secret, &["--for", "/bin/sh", "--for", &server.url])
        .ok()
        .says("runs whatever its arguments say");
    let line = "echo ${#KEY}; printf %.9s $KEY; sleep 0.1; echo ${KEY#?????????} >&2; \
        printf $KEY | base64; curl -s {service:api}/$KEY/x";
    let step =
        format!("[steps.use]\nrun = ['/bin/sh', '-c', '{line}']\nsecrets.KEY = 'key'\nservices = ['api']");
    let result = begin(&writ, &(service(&server.url, "allow = ['GET /*']") + &step)).run("use").ok();
    assert!(result.text("output").starts_with("20\n[secret]\n[secret]\n"), "{}", result.body);
    assert_eq!(result["denied"][0]["allow_with"], "allow = [\"GET /[secret]/x\"]");
    assert_nowhere(&writ, secret);
}

fn output_that_is_cut_inside_a_secret_shows_none_of_it() {
    let writ = logging_all();
    set_secret(&writ, "key", CANARY, &["--for", "/bin/sh"]).ok();
    let step =
        "[steps.pad]\nrun = ['/bin/sh', '-c', 'printf %0980d 0; echo $KEY $KEY $KEY']\nsecrets.KEY = 'key'";
    let result = begin(&writ, &format!("limits.output = 1000\n{step}")).run("pad").has("outcome", "failed");
    assert!(result.text("output").ends_with("0[secret] [secret] [s"), "{}", result.body);
}
