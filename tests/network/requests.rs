//! Neither a parameter nor a job decides where a request, or a secret, goes.

use crate::server::{Authority, Out, Request, Server, hello, reply};
use crate::steps::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        parameters_stay_values_in_the_path_the_query_and_the_body,
        parameters_stay_values_in_headers_a_form_and_a_text,
        a_parameter_cannot_leave_the_allowed_path,
        a_command_cannot_stretch_a_service,
        a_service_follows_no_redirect,
        success_is_judged_by_status_and_json,
        a_secret_goes_only_to_an_origin_that_it_is_bound_to,
        a_job_cannot_bring_its_own_ca_to_a_secret,
        a_wrong_network_line_is_reported_with_its_line_and_a_fix,
    ]
}

const SAY: &str = "[steps.say]
    http = { service = 'api', method = 'POST', path = '/rooms/{room}/say', query.by = '{text}', json = { text = '{text}', n = '{n}' } }
    params = { room.type = 'string', text.type = 'string', n = { type = 'integer', default = 7 } }";

fn chat(writ: &Writ, handler: impl crate::server::Handler, steps: &str) -> (Server, Mcp) {
    let server = Server::start(handler);
    set_secret(writ, "token", CANARY, &["--for", &server.url]).ok();
    let api = service(&format!("{}/v1", server.url), "allow = ['POST /rooms/*/say', 'GET /rooms/**']");
    let agent = begin(writ, &(api + steps));
    (server, agent)
}

fn parameters_stay_values_in_the_path_the_query_and_the_body() {
    let (writ, other) = (Writ::start(), Server::start(hello));
    let (server, mut agent) = chat(&writ, hello, SAY);
    let text = "\",\"admin\":true,\"x\":\"&admin=1# HTTP/1.1\r\nX-Admin: 1\r\n\r\n{n}{secret}";
    agent.step("j", "say", json!({ "room": format!("@{}?a#b", other.at), "text": text })).ok();

    let [request] = &server.requests()[..] else { panic!("not one request") };
    assert_eq!(request.path(), format!("/v1/rooms/%40127.0.0.1%3A{}%3Fa%23b/say", other.address.port()));
    let query: Vec<_> =
        url::form_urlencoded::parse(request.target.split_once('?').unwrap().1.as_bytes()).collect();
    assert_eq!(query, [("by".into(), text.into())]);
    assert_eq!(serde_json::from_slice::<Value>(&request.body).unwrap(), json!({ "text": text, "n": 7 }));
    let mut names: Vec<_> = request.headers.iter().map(|it| it.0.as_str()).collect();
    names.sort();
    let expected = "accept accept-encoding authorization connection content-length content-type host \
        idempotency-key user-agent";
    assert_eq!(
        (names.join(" "), request.header("host"), other.connections()),
        (expected.into(), &*server.at, 0)
    );
}

fn parameters_stay_values_in_headers_a_form_and_a_text() {
    let writ = Writ::start();
    let step = |name: &str, keys: &str| {
        let http = format!("{{ service = 'api', method = 'POST', path = '/rooms/a/say', {keys} }}");
        format!("[steps.{name}]\nhttp = {http}\nparams.text.type = 'string'\n")
    };
    let steps = step("form", "form = { text = '{text}', n = '1' }")
        + &step(
            "text",
            "body = 'Said: {text}', headers = { Title = '{text}', Content-Type = 'text/markdown' }",
        );
    let (server, mut agent) = chat(&writ, hello, &steps);
    agent.step("j", "form", json!({ "text": "a&admin=1 +é" })).ok();
    agent.step("j", "text", json!({ "text": "a\r\nX-Admin: 1" })).refused("invalid_params");
    agent.step("j", "text", json!({ "text": "{secret}" })).ok();

    let [form, text] = &server.requests()[..] else { panic!("not two requests") };
    let fields: Vec<_> = url::form_urlencoded::parse(&form.body).collect();
    assert_eq!(fields, [("n".into(), "1".into()), ("text".into(), "a&admin=1 +é".into())]);
    assert_eq!(form.header("content-type"), "application/x-www-form-urlencoded");
    assert_eq!(
        (text.header("title"), text.header("content-type"), &*text.body),
        ("{secret}", "text/markdown", &b"Said: {secret}"[..])
    );

    for (keys, words) in [
        ("headers.Authorization = 'Bearer mine'", "Only a service sends a secret"),
        ("headers.Host = 'other'", "cannot set this header"),
        ("headers.X-HTTP-Method-Override = 'DELETE'", "cannot set this header"),
        ("body = 'a', form.b = 'c'", "Keep one of them"),
        ("body = '[\"{text}\"]', headers.Content-Type = 'application/json'", "could add fields"),
    ] {
        let file = writ.workspace.job_file(&job(&(service(&server.url, "") + &step("s", keys))));
        writ.authorize(writ.operator, &file, true).fails(words);
    }
}

fn a_parameter_cannot_leave_the_allowed_path() {
    let writ = Writ::start();
    let (server, mut agent) = chat(&writ, hello, SAY);
    for room in
        ["..", ".", "", "../../admin", "a/b", "%2e%2e", "..%2fadmin", "..;", "a\\..", "a\r\nX-Admin: 1"]
    {
        agent.step("j", "say", json!({ "room": room, "text": "hi" })).refused("invalid_params");
    }
    assert_eq!(server.connections(), 0);
}

fn a_command_cannot_stretch_a_service() {
    needs::program("curl");
    let (writ, other) = (Writ::start(), Server::start(hello));
    let (server, mut agent) = chat(&writ, hello, &shell_step(WITH_API));
    for how in ["", "--noproxy '*'", "--proxytunnel"] {
        let denied = agent.sh(&format!("curl -fsS {how} -X DELETE $API/rooms/a")).has("outcome", "failed");
        assert_eq!(denied["denied"][0]["allow_with"], "allow = [\"DELETE /rooms/a\"]");
    }
    for path in [
        "/admin",
        "/rooms/../admin",
        "/rooms/%2e%2e/admin",
        "/rooms/..%2Fadmin",
        "/rooms/..\\;/admin",
        "//rooms",
    ] {
        agent.sh(&format!("curl -fsS --path-as-is $API{path}")).has("outcome", "failed").says("service:api");
    }
    assert_eq!(server.connections(), 0);

    let headers =
        format!("-H 'Host: {}' -H 'Authorization: mine' -H 'X-HTTP-Method-Override: DELETE'", other.at);
    agent
        .sh(&format!("curl -fsS --noproxy '*' {headers} --request-target {}/rooms/%61 $API", other.url))
        .ok();
    let request = &server.requests()[0];
    assert_eq!((&*request.target, request.header("host")), ("/v1/rooms/a", &*server.at));
    assert_eq!(request.header("authorization"), format!("Bearer {CANARY}"));
    assert_eq!((request.header("x-http-method-override"), other.connections()), ("", 0));
}

fn a_service_follows_no_redirect() {
    needs::program("curl");
    let (writ, other) = (Writ::start(), Server::start(hello));
    let location = format!("Location: {}/\r\n", other.url);
    let steps = format!("{SAY}\n{}", shell_step(&format!("{WITH_API}\nnet = ['{}']", other.at)));
    let (_server, mut agent) =
        chat(&writ, move |_: &Request, out: Out| reply(out, 307, &location, ""), &steps);
    agent
        .step("j", "say", json!({ "room": "a", "text": "b" }))
        .has("outcome", "failed")
        .says("follows no redirect");
    assert_eq!(other.connections(), 0);

    // A command may follow it by itself, where its `net` allows, and goes there with no credential.
    agent.sh("curl -fsSL $API/rooms").ok().says("hello from outside");
    assert_eq!(other.requests()[0].header("authorization"), "");
}

fn success_is_judged_by_status_and_json() {
    let writ = Writ::start();
    let step = "[steps.ask]\nparams.as.type = 'string'\nread_only = true
        http = { service = 'api', method = 'GET', path = '/rooms/{as}', ok_status = [200, 409], ok_json = { '/ok' = true } }";
    let answer = |request: &Request, out: Out| {
        let (status, ok) = request.path().rsplit('/').next().unwrap().split_once('-').unwrap();
        reply(out, status.parse().unwrap(), "", format!("{{\"ok\":{ok}}}"))
    };
    let (_server, mut agent) = chat(&writ, answer, step);
    let mut ask = |how| agent.step("j", "ask", json!({ "as": how }));
    ask("200-true").ok();
    ask("409-true").ok();
    ask("201-true").has("outcome", "failed").says("The server answered 201");
    ask("200-false").has("outcome", "failed").says("`/ok` is not `true`");
    ask("200-junk").has("outcome", "failed").says("not JSON");
}

fn a_secret_goes_only_to_an_origin_that_it_is_bound_to() {
    let (writ, bound, other) = (Writ::start(), Server::start(hello), Server::start(hello));
    set_secret(&writ, "token", CANARY, &["--for", &bound.url]).ok();
    set_secret(&writ, "hook", &format!("{}/hook", other.url), &["--for", &bound.url]).ok().says("warning");
    let send = |name: &str, keys: &str| {
        format!(
            "services.{name} = {{ {keys} }}\nsteps.{name}.http = {{ service = '{name}', method = 'POST' }}\n"
        )
    };
    let at = |url: &str| format!("url = '{url}', secret = 'token', header = 'X-Key: {{secret}}'");
    let services = [
        send("port", &at(&other.url)),
        send("name", &at(&bound.url.replace("127.0.0.1", "localhost"))),
        send("scheme", &at(&bound.url.replace("http:", "https:"))),
        send("hook", "url = '{secret}', secret = 'hook'"),
        send("as_url", "url = '{secret}', secret = 'token'"),
        send("right", &at(&bound.url)),
    ];
    let mut agent = begin(&writ, &services.concat());
    for step in ["port", "name", "scheme", "hook", "as_url"] {
        assert!(!agent.run(step).refused("secret_unavailable").body.to_string().contains(CANARY));
    }
    assert_eq!((bound.connections(), other.connections()), (0, 0));
    agent.run("right").ok();
    assert_eq!(bound.requests()[0].header("x-key"), CANARY);
}

fn a_job_cannot_bring_its_own_ca_to_a_secret() {
    let writ = Writ::start();
    let (real, impostor) = (Authority::new(&writ, "real"), Authority::new(&writ, "impostor"));
    let server = Server::tls(&impostor, hello);
    set_secret(&writ, "token", CANARY, &["--for", &server.url, "--ca", real.path()]).ok();
    let send = |(name, ca): (&str, &str)| {
        let keys = format!("url = '{}', secret = 'token', basic_user = 'u'{ca}", server.url);
        format!(
            "services.{name} = {{ {keys} }}\nsteps.{name}.http = {{ service = '{name}', method = 'POST' }}\n"
        )
    };
    let services =
        [("own", ", ca = 'impostor.pem'"), ("bound", ", ca = 'real.pem'"), ("system", "")].map(send);
    let mut agent = begin(&writ, &services.concat());
    agent.run("own").refused("secret_unavailable").says("--ca FILE");
    let has_roots = std::path::Path::new("/etc/ssl/certs/ca-certificates.crt").exists();
    for (step, why) in
        [("bound", "UnknownIssuer"), ("system", if has_roots { "UnknownIssuer" } else { "certificate" })]
    {
        agent.run(step).has("outcome", "failed").says(why);
        assert_eq!(last_run(&writ)["left"], false);
    }
    assert!(server.requests().is_empty());

    set_secret(&writ, "token", CANARY, &["--ca", impostor.path()]).ok();
    agent.run("own").ok();
}

fn a_wrong_network_line_is_reported_with_its_line_and_a_fix() {
    let writ = Writ::start();
    let body = "services.api = { url = 'http://localhost:1', allow = ['POST /a'] }
        steps.a = { run = ['true'], net = ['https://localhost/x'] }
        steps.b = { run = ['true', '{service:api}'] }
        steps.c.http = { service = 'api', method = 'POST', path = '/b' }";
    let refused = writ.authorize(writ.operator, &writ.workspace.job_file(&job(body)), false);
    let refused =
        refused.fails("line 5").says("\"localhost:443\"").says("line 6").says("services = [\"api\"]");
    refused.says("line 7").says("Add \"POST /b\" to its `allow`");
}
