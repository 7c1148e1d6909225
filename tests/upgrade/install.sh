#!/usr/bin/env bash
# Builds the executable of each commit in `releases`, with fault injection, unless it is there already.
# That is quickest after `cargo test --workspace --no-run`, whose compiled dependencies it starts from.
set -euo pipefail
cd "$(dirname "$0")/../.."

root=${WRIT_TEST_RELEASES:-/opt/writ-test-releases}
compiled=${CARGO_TARGET_DIR:-target}/debug
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022

build() {
    local commit=$1 source=$work/$1
    # A shallow clone lacks the commit.
    if ! git cat-file -e "$commit" 2>/dev/null && ! git fetch --quiet origin "$commit"; then
        echo "The upgrade tests need commit $commit. Run this in a clone that has it, or can fetch it." >&2
        exit 1
    fi
    mkdir -p "$source/target/debug" "$root/$commit"
    git archive "$commit" | tar -x -C "$source"

    # The build gets a copy, cleaned of writ's own crates: cargo would take today's for the release's.
    if [ -d "$compiled/deps" ]; then
        cp -a --reflink=auto "$compiled"/{.fingerprint,build,deps} "$source/target/debug/"
    fi
    (
        cd "$source"
        export CARGO_TARGET_DIR=$source/target CARGO_INCREMENTAL=0
        cargo clean --quiet --locked --workspace
        # Only a build for tests has fault injection.
        cargo test --quiet --locked --workspace --test deploy --no-run
    )
    install -m 755 "$source/target/debug/writ" "$root/$commit/writ.new"
    mv "$root/$commit/writ.new" "$root/$commit/writ"
}

mapfile -t commits <tests/upgrade/releases
for commit in "${commits[@]}"; do
    [ -x "$root/$commit/writ" ] || build "$commit"
done
