# shellcheck shell=bash
# Finds the programs that a cluster needs, and installs the missing ones under $TOOLS.
# Installers run as conditions, where `set -e` is off, so they chain their steps.

BUF_VERSION=1.66.0
CARGO_DENY_VERSION=0.19
EXTERNAL_DNS_VERSION=v0.21.0
GATEWAY_API_VERSION=v1.5.1
GRPCURL_MODULE=github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.3
HELM_MODULE=helm.sh/helm/v3/cmd/helm@v3.19.0
KUBE_ROUTER_MODULE=github.com/cloudnativelabs/kube-router/v2/cmd/kube-router@v2.1.0
LOCAL_PATH_MODULE=github.com/rancher/local-path-provisioner@v0.0.37
METALLB_VERSION=v0.15.2
METRICS_SERVER_MODULE=sigs.k8s.io/metrics-server/cmd/metrics-server@v0.8.1
SEMVER_CHECKS_VERSION=0.51.0

TOOLS=${LEASEHOLD_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/leasehold/tools}
[[ $TOOLS == /* ]] || TOOLS=$PWD/$TOOLS
INSTALL_LOG=$TOOLS/install.log
# Debian's files, unpacked and never installed, so that no service gets started.
DEBS=$TOOLS/debs
METALLB_CRDS=$TOOLS/metallb-$METALLB_VERSION
# The live tests look for it under this name.
EXTERNAL_DNS_CRD=$TOOLS/external-dns-crd.yaml
export LEASEHOLD_TOOLS=$TOOLS

# use_kubernetes MINOR: each version has a directory of its own, so that clusters of two can run side by side.
use_kubernetes() {
  KUBERNETES_MINOR=$1
  KUBERNETES_BIN=$TOOLS/kubernetes-$1
  [[ $PATH == "$KUBERNETES_BIN:$TOOLS/bin:"* ]] || export PATH=$KUBERNETES_BIN:$TOOLS/bin:$PATH:/usr/sbin:/sbin
}

kubernetes_at_least() { ((${KUBERNETES_MINOR#1.} >= ${1#1.})); }

# Prints the directory that the program NAME is installed in.
tool_directory() {
  case $1 in
    kube-router) echo "$TOOLS/bin" ;;
    kube*) echo "$KUBERNETES_BIN" ;;
    *) echo "$TOOLS/bin" ;;
  esac
}

# Whether PATH has a fitting NAME. Kubernetes of another minor version does not fit.
usable() {
  case $1 in
    kubectl) [[ $(KUBECONFIG=/dev/null kubectl version --client 2>/dev/null) == *" v$KUBERNETES_MINOR."* ]] ;;
    buf) [[ $(buf --version 2>/dev/null) == "$BUF_VERSION" ]] ;;
    kube-router) have "$1" ;;
    kube*) [[ $("$1" --version 2>/dev/null) == *" v$KUBERNETES_MINOR."* ]] ;;
    *) have "$1" ;;
  esac
}

# provide NAME INSTALLER...: tries each installer until NAME is usable.
provide() {
  local name=$1 installer
  shift
  usable "$name" && return
  say "installing $name"
  for installer; do
    logged "$installer" "$name" && hash -r && usable "$name" && return
  done
  return 1
}

# Runs an installer, one at a time across clusters, with its output in the log.
logged() {
  mkdir -p "$TOOLS/bin" "${KUBERNETES_BIN:-$TOOLS}" && (
    if have flock; then flock 9; fi
    echo "== $*"
    "$@"
  ) </dev/null >>"$INSTALL_LOG" 2>&1 9>"$TOOLS/lock"
}

link_tool() { [[ -x $1 ]] && ln -sf "$1" "$(tool_directory "${1##*/}")/"; }

from_conda() {
  local name=$1 package=$1 prefix conda
  case $name in
    kubectl) package=kubernetes-client=$KUBERNETES_MINOR ;;
    kubelet | kube-proxy) package=kubernetes-node=$KUBERNETES_MINOR ;;
    kube-*) package=kubernetes-server=$KUBERNETES_MINOR ;;
    buf) package=buf=$BUF_VERSION ;;
    cargo-deny) package=cargo-deny=$CARGO_DENY_VERSION ;;
    helm) package=kubernetes-helm ;;
    vault) package=vault=2.0 ;;
    traefik) package=traefik=3.7 ;; # Older ones know few ingress-nginx annotations.
  esac
  prefix=$TOOLS/conda/${package/=/-}
  for conda in micromamba mamba conda; do
    if [[ ! -e $prefix/.complete ]] && have "$conda"; then
      rm -rf "$prefix"
      "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" &&
        touch "$prefix/.complete"
    fi
  done
  [[ -e $prefix/.complete ]] && link_tool "$prefix/bin/$name"
}

from_go() {
  local module=$KUBE_ROUTER_MODULE
  case $1 in
    external-dns) module=sigs.k8s.io/external-dns@$EXTERNAL_DNS_VERSION ;;
    grpcurl) module=$GRPCURL_MODULE ;;
    helm) module=$HELM_MODULE ;;
    local-path-provisioner) module=$LOCAL_PATH_MODULE ;;
    metrics-server) module=$METRICS_SERVER_MODULE ;;
  esac
  GOBIN=$TOOLS/bin CGO_ENABLED=0 go install "$module"
}

# Go names the program `controller`, after its directory.
metallb_from_go() {
  local work=$TOOLS/metallb.partial
  GOBIN=$work CGO_ENABLED=0 go install "go.universe.tf/metallb/controller@$METALLB_VERSION" &&
    mv "$work/controller" "$TOOLS/bin/$1" && rmdir "$work"
}

fetch_metallb_crds() {
  local work=$METALLB_CRDS.partial
  [[ ! -d $METALLB_CRDS ]] || return 0
  rm -rf "$work" && mkdir -p "$work" &&
    crds_from_go "go.universe.tf/metallb@$METALLB_VERSION" bases/metallb.io_ "$work" &&
    mv "$work" "$METALLB_CRDS"
}

fetch_external_dns_crd() {
  local work=$EXTERNAL_DNS_CRD.partial
  [[ ! -f $EXTERNAL_DNS_CRD ]] || return 0
  rm -rf "$work" && mkdir -p "$work" &&
    crds_from_go "sigs.k8s.io/external-dns@$EXTERNAL_DNS_VERSION" standard/dnsendpoints. "$work" &&
    mv "$work"/*.yaml "$EXTERNAL_DNS_CRD" && rmdir "$work"
}

# An optimised build takes several times as long, and would save seconds.
semver_checks_from_cargo() {
  env -u CARGO_TARGET_DIR cargo install --locked --debug --root "$TOOLS" "$1@$SEMVER_CHECKS_VERSION" \
    --config profile.dev.debug=false --config 'profile.dev.package."*".opt-level=0'
}

# The package lists may be missing or old; refresh them only when that shows.
apt_get() {
  export DEBIAN_FRONTEND=noninteractive
  apt-get -qq "$@" || { apt-get -qq update && apt-get -qq "$@"; }
}

# For programs that need Debian's shared libraries. None of these packages has a daemon.
from_apt() {
  local package=$1
  case $1 in
    ip) package=iproute2 ;;
    redis-check-rdb) package=redis-tools ;;
  esac
  apt_get install --yes --no-install-recommends "$package"
}

unpack_deb() {
  local package=$1 work=$DEBS/$1.partial
  [[ ! -d $DEBS/$package ]] || return 0
  rm -rf "$work" && mkdir -p "$work" &&
    (cd "$work" && apt_get download "$package" && dpkg-deb --extract ./*.deb files) &&
    mv "$work/files" "$DEBS/$package" && rm -r "$work"
}

# For the linters and checkers, which no cluster needs.
install_tool() {
  local installer=from_conda
  [[ $1 != cargo-semver-checks ]] || installer=semver_checks_from_cargo
  provide "$1" "$installer" || die "cannot install $1 (see $INSTALL_LOG)"
}

install_base_tools() {
  local name
  for name in curl openssl tar; do
    have "$name" || die "$name is missing; install it with your package manager"
  done
  for name in etcd kube-apiserver kube-controller-manager kube-scheduler kubectl; do
    provide "$name" from_conda from_release ||
      die "cannot install $name (see $INSTALL_LOG): $(tail -n 1 "$INSTALL_LOG")." \
        "Put it on PATH (Kubernetes $KUBERNETES_MINOR), or install micromamba."
  done
  provide jq from_conda from_apt || die "cannot install jq (see $INSTALL_LOG); put it on PATH"
  for name in grpcurl helm; do
    provide "$name" from_conda from_go ||
      die "cannot install $name (see $INSTALL_LOG); put it on PATH, or install micromamba or Go"
  done
  [[ -d $(gateway_crds) ]] || install_gateway_crds
}

# Prints the first thing that cannot be had, if there is one.
install_node_tools() {
  local name
  for name in ip iptables ipset conntrack redis-check-rdb socat; do
    provide "$name" from_apt || { echo "$name" && return; }
  done
  for name in containerd containernetworking-plugins docker-registry busybox-static pebble; do
    [[ -d $DEBS/$name ]] && continue
    say "installing $name"
    logged unpack_deb "$name" || { echo "$name" && return; }
  done
  ln -sf "$(find "$DEBS/busybox-static" -type f -path '*/bin/busybox')" "$TOOLS/bin/busybox"
  ln -sf "$DEBS"/pebble/usr/bin/pebble{,-challtestsrv} "$TOOLS/bin/"
  for name in kubelet kube-proxy runc coredns traefik prometheus vault; do
    provide "$name" from_conda || { echo "$name" && return; }
  done
  # The tests load its stream module, which is beside it, so one that is on PATH does not do.
  [[ -x $TOOLS/conda/nginx/sbin/nginx && -e $TOOLS/conda/nginx/.complete ]] || logged from_conda nginx ||
    { echo nginx && return; }
  for name in kube-router local-path-provisioner metrics-server external-dns; do
    provide "$name" from_go || { echo "$name" && return; }
  done
  [[ -f $EXTERNAL_DNS_CRD ]] || logged fetch_external_dns_crd || { echo "external-dns's CRD" && return; }
  provide metallb-controller metallb_from_go || { echo metallb-controller && return; }
  [[ -d $METALLB_CRDS ]] || logged fetch_metallb_crds || echo "MetalLB's CRDs"
}

# Prints the directory that holds, or will hold, the Gateway API CRDs.
gateway_crds() {
  if [[ -n ${LEASEHOLD_CORPUS:-} ]]; then
    physical_path "$LEASEHOLD_CORPUS/crds/gateway-api"
  else
    echo "${LEASEHOLD_GATEWAY_CRDS:-$TOOLS/gateway-api-$GATEWAY_API_VERSION}"
  fi
}

install_gateway_crds() {
  [[ -z ${LEASEHOLD_CORPUS:-} ]] ||
    die "$LEASEHOLD_CORPUS has no crds/gateway-api; correct or unset LEASEHOLD_CORPUS"
  say "fetching the Gateway API CRDs"
  logged fetch_gateway_crds "$(gateway_crds)" ||
    die "cannot fetch the Gateway API CRDs (see $INSTALL_LOG);" \
      "put the standard channel of $GATEWAY_API_VERSION in $(gateway_crds)"
}

fetch_gateway_crds() {
  local work=$1.partial
  [[ ! -d $1 ]] || return 0
  rm -rf "$work" && mkdir -p "$work" &&
    { gateway_crds_from_go "$work" || gateway_crds_from_release "$work"; } &&
    mv "$work" "$1"
}

gateway_crds_from_go() { crds_from_go "sigs.k8s.io/gateway-api@$GATEWAY_API_VERSION" standard/gateway. "$1"; }

# crds_from_go MODULE PREFIX DIRECTORY: copies the module's files config/crd/PREFIX*.yaml.
crds_from_go() {
  (cd "$3" && go mod download "$1") &&
    install -m 644 "$(go env GOMODCACHE)/$1/config/crd/$2"*.yaml "$3"
}
