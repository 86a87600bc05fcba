# shellcheck shell=bash
# Paths and messages that every script uses.

root=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
# shellcheck disable=SC2034 # For the scripts that source this one.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/halobench
# Cargo runs at the root, but a relative CARGO_TARGET_DIR means the caller's folder.
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_TARGET_DIR

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# Usage: prepend_path VARIABLE FOLDER
prepend_path() {
    [[ :${!1:-}: == *":$2:"* ]] || export "$1=$2${!1:+:${!1}}"
}
