# PyTorch on three nodes that reach each other over InfiniBand or RoCE.
# The provider puts each replica on a node of its own, sets NCCL's variables, and starts none before all have a rank.
version: "2.1"

services:
  train:
    image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
    command: [sh, -c]
    args:
      - |
        . /var/run/akash/env
        mkdir -p /results && cd /results
        torchrun --nnodes "$AKASH_WORLD_SIZE" --node-rank "$AKASH_RANK" --nproc-per-node 2 \
          --master-addr "$AKASH_FIRST_PEER" --master-port 29500 /var/run/akash/train.py &&
          exec python -m http.server 8080
    env:
      # `recreate` keeps an update from mixing old ranks with new ones.
      - |
        LEASEHOLD_POLICY=recreate: true
        files:
          until: all
          templates:
            train.py: |
              import os
              import torch
              import torch.distributed as dist

              device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
              dist.init_process_group("gloo" if device == "cpu" else "nccl")
              total = torch.tensor(dist.get_rank(), device=device)
              dist.all_reduce(total)
              with open(f"rank-{dist.get_rank()}.txt", "w") as result:
                  print(f"{dist.get_world_size()} ranks add up to {total.item()}", file=result)
              dist.destroy_process_group()
    params:
      storage:
        shm:
          mount: /dev/shm
    expose:
      # A deployment must have a public port. The replicas reach each other on every port without one.
      - port: 8080
        as: 80
        to:
          - global: true

profiles:
  compute:
    train:
      resources:
        cpu:
          units: 8
        memory:
          size: 32Gi
        gpu:
          units: 2
          attributes:
            vendor:
              nvidia:
                - model: a100
            interconnect: []
        storage:
          - name: shm
            size: 4Gi
            attributes:
              persistent: false
              class: ram
          - size: 20Gi
  placement:
    fabric:
      attributes:
        capabilities/gpu-interconnect: true
      pricing:
        train:
          denom: uact
          amount: 100000

deployment:
  train:
    fabric:
      profile: train
      count: 3
