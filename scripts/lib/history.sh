# shellcheck shell=bash
# Leasehold's own releases. Run from the top of the checkout.

# Prints the commit of each release, oldest first.
release_commits() { awk 'NF { print $2 }' tests/releases/list.txt; }

# unpack_release COMMIT DIRECTORY: writes the release's files to DIRECTORY, which it creates.
unpack_release() {
  if ! git cat-file -e "$1^{commit}" 2>/dev/null; then
    echo "error: this clone does not have the release $1; run 'git fetch --unshallow'" >&2
    exit 1
  fi
  mkdir "$2"
  git archive "$1" | tar -x -C "$2"
}
