//! Nothing that a client writes in a forwarding header changes what a proxy has added to it.

#![no_main]

use std::net::IpAddr;

use weirgate::http::Clients;

libfuzzer_sys::fuzz_target!(|forged: &[u8]| {
    let proxy = IpAddr::from([10, 0, 0, 1]);
    let client = IpAddr::from([192, 0, 2, 1]);
    for (name, added) in
        [("x-forwarded-for", ", 192.0.2.1"), ("forwarded", ", for=\"192.0.2.1:80\"")]
    {
        let clients = Clients::new().trust(proxy.into()).header(name);
        let address = |value: &[u8]| {
            let (head, ()) =
                http::Request::builder().header(name, value).body(()).ok()?.into_parts();
            Some(clients.address(proxy, &head))
        };
        _ = address(forged).map(|address| clients.key(address).to_string());
        assert!(address(&[forged, added.as_bytes()].concat()).is_none_or(|found| found == client));
    }
});
