//! Real Hermes, with what `writ hermes-config` prints and what `writ connect hermes` installs.

use crate::host::PROMPT;
use crate::profile::{NEWER, OLDER, Profile, Version, call, in_both_versions};
use crate::project::{self, JOB, SLOW, catalog, named, names};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        hermes_does_a_job_through_refusals_a_killed_front_end_and_a_revocation,
        hermes_finds_and_calls_the_tools_of_the_everything_server,
        a_second_profile_sees_nothing_of_the_first,
        a_role_reaches_the_subagent_alone_and_holds_a_verifier_to_reading,
        open_attempts_are_recalled_guarded_and_marked_when_the_conversation_ends,
        hermes_proposes_and_the_operator_narrows_and_approves_on_a_terminal,
    ];
    tests.extend(in_both_versions(module_path!(), "a_cancellation_does_not_wait_behind_its_step", cancels));
    tests.extend(long_tests![newer_hermes_finds_deferred_tools_and_knows_the_renamed_ones]);
    tests
}

fn hermes_does_a_job_through_refusals_a_killed_front_end_and_a_revocation() {
    let (offline, writ) = (OLDER.offline(), Writ::start());
    let effects = writ.effects();
    let job = project::job(&writ, &effects.tools()) + &effects.step("send");
    let preview = writ.home(writ.operator).path("preview");
    writ.writ_as(writ.operator, &["prepare"])
        .arg(writ.workspace.job_file(&job))
        .arg("--out")
        .arg(preview)
        .run()
        .ok();

    let (profile, home) = (Profile::new(&writ, OLDER, ".hermes", "writ, skills"), writ.home(writ.agent));
    home.write(
        ".hermes/config.yaml",
        home.read(".hermes/config.yaml") + &writ.run(&["hermes-config"]).ok().stdout,
    );
    let skill = include_str!("../../plugins/portable/skills/durable-work/SKILL.md");
    home.write(".hermes/skills/durable-work/SKILL.md", skill);
    let (mut hermes, mut turn) = profile.chat(&offline);
    let (host, turn) = (&mut hermes, &mut turn);

    for tool in names(&catalog(&writ)) {
        assert!(names(&turn.tools()).contains(&format!("mcp__writ__{tool}").as_str()), "no {tool}");
    }
    assert!(turn.said_by("system").contains("durable-work: Do, resume or propose a writ job"));
    assert!(
        host.use_tool(turn, "skill_view", json!({ "name": "durable-work" }))
            .contains("Verify before retrying")
    );

    call(host, turn, "work_start", named()).refused("grant_missing");
    writ.grant(&job);
    call(host, turn, "work_start", named()).ok();

    // Without --soft-errors, Hermes would lock every tool after the third.
    call(host, turn, "work_step", project::cheat()).refused("path_denied");
    call(host, turn, "work_step", project::step("deploy", json!({}))).refused("unknown_step");
    call(host, turn, "work_step", project::step("send", json!({}))).refused("invalid_params");
    call(host, turn, "work_finish", named()).refused("proof_missing");
    call(host, turn, "work_step", project::fix()).ok();

    effects.withhold_answers();
    turn.ask("mcp__writ__work_step", &project::step("send", json!({ "word": "once" })));
    eventually("the effect happens", || effects.count("once") == 1);
    let is_front_end = |it: &process::Process| it.argv().get(1).is_some_and(|word| word == "mcp");
    host.process().descendants().into_iter().find(is_front_end).unwrap().kill();
    effects.answer();
    *turn = host.turn(PROMPT);
    turn.reply().has("outcome", "succeeded").has("replayed", true);
    assert_eq!(effects.count("once"), 1);

    call(host, turn, "work_verify", named()).has("passed", true);
    call(host, turn, "work_finish", named()).has("state", "completed");
    assert_eq!(writ.workspace.read("src/answer"), "42\n");

    call(host, turn, "work_start", named()).ok();
    turn.ask("mcp__writ__work_step", &project::slow());
    let step = writ.worker(SLOW);
    writ.run(&["grants", "revoke", JOB]).ok();
    *turn = host.turn(PROMPT);
    turn.reply().has("outcome", "failed");
    assert!(!step.is_alive());
    call(host, turn, "work_step", project::step("file.list", json!({}))).refused("grant_revoked");
}

fn hermes_finds_and_calls_the_tools_of_the_everything_server() {
    let (offline, writ) = (OLDER.offline(), Writ::start());
    let (node, servers) = (needs::installed("node"), needs::installed("servers"));
    writ.grant(&format!(
        "id = '{JOB}'\ntools = [{node:?}, {servers:?}]\n[mcp.all]\nrun = ['node', {:?}]\n\
         tools.get-sum.params.a = {{ type = 'integer', max = 10 }}\ntools.get-tiny-image.read_only = true",
        servers.join("node_modules/.bin/mcp-server-everything")
    ));
    let (mut hermes, mut turn) = Profile::new(&writ, OLDER, ".hermes", "writ").connect(&[]).chat(&offline);
    let (host, turn) = (&mut hermes, &mut turn);
    let prepared = call(host, turn, "work_prepare", named());
    assert_eq!(prepared["steps"][0]["params"]["properties"]["b"]["type"], "number");
    call(host, turn, "work_start", named()).ok();
    call(host, turn, "work_step", project::step("all.get-sum", json!({ "a": 2, "b": 3 }))).says("is 5");
    call(host, turn, "work_step", project::step("all.get-sum", json!({ "a": 20, "b": 3 })))
        .refused("invalid_params");
    // Hermes saves an image, and tells the model where.
    let result = host.use_tool(turn, "mcp__writ__work_step", project::step("all.get-tiny-image", json!({})));
    assert!(result.contains("MEDIA:") && result.contains(".png"), "{result}");
}

fn a_second_profile_sees_nothing_of_the_first() {
    let (offline, writ) = (OLDER.offline(), project::granted());
    let second = Profile::new(&writ, OLDER, ".hermes/profiles/second", "writ, skills");
    let first =
        Profile::new(&writ, OLDER, ".hermes/profiles/first", "writ, skills").connect(&["--profile", "first"]);
    writ.mcp().start(JOB).ok();
    let signs = ["mcp__writ__", "durable-work", "Open writ attempts"];
    let seen = |profile: Profile| {
        let request = profile.chat(&offline).1.request.to_string();
        signs.map(|sign| request.contains(sign))
    };
    assert_eq!(seen(first), [true; 3]);
    assert_eq!(seen(second), [false; 3]);
}

fn a_role_reaches_the_subagent_alone_and_holds_a_verifier_to_reading() {
    let (offline, writ) = (OLDER.offline(), project::granted());
    writ.mcp().start(JOB).ok();
    let (mut hermes, mut parent) =
        Profile::new(&writ, OLDER, ".hermes", "writ, delegation, file").connect(&[]).chat(&offline);
    let (host, parent) = (&mut hermes, &mut parent);
    let prompt = |role| writ_protocol::roles::find(role).unwrap().prompt;

    let unknown = host.use_tool(parent, "delegate_task", json!({ "goal": "[omh-role:wizard] Cast it." }));
    assert!(unknown.contains("no role `wizard`") && unknown.contains("verifier"), "{unknown}");

    let tasks =
        json!([{ "goal": "[omh-role:verifier] Judge it." }, { "goal": "[writ-role:executor] Mend it." }]);
    parent.ask("delegate_task", &json!({ "tasks": tasks }));
    let (verifier, executor) = (&mut host.turn("Judge it."), &mut host.turn("Mend it."));
    assert!(verifier.said_by("user").contains(prompt("verifier")));
    assert!(executor.said_by("user").contains(prompt("executor")));
    assert!(!executor.said_by("user").contains(prompt("verifier")));

    let note = json!({ "path": "note", "content": "" });
    for (tool, arguments) in
        [("mcp__writ__work_step", project::fix()), ("mcp__writ__work_finish", named()), ("write_file", note)]
    {
        let result = host.use_tool(verifier, tool, arguments);
        assert!(result.contains("may change nothing"), "{result}");
    }
    call(host, verifier, "work_step", project::step("file.read", json!({ "path": "src/answer" })))
        .ok()
        .says("41");
    call(host, verifier, "work_verify", named()).has("passed", false);
    call(host, executor, "work_step", project::fix()).ok();
    verifier.say("Not met.");
    executor.say("Mended.");

    let parent = host.turn(PROMPT).request.to_string();
    assert!(!parent.contains("You are the verifier") && !parent.contains("You are the executor"));
}

fn open_attempts_are_recalled_guarded_and_marked_when_the_conversation_ends() {
    let (offline, writ) = (OLDER.offline(), project::granted());
    let mut agent = writ.mcp();
    agent.start(JOB).ok();
    let entries = [
        ("live", json!({ "active": true, "phase": "fix" })),
        ("over", json!({ "active": false })),
        ("older", json!({ "active": true, "interrupted": true })),
    ];
    for (name, data) in entries {
        agent.call("state", json!({ "action": "write", "name": name, "data": data })).ok();
    }
    let mut state =
        |name: &str| agent.call("state", json!({ "action": "read", "name": name }))["data"].clone();

    let (mut host, mut turn) =
        Profile::new(&writ, OLDER, ".hermes", "writ, file").connect(&["--guard"]).chat(&offline);
    let told = turn.said_by("user");
    assert!(
        told.contains("Open writ attempts: fix (running)") && told.contains(r#"unfinished: ["older"]"#),
        "{told}"
    );

    let (home, write) = (writ.home(writ.agent), json!({ "path": "note", "content": "mine" }));
    assert!(host.use_tool(&mut turn, "write_file", write.clone()).contains("off while a writ job is open"));
    assert!(!home.exists("note"));
    call(&mut host, &mut turn, "work_finish", json!({ "job": JOB, "disposition": "release" })).ok();
    host.use_tool(&mut turn, "write_file", write);
    assert_eq!(home.read("note"), "mine");

    assert!(state("live")["interrupted"].is_null());
    host.finish(turn);
    assert!(state("live")["interrupted"] == true && state("live")["phase"] == "fix");
    assert_eq!(state("over"), json!({ "active": false }));
}

fn hermes_proposes_and_the_operator_narrows_and_approves_on_a_terminal() {
    let (offline, writ) = (OLDER.offline(), Writ::start());
    let workspace = writ.workspace_of(writ.agent, "site");
    let (mut hermes, mut turn) = Profile::new(&writ, OLDER, ".hermes", "writ").connect(&[]).chat(&offline);
    let (host, turn) = (&mut hermes, &mut turn);

    let job = format!(
        "id = '{JOB}'\nworkspace = {:?}\nwrite = ['released']\n\
         [steps.release]\nrun = ['sh', '-c', 'echo $0 > released', '{{to}}']\nrequired = true\n\
         params.to = {{ type = 'enum', values = ['staging', 'production'] }}\n",
        workspace.root
    );
    let proposal =
        json!({ "type": "external_action", "title": "Release", "reason": "It is ready", "job": job });
    let id =
        call(host, turn, "contract_propose", proposal).has("status", "proposed").text("contract").to_owned();
    call(host, turn, "work_start", named()).has("ran", false);

    turn.ask("mcp__writ__contract_get", &json!({ "contract": id, "wait": 200 }));
    let mut terminal = writ.terminal_as(0, exe(), &["approve", &id, "--param", "release.to=staging"]);
    terminal.expect("It is ready").expect("Type AUTHORIZE").enter("AUTHORIZE");
    assert_eq!(terminal.expect("Type COMPLETE").enter("COMPLETE").wait(), Some(0), "{}", terminal.screen());
    *turn = host.turn(PROMPT);
    turn.reply().has("status", "approved");

    let release = |to| project::step("release", json!({ "to": to }));
    call(host, turn, "work_start", named()).ok();
    call(host, turn, "work_step", release("production")).refused("invalid_params").says("staging");
    call(host, turn, "work_step", release("staging")).ok();
    call(host, turn, "work_finish", named()).has("state", "completed");
    call(host, turn, "contract_archive", json!({ "contract": id })).has("status", "archived");
    assert_eq!(workspace.read("released"), "staging\n");

    let log = writ.run(&["audit", "export"]).ok().stdout;
    let mut rest = log.as_str();
    for words in [
        "contract_proposed",
        "contract_approved",
        "invalid_params",
        "receipt",
        "completed",
        "contract_archived",
    ] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words} in its place in {log}")).1;
    }
}

fn cancels(version: Version) {
    let (offline, writ) = (version.offline(), project::granted());
    writ.mcp().start(JOB).ok();
    let (mut host, mut parent) =
        Profile::new(&writ, version, ".hermes", "writ, delegation").connect(&[]).chat(&offline);
    parent.ask(
        "delegate_task",
        &json!({ "tasks": [{ "goal": "Run the slow step." }, { "goal": "Stop the slow step." }] }),
    );
    let (mut runner, mut stopper) = (host.turn("Run the slow step."), host.turn("Stop the slow step."));
    runner.ask("mcp__writ__work_step", &project::slow());
    let step = writ.worker(SLOW);
    call(&mut host, &mut stopper, "work_cancel", named()).has("cancelled", true);
    assert!(!step.is_alive());
    // Had the cancellation waited its turn, this call would have ended first, as `running`.
    host.turn("Run the slow step.").reply().has("outcome", "failed");
}

fn newer_hermes_finds_deferred_tools_and_knows_the_renamed_ones() {
    let (offline, writ) = (NEWER.offline(), project::granted());
    let profile = Profile::new(&writ, NEWER, ".hermes", "writ, delegation, terminal, todo")
        .connect(&["--guard"])
        .edit(|config| config.replace("tools: {tool_search: {enabled: 'off'}}\n", ""));
    let (mut hermes, mut parent) = profile.chat(&offline);
    let (host, parent) = (&mut hermes, &mut parent);
    assert!(!names(&parent.tools()).contains(&"mcp__writ__work_start"));
    let offered = parent.request.to_string();
    for tool in catalog(&writ) {
        let first_sentence = tool["description"].as_str().unwrap().split('.').next().unwrap();
        assert!(offered.contains(first_sentence), "the model does not see {first_sentence:?}");
    }

    let deferred = |tool: &str, arguments: Value| json!({ "name": tool, "arguments": arguments });
    host.call(parent, "tool_call", deferred("mcp__writ__work_start", named())).has("state", "running");
    let listed = host.use_tool(parent, "tool_call", deferred("process_manage", json!({ "action": "list" })));
    assert!(listed.contains("off while a writ job is open"), "{listed}");

    parent.ask("delegate_task", &json!({ "goal": "[writ-role:verifier] Judge it." }));
    let verifier = &mut host.turn("Judge it.");
    host.call(verifier, "tool_call", deferred("todo_list", json!({}))).says("todos");
    host.call(verifier, "tool_call", deferred("mcp__writ__work_verify", named())).has("passed", false);
    let edited = host.use_tool(verifier, "tool_call", deferred("mcp__writ__work_step", project::fix()));
    assert!(edited.contains("may change nothing"), "{edited}");
}
