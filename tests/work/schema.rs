//! The published schema of the tools' results.

use crate::{begin, write};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![each_result_fits_its_entry_in_the_schema]
}

fn each_result_fits_its_entry_in_the_schema() {
    let writ = Writ::start();
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:writ", writ.json(&["tools", "--results"])).unwrap();
    let mut fits = |entry: &str, Reply { mut body, .. }: Reply| {
        for location in ["urn:writ".to_owned(), format!("urn:writ#/$defs/{entry}")] {
            let schema = compiler.compile(&location, &mut schemas).unwrap();
            schemas.validate(&body, schema).unwrap_or_else(|error| panic!("{body}: {error:#}"));
        }
        body["ok"] = json!("yes");
        let any = compiler.compile("urn:writ", &mut schemas).unwrap();
        assert!(schemas.validate(&body, any).is_err(), "the schema accepts {body}");
    };

    let mut agent = begin(&writ, "[steps.fail]\nrun = ['false']\n[steps.wait]\nrun = ['sleep', '600']");
    let job = json!({ "job": "j" });
    fits("JobList", agent.call("work_list", json!({})));
    fits("JobDescription", agent.call("work_prepare", job.clone()));
    fits("AttemptResult", agent.start("j"));
    fits("Refused", agent.finish("j"));
    fits("StepResult", agent.step("j", "fail", json!({})));
    fits("CheckResults", agent.verify("j"));
    fits("StepResult", write(&mut agent, "src/a", "good\n"));
    fits("NothingToCancel", agent.call("work_cancel", job.clone()));
    fits("Running", agent.call("work_step", json!({ "job": "j", "step": "wait", "wait": 1 })));
    fits("AttemptStatus", agent.status("j"));
    fits("Cancelled", agent.call("work_cancel", job));
    fits("AttemptStatus", agent.status("j"));

    let proposal = json!({ "type": "external_action", "title": "A plan", "reason": "needed", "payload": { "goal": "x" } });
    fits("ContractDescription", agent.call("contract_propose", proposal));
    fits("ContractList", agent.call("contract_list", json!({})));
    fits("QuestionResult", agent.call("ask_owner", json!({ "question": "Why?", "wait": 0 })));
    for action in ["write", "read", "check", "list", "cancel", "cancel_check", "lock", "clear"] {
        let call = json!({ "action": action, "name": "notes", "data": { "owner": "me" } });
        fits("StateResult", agent.call("state", call));
    }
}
