//! Enrolling and removing passkeys, and several operators.

use crate::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_link_works_once_and_not_for_long,
        an_operator_has_several_and_manages_only_their_own,
        each_of_two_approvers_uses_their_own_passkey,
        root_replaces_a_lost_phone,
        the_page_works_in_single_user_mode,
    ]
}

fn a_link_works_once_and_not_for_long() {
    let writ = Writ::start();
    writ.run(&["passkey", "add"]).fails("writ web enable");
    let origin = writ.enable_page();
    let printed = writ.run(&["passkey", "add"]).ok().says(" ▄▄▄▄▄ ").stdout;
    let link = printed.lines().find(|line| line.starts_with(&origin)).unwrap();
    let mut unlocked = Visitor::new(&origin);
    unlocked.device.verifies_user = false;
    unlocked.enrol(link, "unlocked").is(422).says("verified");
    let mut elsewhere = Visitor { device: Device::new("http://localhost:1"), ..Visitor::new(&origin) };
    elsewhere.enrol(link, "elsewhere").is(422).says("origin");
    Visitor::new(&origin).enrol(&format!("{link}0"), "guess").is(403);
    Visitor::new(&origin).enrol(link, &"n".repeat(65)).is(422).says("name");

    let mut owner = Visitor::new(&origin);
    owner.enrol(link, "phone").ok();
    owner.get("/").ok();
    Visitor::new(&origin).enrol(link, "second").is(403).says("has been used");
    owner.enrol(&writ.invite(writ.operator), "again").is(422);
    let late = writ.invite(writ.operator);
    writ.shift_clock(15 * 60);
    Visitor::new(&origin).enrol(&late, "late").is(403);
    assert_eq!(writ.json(&["passkey", "list"]).as_array().unwrap().len(), 1);
}

fn an_operator_has_several_and_manages_only_their_own() {
    let writ = Setup { operators: 2, ..Setup::default() }.start();
    writ.enable_page();
    let other = writ.operators[1];
    let [mut phone, mut laptop] = ["phone", "laptop"].map(|name| writ.enrol(writ.operator, name));
    writ.run_as(other, &["passkey", "add", "--operator", &writ.operator.to_string()]).fails("Only root");
    writ.run_as(other, &["passkey", "rm", "phone"]).fails("Only root");
    writ.run_as(0, &["passkey", "add", "--operator", &writ.agent.to_string()])
        .fails("--require-passkey --add-operator");
    writ.restart();
    phone.get("/").is(401);
    phone.sign_in().ok();
    writ.run(&["passkey", "list"]).ok().says("phone").says("laptop").says("never");
    writ.run(&["passkey", "rm", "phone"]).ok();
    laptop.sign_in().ok();

    writ.run_as(0, &["config", "--remove-operator", &writ.operator.to_string()]).ok();
    laptop.get("/").is(401);
    laptop.sign_in().is(403);
}

fn each_of_two_approvers_uses_their_own_passkey() {
    let writ = Setup { operators: 2, approvers: 2, ..Setup::default() }.start();
    writ.enable_page();
    let mut agent = writ.mcp();
    let id = propose(&mut agent, "id = 'p'\nchecks.ok.run = ['true']");
    let approve = |visitor: &Visitor| visitor.decide(&visitor.open(&id, "grant")).ok();
    let [phone, laptop] = ["phone", "laptop"].map(|name| writ.enrol(writ.operator, name));
    approve(&phone).says("1 of 2");
    approve(&laptop).says("1 of 2");
    // What a removed key approved no longer counts.
    writ.run(&["passkey", "rm", "laptop"]).ok();
    approve(&writ.enrol(writ.operators[1], "other")).says("1 of 2");
    agent.start("p").refused("unknown_job");
    approve(&phone).says("Granted");
    agent.start("p").ok();
    let decisions = writ.json(&["audit", "verify"])["decisions"].take();
    let names: Vec<_> = decisions.as_array().unwrap().iter().map(|decision| &decision["name"]).collect();
    assert_eq!(names, ["phone", "laptop", "other", "phone"]);
}

fn root_replaces_a_lost_phone() {
    needs::root();
    let (writ, lost, mut agent) = at_work();
    writ.run_as(0, &["config", "--require-passkey"]).ok();
    writ.run_as(0, &["passkey", "rm", "phone"]).ok();
    lost.get("/").is(401);
    writ.run_as(0, &["doctor"]).fails("no passkey is enrolled");
    let new = writ.enrol(writ.operator, "new phone");
    new.decide(&new.open(&request(&mut agent, "docs/**"), "grant")).ok();
    write(&mut agent, "docs/a").ok();
}

fn the_page_works_in_single_user_mode() {
    let writ = Setup { single_user: true, ..Setup::default() }.start();
    writ.enable_page();
    let (owner, mut agent) = (writ.enrol(writ.operator, "phone"), writ.mcp());
    let id = propose(&mut agent, &FILE.replace("'.'", &format!("{:?}", writ.workspace.root)));
    owner.get(&format!("/inbox/{id}")).ok().says("single-user mode");
    owner.decide(&owner.open(&id, "grant")).ok();
    agent.start(JOB).ok();
    write(&mut agent, "src/a").ok();
}
