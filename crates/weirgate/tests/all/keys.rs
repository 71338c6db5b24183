//! What turns into a key.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use weirgate::Key;

#[test]
fn one_value_is_one_key_in_every_type() {
    let numbers = [Key::from(7_u8), 7_i16.into(), 7_u128.into(), 7_isize.into(), "7".into()];
    assert_eq!(numbers, [Key::from_text(7); 5]);

    let texts =
        [Key::from(Arc::<str>::from("a")), Box::<str>::from("a").into(), Cow::from("a").into()];
    assert_eq!(texts, [Key::from("a"); 3]);

    let id = uuid::Uuid::from_u128(0x1234_5678_9abc_def0 << 60);
    assert_eq!(Key::from(id), Key::from(&id));
}

#[test]
fn an_address_is_grouped_and_loses_its_port() {
    let of_address = |text: &str| Key::from(text.parse::<IpAddr>().unwrap());
    let of_socket = |text: &str| Key::from(text.parse::<SocketAddr>().unwrap());
    assert_eq!(
        [Ipv4Addr::new(192, 0, 2, 1).into(), of_socket("192.0.2.1:80")],
        [of_address("192.0.2.1"); 2]
    );

    let neighbour: Ipv6Addr = "2001:db8::2".parse().unwrap();
    assert_eq!([neighbour.into(), of_socket("[2001:db8::3]:443")], [of_address("2001:db8::1"); 2]);
}

#[test]
fn a_text_of_any_length_is_the_key_of_its_bytes() {
    for length in 0..=130 {
        let text = "x".repeat(length);
        assert_eq!(Key::from_text(format_args!("{text}é")), Key::from(text + "é"));
    }
}

#[test]
fn a_tuple_is_its_parts_in_order() {
    let joined = Key::from(1).join(2).join(3).join(4).join(5).join("six");
    assert_eq!(Key::from((1, 2, 3, 4, 5, "six")), joined);
    assert_ne!(Key::from((2, 1, 3, 4, 5, "six")), joined);
}
