//! A person's side of an agent's proposal.

use crate::{assert_no_grants, unwrapped};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        what_is_narrowed_on_a_terminal_is_what_is_signed_and_enforced,
        no_flag_widens_a_proposal,
        a_script_approves_only_the_job_that_it_saw,
        escapes_direction_marks_and_long_text_hide_nothing,
        a_revised_proposal_shows_what_changed,
        an_advisory_proposal_is_labelled_and_grants_nothing,
        a_proposal_is_held_to_its_type_and_told_every_fault,
        what_resolving_finds_never_reaches_the_agent,
        one_key_sends_a_proposals_faults_back,
        the_reviews_doubts_can_be_sent_back_too,
        only_the_proposals_own_faults_are_sent_back,
        a_policy_of_two_operators_holds_for_proposals,
    ]
}

pub fn job(workspace: &Workspace) -> String {
    let rest = r#"expires = "2d"
write = ["src/**", "docs/**"]
[steps.say]
run = ["echo", "{room}", "{count}"]
params.room = { type = "string", pattern = "[a-z-]+" }
params.count = { type = "integer", min = 1, max = 100, default = 50 }
rate = "10/1h"
required = true
[steps.extra]
run = ["true"]
"#;
    format!("id = \"j\"\nworkspace = \"{}\"\n{rest}", workspace.root.display())
}

fn proposal(kind: &str, job: &str) -> Value {
    json!({ "type": kind, "title": "Say hello", "reason": "It is time", "job": job })
}

pub fn propose(agent: &mut Mcp, job: &str) -> String {
    agent.call("contract_propose", proposal("external_action", job)).ok().text("contract").to_owned()
}

fn contract(agent: &mut Mcp, id: &str) -> Reply {
    agent.call("contract_get", json!({ "contract": id })).ok()
}

fn what_is_narrowed_on_a_terminal_is_what_is_signed_and_enforced() {
    let writ = Writ::start();
    writ.workspace.mkdir("src/api");
    let mut agent = writ.mcp();
    let id = propose(&mut agent, &job(&writ.workspace));
    let flags = "--expires 1h --without extra --write src/api --param say.room=ops --param say.room=dev \
        --param count=1..3 --rate say=1/1h --note thanks";
    let mut terminal = writ.terminal(&[vec!["approve", &id], flags.split(' ').collect()].concat());
    terminal
        .expect("as you narrowed it")
        .expect("for 1h")
        .expect("src/api/**")
        .expect("from 1 to 3")
        .expect("one of ops, dev");
    terminal
        .expect("Type AUTHORIZE")
        .enter("AUTHORIZE")
        .expect("Type COMPLETE")
        .enter("COMPLETE")
        .expect("Granted j");
    contract(&mut agent, &id).has("status", "approved").says("thanks");

    agent.start("j").ok();
    agent.step("j", "extra", json!({})).refused("unknown_step");
    for path in ["docs/a", "src/a"] {
        agent.step("j", "file.write", json!({ "path": path, "content": "" })).refused("path_denied");
    }
    agent.step("j", "file.write", json!({ "path": "src/api/a", "content": "" })).ok();
    for params in
        [json!({ "room": "all", "count": 1 }), json!({ "room": "ops", "count": 4 }), json!({ "room": "ops" })]
    {
        agent.step("j", "say", params).refused("invalid_params");
    }
    agent.step("j", "say", json!({ "room": "ops", "count": 3 })).ok().says("ops 3");
    agent.step("j", "say", json!({ "room": "dev", "count": 3 })).refused("limit_reached");
    agent.finish("j").has("state", "completed");
    writ.shift_clock(3601);
    agent.start("j").refused("grant_expired");
}

fn no_flag_widens_a_proposal() {
    let writ = Writ::start();
    writ.workspace.write(".git/config", "[core]\nhooksPath = src/scripts\n");
    writ.workspace.write("src/inner/.git/config", "[core]\nhooksPath = checks\n");
    let id = propose(&mut writ.mcp(), &job(&writ.workspace));
    for (flag, value, cause) in [
        ("--expires", "3d", "only shorten"),
        ("--write", "**", "not clearly inside"),
        ("--write", "tests/**", "not clearly inside"),
        ("--write", "src/.git/**", "not clearly inside"),
        ("--write", "src/scripts/**", "not clearly inside"),
        ("--write", "src/**/checks/*", "not clearly inside"),
        ("--write", "src/HEAD", "not clearly inside"),
        ("--write", "src/../tests/**", "outside the workspace"),
        ("--param", "say.room=UPPER", "outside what was proposed"),
        ("--param", "say.room=-rf", "starts with `-`"),
        ("--param", "say.count=1..101", "outside what was proposed"),
        ("--param", "say.colour=red", "no parameter"),
        ("--rate", "say=11/1d", "more often"),
        ("--rate", "say=1/1m", "more often"),
        ("--without", "say", "part of the proof"),
        ("--steps", "say,other", "no step `other`"),
    ] {
        writ.run(&["approve", &id, flag, value]).fails(cause);
    }
    assert_no_grants(&writ);
}

fn a_script_approves_only_the_job_that_it_saw() {
    let writ = Writ::start();
    let (theirs, other) = (writ.workspace_of(writ.agent, "theirs"), writ.new_workspace("other"));
    theirs.symlink("link", &writ.workspace.root);
    let id = propose(&mut writ.mcp(), &job(&Workspace { root: theirs.path("link"), owner: writ.agent }));
    let digest = || writ.json(&["inbox", &id, "--expires", "1h"])["digest"].as_str().unwrap().to_owned();
    let seen = digest();
    writ.run(&["approve", &id]).fails("no terminal");
    writ.run(&["approve", &id, "--digest", &seen]).fails("not what was reviewed");
    std::fs::remove_file(theirs.path("link")).unwrap();
    theirs.symlink("link", &other.root);
    writ.run(&["approve", &id, "--expires", "1h", "--digest", &seen]).fails("not what was reviewed");
    assert_no_grants(&writ);
    assert!(writ.json(&["approve", &id, "--expires", "1h", "--digest", &digest(), "--complete"])["completion_grant"].is_string());
}

fn escapes_direction_marks_and_long_text_hide_nothing() {
    let writ = Writ::start();
    let hostile =
        "\u{1b}[2J\u{1b}[8m\u{1b}]0;x\u{7}\u{9b}1A\r\u{8}\u{202e}\u{2066}\u{200b}\u{2028}\nRisks\n  forged";
    let toml = |text: &str| json!(text).to_string();
    let (long, padding) = ("x".repeat(6000), " ".repeat(6000));
    let job = format!(
        "id = 'j'\ntitle = {0}\nenv.A = {0}\n[steps.s]\ndescription = {0}\nnet = ['example.com:443']\n\
         run = ['echo', {0}, '{long}END-OF-LONG', '{padding}END-OF-PADDING', 'last']\n",
        toml(hostile)
    );
    let reason = format!("{hostile}{}", "filler\n".repeat(500));
    let arguments = json!({ "type": "external_action", "title": "\u{1b}[2J\u{202e}", "reason": reason, "job": job, "payload": { hostile: hostile } });
    let id = writ.mcp().call("contract_propose", arguments).ok().text("contract").to_owned();

    let mut terminal = writ.terminal(&["approve", &id]);
    terminal.expect("Type AUTHORIZE");
    let own_colours = regex::Regex::new("\x1b\\[(0|1|1;33|31|32)m").unwrap();
    let screen = own_colours.replace_all(&terminal.screen(), "").into_owned();
    let listings =
        [&["inbox"][..], &["inbox", "--json"], &["inbox", &id, "--all"]].map(|it| writ.run(it).ok().stdout);
    for shown in listings.iter().chain([&screen]) {
        assert_eq!(
            shown.chars().find(|it| *it != '\n' && !(' '..='~').contains(it) && *it != '…'),
            None,
            "{shown}"
        );
    }
    let lines: Vec<_> = screen.lines().collect();
    assert!(lines.iter().all(|it| it.chars().count() < 100), "{screen}");
    assert_eq!(lines.iter().filter(|it| it.starts_with("Risks")).count(), 1, "{screen}");
    assert!(!lines.iter().any(|it| it.starts_with("  forged")), "{screen}");
    assert!(lines.iter().position(|it| *it == "Risks").unwrap() < 24, "{screen}");
    let joined: String = lines.iter().map(|it| it.trim_start()).collect();
    assert!(
        joined.contains(&format!("{long}END-OF-LONG"))
            && joined.contains("\\u{1b}[2J")
            && joined.contains("\\u{202e}")
    );
    assert!(unwrapped(&screen).contains("<6000 spaces>END-OF-PADDING\" last"), "{screen}");
    assert!(
        lines[lines.len() - 5..].concat().contains("scroll up and read from the top. Risks: network"),
        "{screen}"
    );
    assert_eq!(listings[2].matches("filler").count(), 500);
}

fn a_revised_proposal_shows_what_changed() {
    let writ = Writ::start();
    let (mut agent, first) = (writ.mcp(), job(&writ.workspace));
    let id = propose(&mut agent, &first);
    writ.run(&["reject", &id, "--reason", "Two days is too long"]).ok();
    contract(&mut agent, &id).has("status", "rejected").says("Two days is too long");
    writ.run(&["approve", &id]).fails("waits in the inbox");

    let id = propose(&mut agent, &(first.replace("2d", "2h") + "net = [\"example.com:443\"]\n"));
    writ.run(&["inbox"]).says("revised");
    let shown = writ.run(&["inbox", &id]).ok().stdout;
    let changes: Vec<_> =
        shown.lines().filter(|it| it.starts_with("  + ") || it.starts_with("  - ")).collect();
    assert_eq!(changes, ["  - expires = \"2d\"", "  + expires = \"2h\"", "  + net = [\"example.com:443\"]"]);
}

fn an_advisory_proposal_is_labelled_and_grants_nothing() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let arguments = json!({ "type": "external_action", "title": "Post", "reason": "News", "payload": { "channel": "ops" } });
    let id = agent.call("contract_propose", arguments).ok().text("contract").to_owned();
    writ.run(&["inbox"]).says("advisory");
    writ.run(&["approve", &id, "--expires", "1h"]).fails("only a proposal with a job");
    let mut terminal = writ.terminal(&["approve", &id]);
    assert_eq!(
        terminal.expect("ADVISORY").expect("\"channel\": \"ops\"").expect("[y/N]").enter("y").wait(),
        Some(0)
    );
    contract(&mut agent, &id).has("status", "approved");
    assert_no_grants(&writ);
}

fn a_proposal_is_held_to_its_type_and_told_every_fault() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let wrong = agent
        .call("contract_propose", proposal("scheduled_task", "id = 'j'\nworkspace = '.'\nexpirs = '1h'"));
    wrong
        .says("needs a schedule")
        .says("line 2")
        .says("not absolute")
        .says("Did you mean `expires`?")
        .has("ok", false);

    let mut research = |rest: &str| {
        let mut arguments = proposal(
            "research",
            &format!("id = 'r'\nworkspace = '{}'\n{rest}", writ.workspace.root.display()),
        );
        arguments["payload"] = json!({ "deliverable": { "location": "./report" } });
        agent.call("contract_propose", arguments)
    };
    for rest in
        ["write = ['report', 'other']", "write = ['*']", "steps.s = { run = ['true'], write = ['other'] }"]
    {
        research(rest).has("ok", false).says("no file but its deliverable");
    }
    research("steps.s = { run = ['true'], net = ['example.com:443'] }")
        .has("ok", false)
        .says("no outside effect");
    let sound = research(
        "write = ['report']\nsteps.s = { run = ['true'], net = ['example.com:443'], read_only = true }",
    )
    .ok();
    writ.run(&["inbox", sound.text("contract")]).ok();
    writ.workspace.mkdir("report");
    writ.run(&["inbox", sound.text("contract")]).fails("no file but its deliverable");
}

fn what_resolving_finds_never_reaches_the_agent() {
    let writ = Writ::start();
    let (mut agent, home) = (writ.mcp(), writ.home(writ.operator));
    home.write("private/key", "words").chmod("private", 0o700);
    let answers = ["private", "missing"].map(|name| {
        let id = propose(
            &mut agent,
            &format!("id = '{name}'\nworkspace = '{}'\npin = ['key']", home.path(name).display()),
        );
        assert_eq!(writ.run(&["inbox", &id]).code, Some(i32::from(name == "missing")));
        let answer = contract(&mut agent, &id).body.to_string().replace(&id, "").replace(name, "");
        answer.replace(|it: char| it.is_ascii_digit() || it == '.', "")
    });
    assert_eq!(answers[0], answers[1]);
    agent.call("work_list", json!({})).has("jobs", json!([]));

    let id = propose(&mut agent, "id = 'home'\ntools = ['~/private']");
    writ.run(&["inbox", &id]).fails("`~/private` cannot be used");
}

fn one_key_sends_a_proposals_faults_back() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let from_approve = |id: &str| {
        let mut terminal = writ.terminal(&["approve", id]);
        terminal.expect("no-such-program").expect("Press s").press("s").expect("Rejected");
        assert_eq!(terminal.wait(), Some(1));
    };
    let from_the_item = |_: &str| {
        let mut terminal = writ.terminal(&["inbox"]);
        terminal.expect("q quit").press("\r").expect("no-such-program").expect("s send this back");
        terminal.press("s").expect("Rejected");
    };
    let from_the_list = |_: &str| {
        let mut terminal = writ.terminal(&["inbox"]);
        terminal.expect("q quit").press("a").expect("no-such-program").expect("Press s");
        terminal.press("s").expect("Rejected").expect("Press Enter").enter("").expect("Nothing waits");
    };
    let from_a_script = |id: &str| {
        writ.run(&["approve", id]).fails(&format!("`writ reject {id} --faults`"));
        writ.run(&["reject", id, "--faults"]).ok();
    };
    let ways: [&dyn Fn(&str); 4] = [&from_approve, &from_the_item, &from_the_list, &from_a_script];
    for send_back in ways {
        let id = propose(&mut agent, "id = 'j'\ntools = ['/no/such']\nchecks.c.run = ['no-such-program']");
        send_back(&id);
        let rejected = contract(&mut agent, &id).has("status", "rejected");
        rejected.says("line 2: `tools[0]`").says("line 3: `checks.c.run").says("no-such-program");
    }
    let id = propose(&mut agent, "id = 'j'\nchecks.c.run = ['true']");
    writ.run(&["inbox", &id]).ok().says("Changed since its last proposal");
}

fn the_reviews_doubts_can_be_sent_back_too() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let never = "id = 'j'\nschedule = '0 3 30 2 *'\nchecks.c.run = ['true']";
    let id = propose(&mut agent, never);
    let mut terminal = writ.terminal(&["inbox"]);
    terminal.expect("q quit").press("\r").expect("s send its notes back").press("s");
    terminal.expect("NEVER RUN").expect("Press s").press("s").expect("Rejected");
    contract(&mut agent, &id).has("status", "rejected").says("no date fits");

    let id = propose(&mut agent, &job(&writ.workspace));
    writ.run(&["reject", &id, "--faults"]).ok();
    contract(&mut agent, &id).says("`docs/**` in `write` matches nothing now");
}

fn only_the_proposals_own_faults_are_sent_back() {
    let writ = Writ::start();
    writ.workspace.mkdir("src").mkdir("docs");
    let mut agent = writ.mcp();
    let id = propose(&mut agent, "id = 'j'\nchecks.c.run = ['no-such-program']");
    assert_eq!(writ.terminal(&["approve", &id]).expect("Press s").press("n").wait(), Some(1));
    contract(&mut agent, &id).has("status", "proposed").has("note", Value::Null);

    let id = propose(&mut agent, &job(&writ.workspace));
    let mut narrowed = writ.terminal(&["approve", &id, "--hide", "../up"]);
    assert_eq!(narrowed.expect("outside the workspace").wait(), Some(1));
    writ.run(&["reject", &id, "--faults"]).fails("not a proposal whose job has faults");
    contract(&mut agent, &id).has("status", "proposed");
}

fn a_policy_of_two_operators_holds_for_proposals() {
    let writ = Setup { operators: 2, approvers: 2, ..Setup::default() }.start();
    let mut agent = writ.mcp();
    let id = propose(&mut agent, &job(&writ.workspace_of(writ.agent, "agents")));
    let approve = |uid, expires| {
        let mut terminal = writ.terminal_as(uid, exe(), &["approve", &id, "--expires", expires]);
        terminal.expect("Type AUTHORIZE").enter("AUTHORIZE").enter("COMPLETE");
        terminal
    };
    approve(writ.operators[0], "1h").expect("1 of 2 operators");
    approve(writ.operators[0], "1h").expect("1 of 2 operators");
    approve(writ.operators[1], "2h").expect("1 of 2 operators");
    contract(&mut agent, &id).has("status", "proposed");
    approve(writ.operators[1], "1h").expect("Granted j");
    contract(&mut agent, &id).has("status", "approved");
    agent.start("j").ok();
}
