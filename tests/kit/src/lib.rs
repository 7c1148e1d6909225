//! Real instances, users and MCP clients for the black-box tests.
//!
//! ```ignore
//! fn a_written_file_is_committed() {
//!     let writ = Writ::start();
//!     writ.workspace.write("src/a.txt", "old");
//!     writ.grant("id = 'j'\ntitle = 't'\nworkspace = '.'\nwrite = ['src/**']\nchecks.ok.run = ['true']");
//!     let mut agent = writ.mcp();
//!     agent.start("j").ok();
//!     agent.step("j", "file.write", json!({ "path": "src/a.txt", "content": "new" })).ok();
//!     agent.step("j", "file.write", json!({ "path": "b.txt", "content": "" })).refused("path_denied");
//!     assert_eq!(writ.workspace.read("src/a.txt"), "new");
//! }
//! ```

mod commands;
mod device;
mod dice;
mod effects;
mod faults;
mod instance;
mod mcp;
mod mounts;
pub mod needs;
mod offline;
mod page;
pub mod process;
mod programs;
mod runner;
mod terminal;
mod wait;
mod workspace;

pub use commands::{Output, Run, as_user};
pub use device::Device;
pub use dice::Dice;
pub use effects::Effects;
pub use faults::Point;
pub use instance::{Setup, Writ};
pub use mcp::{Mcp, Reply};
pub use mounts::{Mounted, in_own_mounts, mount_ext4, on_a_tmpfs, on_an_ext4, with_whole_second_times};
pub use offline::keep_to_loopback;
pub use page::{Form, Http, Visitor, form};
pub use programs::{Scratch, compile, exe, tools};
pub use runner::{Test, run};
pub use serde_json::{Value, json};
pub use terminal::Terminal;
pub use wait::{PATIENCE, eventually, eventually_some};
pub use workspace::Workspace;
