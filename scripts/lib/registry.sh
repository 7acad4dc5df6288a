# shellcheck shell=bash
# Two image registries on node1's internal address, standing for docker.io and registry.example.com.

PUBLIC_REGISTRY=$NODE_IP:15000
PRIVATE_REGISTRY=$NODE_IP:15001
PRIVATE_LOGIN=deployer:example-password
# The same login as bcrypt, the only hash that the registry reads.
# shellcheck disable=SC2016
PRIVATE_HTPASSWD='deployer:$2b$04$LeaseholdTestRegistry.8OiIq/.L5ees0rXhI38zQRMrbK/l6um'
REGISTRY_HOSTS=$DIR/config/registry-hosts

start_registries() {
  echo "$PRIVATE_HTPASSWD" >"$PKI/htpasswd"
  start_registry docker.io "$PUBLIC_REGISTRY" ""
  # The corpus's recorded manifest names an image on this host.
  cp -r "$REGISTRY_HOSTS/docker.io" "$REGISTRY_HOSTS/localhost"
  start_registry registry.example.com "$PRIVATE_REGISTRY" "auth: {htpasswd: {realm: example, path: $PKI/htpasswd}}"
}

# start_registry HOST ADDRESS MORE_CONFIG
start_registry() {
  local config=$DIR/config/$1.yaml
  cat >"$config" <<YAML
version: 0.1
http: {addr: "$2"}
storage: {filesystem: {rootdirectory: $DIR/registries/$1}}
$3
YAML
  # `server` replaces the real registry. A mirror would fall back to it.
  # containerd 1.6 ignores the file if it has no `host` table.
  mkdir -p "$REGISTRY_HOSTS/$1"
  printf 'server = "http://%s"\n[host]\n' "$2" >"$REGISTRY_HOSTS/$1/hosts.toml"
  spawn "$1" "$DEBS/docker-registry/usr/bin/docker-registry" serve "$config"
  await_daemon "$1" local_curl --max-time 5 "http://$2/v2/"
}

# The public registry ignores the login.
registry_curl() { local_curl --fail --user "$PRIVATE_LOGIN" --output /dev/null "$@"; }

# push_blob REPOSITORY_URL FILE DIGEST
push_blob() {
  local upload
  upload=$(registry_curl --request POST --dump-header - "$1/blobs/uploads/" | tr -d '\r' | sed -n 's/^Location: //p')
  registry_curl --upload-file "$2" "$upload&digest=$3"
}

# push_image REGISTRY NAME:TAG ROOT CONFIG: publishes the directory ROOT as one layer.
# CONFIG holds members of the image's `config` object. Leaves files beside ROOT.
push_image() {
  local repository=http://$1/v2/${2%:*} tag=${2##*:} root=$3 layer config
  local type=application/vnd.oci.image
  # Fixed order and times, so that the same content has the same digest.
  tar -C "$root" --sort=name --mtime=@0 --numeric-owner -cf "$root.tar" .
  layer=sha256:$(sha256 "$root.tar")
  cat >"$root.config" <<JSON
{"os": "linux", "architecture": "$(go_arch)",
 "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], $4},
 "rootfs": {"type": "layers", "diff_ids": ["$layer"]}}
JSON
  config=sha256:$(sha256 "$root.config")
  cat >"$root.manifest" <<JSON
{"schemaVersion": 2, "mediaType": "$type.manifest.v1+json",
 "config": {"mediaType": "$type.config.v1+json", "digest": "$config", "size": $(wc -c <"$root.config")},
 "layers": [{"mediaType": "$type.layer.v1.tar", "digest": "$layer", "size": $(wc -c <"$root.tar")}]}
JSON
  push_blob "$repository" "$root.tar" "$layer"
  push_blob "$repository" "$root.config" "$config"
  registry_curl --header "Content-Type: $type.manifest.v1+json" \
    --upload-file "$root.manifest" "$repository/manifests/$tag"
}
