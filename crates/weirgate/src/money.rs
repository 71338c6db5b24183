//! Amounts of money, as integers.

use std::fmt;
use std::str::FromStr;

use crate::Error;

const DECIMALS: i32 = 9;
const PER_DOLLAR: u64 = 10_u64.pow(DECIMALS as u32);
/// The largest amount that can be written: a million dollars.
pub(crate) const MAX_NANOS: u64 = 1_000_000 * PER_DOLLAR;

/// An amount of money, exact to a billionth of a dollar.
///
/// ```
/// use weirgate::Dollars;
///
/// let price: Dollars = "$0.0042".parse()?;
/// assert_eq!(price.nanos(), 4_200_000);
/// assert_eq!(price.to_string(), "$0.0042");
/// assert_eq!(Dollars::from_nanos(400_000_000).decimal(), "0.40");
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dollars(u64);

impl Dollars {
    /// So many billionths of a dollar.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// The amount in billionths of a dollar.
    pub const fn nanos(self) -> u64 {
        self.0
    }

    /// The amount without its sign, with two decimals or as many more as it needs.
    pub fn decimal(self) -> String {
        let fraction = format!("{:09}", self.0 % PER_DOLLAR);
        format!("{}.{:0<2}", self.0 / PER_DOLLAR, fraction.trim_end_matches('0'))
    }

    /// The amount that is 10 to the `power` times a number in JSON's form, such as `2.5e-06`. It is rounded
    /// up. `None` if the text is no such number, or is negative or too large.
    #[doc(hidden)]
    pub fn from_number(text: &str, power: i32) -> Option<Self> {
        scale(text, DECIMALS + power).map(|(nanos, _)| Self(nanos))
    }
}

/// The number in `text` times 10 to the `power`, rounded up, and whether that is exact.
fn scale(text: &str, power: i32) -> Option<(u64, bool)> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let point = whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + i64::from(power);
    let (kept, dropped) = digits.split_at(point.clamp(0, digits.len() as i64) as usize);
    let is_exact = dropped.bytes().all(|digit| digit == b'0');
    let mut value: u64 = format!("0{kept}").parse().ok()?;
    if value > 0 {
        value = value.checked_mul(10_u64.checked_pow((point - kept.len() as i64) as u32)?)?;
    }
    Some((value.checked_add(u64::from(!is_exact))?, is_exact))
}

/// Reads `$20`, `$0.0042` or `1_000.50`, up to a million dollars.
impl FromStr for Dollars {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = text.trim().strip_prefix('$').unwrap_or(text).trim().replace('_', "");
        let cause = match scale(&number, DECIMALS) {
            Some((nanos @ ..=MAX_NANOS, true)) => return Ok(Self(nanos)),
            Some((..=MAX_NANOS, false)) => "is finer than a billionth of a dollar",
            _ if number.contains(',') => {
                "is ambiguous, a fraction or thousands; write $1.50 or $1500"
            }
            _ => "is not an amount from $0 to $1000000, such as $20 or $0.0042",
        };
        Err(Error::new(format!("{text:?} {cause}")))
    }
}

/// Writes `$20` or `$0.40`.
impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${}", self.decimal().trim_end_matches(".00"))
    }
}

impl fmt::Debug for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dollars({self})")
    }
}
