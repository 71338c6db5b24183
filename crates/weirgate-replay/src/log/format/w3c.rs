//! W3C's extended format, which IIS and CloudFront write. A log names its own fields.

use super::escapes::Escapes;
use super::fields::{self, Meaning};
use super::layout::{Choice, Layout};
use super::template::Template;

/// The layout for the field names that follow `#Fields:`.
pub fn layout(names: &str) -> Option<Layout> {
    let variable = |name: &str| match fields::named(name) {
        (Meaning::Nothing, _) => "$_".to_owned(),
        _ => format!("${{{name}}}"),
    };
    let variables: Vec<String> = names.split_whitespace().map(variable).collect();
    let with = |space| Template::new(&variables.join(space)).ok().map(Choice::new);
    let layout = if names.contains("x-edge-") {
        Layout::new("CloudFront", Escapes::Percent).then([with("\t")?, with(" ")?])
    } else {
        Layout::new("W3C", Escapes::Plus).then([with(" ")?, with("\t")?])
    };
    Some(layout)
}
