# shellcheck shell=bash
# Certificates, tokens and kubeconfigs.

PKI=$DIR/pki

create_credentials() {
  local name
  create_certificates 2>>"$DIR/logs/openssl.log"
  add_user admin system:masters "$DIR/kubeconfig"
  add_user limited "" "$DIR/kubeconfig-limited"
  # A user per component, so that `admin` in the audit log is never the cluster itself.
  for name in kube-{controller-manager,scheduler,proxy,router} kubelet recycler metallb local-path metrics-server; do
    add_user "system:$name" system:masters "$PKI/$name.kubeconfig"
  done
}

create_certificates() {
  local name
  cat >"$PKI/openssl.cnf" <<CNF
[req]
distinguished_name = subject
[subject]
[ca]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[apiserver]
basicConstraints = CA:FALSE
authorityKeyIdentifier = keyid
extendedKeyUsage = serverAuth, clientAuth
subjectAltName = IP:127.0.0.1, IP:$NODE_IP, IP:$API_SERVICE_IP, DNS:localhost, DNS:kubernetes.default.svc
CNF
  for name in ca apiserver service-accounts; do openssl genrsa -out "$PKI/$name.key" 2048; done
  openssl req -x509 -config "$PKI/openssl.cnf" -extensions ca -sha256 -days 365 \
    -subj /CN=leasehold-test-ca -key "$PKI/ca.key" -out "$PKI/ca.crt"
  openssl req -new -config "$PKI/openssl.cnf" -subj /CN=kube-apiserver -key "$PKI/apiserver.key" |
    openssl x509 -req -extfile "$PKI/openssl.cnf" -extensions apiserver -sha256 -days 365 \
      -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -set_serial 2 -out "$PKI/apiserver.crt"
}

# add_user NAME GROUP KUBECONFIG
add_user() {
  local token
  token=$(openssl rand -hex 24)
  echo "$token,$1,$1${2:+,$2}" >>"$PKI/tokens.csv"
  cat >"$3" <<YAML
apiVersion: v1
kind: Config
current-context: leasehold-test
contexts:
  - name: leasehold-test
    context:
      cluster: leasehold-test
      user: "$1"
clusters:
  - name: leasehold-test
    cluster:
      server: https://$(api_address):$(port api)
      certificate-authority-data: $(openssl base64 -A -in "$PKI/ca.crt")
users:
  - name: "$1"
    user:
      token: "$token"
YAML
  chmod 600 "$3"
}
