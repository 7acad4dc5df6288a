version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: api
    opt: module=leasehold.dev/api
  - local: [go, tool, protoc-gen-go-grpc]
    out: api
    opt: module=leasehold.dev/api
inputs:
  - directory: ../../proto
    paths: [../../proto/leasehold/operator/v1]
