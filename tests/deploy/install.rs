//! Refusals only. WRIT_DIR is always set here, which itself stops `install` and `uninstall`.

use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        install_refuses_people_who_would_defeat_the_separation,
        a_proxy_with_a_password_is_wrong_usage,
        another_instance_is_never_installed_or_purged
    ]
}

fn install_refuses_people_who_would_defeat_the_separation() {
    let writ = Setup::default().stopped();
    writ.run(&["install", "--agent", "root"]).fails("root cannot be an agent");
    writ.run(&["install", "--agent", "4242", "--operator", "4242"]).fails("approve with sudo");
    writ.run(&["install", "--agent", "no such user"]).fails("There is no user");
}

fn a_proxy_with_a_password_is_wrong_usage() {
    let writ = Setup::default().stopped();
    let refused = writ.run(&["install", "--agent", "4242", "--proxy", "http://a:b@127.0.0.1:3128"]);
    assert_eq!(refused.says("cannot hold a login").code, Some(2));
}

fn another_instance_is_never_installed_or_purged() {
    let writ = Writ::start();
    writ.run(&["install", "--agent", "4242"]).fails("Unset WRIT_DIR");
    writ.run(&["uninstall", "--purge"]).fails("Unset WRIT_DIR");
    assert!(writ.layout.instance_file().exists());
}
