#!/bin/sh
# Checks all the Python and JavaScript in the repository, with the linters from tests/hosts/install.sh.
set -eu
cd "$(dirname "$0")/.."
root=${WRIT_TEST_HOSTS:-/opt/writ-test-hosts}
modules=$root/js-linters/node_modules
PATH=$root/python-linters/bin:$root/node/bin:$modules/.bin:$PATH

ruff check --no-cache --config plugins/ruff.toml . tests/vm/run
ruff format --no-cache --config plugins/ruff.toml --check plugins/hermes
# Hermes's own modules have no types to check against.
mypy --strict --ignore-missing-imports --allow-subclassing-any --cache-dir=/dev/null plugins/hermes benches/speed/hermes_tools.py

NODE_PATH=$modules eslint --config plugins/eslint.config.cjs --max-warnings 0 .
tsc --allowJs --checkJs --strict --noEmit --module nodenext --target es2023 \
    --typeRoots "$modules/@types" --types node plugins/hosts.d.ts plugins/*/*.js
tsc --allowJs --checkJs --strict --noEmit --module es2022 --moduleResolution bundler --target es2023 \
    --lib es2023,dom,dom.iterable --typeRoots /nonexistent web/assets/*.js
