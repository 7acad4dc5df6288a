name: Test

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # The compatibility checks read the last release from the history.
          fetch-depth: 0
      - uses: actions/setup-go@v5
        with:
          go-version: stable
          cache: false
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/leasehold
            ~/.cargo/registry
          key: test-${{ hashFiles('Cargo.lock', 'scripts/lib/tools.sh', 'tests/chain/**') }}
      - name: Lint and test
        # Pods need root, and network policies need the kernel to filter bridged traffic.
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          sudo modprobe br_netfilter
          sudo env "PATH=$PATH" "HOME=$HOME" RUSTUP_TOOLCHAIN=1.95 .ci/run
      - name: Let the cache step read what root wrote
        run: sudo chown -R "$UID" ~/.cache/leasehold ~/.cargo
