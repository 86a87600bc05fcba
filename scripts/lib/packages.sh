# shellcheck shell=bash
# Installs Debian or Ubuntu packages, where the rights allow.

# Sets the array `as_root` to the prefix that gives a command root's rights, or fails.
find_root_rights() {
    as_root=()
    ((EUID)) || return 0
    as_root=(sudo)
    have sudo || return
    sudo -n true 2>/dev/null && return
    # Ask for a password only from someone at a terminal who is likely to be an administrator.
    [[ -t 0 && " $(id -Gn) " =~ \ (sudo|admin|wheel)\  ]] && sudo -v
}

apt_install() {
    have apt-get && find_root_rights || return
    say "installing $*"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    # One unreachable source fails the update, though the others may have all that is needed.
    [[ -v apt_is_updated ]] || "${apt[@]}" update >&2 || :
    apt_is_updated=1
    "${apt[@]}" install -y --no-install-recommends "$@" </dev/null >/dev/null
}

# Usage: need WHAT 'PACKAGE...' OTHER_REMEDY CHECK...
# Installs the packages unless the command CHECK succeeds. Says what is missing if it still fails.
need() {
    local what=$1 other_remedy=$3 packages
    read -ra packages <<<"$2"
    shift 3
    "$@" &>/dev/null && return
    apt_install "${packages[@]}" && "$@" &>/dev/null && return
    say "missing: $what. On Debian or Ubuntu, run \`sudo apt-get install ${packages[*]}\`.${other_remedy:+ $other_remedy}"
    return 1
}

are_installed() {
    local package
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package") == installed ]] || return
    done
}

need_pip() {
    need "pip" python3-pip "On a cluster, load a Python module." python3 -m pip --version
}
