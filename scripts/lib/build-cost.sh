# shellcheck shell=bash
# The cost of a clean release build. Run from the top of the checkout, after sourcing history.sh.

# time_build NAME CHECKOUT TARGET_DIRECTORY: builds the binary, and prints its CPU time, wall time and size.
time_build() {
  local TIMEFORMAT='%0U %0S %0R' times user system wall
  # The download is not part of the cost.
  cargo fetch --locked --quiet --manifest-path "$2/Cargo.toml"
  # `time` reports on stderr, so cargo's own messages take descriptor 3 around it.
  times=$({ time cargo build --locked --quiet --release --manifest-path "$2/Cargo.toml" --target-dir "$3" 2>&3; } 3>&2 2>&1)
  read -r user system wall <<<"$times"
  echo "$1: $((user + system)) s of CPU, $wall s of wall time, $(wc -c <"$3/release/leasehold") bytes"
}

# compare_builds DIRECTORY: builds the last release and then this checkout, each from nothing, in DIRECTORY.
compare_builds() {
  local commit
  commit=$(release_commits | tail -n 1)
  unpack_release "$commit" "$1/release"
  time_build "release $commit" "$1/release" "$1/release/target"
  time_build "this checkout" . "$1/target"
}
