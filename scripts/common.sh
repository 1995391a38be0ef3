# shellcheck shell=bash
#
# The setup steps behind scripts/run, test and bench, which source this file from the project's root.
# A step that is already done costs little and needs no network. Progress goes to stderr.

# Sandboxes run under other uids and must be able to read what is built.
umask 022

# Not the first on the PATH: the runtime must match the libpython that the kernel embeds.
readonly system_python=/usr/bin/python3
readonly runtime=build/lib/hutch/runtime
# To build and to serve.
build_packages=(
    build-essential ca-certificates cmake e2fsprogs git libarchive-dev libc-ares-dev libcurl4-openssl-dev
    libedit-dev libev-dev libexpat1-dev libgnutls28-dev libjansson-dev libmicrohttpd-dev libseccomp-dev libsqlite3-dev
    libssl-dev libunistring-dev libwslay-dev libxxhash-dev mmdebstrap nettle-dev ninja-build pkg-config python3-dev
    python3-venv uidmap zlib1g-dev
)
if grep -q -s -x VERSION_CODENAME=bookworm /etc/os-release; then
    build_packages+=(node-llhttp)
else
    build_packages+=(libllhttp-dev)
fi
# For the console. Node is often installed from elsewhere, and Debian's npm would conflict with it.
command -v npm >/dev/null || build_packages+=(nodejs npm)
# With no other uids to give its files, mmdebstrap has to pretend.
((EUID == 0)) || grep -q -s -E "^($(id -un)|$EUID):" /etc/subuid || build_packages+=(fakechroot fakeroot)
readonly build_packages

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

check_machine() {
    local machine version
    machine=$(uname -m)
    [[ $machine == x86_64 || $machine == aarch64 ]] ||
        die "Hutch runs on x86-64 and AArch64, not on $machine: the sandboxes' Python packages have no wheels for it"

    # One that is missing is checked once it has been installed.
    [[ -x $system_python ]] || return 0
    version=$("$system_python" --version)
    [[ $version =~ ^Python\ 3\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 11)) && return
    die "Hutch needs Python 3.11 or later, as in Debian 12 or Ubuntu 24.04. It embeds $system_python, which is $version"
}

# install_packages PACKAGE...
install_packages() {
    command -v dpkg-query >/dev/null || die "these scripts need Debian or a relative; elsewhere, build with CMake"

    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "there is no sudo; as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing Debian packages: ${missing[*]}"
    local apt_get=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    # One broken third-party source fails the update, though the packages may well be available.
    "${apt_get[@]}" update >&2 || say "Some package lists could not be updated"
    "${apt_get[@]}" install --no-install-recommends "${missing[@]}" </dev/null >&2
    check_machine
}

# make_venv DIRECTORY LOCK...
make_venv() {
    local directory=$1 lock requirements=() stamp
    shift
    # A virtual environment survives neither a move nor a new Python.
    stamp=$(echo "$PWD" && "$system_python" --version && sha256sum "$@")
    [[ -f $directory/.stamp && $(<"$directory/.stamp") == "$stamp" ]] && return

    say "Installing $* into $directory"
    for lock; do
        requirements+=(--requirement "$lock")
    done
    "$system_python" -I -m venv --clear "$directory"
    "$directory/bin/python" -I -m pip install --quiet --disable-pip-version-check --require-hashes \
        --only-binary :all: "${requirements[@]}" >&2
    echo "$stamp" >"$directory/.stamp"
}

# compile DIRECTORY [CMAKE_OPTION...]: an existing build keeps its other options.
compile() {
    local directory=$1
    shift
    say "Building in $directory"
    cmake -S . -B "$directory" -G Ninja --log-level WARNING "$@" >/dev/null
    cmake --build "$directory" >&2
    # Copied files keep the modes that they had in the checkout.
    chmod -R a+rX "$directory/lib/hutch/"{kernel,hutch-egress}
}

background_jobs=()

# in_background COMMAND...: overlaps a slow step with what follows, until finish_background.
in_background() {
    # The shell would otherwise shield a background job from Ctrl-C.
    (
        trap - INT
        "$@"
    ) &
    background_jobs+=($!)
    # Leave nothing running if another step fails.
    trap wait EXIT
}

finish_background() {
    local job
    for job in "${background_jobs[@]}"; do
        wait "$job" || return
    done
    background_jobs=()
}

# With the image.
build_runtime() {
    scripts/build-runtime "$runtime" >&2
}

# Leaves build/bin/hutchd ready to serve.
build_server() {
    install_packages "${build_packages[@]}"
    in_background build_runtime
    compile build -DHUTCH_TESTS="${HUTCH_TESTS:-OFF}"
    finish_background
}

check_machine
