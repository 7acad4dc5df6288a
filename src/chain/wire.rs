//! The protobuf types of Akash and Cosmos, generated from `proto/`.

include!(concat!(env!("OUT_DIR"), "/akash.rs"));
