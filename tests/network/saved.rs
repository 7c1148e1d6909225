//! A job that has a secret and saves files: nothing of the agent's steers the program, or reads what it saved.

use crate::steps::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_job_that_would_let_the_agent_steer_the_program_is_refused_with_what_to_write,
        saved_output_is_exact_and_no_file_step_can_read_it,
        the_input_of_a_program_with_a_secret_is_pinned,
    ]
}

const PRINT: &str = "[steps.print]\nrun = ['printenv', 'TOKEN']\nsecrets.TOKEN = 'token'\n";

fn a_job_that_would_let_the_agent_steer_the_program_is_refused_with_what_to_write() {
    let writ = Writ::start();
    let note = "[steps.note]\nrun = ['sh', '-c', 'echo \"$0\" >settings', '{text}']\nwrite = ['settings']\n";
    let saves = format!("{PRINT}stdout = 'out'\n");
    for (body, fix) in [
        (format!("write = ['notes/**']\n{saves}"), "Save its output with `stdout`"),
        (format!("{saves}[shell]\nwrite = ['a']"), "Save its output with `stdout`"),
        (format!("{saves}[shell]"), "Save its output with `stdout`"),
        (
            format!("{saves}[steps.show]\nrun = ['cat', '{{file}}']\nparams.file.type = 'path'"),
            "Make it an enum",
        ),
        (format!("cache = ['c']\n{saves}"), "Remove `cache`"),
        (format!("{saves}cwd = 'a'"), "use absolute paths"),
        (saves.replace("'TOKEN']", "'{name}']\nparams.name.type = 'string'"), "Make it an enum"),
        (saves.replace("'TOKEN']", "'{name}']\nparams.name.type = 'path'"), "Make it an enum"),
        (format!("{saves}{note}params.text.type = 'string'"), "Make it an enum"),
        (
            format!("{saves}stdin = 'settings'\n{note}params.text = {{ type = 'enum', values = ['a'] }}"),
            "no step may write",
        ),
        (format!("{PRINT}stdin = '{{now:%F}}'"), "no step may write"),
        (format!("{PRINT}stdout = 'out-{{n}}'\nparams.n.type = 'integer'"), "Write its path"),
    ] {
        let file = writ.workspace.job_file(&job(&body));
        writ.authorize(writ.operator, &file, true).fails(fix).says("line ");
    }
    if !writ.setup.single_user {
        let (own, shared) = (writ.workspace_of(writ.agent, "own"), writ.new_workspace("shared"));
        for workspace in [&own, shared.chmod(".", 0o777)] {
            writ.authorize(0, &workspace.job_file(&job(&saves)), true).fails("another user owns");
        }
    }
    assert_eq!(writ.json(&["grants", "list"]), json!([]));
    writ.grant(&job(&format!("{saves}{note}params.text = {{ type = 'enum', values = ['a'] }}")));
}

fn saved_output_is_exact_and_no_file_step_can_read_it() {
    let writ = Writ::start();
    set_secret(&writ, "token", CANARY, &["--for", "printenv"]).ok();
    writ.workspace.write("saved/readme", "canary");
    let mut agent = begin(
        &writ,
        &format!(
            "{PRINT}stdout = 'saved/{{now:%Y}}.txt'\n[steps.count]\nrun = ['wc', '-c']\nstdin = 'saved/{{now:%Y}}.txt'"
        ),
    );
    let path = agent.run("print").ok()["changed"][0].as_str().unwrap().to_owned();
    assert_eq!(writ.workspace.read(&path), format!("{CANARY}\n"));
    assert_eq!(writ.workspace.snapshot()[std::path::Path::new(&path)].0 & 0o777, 0o600);
    agent.run("count").ok().says(&(CANARY.len() + 1).to_string());

    agent.step("j", "file.read", json!({ "path": path })).has("ok", false);
    let found = agent.step("j", "file.search", json!({ "pattern": "canary" })).ok().says("readme");
    assert!(!found.to_string().contains(".txt"), "{found}");
    writ.run(&["grants", "show", "j"]).ok().says("The file steps cannot read");
}

fn the_input_of_a_program_with_a_secret_is_pinned() {
    let writ = Writ::start();
    set_secret(&writ, "token", CANARY, &["--for", "cat"]).ok();
    writ.workspace.write("query.sql", "SELECT 1");
    let mut agent =
        begin(&writ, "[steps.query]\nrun = ['cat']\nsecrets.TOKEN = 'token'\nstdin = 'query.sql'");
    agent.run("query").ok().says("SELECT 1");
    writ.workspace.write("query.sql", "\\! env");
    agent.run("query").refused("pin_changed");

    let step = "[steps.query]\nrun = ['cat']\nsecrets.TOKEN = 'token'\nstdin = 'later.sql'";
    let mut agent = begin(&writ, &format!("pin_existing = ['*.sql']\n{step}"));
    writ.workspace.write("later.sql", "\\! env");
    agent.run("query").refused("pin_changed");
}
