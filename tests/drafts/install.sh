#!/bin/sh
# Fetches the real packages on which the tests of `writ init --shell` work.
# Needs cargo, npm, pip, and Debian's golang-github-google-uuid-dev.
set -eu

root=${WRIT_TEST_PACKAGES:-/opt/writ-test-packages}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$root"
mkdir -p "$root/node" "$root/python"
cd "$work"

cargo init --quiet --name fetch --vcs none
cargo add --quiet strsim@=0.11.1
cargo vendor --quiet >/dev/null
cp -r vendor/strsim "$root/rust"

npm pack --silent boolbase@1.0.0 >/dev/null
tar -xzf boolbase-1.0.0.tgz --strip-components=1 -C "$root/node"

python3 -m pip download --quiet --no-deps --no-binary idna idna==3.10
tar -xzf idna-3.10.tar.gz --strip-components=1 -C "$root/python"

cp -rL /usr/share/gocode/src/github.com/google/uuid "$root/go"
chmod -R a+rX "$root"
