# Gets the tools that cross builds and sanitizers need. Source it from bash.
# What no package manager installs goes in the user's cache directory, so later runs are quick.

tools=${XDG_CACHE_HOME:-$HOME/.cache}/cache-rs-tools

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }

# provide DIRECTORY COMMAND...: unless DIRECTORY exists, has COMMAND fill it, given a scratch
# directory and the one to fill as its first arguments. An interrupted run leaves nothing half made.
provide() {
    local directory=$1 fill=$2
    shift 2
    mkdir -p "$tools"
    (
        flock 9
        [[ -d $directory ]] && exit
        scratch=$(mktemp -d "$tools/partial.XXXXXX")
        trap 'rm -rf "$scratch"' EXIT
        mkdir "$scratch/result"
        "$fill" "$scratch" "$scratch/result" "$@"
        mv "$scratch/result" "$directory"
    ) 9>"$tools/lock"
}

# Succeeds if the toolchain has the standard library for a target, or rustup can add it.
add_target() {
    [[ -d $(rustc --print sysroot)/lib/rustlib/$1 ]] ||
        { has rustup && timeout 120 rustup target add "$1"; }
}

# Lets cargo take -Zbuild-std. If rustup cannot add the standard library's source, this switches to
# a private copy of the toolchain that has conda-forge's.
use_rust_source() {
    export RUSTC_BOOTSTRAP=1
    local sysroot version copy
    sysroot=$(rustc --print sysroot)
    [[ -d $sysroot/lib/rustlib/src/rust/library ]] && return
    version=$(rustc --version | cut -d' ' -f2)
    copy=$tools/rust-$version
    if [[ ! -d $copy ]]; then
        has rustup && timeout 120 rustup component add rust-src && return
        has micromamba || die "needs Rust's source: add rustup's rust-src, or install micromamba"
        provide "$copy" copy_toolchain "$sysroot" "$version"
    fi
    export PATH=$copy/bin:$PATH
}

copy_toolchain() {
    local scratch=$1 copy=$2 sysroot=$3 version=$4
    micromamba create --quiet --yes --prefix "$scratch/source" \
        --override-channels --channel conda-forge "rust-src=$version"
    cp -a "$sysroot/bin" "$sysroot/lib" "$copy/"
    cp -a "$scratch/source/lib/rustlib/src" "$copy/lib/rustlib/"
}

# Puts QEMU's Arm system emulators on PATH. The package is unpacked, not installed: that needs no
# root, and cannot remove a newer qemu-utils that it conflicts with.
use_qemu() {
    has qemu-system-arm && has qemu-system-aarch64 && return
    has apt-get || die "needs qemu-system-arm and qemu-system-aarch64 on PATH"
    provide "$tools/qemu" unpack_debian qemu-system-arm "qemu-system-arm qemu-system-aarch64"
    export PATH=$tools/qemu/bin:$PATH
}

# unpack_debian SCRATCH ROOT PACKAGES PROGRAMS, for `provide`: unpacks Debian's packages, which needs no
# root and starts no service, and gives each program a wrapper in ROOT/bin. Both lists are of words.
unpack_debian() {
    local scratch=$1 root=$2 packages=$3 programs=$4 package program
    # Private package lists, since the system's may be stale or missing.
    local apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/apt"
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    mkdir -p "$scratch/lists/partial" "$scratch/apt/archives/partial" "$root/bin"
    echo "Unpacking $packages into $tools" >&2
    # One unreachable source fails the update, and need not be the one with the packages.
    "${apt[@]}" update || true
    "${apt[@]}" install --download-only --reinstall --no-install-recommends $packages
    for package in "$scratch"/apt/archives/*.deb; do
        dpkg --extract "$package" "$root"
    done
    for program in $programs; do
        cat >"$root/bin/$program" <<'WRAPPER'
#!/bin/sh
root=${0%/bin/*} libraries=lib/$(uname -m)-linux-gnu
LD_LIBRARY_PATH=$root/usr/$libraries:$root/$libraries exec "$root/usr/bin/${0##*/}" "$@"
WRAPPER
        chmod +x "$root/bin/$program"
        "$root/bin/$program" --version >/dev/null
    done
}
