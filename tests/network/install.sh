#!/bin/sh
# Installs the OAuth server that the sign-in tests run against. Needs npm.
# The other tests here need the Debian packages that .ci/run lists.
set -eu

root=${WRIT_TEST_NETWORK:-/opt/writ-test-network}
mkdir -p "$root"
npm install --prefix "$root" --ignore-scripts --no-audit --no-fund oidc-provider@8.8.1
