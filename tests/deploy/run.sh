#!/usr/bin/env bash
# run.sh TOOLS SUITE...: run each tests/deploy/test_SUITE.py in a sandbox of its own. TOOLS is what install.sh filled.
set -euo pipefail

DASKELM_TOOLS=$(realpath "$1")
export DASKELM_TOOLS
shift
cd "$(dirname "$0")/../.."
programs=
for folder in {python,lint,kubernetes,dns,servers}/bin proxy/node_modules/.bin; do
    programs+=$DASKELM_TOOLS/$folder:
done
PATH=$programs$PATH:/usr/sbin

# Short, for the sake of socket paths, and open to the users that the tests create.
work=$(mktemp -d /tmp/daskelm-XXXX)
chmod 755 "$work"
failed=()
for suite; do
    user=()
    [ "$suite" != kubernetes ] || user=(--user)
    mkdir "$work/$suite"
    DASKELM_WORK=$work/$suite timeout 2400 tests/deploy/sandbox.sh "${user[@]}" \
        pytest --verbose --tb=short --durations=5 -p no:cacheprovider "tests/deploy/test_$suite.py" || failed+=("$suite")
done
if [ ${#failed[@]} != 0 ]; then
    echo "Failed: ${failed[*]}. The servers' logs are in $work." >&2
    exit 1
fi
rm -rf "$work"
echo "Passed in $SECONDS s: $*"
