# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# Installs the Python tools from PyPI.

ruff_version=0.17.8
mypy_version=2.5.0
reframe_version=4.10.4

# Usage: pip_install PYTHON ARG...
pip_install() {
    PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 "$1" -m pip install --quiet --retries 1 "${@:2}" >&2
}

# Sets `python_linters` to a folder for PYTHONPATH that holds mypy, and ruff in its bin.
set_up_python_linters() {
    local build new
    need_pip && build=$(python3 -c 'import sysconfig; print(sysconfig.get_config_var("SOABI"))') || return
    python_linters=$cache/ruff-$ruff_version-mypy-$mypy_version-$build
    [[ ! -d $python_linters ]] || return 0
    mkdir -p "$cache" && new=$(mktemp -d "$python_linters.XXXXXX") || return
    say "downloading ruff $ruff_version and mypy $mypy_version from PyPI to $python_linters"
    pip_install python3 --only-binary :all: --no-compile --target "$new" "ruff==$ruff_version" "mypy==$mypy_version" &&
        mv -T "$new" "$python_linters"
    rm -rf "$new"
    [[ -d $python_linters ]]
}

# Sets `reframe` to the program, in a virtual environment of its own.
set_up_reframe() {
    local venv=$CARGO_TARGET_DIR/reframe-$reframe_version
    reframe=$venv/bin/reframe
    ! "$reframe" --version &>/dev/null || return 0
    need "Python's venv module" python3-venv "On a cluster, load a Python module." python3 -c 'import ensurepip' || return
    say "downloading ReFrame $reframe_version from PyPI to $venv"
    python3 -m venv --clear "$venv" && pip_install "$venv/bin/python" "reframe-hpc==$reframe_version"
}
