#!/bin/sh
# Fetches what `cargo bench` runs and compares with, into target/peers. Needs cargo, npm and pip.
set -eu
cd "$(dirname "$0")/.."
peers=$PWD/target/peers
rm -rf "$peers"
mkdir -p "$peers/home" "$peers/python"

crate=$(cargo metadata --format-version 1 | grep -o '"manifest_path":"[^"]*/strsim-[^"]*"' | cut -d'"' -f4)
cp -r "$(dirname "$crate")" "$peers/crate"

python3 -m pip download --quiet --no-deps --no-binary idna --dest "$peers" idna==3.10
tar -xzf "$peers/idna-3.10.tar.gz" -C "$peers/python" --strip-components 1 --no-same-owner

python3 -m venv "$peers/sandlock"
"$peers/sandlock/bin/pip" install --quiet sandlock==0.9.0

npm install --silent --prefix "$peers" @openai/codex@0.177.3 @anthropic-ai/sandbox-runtime@0.0.78
