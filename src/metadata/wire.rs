//! The service's protobuf messages, which are also its JSON documents.

tonic::include_proto!("leasehold.metadata.v1");
