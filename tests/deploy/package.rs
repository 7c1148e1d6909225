use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        each_public_command_has_a_man_page,
        bash_completes_public_commands_only,
        systemd_accepts_the_units,
        tmpfiles_agrees_with_a_real_instance,
        the_deb_holds_a_working_executable_and_the_units,
    ]
}

fn unpack(writ: &Writ) -> PathBuf {
    let prefix = writ.scratch.join("usr");
    Command::new(exe()).arg("package").arg(&prefix).run().ok();
    prefix
}

fn each_public_command_has_a_man_page() {
    let writ = Setup::default().stopped();
    let pages = unpack(&writ).join("share/man/man1");
    let help = writ.run(&["--help"]).ok().stdout;
    let listed = help.lines().skip_while(|it| *it != "Commands:").skip(1).take_while(|it| !it.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !["", "help"].contains(name)).collect();
    assert!(names.contains(&"doctor"), "{help}");
    for name in names {
        assert!(pages.join(format!("writ-{name}.1")).exists(), "no page for {name}");
    }
    assert!(fs::read_to_string(pages.join("writ-uninstall.1")).unwrap().contains(r"\-\-purge"));
    assert!(!pages.join("writ-launcher.1").exists());
}

fn bash_completes_public_commands_only() {
    let writ = Setup::default().stopped();
    let script =
        r#"source "$0"; COMP_WORDS=(writ ""); COMP_CWORD=1; _writ writ "" writ; echo " ${COMPREPLY[*]} ""#;
    let completions = unpack(&writ).join("share/bash-completion/completions/writ");
    let offered = Command::new(needs::program("bash")).args(["-c", script]).arg(completions).run().ok();
    assert!(!offered.says(" doctor ").stdout.contains("launcher"));
}

fn systemd_accepts_the_units() {
    let (analyze, writ) = (needs::program("systemd-analyze"), Setup::default().stopped());
    let units = unpack(&writ).join("lib/systemd/system");
    let services = ["writ-issuer.service", "writ-broker.service", "writ-web.service"];
    // `writ web enable` gives the socket its address.
    fs::create_dir(units.join("writ-web.socket.d")).unwrap();
    fs::write(units.join("writ-web.socket.d/listen.conf"), "[Socket]\nListenStream=127.0.0.1:877\n").unwrap();
    for name in services {
        let unit = units.join(name);
        let text = fs::read_to_string(&unit).unwrap();
        fs::write(&unit, text.replace("ExecStart=writ", &format!("ExecStart={}", exe().display()))).unwrap();
    }
    let mut verify = Command::new(analyze);
    verify.current_dir(units).args(["verify", "--man=no", "./writ-web.socket"]);
    verify.args(services.map(|name| format!("./{name}")));
    // An unknown key is only a warning.
    let verified = verify.run().ok();
    assert!(!verified.stderr.contains("writ-"), "{verified}");
}

fn tmpfiles_agrees_with_a_real_instance() {
    needs::root();
    let writ = Writ::start();
    let instance = writ.layout.instance().unwrap();
    let rules = fs::read_to_string(unpack(&writ).join("lib/tmpfiles.d/writ.conf")).unwrap();
    let rules: Vec<_> = rules.lines().filter(|line| !line.starts_with('#')).collect();
    let directories = fs::read_dir(writ.layout.root()).unwrap().flatten().filter(|it| it.path().is_dir());
    assert_eq!(rules.len(), directories.count() + 1);
    for rule in rules {
        let [_, path, mode, user, _] = rule.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{rule}")
        };
        let found =
            fs::metadata(path.replace("/var/lib/writ", writ.layout.root().to_str().unwrap())).unwrap();
        let uid = match user {
            "writ-issuer" => instance.issuer().uid,
            "writ-broker" => instance.broker().uid,
            _ => 0,
        };
        assert_eq!((format!("{:04o}", found.mode() & 0o7777).as_str(), found.uid()), (mode, uid), "{rule}");
    }
}

fn the_deb_holds_a_working_executable_and_the_units() {
    needs::program("dpkg-shlibdeps");
    let (writ, top) = (Setup::default().stopped(), PathBuf::from(env!("CARGO_MANIFEST_DIR")));
    let deb = Command::new(top.join("packaging/build-deb")).arg(exe()).arg(&writ.scratch).run().ok().stdout;
    let root = writ.scratch.join("root");
    Command::new("dpkg-deb").arg("--extract").arg(deb.trim()).arg(&root).run().ok();
    Command::new("dpkg-deb").args(["--field", deb.trim(), "Depends"]).run().says("libc6");
    Command::new(root.join("usr/bin/writ")).arg("--version").run().ok();
    assert!(root.join("usr/share/man/man1/writ.1.gz").exists());
    assert_eq!(
        fs::read(root.join("usr/lib/systemd/system/writ-broker.service")).unwrap(),
        fs::read(top.join("packaging/systemd/writ-broker.service")).unwrap()
    );
}
