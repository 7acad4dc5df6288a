# shellcheck shell=bash
# Container images, built from programs on this machine.

BUSYBOX_ROOT=$DIR/images/busybox
SANDBOX_IMAGE=leasehold/pause:1

publish_images() {
  create_busybox_root
  push_public_image busybox:1.36 add_marker 1.36
  push_public_image busybox:1.37 add_marker 1.37
  build "$PUBLIC_REGISTRY" busybox:1 '"Cmd": ["sh", "-c", "echo started; trap exit TERM; sleep 2147483647 & wait"]' true
  build "$PRIVATE_REGISTRY" acme/app:1 '"Cmd": ["sh"]' add_marker private
  build "$PUBLIC_REGISTRY" library/redis:7 '"Cmd": ["redis-server"], "WorkingDir": "/data"' add_redis
  build "$PUBLIC_REGISTRY" alpine/socat:latest '"Entrypoint": ["socat"]' add_program socat
  # Like Kubernetes's own pause, it reaps the orphans of a pod that shares its process namespace.
  build "$PUBLIC_REGISTRY" "$SANDBOX_IMAGE" '"Cmd": ["sh", "-c", "sleep 2147483647 & wait"]' true
  build "$PUBLIC_REGISTRY" leasehold/coredns:1 '"Entrypoint": ["coredns"]' add_program coredns
  build "$PUBLIC_REGISTRY" leasehold/traefik:1 '"Entrypoint": ["traefik"]' add_program traefik
  push_public_image leasehold/attestation-sidecar:1 add_attestation_sidecar
}

# push_public_image NAME:TAG COMMAND...
push_public_image() {
  local image=${1#docker.io/} part='[a-z0-9]+([._-][a-z0-9]+)*'
  [[ $image == */* ]] || image=library/$image
  [[ $image =~ ^$part(/$part)+:[A-Za-z0-9_][A-Za-z0-9._-]*$ && ${image%%/*} != *.* ]] ||
    die "'$1' is not a docker.io NAME:TAG; write it like acme/web:latest"
  build "$PUBLIC_REGISTRY" "$image" '"Cmd": ["sh"]' "${@:2}"
}

# build REGISTRY NAME:TAG CONFIG COMMAND...: publishes busybox plus what COMMAND adds to the
# working directory.
build() (
  umask 022
  work=$(mktemp -d "$DIR/images/build.XXXXXX")
  cp -a "$BUSYBOX_ROOT" "$work/root"
  cd "$work/root" || exit
  "${@:4}"
  push_image "$1" "$2" "$work/root" "$3"
  rm -rf "$work"
)

create_busybox_root() (
  umask 022
  mkdir -p "$BUSYBOX_ROOT"/{bin,etc,home,root,tmp,usr/bin,usr/local/bin,var/www}
  cd "$BUSYBOX_ROOT" || exit
  chmod 1777 tmp
  cp "$(find "$DEBS/busybox-static" -type f -path '*/bin/busybox')" bin/
  for applet in $(bin/busybox --list); do
    [[ -e bin/$applet ]] || ln -s busybox "bin/$applet"
  done
  printf '%s\n' root:x:0:0:root:/root:/bin/sh nobody:x:65534:65534:nobody:/home:/bin/false >etc/passwd
  printf '%s\n' root:x:0: nogroup:x:65534: >etc/group
)

add_marker() { printf '%s' "$1" >marker; }

# add_program NAME [NEW_NAME]: copies a program and the shared libraries that it loads.
add_program() {
  local program library
  program=$(command -v "$1")
  cp "$program" "usr/bin/${2:-$1}"
  for library in $(libraries "$program"); do
    case $library in
      */ld-linux*) install -D "$library" ".$library" ;;
      *) install -D "$library" "usr/lib/${library##*/}" ;;
    esac
  done
}

keep_only_program() {
  rm -r bin
  add_program "$@"
}

libraries() {
  {
    ldd "$1" 2>/dev/null || true # Fails on a static program.
    # ldd omits the loader of a position-independent program that needs no library.
    ldd /bin/sh | grep ld-linux
  } | sed -n 's|^[^/]*\(/.*\) (0x.*|\1|p'
}

add_redis() {
  # One binary under several names; this name's package has no service.
  add_program redis-check-rdb redis-server
  add_program redis-cli
  install -d -m 777 data
  # The official image is built with protected mode off, so that other hosts can connect.
  printf '#!/bin/sh\nexec /usr/bin/redis-server "$@" --protected-mode no\n' >usr/local/bin/redis-server
  chmod +x usr/local/bin/redis-server
}

add_attestation_sidecar() {
  add_program socat
  install "$LIB/attestation-sidecar.sh" attestation-sidecar
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sidecar -keyout - 2>/dev/null >sidecar.pem
}
