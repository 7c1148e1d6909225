//! The page as a server: whom it answers, what it withstands, and who has its address.

use crate::*;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

pub fn tests() -> Vec<Test> {
    tests![
        signed_out_the_page_tells_nothing,
        other_hosts_and_origins_are_refused,
        oversized_and_slow_requests_are_refused_and_delay_no_revocation,
        the_page_has_a_user_of_its_own_and_no_network,
        nobody_else_gets_its_address_while_it_is_down,
        an_address_that_is_in_use_changes_nothing,
    ]
}

fn address(visitor: &Visitor) -> String {
    visitor.origin.replace("http://localhost", "127.0.0.1")
}

fn signed_out_the_page_tells_nothing() {
    let (writ, owner, mut agent) = at_work();
    let (item, execution) =
        (request(&mut agent, "docs/**"), write(&mut agent, "src/a").text("execution").to_owned());
    let (grant, attempt) =
        (writ.json(&["grants", "show", JOB])["id"].take(), agent.status(JOB).text("attempt").to_owned());
    let paths = format!(
        "/ /inbox/{item} /jobs /jobs/{}/{JOB} /changes/{attempt} /diff/{attempt}?path=src%2Fa /output/{execution} /agents \
         /grants /grants/{} /log /log?until=3 /news",
        writ.agent,
        grant.as_str().unwrap()
    );
    let guesser = Visitor { cookie: format!("{}0", owner.cookie), ..Visitor::new(&owner.origin) };
    let sign_in = guesser.get("/nothing").is(401).says("Sign in").body;
    for path in paths.split(' ') {
        let policy = owner.get(path).ok().headers["content-security-policy"].to_str().unwrap().to_owned();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(guesser.get(path).is(401).body, sign_in, "{path}");
    }
    for path in ["/stop", "/decide/challenge", "/decide"] {
        guesser.post(path, &form(&[("action", "pause_all")])).is(401);
    }
    let options = guesser.post("/sign-in/challenge", &Form::new()).ok().json()["options"].take();
    assert_eq!(options["allowCredentials"], json!([]));

    let cookie = owner.clone().sign_in().ok().headers["set-cookie"].to_str().unwrap().to_owned();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite"), "{cookie}");
    owner.post("/sign-out", &Form::new()).ok();
    owner.get("/").is(401);
}

fn other_hosts_and_origins_are_refused() {
    let (writ, owner, _agent) = at_work();
    let send = |method, path: &str, header: (&str, &str)| {
        let body = if method == "POST" { "action=pause_all" } else { "" };
        Http::send(method, &format!("{}{path}", owner.origin), &[("Cookie", &owner.cookie), header], body)
    };
    for host in [&address(&owner), "localhost", "localhost:1", "evil.test"] {
        send("GET", "/", ("Host", host)).is(421);
    }
    for origin in ["http://localhost:1", "https://evil.test", "null", &owner.origin.replace("http", "https")]
    {
        send("GET", "/news", ("Origin", origin)).is(403);
        send("POST", "/stop", ("Origin", origin)).is(403);
    }
    send("POST", "/stop", ("Accept", "*/*")).is(403);
    assert_eq!(writ.json(&["status"])["paused"], false);
    send("POST", "/stop", ("Origin", &owner.origin)).ok();
}

fn oversized_and_slow_requests_are_refused_and_delay_no_revocation() {
    let (writ, owner, mut agent) = at_work();
    let head = format!(
        "POST /sign-in HTTP/1.1\r\nHost: {}\r\nOrigin: {}\r\n",
        &owner.origin["http://".len()..],
        owner.origin
    );
    let begin = |start: &str| {
        let mut stream = TcpStream::connect(address(&owner)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // The page may have closed it already.
        let _ = stream.write_all(start.as_bytes());
        stream
    };
    let answer = |mut stream: TcpStream| {
        let mut status = [0; 12];
        stream
            .read_exact(&mut status)
            .map(|()| String::from_utf8_lossy(&status[9..]).into_owned())
            .unwrap_or_default()
    };
    let memory = || writ.page().status("RssAnon").trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10;
    let before = memory();
    let megabyte = "a".repeat(1 << 20);
    assert_eq!(answer(begin(&format!("{head}Content-Length: 1000000000\r\n\r\n"))), "413");
    assert_eq!(answer(begin(&format!("{head}Long: {}", &megabyte[..32 << 10]))), "431");
    let mut endless = begin(&format!("{head}Transfer-Encoding: chunked\r\n\r\n"));
    assert!((0..200).any(|_| write!(endless, "100000\r\n{megabyte}\r\n").is_err()));

    let unfinished = [
        format!("{head}Long: {}", &megabyte[..30_000]),
        format!("{head}Content-Length: 65000\r\n\r\n{}", &megabyte[..60_000]),
    ];
    let mut slow: Vec<_> = unfinished.iter().cycle().take(800).map(|start| begin(start)).collect();
    owner.post("/stop", &form(&[("action", "revoke_grant"), ("name", JOB)])).ok();
    // The revocation did not wait for their time to run out: the last of them is still open.
    let last = slow.pop().unwrap();
    last.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    assert_eq!(last.peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    write(&mut agent, "src/a").refused("grant_revoked");
    assert!(memory() < before + (64 << 20), "{before} bytes became {}", memory());

    last.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(answer(last), "408");
    assert_eq!(slow.pop().unwrap().read(&mut [0]).unwrap(), 0);
}

fn the_page_has_a_user_of_its_own_and_no_network() {
    needs::root();
    let (writ, _owner, _agent) = at_work();
    let (page, instance) = (writ.page(), writ.layout.instance().unwrap());
    let uid = page.uid().unwrap();
    assert!(![0, writ.agent, writ.operator, instance.issuer().uid, instance.broker().uid].contains(&uid));
    assert_eq!(
        (page.status("CapPrm").as_str(), page.status("NoNewPrivs").as_str()),
        ("0000000000000000", "1")
    );
    let network = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/net")).unwrap();
    assert_ne!(network(&page.status("Pid")), network(&writ.up().status("Pid")));
    for file in [writ.layout.signing_key(), writ.layout.journal()] {
        assert!(file.exists() && as_user(uid, || std::fs::File::open(&file)).is_err());
    }
}

fn nobody_else_gets_its_address_while_it_is_down() {
    let (writ, mut owner, _agent) = at_work();
    let mut addresses = vec![address(&owner)];
    addresses
        .extend(TcpListener::bind("[::1]:0").is_ok().then(|| address(&owner).replace("127.0.0.1", "[::1]")));
    let taken = || {
        as_user(writ.agent, || addresses.iter().filter(|address| TcpListener::bind(address).is_ok()).count())
    };
    writ.kill(writ.page());
    assert_eq!(taken(), 0);
    owner.sign_in().ok();

    writ.run_as(writ.owner(), &["web", "disable"]).ok().says("off");
    assert_eq!(taken(), addresses.len());
}

fn an_address_that_is_in_use_changes_nothing() {
    let (writ, mut owner, _agent) = at_work();
    let (other, before) = (TcpListener::bind("127.0.0.1:0").unwrap(), writ.layout.instance().unwrap());
    let origin = format!("http://localhost:{}", other.local_addr().unwrap().port());
    writ.run_as(writ.owner(), &["web", "enable", "--origin", &origin]).fails("in use");
    assert_eq!(writ.layout.instance().unwrap(), before);
    owner.sign_in().ok();
}
