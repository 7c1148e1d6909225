//! `writ uninstall`.

use super::{accounts, package, page_units, system};
use crate::context::Context;
use anyhow::{Context as _, Result};
use std::path::Path;
use std::process::ExitCode;

pub fn run(context: &Context, purge: bool) -> Result<ExitCode> {
    system::require_control(&context.layout, "uninstall")?;
    let (copied, packaged) = (package::is_under(package::LOCAL), package::is_under(package::PACKAGED));
    let mut done = Vec::new();
    if copied || packaged {
        page_units::apply(None)?;
        system::systemctl("stop", &system::UNITS)?;
        system::systemctl("disable", &system::UNITS)?;
        done.push("Stopped and disabled writ-issuer and writ-broker.".to_owned());
    }

    let data = context.layout.root();
    if purge {
        let mut rm = system::command("rm");
        system::output(rm.args(["-rf", "--one-file-system"]).arg(data))?;
        for name in accounts::ALL {
            accounts::delete(name).with_context(|| format!("cannot delete the account {name}"))?;
        }
        done.push(format!("Deleted {} and writ's accounts.", data.display()));
    } else if data.exists() {
        let data = data.display();
        done.push(format!(
            "Kept the keys, journal and secrets in {data}. `writ install` takes them up again."
        ));
    }

    // Last, so that the executable is still there to run again if anything above fails.
    if copied {
        package::remove(Path::new(package::LOCAL))?;
        system::systemctl("daemon-reload", &[])?;
        done.push(format!("Removed writ's files from {}.", package::LOCAL));
    }
    if packaged {
        done.push("The package is still installed. To remove it: sudo apt remove writ".to_owned());
    }
    if done.is_empty() {
        done.push("writ is not installed.".to_owned());
    }
    context.show(&serde_json::json!({ "ok": true, "purged": purge, "done": done }), || done.join("\n"))
}
