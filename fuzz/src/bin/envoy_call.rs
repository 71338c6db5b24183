//! Any call of Envoy, in protobuf or JSON, is rejected or is within the limits of size.

#![no_main]

use prost::Message;
use weirgate_rules::descriptors::message::Request;
use weirgate_rules::descriptors::{self, MAX_DESCRIPTORS, MAX_ENTRIES};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let in_json = [br#"{"domain":"a","descriptors":[{"#, bytes].concat();
    // A repeated message is one with all their descriptors, and a long one is counted before it is decoded.
    let long = bytes.repeat(40);
    let requests = [
        Request::read(bytes.to_vec().into()),
        Request::read(long.into()),
        descriptors::read_request(bytes),
        descriptors::read_request(&in_json),
    ];
    for request in requests.into_iter().flatten() {
        assert!((1..=MAX_DESCRIPTORS).contains(&request.descriptors.len()));
        assert!(request.descriptors.iter().all(|each| each.entries.len() <= MAX_ENTRIES));
        let encoded = request.encode_to_vec();
        assert_eq!(Request::read(encoded.clone().into()).unwrap().encode_to_vec(), encoded);
    }

    let text = String::from_utf8_lossy(bytes);
    _ = descriptors::parse(&text);
    let name = descriptors::Name::of_domain(&text).below(&text, &text);
    assert!(!name.as_str().contains(['"', '\\', '\n']), "it stands in a metric as it is");
});
