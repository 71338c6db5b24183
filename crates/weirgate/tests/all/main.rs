//! The library's tests, in one binary so that they link once.

mod adapters;
mod bed;
mod capacity;
mod client_layer;
mod clients;
mod conformance;
mod delays;
mod eviction;
mod examples;
mod fast_path;
mod grpc;
mod keys;
mod layer;
mod memory;
mod model;
mod own_store;
mod pacing;
mod permits;
mod plan_properties;
mod properties;
mod quotas;
mod receipts;
mod redis;
mod reporting;
mod serde;
mod state_file;
