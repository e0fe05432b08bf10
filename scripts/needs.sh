# Installs what needs.txt files ask for; tests/harness/needs.txt describes them. Source it after common.sh.

# What this machine cannot get: conda, node.
lacks=()

# An environment is made again when its list changes.
conda_install() {
    local prefix=$tools/$1 specs
    shift
    specs=$(printf '%s\n' "$@")
    [ "$(cat "$prefix/specs.txt" 2>/dev/null)" != "$specs" ] || return 0
    echo "Installing $* from conda-forge"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >/dev/null
    echo "$specs" >"$prefix/specs.txt"
}

node_is_recent() {
    node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' 2>/dev/null && command -v npm >/dev/null
}

# Usage: needed KIND FILE...
needed() {
    entries "${@:2}" | awk -v kind="$1" '$1 == kind { for (i = 2; i <= NF; i++) print $i }' | sort -u
}

# Usage: need_conda NAME...
need_conda() {
    local name specs
    for name in "$@"; do
        command -v micromamba >/dev/null || { lacks+=(conda) && return; }
        mapfile -t specs < <(entries "tests/harness/conda/$name.txt")
        conda_install "$name" "${specs[@]}"
    done
}

# Usage: need_node [FOLDER...]   Also installs each folder's npm packages.
need_node() {
    local folder
    if ! node_is_recent && command -v micromamba >/dev/null; then
        conda_install recent-node nodejs=22
        PATH=$tools/recent-node/bin:$PATH
    fi
    node_is_recent || { lacks+=(node) && return; }
    for folder in "$@"; do
        [ "$folder/node_modules/.package-lock.json" -nt "$folder/package-lock.json" ] ||
            npm ci --prefix "$folder" --ignore-scripts --no-audit --no-fund --loglevel=error
    done
}

# Usage: need_unpacked PACKAGE...
need_unpacked() {
    local package folder
    for package in "$@"; do
        folder=$tools/debian/$package
        [ ! -d "$folder" ] || continue
        as_root apt-get -qq -o DPkg::Lock::Timeout=600 update
        rm -rf "$folder.new" && mkdir -p "$folder.new"
        (cd "$folder.new" && apt-get -qq -o APT::Sandbox::User=root download "$package" && dpkg-deb -x ./*.deb .)
        mv "$folder.new" "$folder"
    done
}

# Usage: install_needs FILE...
install_needs() {
    apt_install $(needed apt "$@")
    need_unpacked $(needed unpacked "$@")
    need_conda $(needed conda "$@")
    [ -z "$(needed node "$@")$(needed npm "$@")" ] || need_node $(needed npm "$@" | sed 's#^#tests/harness/npm/#')
    if [ -n "${CI:-}" ] && [ ${#lacks[@]} -gt 0 ]; then
        echo "CI leaves nothing out, and this machine lacks: ${lacks[*]}"
        exit 1
    fi
}
