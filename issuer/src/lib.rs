//! Keeps the signing key and signs what operators approve.
