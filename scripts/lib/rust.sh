# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# Finds or installs a Rust toolchain. Needs no root, and leaves an existing default toolchain as it is.

rust_is_at_least() {
    local version
    have cargo && version=$(rustc --version 2>/dev/null | cut -d' ' -f2) && [[ $version ]] &&
        printf '%s\n' "$1" "$version" | sort -CV
}

install_rustup() {
    need "curl, to download Rust" "curl ca-certificates" "" have curl || return
    curl --proto '=https' --tlsv1.2 -fsS https://sh.rustup.rs |
        RUSTUP_INIT_SKIP_PATH_CHECK=yes sh -s -- -y --no-modify-path --profile minimal >&2
}

set_up_rust() {
    local oldest rustup_bin=${CARGO_HOME:-$HOME/.cargo}/bin
    oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
    rust_is_at_least "$oldest" && return

    # Ahead of a distribution's own, older Rust.
    PATH=$rustup_bin:$PATH
    rust_is_at_least "$oldest" && return
    export RUSTUP_TOOLCHAIN=stable
    rust_is_at_least "$oldest" && return

    say "installing Rust with rustup, because there is no version $oldest or newer"
    if have rustup; then
        rustup toolchain install stable --profile minimal --no-self-update >&2
    else
        install_rustup
    fi && hash -r && rust_is_at_least "$oldest" && return
    say "missing: Rust $oldest or newer. Install it from https://rustup.rs, or on a cluster load its module."
    return 1
}

# Usage: need_rust_component COMPONENT CARGO_SUBCOMMAND
need_rust_component() {
    cargo "$2" --version &>/dev/null && return
    have rustup && rustup component add "$1" >&2 && return
    say "missing: $1. Run \`rustup component add $1\`, or install it from where your Rust came."
    return 1
}
