use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::Error;

/// A range of addresses, read from CIDR notation (`10.0.0.0/8`) or from one address.
///
/// ```
/// let private: weirgate::http::Network = "10.0.0.0/8".parse()?;
///
/// assert!(private.contains("10.1.2.3".parse()?));
/// assert!(!private.contains("192.0.2.1".parse()?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Network(IpNet);

impl Network {
    /// Whether `address` is in the range. `::ffff:10.0.0.1` counts as `10.0.0.1`.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }

    /// The first address of the range: `10.0.0.0` for `10.0.0.0/8`.
    pub fn address(&self) -> IpAddr {
        self.0.network()
    }

    /// How many leading bits its addresses share: 8 for `10.0.0.0/8`.
    pub fn prefix_len(&self) -> u8 {
        self.0.prefix_len()
    }
}

impl From<IpAddr> for Network {
    fn from(address: IpAddr) -> Self {
        Self(address.to_canonical().into())
    }
}

impl FromStr for Network {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(address.into());
        }
        let network: IpNet = text.parse().map_err(|_| {
            Error::new(format!(
                "{text:?} is not an address or a range such as 10.0.0.0/8 or fd00::/8"
            ))
        })?;
        let unmapped = match (network.network().to_canonical(), network) {
            (address @ IpAddr::V4(_), IpNet::V6(v6)) => {
                IpNet::new(address, v6.prefix_len() - 96).ok()
            }
            _ => None,
        };
        Ok(Self(unmapped.unwrap_or(network).trunc()))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A set of networks with logarithmic lookup.
#[derive(Clone, Debug, Default)]
pub(super) struct Networks(
    /// Keyed by first address. No network lies within another.
    BTreeMap<IpAddr, Network>,
);

impl Networks {
    pub fn insert(&mut self, network: Network) {
        let covering = self.find(network.address());
        if covering.is_some_and(|other| other.prefix_len() <= network.prefix_len()) {
            return;
        }
        let within = network.address()..=network.0.broadcast();
        self.0.extract_if(within, |_, _| true).for_each(drop);
        self.0.insert(network.address(), network);
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        !self.0.is_empty() && self.find(address.to_canonical()).is_some()
    }

    fn find(&self, address: IpAddr) -> Option<&Network> {
        let (_, nearest) = self.0.range(..=address).next_back()?;
        nearest.0.contains(&address).then_some(nearest)
    }
}
