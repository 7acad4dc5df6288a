# shellcheck shell=bash disable=SC2154,SC2034 # scripts/demo sets and reads the variables that are shared.
# The story of `scripts/demo --market`: a new provider and a tenant with Akash's SDK, on the local chain.

# The chain and the gateway are on the loopback of the cluster's node, which has a network of its own.
REST=http://127.0.0.1:1317
RPC=http://127.0.0.1:26657
# BIP-39's first test mnemonic.
TENANT_MNEMONIC="abandon abandon abandon abandon abandon abandon abandon abandon abandon abandon abandon about"
DSEQ=1001

build_market_demo() {
  localchain=$(scripts/localchain build)
  npm --prefix tests/sdk ci --silent
  npm --prefix tests/sdk run --silent build
}

# await WHAT COMMAND...: runs COMMAND until it succeeds, for up to three minutes.
await() {
  local what=$1 deadline=$((SECONDS + 180))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "demo: gave up waiting until $what" >&2 && exit 1; }
    sleep 0.5
  done
}

# field NAME: prints one field of the JSON object on stdin.
field() { node -p 'JSON.parse(require("fs").readFileSync(0))[process.argv[1]]' "$1"; }

# fund ADDRESS COINS: has the local chain's faucet give them.
fund() {
  "${on_host[@]}" curl --silent --fail --noproxy '*' --data "{\"address\":\"$1\",\"coins\":\"$2\"}" \
    http://127.0.0.1:1318/fund >/dev/null
}

# tenant STEP: takes one step of tests/sdk/src/trade.ts. The example pays ten times its usual ceiling here.
tenant() {
  sed 's/amount: 1000$/amount: 10000/' sdl-examples/web.yaml |
    node -p 'const [rest, rpc, mnemonic, dseq] = process.argv.slice(1);
      JSON.stringify({rest, rpc, mnemonic, dseq, deposit: "500000uact", sdl: require("fs").readFileSync(0, "utf8")})' \
      "$REST" "$RPC" "$TENANT_MNEMONIC" "$DSEQ" |
    "${on_host[@]}" node tests/sdk/dist/trade.js "$1"
  echo
}

# prints PATTERN ARGUMENTS...: whether the output of leasehold has a line that matches.
prints() { "$leasehold" "${@:2}" | grep -E "$1"; }

become_a_provider() {
  heading "Starting a local chain, with a block each second"
  "${on_host[@]}" "$localchain" --home "$scratch/chain" --block-time 1s \
    --rest "${REST#http://}" --rpc "${RPC#http://}" --control 127.0.0.1:1318 >"$scratch/chain.json" 2>"$scratch/chain.log" &
  chain=$!
  await "the chain serves" test -s "$scratch/chain.json"

  show provider init --host 127.0.0.1 --chain-rest "$REST" --node "$RPC" --directory "$scratch/provider"
  export LEASEHOLD_CONFIG=$scratch/provider/settings.yaml KUBECONFIG=$LEASEHOLD_CLUSTER/kubeconfig
  heading "The faucet sends the provider 10 AKT"
  fund "$("${on_host[@]}" "$leasehold" provider show -o json | field provider)" 10000000uakt
  show provider publish --yes
  show cert publish --yes
  # At 8,000uact a block, the tenant's least deposit lasts for about a minute.
  start_daemon --bidding on --bid-price-cpu-scale 80
}

run_market_demo() {
  become_a_provider
  heading "A tenant orders, with Akash's TypeScript SDK"
  fund "$(tenant address | field address)" 10000000uakt,10000000uact
  tenant order
  await "the daemon has bid" prints 'bid is open' market explain
  show market explain
  heading "The tenant accepts the bid, checks the gateway's certificate on chain, and sends its manifest"
  tenant accept
  tenant manifest
  await "the lease runs" prints 'State: +Running' status "$DSEQ"
  namespace=$("$leasehold" status "$DSEQ" | awk '$1 == "Namespace:" { print $2 }')
  fetch_page

  "$leasehold" market withdraw >/dev/null
  await "the withdrawal has paid" prints 'Earned: +[1-9]' market status
  heading "After leasehold market withdraw, the provider has been paid"
  "$leasehold" market status

  heading "Waiting for the tenant's funds to run out"
  await "the lease is removed" prints 'State: +Closed' status "$DSEQ"
  show status "$DSEQ"
  show market burn 500000uact --yes
  heading "Waiting for the chain to pay for the burn"
  await "the AKT has come" "${on_host[@]}" bash -c "'$leasehold' provider show | grep -E 'Balance: +10[0-9]{6}uakt'"
  show provider show
}
