# What an operator gives Akash's charts. objects.yaml has the objects that result.
from: provider-wallet
key: a2V5
keysecret: cGFzc3dvcmQ=
domain: example.com
node: http://akash-node-1:26657
email: operator@example.com
reclamationWindow: 24h
overcommit_pct_cpu: 100
# "echo 1"
bidpricescript: ZWNobyAx
attestation:
  enabled: true
