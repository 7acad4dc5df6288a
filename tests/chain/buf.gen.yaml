version: v2
plugins:
  - local: protoc-gen-gocosmos
    out: .
    opt: plugins=grpc
  - local: protoc-gen-grpc-gateway
    out: .
    opt: logtostderr=true,allow_colon_final_segments=true
