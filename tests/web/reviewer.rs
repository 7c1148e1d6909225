//! Resolving a job for the page, and showing its changes.

use crate::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_proposal_is_resolved_with_the_operators_access_and_as_at_a_terminal,
        a_request_is_narrowed_by_its_ticks,
        a_large_diff_lists_its_files_and_loads_each_alone,
        a_file_whose_name_is_a_pattern_lands_no_other,
        each_other_kind_of_item_is_decided,
    ]
}

#[track_caller]
fn field(decision: &Form, name: &str) -> String {
    decision.iter().find(|(given, _)| given == name).unwrap().1.clone()
}

fn a_proposal_is_resolved_with_the_operators_access_and_as_at_a_terminal() {
    needs::root();
    needs::program("git");
    let (writ, owner, mut agent) = at_work();
    let root = writ.enrol(0, "root's");
    let job_in = |workspace: &Workspace| {
        workspace.write("tests/t", "pinned").script("tool.sh", "").chmod(".", 0o700);
        writ.sh(workspace, "git init -q; git config core.fsmonitor ./tool.sh");
        let id = workspace.root.file_name().unwrap();
        format!(
            "id = {id:?}\nworkspace = {:?}\nwrite = ['*']\npin = ['tests/**']\nchecks.ok.run = ['true']",
            workspace.root
        )
    };
    let private = propose(&mut agent, &job_in(&writ.new_workspace("private")));
    for visitor in [&owner, &root] {
        visitor.get(&format!("/inbox/{private}")).ok().says("1 file").says("has git run");
        assert_eq!(field(&visitor.open(&private, "grant"), "job"), writ.json(&["inbox", &private])["digest"]);
    }

    let closed = propose(&mut agent, &job_in(&writ.workspace_of(writ.agent, "closed")));
    let refused =
        owner.get(&format!("/inbox/{closed}")).ok().says("cannot be granted").says("Permission denied");
    assert!(!refused.body.contains("value=\"grant\""));
    root.decide(&root.open(&closed, "grant")).ok();
}

fn a_request_is_narrowed_by_its_ticks() {
    let (writ, owner, mut agent) = at_work();
    writ.grant(&format!("{FILE}\nsteps.get.run = ['true']"));
    let more = json!({
        "job": JOB, "reason": "Much", "write": ["a/**", "b/**"], "net": ["a.test:443", "b.test:443"], "step": "get",
        "expires": "1h", "limits": { "actions": 900 },
    });
    let id = agent.call("work_request", more).ok().text("request").to_owned();
    owner.get(&format!("/inbox/{id}?narrowed=1&within=c")).ok().says("not clearly inside");
    owner.get(&format!("/inbox/{id}?narrowed=1&expires=soon")).ok().says("no duration");
    let before = writ.json(&["grants", "show", JOB]);
    owner.decide(&owner.open(&format!("{id}?narrowed=1&write=1&net=0&parts=0"), "grant")).ok();
    let after = writ.json(&["grants", "show", JOB]);
    let (job, step) = (&after["payload"]["job"], &after["payload"]["job"]["steps"]["get"]);
    assert_eq!(
        (&step["action"]["reach"]["net"], &job["limits"]["actions"]),
        (&json!(["a.test:443"]), &json!(900))
    );
    assert!(job.to_string().contains("b/**") && !job.to_string().contains("a/**"), "{job}");
    assert_eq!(after["expires_at"], before["expires_at"]);
}

/// Gives the attempt, which waits for review.
fn draft(writ: &Writ, agent: &mut Mcp, command: &str) -> (Workspace, String) {
    let workspace = writ.new_workspace("draft");
    writ.grant_in(&workspace, "id = 'd'\nworkspace = '.'\nwrite = ['out/**']\n[shell]");
    agent.start("d").ok();
    let shell = json!({ "job": "d", "step": "shell", "params": { "command": format!("mkdir out; cd out; {command}") }, "wait": 300 });
    agent.call("work_step", shell).ok();
    (workspace, agent.finish("d").has("state", "needs_review").text("attempt").to_owned())
}

fn a_large_diff_lists_its_files_and_loads_each_alone() {
    let (writ, owner, mut agent) = at_work();
    let (_, attempt) = draft(&writ, &mut agent, "for n in $(seq 5000); do echo \"text of $n\" >$n; done");
    let list = owner.get(&format!("/inbox/{attempt}")).ok().says("5000 files").body;
    assert_eq!((list.matches("data-load").count(), list.contains("text of")), (5000, false));
    let file = owner.get(&format!("/diff/{attempt}?path=out%2F42")).ok().says("+text of 42<").body;
    assert_eq!(file.matches("text of").count(), 1);
    owner.get(&format!("/diff/{attempt}?path=out")).is(404);
    owner.get(&format!("/diff/{attempt}?path=..%2Fout")).is(422);
}

fn a_file_whose_name_is_a_pattern_lands_no_other() {
    let (writ, owner, mut agent) = at_work();
    let (workspace, attempt) = draft(&writ, &mut agent, "touch '*' '[id]' unwanted");
    let part = |only: &[(&str, &str)]| {
        [owner.open(&attempt, "accept"), form(&[("part", "on")]), form(only)].concat()
    };
    owner.post("/decide/challenge", &part(&[])).is(422).says("No file");
    owner.post("/decide/challenge", &part(&[("only", "out%2F%2A")])).is(422).says("would also land");
    owner.decide(&part(&[("only", "out%2F%5Bid%5D")])).ok();
    assert_eq!(
        ["*", "[id]", "unwanted"].map(|name| workspace.exists(format!("out/{name}"))),
        [false, true, false]
    );
}

fn each_other_kind_of_item_is_decided() {
    let (writ, owner, mut agent) = at_work();
    let decide = |action: &str| {
        let id = eventually_some("an item waits", || inbox(&writ).pop())["id"].take();
        owner.decide(&[owner.open(id.as_str().unwrap(), action), form(&[("note", "A word")])].concat()).ok()
    };
    writ.workspace.write("tests/t", "pinned");
    writ.grant(&format!("{FILE}\nreview = true\npin = ['tests/**']\nsteps.make = {{ run = ['touch', 'made'], write = ['made'], hold = true }}"));
    agent.call("work_step", json!({ "job": JOB, "step": "make", "wait": 0 }));
    decide("approve").says("succeeded");
    assert!(writ.workspace.exists("made"));

    agent.call("work_finish", json!({ "job": JOB, "disposition": "block", "note": "Stuck" })).ok();
    decide("approve").says("Sent back");
    writ.workspace.write("tests/t", "changed");
    agent.verify(JOB).refused("pin_changed");
    writ.workspace.write("tests/t", "pinned");
    decide("approve").says("pins hold again");

    agent
        .call(
            "contract_propose",
            json!({ "type": "research", "title": "Look", "reason": "Why not", "payload": { "a": 1 } }),
        )
        .ok();
    decide("approve").says("advisory");
    let rejected = propose(&mut agent, "id = 'p'\nchecks.ok.run = ['true']");
    decide("reject");
    agent
        .call("contract_get", json!({ "contract": rejected }))
        .has("status", "rejected")
        .has("note", "A word");

    for (action, state) in [("reject", "running"), ("accept", "completed")] {
        agent.verify(JOB).ok();
        agent.finish(JOB).has("state", "needs_review");
        decide(action);
        agent.status(JOB).has("state", state);
    }
}
