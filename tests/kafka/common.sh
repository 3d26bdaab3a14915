# What `run` and `others` share: a cache, a scratch folder, and tests that leave nothing behind.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/redial-tests
mkdir -p "$cache"
scratch=$(mktemp -d "$cache/run.XXXXXX")
export REDIAL_KAFKA_SCRATCH=$scratch
group=

clean_up() {
    if [[ -n $group ]]; then
        kill -KILL -- "-$group" 2>/dev/null || true
    fi
    rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

# Each cached thing is made in the scratch folder and then renamed, so it is whole or absent.
publish() {
    [[ -e $2 ]] || mv "$1" "$2"
}

digest() {
    cksum | cut -d' ' -f1
}

# A process group of its own lets `clean_up` end whatever the tests started.
run_tests() {
    set -m
    cargo test --features "${REDIAL_FEATURES:-}" --test kafka -- --include-ignored "$@" </dev/null &
    group=$!
    set +m
    wait "$group"
}
