//! Whatever a step asks of the proxy, only granted places are reached, and the credential goes only
//! to its service's allowed paths. This judges requests and sends none.
#![no_main]

use std::sync::LazyLock;
use writ_egress::http::Request;
use writ_egress::policy::{Peer, Policy, Scope, Verdict};
use writ_egress::scrub::Scrubber;
use writ_protocol::job::Service;
use writ_protocol::secret::SecretValue;

const SECRET: &str = "s3cret-t0ken";

static SCRUBBER: LazyLock<Scrubber> = LazyLock::new(|| Scrubber::new([SECRET]));
static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let forge = Service {
        url: "https://forge.example/team".into(),
        secret: Some("token".into()),
        header: Some("X-Key: {secret}".into()),
        allow: vec!["GET /app/**".into()],
        ..Service::default()
    };
    let scope = Scope {
        net: vec!["a.example:80".into(), "*.b.example:443".into()],
        services: vec![("forge".into(), forge)],
        ports: vec![7000],
        secrets: [("token".into(), SecretValue::new(SECRET.into()))].into(),
    };
    Policy::new(&scope).unwrap()
});

/// `METHOD TARGET`, then a header on each line.
fn head(data: &[u8]) -> Option<Request<()>> {
    let mut lines = data
        .split(|&byte| byte == b'\n')
        .filter(|line| !line.is_empty())
        .take(100)
        .map(|line| line.iter().position(|&byte| byte == b' ').map(|at| (&line[..at], &line[at + 1..])));
    let (method, target) = lines.next()??;
    let head = Request::builder().method(method).uri(target);
    lines.flatten().fold(head, |head, (name, value)| head.header(name, value)).body(()).ok()
}

fn assert_granted(peer: &Peer) {
    match peer {
        Peer::Outside(to) => {
            assert!(to.to_string() == "a.example:80" || to.to_string().ends_with(".b.example:443"))
        }
        Peer::Inside(_, addresses) => assert!(addresses.iter().all(|address| address.ip().is_loopback())),
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for door in [None, Some(0)] {
        match head(data).map(|head| POLICY.judge(door, head)) {
            Some(Verdict::Tunnel(peer)) => assert_granted(&peer),
            Some(Verdict::Forward(peer, head)) => {
                assert_granted(&peer);
                assert!(!head.headers().values().any(|value| value.is_sensitive()));
            }
            Some(Verdict::Call(_, head)) => {
                let (path, all) =
                    (head.uri().path(), |name| head.headers().get_all(name).iter().collect::<Vec<_>>());
                assert!(head.method() == "GET" && head.uri().authority().is_none());
                assert!(path == "/team/app" || path.starts_with("/team/app/"), "{path}");
                let plain = path.to_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
                assert!(!plain.split(['/', '\\', ';']).any(|segment| segment == ".."), "{path}");
                assert!(all("host") == ["forge.example"] && all("x-key") == [SECRET]);
            }
            _ => {}
        }
    }

    // The same bytes as a reply, with the secret in the middle.
    let (start, end) = data.split_at(data.len() / 2);
    let (reply, mut scrubber) = ([start, SECRET.as_bytes(), end].concat(), SCRUBBER.clone());
    let mut scrubbed: Vec<u8> = reply.chunks(5).flat_map(|chunk| scrubber.push(chunk)).collect();
    scrubbed.extend(scrubber.finish());
    assert_eq!(scrubbed, SCRUBBER.whole(&reply));
    assert!(!scrubbed.windows(SECRET.len()).any(|window| window == SECRET.as_bytes()));
});
