//! The launcher, the sandbox, built-in steps, digests and the commit.
