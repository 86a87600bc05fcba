# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# Finds a libclang for bindgen. The mpi crate takes any; rdma-sys fails to build with 16 or newer.

newest_libclang_for_verbs=15
pypi_libclang_version=14.0.6

# Prints the libraries that bindgen chooses from.
libclang_files() {
    local places=("${LIBCLANG_PATH:-}") search=(-name 'libclang.so*' -o -name 'libclang-[0-9]*.so*')
    {
        if [[ ! ${LIBCLANG_PATH:-} ]]; then
            find /usr/lib* /usr/local/lib* /usr/local/llvm*/lib* -maxdepth 3 \( "${search[@]}" \)
            IFS=: read -ra places <<<"$("${LLVM_CONFIG_PATH:-llvm-config}" --libdir):${LD_LIBRARY_PATH:-}"
        fi
        find -H "${places[@]}" -maxdepth 1 \( "${search[@]}" \)
    } 2>/dev/null | xargs -rd '\n' readlink -e | sort -u
}

# Prints "MAJOR_VERSION HAS_HEADERS FILE" for each of those that loads, oldest first.
list_libclangs() {
    local folder=${CARGO_TARGET_DIR:-$root/target} probe file
    mkdir -p "$folder" && probe=$(mktemp "$folder/probe-libclang.XXXXXX") || return
    if cc -o "$probe" "$root/scripts/lib/probe-libclang.c" -ldl; then
        libclang_files | while read -r file; do
            [[ ! $("$probe" "$file" 2>/dev/null) =~ ^([01]).*version\ ([0-9]+) ]] ||
                echo "${BASH_REMATCH[2]} ${BASH_REMATCH[1]} $file"
        done | sort -n
    fi
    rm -f "$probe"
}

# A libclang that came without its compiler has no stddef.h.
lend_compiler_headers() {
    local flag
    flag="-idirafter $(cc -print-file-name=include)"
    [[ ${BINDGEN_EXTRA_CLANG_ARGS:-} == *"$flag"* ]] ||
        export BINDGEN_EXTRA_CLANG_ARGS="${BINDGEN_EXTRA_CLANG_ARGS:+$BINDGEN_EXTRA_CLANG_ARGS }$flag"
}

use_pypi_libclang() {
    local folder new
    folder=$cache/libclang-$pypi_libclang_version-$(uname -m)
    if [[ ! -d $folder ]]; then
        need_pip && mkdir -p "$cache" && new=$(mktemp -d "$folder.XXXXXX") || return
        say "downloading libclang $pypi_libclang_version from PyPI to $folder"
        PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 \
            python3 -m pip install --quiet --no-deps --only-binary :all: --retries 1 \
            --target "$new" "libclang==$pypi_libclang_version" >&2 && mv -T "$new" "$folder"
        rm -rf "$new"
        [[ -d $folder ]] || return
    fi
    export LIBCLANG_PATH=$folder/clang/native
    lend_compiler_headers
}

# Usage: choose_libclang NEWEST_VERSION
# Changes the environment only where it must, because any change makes Cargo rebuild bindgen.
choose_libclang() {
    local version has_headers file chosen='' chosen_has_headers too_new=''
    while read -r version has_headers file; do
        if ((version <= $1)); then chosen=$file chosen_has_headers=$has_headers; else too_new=1; fi
    done < <(list_libclangs)
    [[ $chosen ]] || return
    [[ ! $too_new ]] || export LIBCLANG_PATH=$chosen
    ((chosen_has_headers)) || lend_compiler_headers
}

set_up_libclang() {
    local any_version=9999
    choose_libclang "$any_version" && return
    if [[ ${LIBCLANG_PATH:-} ]]; then
        say "LIBCLANG_PATH is $LIBCLANG_PATH, which holds no libclang that loads. Correct it or unset it."
        return 1
    fi
    apt_install libclang-dev && choose_libclang "$any_version" && return
    use_pypi_libclang && return
    say "missing: libclang. On Debian or Ubuntu, run \`sudo apt-get install libclang-dev\`." \
        "On a cluster, load an LLVM module or set LIBCLANG_PATH."
    return 1
}

set_up_libclang_for_verbs() {
    choose_libclang "$newest_libclang_for_verbs" || use_pypi_libclang && return
    say "missing: libclang $newest_libclang_for_verbs or older, which rdma-sys needs. Set LIBCLANG_PATH to one," \
        "such as the folder clang/native of \`pip install libclang==$pypi_libclang_version\`."
    return 1
}
