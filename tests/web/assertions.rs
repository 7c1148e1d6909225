//! Nothing is signed but on a fresh answer, by an enrolled passkey, to the challenge for that very decision.

use crate::*;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use writ_ipc::client::Door;
use writ_protocol::envelope::Envelope;
use writ_protocol::issuing::{self, PageRequest};
use writ_protocol::keys::PrivateKey;
use writ_protocol::operator::Request;
use writ_protocol::passkey::{Confirmation, Confirmed, Decision};
use writ_protocol::{Code, Digest};

pub fn tests() -> Vec<Test> {
    tests![
        a_replayed_or_old_assertion_signs_nothing,
        one_for_another_item_decision_origin_or_instance_signs_nothing,
        one_without_user_verification_or_by_a_removed_key_signs_nothing,
        a_cookie_alone_can_only_read_and_stop,
        the_pages_uid_and_the_agents_get_nothing_signed,
        the_broker_takes_a_decision_once_and_only_with_its_own_grant,
        an_item_that_has_changed_must_be_shown_again,
        an_export_proves_which_key_approved_with_no_instance,
    ]
}

fn a_replayed_or_old_assertion_signs_nothing() {
    let (writ, owner, mut agent) = at_work();
    let (pause, resume) = (form(&[("action", "pause_all")]), form(&[("action", "resume_all")]));
    owner.post("/stop", &pause).ok();
    let response = owner.touch(&resume);
    owner.send(&response, &resume).ok();
    owner.post("/stop", &pause).ok();
    let before = signed(&writ);
    owner.send(&response, &resume).is(403).says("used before");

    let old = owner.touch(&resume);
    writ.shift_clock(181);
    owner.send(&old, &resume).is(403).says("within 3m");

    // A restart forgets which were answered, and so must end them all.
    let unanswered = owner.touch(&resume);
    writ.restart();
    let mut owner = owner;
    owner.sign_in().ok();
    for response in [&response, &unanswered] {
        owner.send(response, &resume).is(403).says("restarted");
    }
    assert_eq!((signed(&writ), &writ.json(&["status"])["paused"]), (before, &json!(true)));
    owner.decide(&resume).ok();
    agent.call("work_list", json!({})).ok();
}

fn one_for_another_item_decision_origin_or_instance_signs_nothing() {
    let (writ, owner, mut agent) = at_work();
    let (harmless, grave) = (request(&mut agent, "docs/**"), request(&mut agent, "Makefile"));
    let (wanted, before) = (owner.open(&grave, "grant"), signed(&writ));
    let challenge = owner.post("/decide/challenge", &wanted).ok().json();
    let signing_in = owner.device.answer(&owner.post("/sign-in/challenge", &Form::new()).json());
    let others = [
        owner.touch(&owner.open(&harmless, "grant")),
        owner.touch(&owner.open(&grave, "reject")),
        signing_in.clone(),
    ];
    for mut response in others {
        // With its own statement altered to say what is wanted, and then with the true statement for that.
        response["statement"]["payload"] = challenge["statement"]["payload"].clone();
        owner.send(&response, &wanted).is(403).says("did not make its challenge");
        response["statement"] = challenge["statement"].clone();
        owner.send(&response, &wanted).is(403).says("challenge");
    }
    owner.send(&signing_in, &wanted).is(403).says("something else");
    owner
        .post("/sign-in", &form(&[("response", &owner.touch(&wanted).to_string())]))
        .is(403)
        .says("something else");

    // The same device is enrolled with a second instance, which has the same host name.
    let second = Writ::start();
    let mut there = Visitor::new(&second.enable_page());
    there.device = owner.device.clone();
    there.device.origin = there.origin.clone();
    there.enrol(&second.invite(second.operator), "phone").ok();
    owner.send(&there.device.answer(&challenge), &wanted).is(403).says("origin");
    let resume = form(&[("action", "resume_all")]);
    let foreign = owner.device.answer(&there.post("/decide/challenge", &resume).ok().json());
    owner.send(&foreign, &resume).is(403).says("did not make its challenge");

    assert_eq!((signed(&writ), inbox(&writ).len()), (before, 2));
    owner.send(&owner.device.answer(&challenge), &wanted).ok();
    write(&mut agent, "Makefile").ok();
}

fn one_without_user_verification_or_by_a_removed_key_signs_nothing() {
    let (writ, owner, mut agent) = at_work();
    let (decision, before) = (owner.open(&request(&mut agent, "docs/**"), "grant"), signed(&writ));
    let mut unlocked = owner.clone();
    unlocked.device.verifies_user = false;
    unlocked.decide(&decision).is(403).says("verified");
    unlocked.sign_in().is(403);
    let mut stranger = Visitor::new(&owner.origin);
    stranger.sign_in().is(403).says("not enrolled");
    stranger.device.id = owner.device.id;
    stranger.sign_in().is(403);

    let mut lost = writ.enrol(writ.operator, "lost");
    let answered_before = lost.touch(&decision);
    writ.run(&["passkey", "rm", "lost"]).ok();
    owner.send(&answered_before, &decision).is(403).says("not enrolled");
    lost.get("/").is(401);
    lost.sign_in().is(403);
    assert_eq!(signed(&writ), before);
    owner.decide(&decision).ok();
}

fn a_cookie_alone_can_only_read_and_stop() {
    let (writ, owner, mut agent) = at_work();
    let (id, before) = (request(&mut agent, "docs/**"), signed(&writ));
    let thief = Visitor { cookie: owner.cookie.clone(), ..Visitor::new(&owner.origin) };
    for action in ["grant", "reject"] {
        let decision = thief.open(&id, action);
        thief.decide(&decision).is(403);
        thief.post("/decide", &decision).is(400);
        thief.post("/stop", &decision).is(400);
        let statement = thief.post("/decide/challenge", &decision).json()["statement"].take();
        thief.send(&json!({ "statement": statement, "assertion": null }), &decision).is(403);
    }
    thief.post("/stop", &form(&[("action", "pause_all")])).ok();
    thief.post("/stop", &form(&[("action", "resume_all")])).is(400);
    thief.decide(&form(&[("action", "resume_all")])).is(403);
    assert_eq!((signed(&writ), inbox(&writ).len()), (before, 1));
    write(&mut agent, "src/a").refused("paused");

    writ.shift_clock(12 * 3600);
    thief.get("/").is(401);
}

/// What the page's own process could do, were it taken over while the owner uses it.
struct Page<'a>(&'a Writ, &'a Visitor);

impl Page<'_> {
    fn issuer<T: serde::de::DeserializeOwned>(&self, request: PageRequest) -> T {
        self.0.connect_as(pages_uid(self.0), Door::Issuer).call(&issuing::Request::Page(request)).unwrap()
    }

    fn response(&self, decision: Decision) -> writ_protocol::passkey::Response {
        let challenge = self.issuer(PageRequest::Challenge { decision, operator: None });
        serde_json::from_value(self.1.device.answer(&challenge)).unwrap()
    }

    fn broker(&self) -> writ_ipc::client::Client {
        let sign_in = self.issuer(PageRequest::SignIn(self.response(Decision::SignIn)));
        let mut broker = self.0.connect_as(pages_uid(self.0), Door::Operator);
        broker.call::<()>(&Request::SignIn { sign_in }).unwrap();
        broker
    }
}

fn the_pages_uid_and_the_agents_get_nothing_signed() {
    needs::root();
    let (writ, owner, mut agent) = at_work();
    request(&mut agent, "docs/**");
    let (page, before) = (pages_uid(&writ), signed(&writ));
    for uid in [page, writ.agent] {
        for request in to_the_issuer(&writ, writ.operator) {
            let refusal = writ.connect_as(uid, Door::Issuer).call::<Value>(&request).unwrap_err();
            assert_eq!(refusal.code, Code::NotPermitted, "{request}");
        }
    }
    let challenge =
        issuing::Request::Page(PageRequest::Challenge { decision: Decision::SignIn, operator: None });
    for uid in [writ.agent, writ.operator] {
        assert!(writ.connect_as(uid, Door::Issuer).call::<Value>(&challenge).is_err());
    }

    let mut unknown = writ.connect_as(page, Door::Operator);
    assert_eq!(unknown.call::<Value>(&Request::Inbox).unwrap_err().message, "Nobody has signed in.");
    let claim = json!({ "instance": writ.layout.instance().unwrap().id, "operator": 0, "passkey": "", "expires_at": "2999-01-01T00:00:00Z" });
    let claim: writ_protocol::passkey::SignIn = serde_json::from_value(claim).unwrap();
    let sign_in = Envelope::seal(&claim, &PrivateKey::from_seed(&[7; 32]));
    assert!(unknown.call::<()>(&Request::SignIn { sign_in }).is_err());
    assert!(unknown.call::<Value>(&Request::Inbox).is_err());

    let mut signed_in = Page(&writ, &owner).broker();
    signed_in.call::<Value>(&Request::Inbox).unwrap();
    for request in to_the_broker(&writ) {
        assert_eq!(signed_in.call::<Value>(&request).unwrap_err().code, Code::NotPermitted, "{request}");
    }
    assert_eq!((signed(&writ), inbox(&writ).len()), (before, 1));
}

fn the_broker_takes_a_decision_once_and_only_with_its_own_grant() {
    let (writ, owner, mut agent) = at_work();
    let page = Page(&writ, &owner);
    let mut confirm = |path: &str| -> Confirmed {
        let shown = writ.json(&["inbox", &request(&mut agent, path)]);
        let approval =
            json!({ "item": { "id": shown["id"], "digest": shown["item"]["digest"] }, "note": null });
        let decision =
            json!({ "grant": { "job": shown["digest"], "complete": false, "approval": approval } });
        let response = page.response(serde_json::from_value(decision).unwrap());
        page.issuer(PageRequest::Confirm {
            response,
            job: serde_json::from_value(shown["job"].clone()).unwrap(),
        })
    };
    let (first, second) = (confirm("docs/**"), confirm("Makefile"));
    let decide =
        |confirmed: &Confirmed| page.broker().call::<Value>(&Request::Decide(confirmed.clone().into()));
    let swapped = Confirmed { signing: second.signing.clone(), ..first.clone() };
    assert!(decide(&swapped).unwrap_err().message.contains("not what the passkey decided"));
    assert!(decide(&first).unwrap_err().message.contains("already"));
    write(&mut agent, "Makefile").refused("path_denied");
    writ.shift_clock(361);
    assert!(decide(&second).unwrap_err().message.contains("expired"));
    writ.shift_clock(-361);
    decide(&second).unwrap();
    write(&mut agent, "Makefile").ok();
}

fn an_item_that_has_changed_must_be_shown_again() {
    let (writ, owner, mut agent) = at_work();
    let workspace = writ.new_workspace("other");
    workspace.write("tests/t", "as it was shown");
    let id = propose(
        &mut agent,
        &format!("id = 'p'\nworkspace = {:?}\npin = ['tests/**']\nchecks.ok.run = ['true']", workspace.root),
    );
    let (shown, before) = (owner.open(&id, "grant"), signed(&writ));
    workspace.write("tests/t", "changed");
    owner.decide(&shown).is(409).says("changed since it was shown");
    assert_eq!(signed(&writ), before);
    owner.decide(&owner.open(&id, "grant")).ok();

    writ.grant_in(&writ.new_workspace("draft"), "id = 'd'\nworkspace = '.'\nwrite = ['*']\n[shell]");
    agent.start("d").ok();
    let mut finish_with = |text: &str| {
        agent.step("d", "shell", json!({ "command": format!("echo {text} >a") })).ok();
        agent.finish("d").has("state", "needs_review").text("attempt").to_owned()
    };
    let attempt = finish_with("shown");
    let shown = owner.open(&attempt, "accept");
    let answered = owner.touch(&shown);
    assert_eq!(finish_with("changed"), attempt);
    owner.send(&answered, &shown).is(409);
    owner.post("/decide/challenge", &shown).is(409);
    owner.decide(&owner.open(&attempt, "accept")).ok().says("landed");
}

fn an_export_proves_which_key_approved_with_no_instance() {
    let (writ, owner, mut agent) = at_work();
    let id = request(&mut agent, "docs/**");
    owner.decide(&owner.open(&id, "grant")).ok();
    let (key, job) = (
        writ.json(&["passkey", "list"])[0]["id"].take(),
        writ.json(&["grants", "show", JOB])["digest"].take(),
    );
    writ.run(&["passkey", "rm", "phone"]).ok();
    let (export, home) = (writ.run(&["audit", "export"]).ok().stdout, writ.home(writ.operator));
    home.write("keys.pem", writ.run(&["audit", "keys"]).ok().stdout);
    let verify = |export: &str| {
        let mut command = writ.writ_as(writ.operator, &["audit", "verify", "-", "--key"]);
        command.arg(home.path("keys.pem")).env("WRIT_DIR", "/nonexistent").run_with(export)
    };
    let (key, job) = (key.as_str().unwrap(), job.as_str().unwrap());
    verify(&export)
        .ok()
        .says(&format!("passkey {key} (phone) of uid {}: grant {id} as {job}", writ.operator));

    // Whoever has stolen the issuer's key still cannot make a passkey's decision.
    let stolen = PrivateKey::from_pem(&std::fs::read_to_string(writ.layout.signing_key()).unwrap()).unwrap();
    let line = export.lines().find(|line| line.contains("passkey_decision")).unwrap();
    let event: Value = serde_json::from_str(line).unwrap();
    let genuine: Envelope = serde_json::from_value(event["data"]["confirmation"].clone()).unwrap();
    let mut forged: Confirmation =
        serde_json::from_slice(&BASE64_STANDARD.decode(&genuine.payload).unwrap()).unwrap();
    forged.statement = forged.statement.replace(job, &Digest::of("another job").to_string());
    let forged =
        line.replace(&json!(genuine).to_string(), &json!(Envelope::seal(&forged, &stolen)).to_string());
    verify(&export.replace(line, &forged)).fails("the passkey's assertion is not valid");
}
