//! What the issuer signs, and for whom.

use crate::fixture::*;
use std::io::{Read, Write};
use writ_ipc::client::Door;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::{Completion, Grant};
use writ_protocol::issuing::{Request, Signing};
use writ_protocol::job::Job;
use writ_protocol::{Code, Digest};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_grant_names_its_approver_and_is_on_record,
        a_wrong_digest_an_unknown_agent_and_a_broken_rule_are_not_signed,
        nothing_is_signed_that_cannot_be_recorded,
        a_policy_needs_distinct_operators_and_survives_a_restart,
        completion_needs_every_approver_and_a_live_trial_needs_no_second,
        idle_connections_meet_a_limit_and_an_agent_holds_none,
        a_malformed_message_ends_only_its_own_connection,
    ]
}

fn a_grant_names_its_approver_and_is_on_record() {
    let writ = Writ::start();
    let job = plain_job(&writ);
    let Ok(Signing::Signed { grant: envelope, completion: Some(completion) }) =
        sign(&writ, writ.operator, &job, true)
    else {
        panic!("not signed")
    };
    let key = writ.layout.issuer_keys().unwrap().current;
    let (grant, completion): (Grant, Completion) =
        (envelope.open([&key]).unwrap(), completion.open([&key]).unwrap());
    assert_eq!((&grant.job, &grant.approvers), (&job, &vec![writ.operator]));
    assert_eq!(writ_protocol::seconds_between(grant.issued_at, grant.expires_at), job.lifetime);
    assert_eq!((&completion.grant, completion.grant_digest), (&grant.id, envelope.digest()));
    let entry = &record(&writ)[0]["data"];
    assert_eq!([&entry["grant"], &entry["payload"]], [&json!(grant.id), &json!(envelope.digest())]);
}

fn a_wrong_digest_an_unknown_agent_and_a_broken_rule_are_not_signed() {
    let writ = Writ::start();
    let job = plain_job(&writ);
    let other = Request::Sign { job: Box::new(job.clone()), digest: Digest::of("other"), complete: false };
    let refusal = writ.connect_as(writ.operator, Door::Issuer).call::<Signing>(&other).unwrap_err();
    assert!(refusal.message.contains("not the approved"), "{refusal}");

    let mut renamed = job.clone();
    renamed.agent.name = "nobody-here".into();
    let (endless, crowded) = (Job { lifetime: 31 * 86_400, ..job.clone() }, Job { approvers: 3, ..job });
    for (job, words) in [(renamed, "no agent"), (endless, "30d"), (crowded, "3 approvers")] {
        let refusal = sign(&writ, writ.operator, &job, false).unwrap_err();
        assert!(refusal.message.contains(words), "{refusal}");
    }
    assert_eq!(record(&writ), [] as [Value; 0]);
}

fn nothing_is_signed_that_cannot_be_recorded() {
    let writ = Writ::start();
    let (job, file) = (plain_job(&writ), writ.layout.issuer_private().join("signed.jsonl"));
    std::fs::create_dir(&file).unwrap();
    let refusal = sign(&writ, writ.operator, &job, false).unwrap_err();
    assert!(
        refusal.code == Code::StorageUnavailable && refusal.message.contains("signed.jsonl"),
        "{refusal}"
    );

    std::fs::remove_dir(&file).unwrap();
    signed(&writ, &job);
    std::fs::File::options().append(true).open(file).unwrap().write_all(b"{\"half a li").unwrap();
    signed(&writ, &job);
    assert_eq!(record(&writ).len(), 2);
}

fn a_policy_needs_distinct_operators_and_survives_a_restart() {
    let writ = Setup { operators: 2, approvers: 2, ..Setup::default() }.start();
    let (job, [first, second]) = (plain_job(&writ), writ.operators[..].try_into().unwrap());
    let waits =
        |uid, job: &Job| matches!(sign(&writ, uid, job, true), Ok(Signing::Waiting { needed: 2, .. }));
    assert!(waits(first, &job) && waits(first, &job));
    assert!(waits(second, &Job { title: "Other content".into(), ..job.clone() }));
    assert_eq!(record(&writ), [] as [Value; 0]);

    writ.restart();
    let Ok(Signing::Signed { grant, completion: Some(_) }) = sign(&writ, second, &job, true) else {
        panic!("not signed")
    };
    assert_eq!(grant.peek::<Grant>().unwrap().approvers, [first, second]);
    assert!(waits(second, &job), "the approvals were spent");
    writ.shift_clock(86_400);
    assert!(waits(first, &job), "the approval has lapsed");
}

fn completion_needs_every_approver_and_a_live_trial_needs_no_second() {
    let writ = Setup { operators: 2, ..Setup::default() }.start();
    let job = Job { approvers: 2, ..plain_job(&writ) };
    sign(&writ, writ.operators[0], &job, false).unwrap();
    assert!(matches!(
        sign(&writ, writ.operators[1], &job, true),
        Ok(Signing::Signed { completion: None, .. })
    ));

    let trial = |job: &Job, live| {
        let request = Request::SignTrial { job: Box::new(job.clone()), live };
        writ.connect_as(writ.operator, Door::Issuer)
            .call::<Envelope>(&request)
            .map(drop)
            .map_err(|it| it.code)
    };
    assert_eq!([trial(&job, true), trial(&job, false)], [Err(Code::NotPermitted), Ok(())]);
    assert_eq!(trial(&plain_job(&writ), true), Ok(()));
}

fn idle_connections_meet_a_limit_and_an_agent_holds_none() {
    needs::root();
    let writ = Writ::start();
    let job = plain_job(&writ);
    let connect = |uid, count| (0..count).map(|_| writ.connect_as(uid, Door::Issuer)).collect::<Vec<_>>();
    let _agents = connect(writ.agent, 100);
    signed(&writ, &job);

    let mut operators = Vec::new();
    eventually("the issuer is full", || {
        operators.extend(connect(writ.operator, 16));
        sign(&writ, writ.operator, &job, false).is_err_and(|refusal| refusal.code == Code::LimitReached)
    });
    assert!(operators.len() <= 48);
    drop(operators);
    eventually("the issuer has room again", || sign(&writ, writ.operator, &job, false).is_ok());
}

fn a_malformed_message_ends_only_its_own_connection() {
    let writ = Writ::start();
    for line in [
        "{}\n",
        "\u{0}\n",
        "{\"v\":9,\"id\":1,\"body\":\"rotate\"}\n",
        "{\"v\":1,\"id\":1,\"body\":\"export_key\"}\n",
    ] {
        let mut stream = Door::Issuer.connect(&writ.layout).unwrap();
        stream.write_all(line.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.contains("invalid_request"), "{answer}");
    }
    signed(&writ, &plain_job(&writ));
    assert_eq!(record(&writ).len(), 1);
}
