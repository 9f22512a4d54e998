//! Numbers as text formats write them, and the narrowest type that holds each exactly.

use arrow::datatypes::DataType;

/// The digits of the widest decimal.
const PRECISION: u8 = 38;
/// Up to here, a double holds every whole number.
const SAFE_INTEGER: u64 = 1 << 53;
/// A double gives back any number of this many digits.
const SAFE_DIGITS: usize = 15;
const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];

/// A number in JSON's grammar. Sources that read text use it to infer and fill number columns without rounding.
///
/// ```
/// use highwater_core::arrow::datatypes::DataType;
/// use highwater_core::types::Number;
///
/// let price = Number::parse(b"12.50").unwrap();
/// assert_eq!(price.to_decimal(9, 1), Some(125));
/// assert_eq!(price.to_i64(), None);
/// assert_eq!(price.widen(&DataType::Int64), DataType::Float64);
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Number<'a> {
    text: &'a [u8],
    /// Its digits as a whole number. It has wrapped around if there are more than 19.
    mantissa: u64,
    digits: usize,
    /// The power of ten of the last digit.
    exponent: i64,
    negative: bool,
    /// Written with neither a point nor an exponent.
    integer: bool,
}

/// Adds the digits at `at` to `mantissa`, and returns where they end.
#[inline(always)]
fn digits(bytes: &[u8], mut at: usize, mantissa: &mut u64) -> usize {
    while let Some(&byte @ b'0'..=b'9') = bytes.get(at) {
        *mantissa = mantissa.wrapping_mul(10).wrapping_add(u64::from(byte - b'0'));
        at += 1;
    }
    at
}

impl<'a> Number<'a> {
    /// The number that `bytes` start with, or the index at which they stop being one.
    #[inline(always)]
    pub fn scan(bytes: &'a [u8]) -> Result<Self, usize> {
        let negative = bytes.first() == Some(&b'-');
        let start = usize::from(negative);
        let mut mantissa = 0;
        let mut at = digits(bytes, start, &mut mantissa);
        let mut count = at - start;
        if count == 0 {
            return Err(at);
        }
        if count > 1 && bytes[start] == b'0' {
            return Err(start + 1);
        }
        let (whole_end, mut exponent) = (at, 0);
        if bytes.get(at) == Some(&b'.') {
            let end = digits(bytes, at + 1, &mut mantissa);
            let places = end - at - 1;
            if places == 0 {
                return Err(end);
            }
            (count, exponent, at) = (count + places, -(places as i64), end);
        }
        if let Some(b'e' | b'E') = bytes.get(at) {
            let power;
            (power, at) = power_of_ten(bytes, at + 1)?;
            exponent += power;
        }
        Ok(Self { text: &bytes[..at], mantissa, digits: count, exponent, negative, integer: at == whole_end })
    }

    /// The number that is all of `text`.
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        Self::scan(text).ok().filter(|number| number.text.len() == text.len())
    }

    /// The number as it was written.
    #[inline]
    pub fn text(&self) -> &'a [u8] {
        self.text
    }

    /// Whether it is written with neither a point nor an exponent.
    #[inline]
    pub fn is_integer(&self) -> bool {
        self.integer
    }

    /// Its value, if that is whole and in range. `1.0` and `1e3` are whole.
    #[inline(always)]
    pub fn to_i64(self) -> Option<i64> {
        if self.integer && self.digits <= 18 {
            let value = self.mantissa as i64;
            return Some(if self.negative { -value } else { value });
        }
        self.to_decimal(19, 0)?.try_into().ok()
    }

    /// The double whose shortest spelling is this number. An integer past 2^53 has none.
    #[inline(always)]
    pub fn to_f64(self) -> Option<f64> {
        if self.digits <= SAFE_DIGITS && (-22..=0).contains(&self.exponent) {
            // Both operands are exact, so the quotient is rounded correctly.
            let value = self.mantissa as i64 as f64 / POWERS[-self.exponent as usize];
            return Some(if self.negative { -value } else { value });
        }
        self.long_to_f64()
    }

    fn long_to_f64(self) -> Option<f64> {
        if self.integer {
            return self.to_i64().filter(|value| value.unsigned_abs() <= SAFE_INTEGER).map(|value| value as f64);
        }
        let value = self.to_nearest_f64()?;
        let written = self.reduced()?;
        if value.is_normal() && written.0 < 10u128.pow(SAFE_DIGITS as u32) {
            return Some(value);
        }
        let mut buffer = zmij::Buffer::new();
        (Number::parse(buffer.format_finite(value).as_bytes())?.reduced()? == written).then_some(value)
    }

    /// The nearest double, unless it is infinite.
    pub fn to_nearest_f64(self) -> Option<f64> {
        fast_float2::parse(self.text).ok().filter(|value: &f64| value.is_finite())
    }

    /// Its unscaled value in a decimal of this precision and scale, if no digit is lost.
    pub fn to_decimal(self, precision: u8, scale: i8) -> Option<i128> {
        let (digits, exponent) = self.reduced()?;
        if digits == 0 {
            return Some(0);
        }
        let shift = u32::try_from(exponent + i64::from(scale)).ok()?;
        let value = digits.checked_mul(10u128.checked_pow(shift)?)?;
        let value = i128::try_from(value).ok().filter(|_| value < 10u128.pow(precision.min(PRECISION).into()))?;
        Some(if self.negative { -value } else { value })
    }

    /// The first of `Int64`, `Float64`, `Decimal128` and `Utf8` that is at least as wide as `current` and holds it.
    pub fn widen(self, current: &DataType) -> DataType {
        let least_scale = match current {
            DataType::Null | DataType::Int64 if self.integer && self.to_i64().is_some() => return DataType::Int64,
            DataType::Null | DataType::Int64 | DataType::Float64 if self.to_f64().is_some() => {
                return DataType::Float64;
            }
            DataType::Null | DataType::Int64 | DataType::Float64 => 0,
            DataType::Decimal128(_, scale) => *scale,
            _ => return DataType::Utf8,
        };
        let scale = self.reduced().and_then(|(_, exponent)| i8::try_from((-exponent).max(least_scale.into())).ok());
        match scale {
            Some(scale) if scale <= PRECISION as i8 && self.to_decimal(PRECISION, scale).is_some() => {
                DataType::Decimal128(PRECISION, scale)
            }
            _ => DataType::Utf8,
        }
    }

    /// Its digits without trailing zeros, and the power of ten of the last. `None` if there are too many.
    pub(super) fn reduced(self) -> Option<(u128, i64)> {
        if self.digits <= 19 {
            let (mut digits, mut exponent) = (self.mantissa, self.exponent);
            while digits != 0 && digits % 10 == 0 {
                (digits, exponent) = (digits / 10, exponent + 1);
            }
            return Some((digits.into(), if digits == 0 { 0 } else { exponent }));
        }
        let (mut digits, mut zeros) = (0u128, 0u32);
        for &byte in self.text.iter().filter(|byte| byte.is_ascii_digit()).take(self.digits) {
            if byte == b'0' {
                zeros += u32::from(digits != 0);
            } else {
                digits = digits.checked_mul(10u128.checked_pow(zeros + 1)?)?.checked_add((byte - b'0').into())?;
                zeros = 0;
            }
        }
        Some((digits, if digits == 0 { 0 } else { self.exponent + i64::from(zeros) }))
    }
}

/// The exponent that starts at `at`, and where it ends. One that no type could hold is capped.
fn power_of_ten(bytes: &[u8], at: usize) -> Result<(i64, usize), usize> {
    let sign = bytes.get(at).copied();
    let start = at + usize::from(matches!(sign, Some(b'+' | b'-')));
    let end = digits(bytes, start, &mut 0);
    if end == start {
        return Err(end);
    }
    let power = bytes[start..end].iter().fold(0, |power, byte| (power * 10 + i64::from(byte - b'0')).min(1 << 40));
    Ok((if sign == Some(b'-') { -power } else { power }, end))
}
