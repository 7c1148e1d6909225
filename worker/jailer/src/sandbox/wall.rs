//! What to say when a wall cannot be built. The step then does not run.

use std::fmt::Display;
use writ_core::{Code, Refusal, text};

#[derive(Clone, Copy)]
pub struct Wall {
    pub name: &'static str,
    pub remedy: &'static str,
}

impl Wall {
    /// For `map_err`. `doing` finishes the sentence "writ cannot …".
    pub fn cannot<E: Display>(self, doing: impl Display) -> impl FnOnce(E) -> Refusal {
        move |error| {
            let message = format!("The sandbox's {} wall failed: writ cannot {doing}: {error}.", self.name);
            Refusal::new(Code::SandboxUnavailable, text::visible(&message), self.remedy)
        }
    }
}
