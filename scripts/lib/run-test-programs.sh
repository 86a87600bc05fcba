#!/usr/bin/env bash
# Usage: run-test-programs.sh 'TEST_ARG...' FOLDER PROGRAM [FOLDER PROGRAM]...
#
# Runs test programs as Cargo would, each in its package's folder, where Cargo itself would be slow.
# They test the programs of their own build as those are, so call build_tests first.
# Exit status: 1 if any failed.
set -u
read -ra test_args <<<"$1"
shift
status=0
while (($#)); do
    echo "Running $2 ${test_args[*]}"
    (cd "$1" && CARGO_MANIFEST_DIR=$1 HALOBENCH_TEST_PROGRAMS=${2%/deps/*} "$2" "${test_args[@]}") || status=1
    shift 2
done
exit "$status"
