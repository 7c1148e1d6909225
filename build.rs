//! Has a release linked so that each of writ's processes maps less of the one executable.

use std::env::var;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=packaging/order.ld");
    let is = |name, test: fn(&str) -> bool| var(name).is_ok_and(|it| test(&it));
    // Not every linker knows these options, and only the C library of the machine that builds can be asked.
    let has_own_linker =
        var("RUSTC_LINKER").is_ok() || is("CARGO_ENCODED_RUSTFLAGS", |it| it.contains("link"));
    let is_native = is("TARGET", |it| it.ends_with("-linux-gnu")) && var("HOST") == var("TARGET");
    if has_own_linker || !is_native || !is("PROFILE", |it| it == "release") {
        return;
    }
    let top = var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    println!("cargo::rustc-link-arg-bins=-T{top}/packaging/order.ld");
    if glibc().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<(u32, u32)> {
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let mut numbers = str::from_utf8(&said).ok()?.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
