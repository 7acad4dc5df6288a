deployment-ingress-domain: ingress.example.com
cluster-public-hostname: provider.example.com
cpu-commit-level: 1.5
overcommit-pct-mem: 10
deployment-blocked-hostnames: [.example.org, bank.example.com]
deployment-default-policy: "{drain: 5s, surge: 1}"
bid-price-gpu-scale: a100.80Gi=200,h100.80Gi.sxm4=400,*=100
bid-deposit: 500000uakt
manifest-timeout: 5m
node-port-range: 30000-32767
chain-rest: [https://node.example.com:1317]
provider: akash1qgpqyqszqgpqyqszqgpqyqszqgpqyqszwv2uls
