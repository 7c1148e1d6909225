//! The one way out of a sandbox: a proxy that lives for one step.
