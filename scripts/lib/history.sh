# shellcheck shell=bash
# Leasehold's own releases. Run from the top of the checkout.

# Prints the commit of each release, oldest first.
release_commits() { awk 'NF { print $2 }' tests/releases/list.txt; }

require_commit() {
  git cat-file -e "$1^{commit}" 2>/dev/null && return
  echo "error: this clone does not have the release $1; run 'git fetch --unshallow'" >&2
  exit 1
}
