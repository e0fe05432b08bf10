# Shared by the scripts in this folder, which run from the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

tools=${XDG_CACHE_HOME:-$HOME/.cache}/cellblock-test

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Prints the entries of list files, without comments.
entries() {
    sed -e 's/[[:space:]]*#.*//' -e '/^$/d' "$@"
}

# Installs those of the named packages that are missing.
apt_install() {
    local missing=() package
    for package in "$@"; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}"
    as_root apt-get -qq -o DPkg::Lock::Timeout=600 update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install -y \
        --no-install-recommends "${missing[@]}" >/dev/null
}

# Usage: build_in FOLDER [CMAKE_OPTION...]
build_in() {
    local folder=$1 generator=(-G Ninja)
    shift
    [ ! -e "$folder/CMakeCache.txt" ] || generator=()
    cmake -S . -B "$folder" "${generator[@]}" --log-level=WARNING "$@" >/dev/null
    echo "Building in $folder"
    cmake --build "$folder" --parallel "$(nproc)" >"$folder/build.log" || { grep -v '^\[' "$folder/build.log"; return 1; }
}
