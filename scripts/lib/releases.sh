# shellcheck shell=bash
# Downloads from the projects' own releases, for machines without conda.

KUBERNETES_PATCH=3
ETCD_RELEASE=v3.6.5
KUBERNETES_URL=${LEASEHOLD_KUBERNETES_URL:-https://dl.k8s.io/release}
ETCD_URL=${LEASEHOLD_ETCD_URL:-https://github.com/etcd-io/etcd/releases/download}
GATEWAY_API_URL=${LEASEHOLD_GATEWAY_API_URL:-https://github.com/kubernetes-sigs/gateway-api/releases/download}

fetch() { curl --fail --silent --show-error --location --connect-timeout 20 --retry 2 "$@"; }

# fetch_verified URL SHA256 FILE
fetch_verified() {
  fetch --output "$3" "$1" || return
  [[ $(sha256 "$3") == "$2" ]] && return
  echo "$1 does not match its published SHA-256 sum" >&2
  return 1
}

from_release() {
  local name=$1 work status=0
  work=$(mktemp -d "$TOOLS/download.XXXXXX") || return
  case $name in
    etcd) download_etcd "$work" ;;
    *) download_kubernetes "$work" "$name" ;;
  esac && chmod +x "$work/$name" && mv -f "$work/$name" "$(tool_directory "$name")/" || status=1
  rm -rf "$work"
  return "$status"
}

download_kubernetes() {
  local url sum
  url=$KUBERNETES_URL/v$KUBERNETES_MINOR.$KUBERNETES_PATCH/bin/$(go_os)/$(go_arch)/$2
  sum=$(fetch "$url.sha256") && fetch_verified "$url" "${sum%% *}" "$1/$2"
}

download_etcd() {
  local url=$ETCD_URL/$ETCD_RELEASE stem archive sum
  stem=etcd-$ETCD_RELEASE-$(go_os)-$(go_arch)
  archive=$stem.tar.gz
  [[ $(go_os) == linux ]] || archive=$stem.zip # The tar of macOS reads zip files.
  sum=$(fetch "$url/SHA256SUMS" | awk -v file="$archive" '$2 == file { print $1 }') &&
    fetch_verified "$url/$archive" "$sum" "$1/$archive" &&
    tar -xf "$1/$archive" -C "$1" --no-same-owner --strip-components 1 "$stem/etcd"
}

gateway_crds_from_release() {
  fetch --output "$1/standard-install.yaml" "$GATEWAY_API_URL/$GATEWAY_API_VERSION/standard-install.yaml"
}
