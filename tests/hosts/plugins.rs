//! The files in `plugins/` agree with the executable.

use crate::project::{JOB, catalog, names};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        openclaws_manifest_names_exactly_the_catalog,
        the_skill_names_only_tools_that_exist,
        each_tool_says_what_it_does_in_the_sixty_characters_that_hermes_shows,
        the_portable_package_takes_each_profiles_settings_from_its_data_directory,
    ]
}

fn openclaws_manifest_names_exactly_the_catalog() {
    let manifest: Value =
        serde_json::from_str(include_str!("../../plugins/openclaw/openclaw.plugin.json")).unwrap();
    assert_eq!(manifest["contracts"]["tools"], json!(names(&catalog(&Setup::default().stopped()))));
}

fn the_skill_names_only_tools_that_exist() {
    let skill = include_str!("../../plugins/portable/skills/durable-work/SKILL.md");
    let catalog = catalog(&Setup::default().stopped());
    let named = regex::Regex::new(r"\b(work|contract|ask)_[a-z_]+").unwrap();
    assert!(named.find_iter(skill).count() > 10);
    for name in named.find_iter(skill) {
        assert!(names(&catalog).contains(&name.as_str()), "{}", name.as_str());
    }
    let description = skill.lines().find_map(|line| line.strip_prefix("description: ")).unwrap();
    assert!(description.len() <= 60, "Hermes shows only 60 characters");
}

fn each_tool_says_what_it_does_in_the_sixty_characters_that_hermes_shows() {
    for tool in catalog(&Setup::default().stopped()) {
        assert!(tool["description"].as_str().unwrap().find('.').unwrap() < 60, "{}", tool["description"]);
    }
}

fn the_portable_package_takes_each_profiles_settings_from_its_data_directory() {
    let writ = crate::project::granted();
    let package: Value = serde_json::from_str(include_str!("../../plugins/portable/mcp.json")).unwrap();
    let (server, data) = (&package["mcpServers"]["writ"], writ.home(writ.agent));
    assert_eq!(server["command"], "writ");
    let command = || {
        let expand =
            |arg: &Value| arg.as_str().unwrap().replace("${PLUGIN_DATA}", data.root.to_str().unwrap());
        let mut command = writ.command_as(writ.agent, "writ");
        command
            .args(server["args"].as_array().unwrap().iter().map(expand))
            .env("WRIT_DIR", data.path("none"));
        command
    };
    assert!(!Mcp::spawn(&mut command()).start(JOB).refused("broker_unavailable").is_error);

    data.write("settings.json", json!({ "dir": writ.layout.root(), "mode": "observer" }).to_string());
    let mut agent = Mcp::spawn(&mut command());
    agent.call("work_list", json!({})).ok().says(JOB);
    agent.start(JOB).refused("not_permitted");

    data.write("settings.json", r#"{ "mode": "root" }"#);
    command().run().fails("settings.json");
}
