//! What the page's buttons do.

pub mod decide;
pub mod sign_in;
pub mod stop;
