//! The links in a service's replies lead back through the service.

use crate::server::{Authority, Out, Request, Server, reply};
use crate::steps::*;
use std::io;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        redirects_and_next_pages_lead_back_through_the_service,
        a_link_cannot_stretch_a_service,
        a_secret_url_is_followed_and_not_shown,
    ]
}

/// A site below `base`. A page that is no link shows its own address.
fn site(base: &str, request: &Request, out: Out) -> io::Result<()> {
    let here = format!("https://{}{base}", request.header("host"));
    let (status, header) = match request.path().strip_prefix(base).unwrap_or("outside") {
        "" => (301, format!("Location: {base}/")),
        "/old" => (302, format!("Location: {base}/new")),
        "/absolute" => (308, format!("Location: {here}/new?from=absolute")),
        "/away" => (302, "Location: ../sibling".to_owned()),
        "/barred" => (302, format!("Location: {base}/admin/users")),
        "/list" => {
            let query =
                request.target.split_once('?').map_or(String::new(), |(_, query)| format!("{query}&"));
            (200, format!("Link: <{here}/items?{query}page=2>; rel=\"next\""))
        }
        "/described" => (200, format!("Content-Location: {base}/a.json\r\nRefresh: 1; url={here}/later")),
        _ => return reply(out, 200, "", format!("at {}", request.target)),
    };
    reply(out, status, &format!("{header}\r\n"), "")
}

const NEXT_PAGE: &str = r"curl -fsS $(curl -fsSi $API/list | sed -n 's/^Link: <\(.*\)>.*/\1/p')";
const KEYS: &str = "ca = 'ca.pem'\nallow = ['GET /', 'GET /*']";

fn at_base(writ: &Writ) -> (Server, Mcp) {
    needs::program("curl");
    let server =
        Server::tls(&Authority::new(writ, "ca"), |request: &Request, out: Out| site("/base", request, out));
    set_secret(writ, "token", CANARY, &["--for", &server.url, "--ca", "ca.pem"]).ok();
    let agent = begin(writ, &(service(&format!("{}/base", server.url), KEYS) + &shell_step(WITH_API)));
    (server, agent)
}

fn redirects_and_next_pages_lead_back_through_the_service() {
    let writ = Writ::start();
    let (server, mut agent) = at_base(&writ);
    agent.sh("curl -fsSL $API/old").ok().has("output", "at /base/new");
    agent.sh("curl -fsSL --noproxy '*' $API/absolute").ok().has("output", "at /base/new?from=absolute");
    agent.sh("curl -fsSL $API").ok().has("output", "at /base/");
    agent.sh(NEXT_PAGE).ok().has("output", "at /base/items?page=2");
    let described = agent.sh("curl -fsSi $API/described | sed s,$API,API,").ok();
    described.says("Content-Location: /a.json").says("Refresh: 1; url=API/later");
    assert!(server.requests().iter().all(|request| request.header("authorization").ends_with(CANARY)));
}

fn a_link_cannot_stretch_a_service() {
    let writ = Writ::start();
    let (server, mut agent) = at_base(&writ);
    let barred = agent.sh("curl -fsSL $API/barred").has("outcome", "failed");
    assert_eq!(barred["denied"][0]["allow_with"], "allow = [\"GET /admin/users\"]");
    assert_eq!(agent.sh("curl -fsSL $API/away").has("outcome", "failed")["denied"][0]["to"], server.at);
    assert_eq!(server.requests().len(), 2);
}

fn a_secret_url_is_followed_and_not_shown() {
    needs::program("curl");
    const BASE: &str = "/Tq7/Xq7Hn3Vd9Kp5Rw2";
    let writ = Writ::start();
    let server =
        Server::tls(&Authority::new(&writ, "ca"), |request: &Request, out: Out| site(BASE, request, out));
    set_secret(
        &writ,
        "hook",
        &format!("{}{BASE}?sig=Zs8", server.url),
        &["--for", &server.url, "--ca", "ca.pem"],
    )
    .ok();
    let api = format!("[services.api]\nurl = '{{secret}}'\nsecret = 'hook'\n{KEYS}\n");
    let mut agent = begin(&writ, &(api + &shell_step(WITH_API)));
    agent.sh(&format!("curl -fsSL $API/old; {NEXT_PAGE}")).ok();
    let requests = server.requests();
    assert_eq!(requests[1].target, format!("{BASE}/new?sig=Zs8"));
    assert_eq!(requests[3].target, format!("{BASE}/items?sig=Zs8&page=2"));

    // The step reverses what it sees, so that scrubbing its output cannot hide a leak.
    let heads =
        agent.sh("for page in '' old absolute away list described; do curl -sSi $API/$page; done | rev");
    let seen: String = heads.ok().text("output").chars().rev().collect();
    assert!(seen.contains("Location: /new"), "{seen}");
    for part in ["Tq7", "Xq7Hn3", "Zs8", &server.at] {
        assert!(!seen.contains(part), "{seen}");
    }
}
