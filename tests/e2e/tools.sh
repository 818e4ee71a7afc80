# shellcheck shell=bash
# Installs what the checks need into a cache outside the checkout, and puts it on PATH.
# Source it from the project's root.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/tailspan-e2e
export PATH=$cache/backends:$cache/python/bin:$cache/checkers/bin:$PATH

step() {
    printf '\n== %s (%d s in)\n' "$1" "$SECONDS"
}

require() {
    local program
    for program; do
        if ! command -v "$program" >/dev/null; then
            echo "error: these checks need $program on PATH" >&2
            exit 1
        fi
    done
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# in_background COMMAND...: runs COMMAND beside the script, until `finish_background` shows its output and gives its status.
in_background() {
    background_log=$(mktemp)
    # In a process group of its own, so that all of it can be stopped if the script fails first.
    set -m
    "$@" >"$background_log" 2>&1 </dev/null &
    background=$!
    set +m
    trap 'kill -- "-$background" 2>/dev/null || true; rm -f "$background_log"' EXIT
}

finish_background() {
    local status=0
    wait "$background" || status=$?
    trap - EXIT
    cat "$background_log"
    rm "$background_log"
    return "$status"
}

# cached NAME VERSION COMMAND...: runs COMMAND to fill $cache/NAME, unless it holds that version.
cached() {
    local folder=$cache/$1 version=$2
    if [[ -f $folder/.version && $(<"$folder/.version") == "$version" ]]; then
        return
    fi
    step "Installing $1"
    rm -rf "$folder"
    mkdir -p "$cache"
    "${@:3}"
    echo "$version" >"$folder/.version"
}

install_checkers() {
    local packages=(actionlint=1.7.12 docker-compose=5.5.1 kustomize=5.8.1 shellcheck=0.11.0)
    require micromamba
    cached checkers "${packages[*]}" \
        micromamba create --quiet --yes --prefix "$cache/checkers" \
        --override-channels --channel conda-forge "${packages[@]}"
}

create_virtualenv() {
    python3 -m venv "$cache/python"
    "$cache/python/bin/pip" install --quiet --requirement tests/e2e/requirements.txt
}

install_python_packages() {
    require python3
    cached python "$(<tests/e2e/requirements.txt)" create_virtualenv
    # The shell remembers where it found python3 before the virtualenv existed.
    hash -r
}

install_claude_code() {
    require npm
    PYTHONPATH=tests/rig python3 -B -c 'import record, scenarios; record.cli_path(scenarios.LATEST)'
}

# At the lowest priority, so that it takes only the time that a Rust build or test leaves idle.
install_jaeger_and_collector() {
    local sources=tests/e2e/backends
    require go
    cached backends "$(cat "$sources"/go.{mod,sum} "$sources"/collector/*.go | sha256sum)" \
        nice -n 19 go build -C "$sources" -o "$cache/backends/" github.com/jaegertracing/jaeger/cmd/jaeger ./collector
}

install_debian_packages() {
    local package missing=()
    require apt-get
    for package in ca-certificates prometheus prometheus-alertmanager systemd; do
        if [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
            missing+=("$package")
        fi
    done
    if ((${#missing[@]} == 0)); then
        return
    fi
    step "Installing ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
    # Debian starts a new service on every interface. The tests start their own, on loopback.
    for package in "${missing[@]}"; do
        if [[ $package == prometheus* && -d /run/systemd/system ]]; then
            as_root systemctl disable --now "$package"
        fi
    done
}
