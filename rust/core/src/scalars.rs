//! Reading numbers and booleans out of text, without loss.

use crate::chars::{is_space, skip, strip_wide_spaces};
use crate::labels::Choices;

/// A decimal such as `-1.5e3`, `+2`, `1.` or `.5`.
pub struct Decimal<'a> {
    literal: &'a [u8],
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> Decimal<'a> {
    /// Reads `text`, which may have spaces around the number.
    pub fn read(text: &'a [u8]) -> Option<Self> {
        let digits = |at| &text[at..skip(text, at, |byte| byte.is_ascii_digit())];
        let past_sign = |at| at + usize::from(matches!(text.get(at), Some(b'+' | b'-')));
        let start = skip(text, 0, is_space);
        let whole = digits(past_sign(start));
        let mut end = past_sign(start) + whole.len();
        let mut fraction = &text[..0];
        if text.get(end) == Some(&b'.') {
            fraction = digits(end + 1);
            end += 1 + fraction.len();
        }
        let mut exponent = 0;
        if matches!(text.get(end), Some(b'e' | b'E')) {
            let power = digits(past_sign(end + 1));
            power.first()?;
            exponent = power.iter().fold(0, |sum, digit| {
                (sum * 10 + i64::from(digit - b'0')).min(1 << 40)
            });
            if text[end + 1] == b'-' {
                exponent = -exponent;
            }
            end = past_sign(end + 1) + power.len();
        }
        let valid = whole.len() + fraction.len() > 0 && strip_wide_spaces(&text[end..]).is_empty();
        valid.then_some(Decimal {
            literal: &text[start..end],
            whole,
            fraction,
            exponent,
        })
    }

    /// The nearest double, which is infinite if the number is too large.
    pub fn nearest(&self) -> f64 {
        nearest_double(self.literal)
    }

    /// The value, if it is exactly a 64-bit integer, as `3`, `3.0` and `3e2` are.
    pub fn integer(&self) -> Option<i64> {
        let point = self.whole.len() as i64 + self.exponent;
        let (mut size, mut used) = (0u64, 0);
        for digit in self.digits() {
            if used < point {
                size = size.checked_mul(10)?.checked_add(u64::from(digit - b'0'))?;
                used += 1;
            } else if digit != b'0' {
                return None;
            }
        }
        if size != 0 {
            size = size.checked_mul(10u64.checked_pow((point - used).try_into().ok()?)?)?;
        }
        let size = i128::from(size);
        if self.literal[0] == b'-' { -size } else { size }
            .try_into()
            .ok()
    }

    /// Whether it is written with neither a point nor an exponent.
    pub fn is_plain_integer(&self) -> bool {
        self.literal[1..].iter().all(u8::is_ascii_digit) && !self.whole.is_empty()
    }

    /// Whether it starts with a needless zero, as postcodes do.
    pub fn is_padded(&self) -> bool {
        matches!(self.whole, [b'0', _, ..])
    }

    /// Whether text that is spelled so may be no quantity, as with `1.10` and `+4930123456`.
    /// `2.0` and `+3` are how people write points on a scale.
    pub fn may_be_a_name(&self) -> bool {
        matches!(self.fraction, [_, .., b'0']) || (self.literal[0] == b'+' && self.whole.len() > 1)
    }

    /// Whether the nearest double gives back every digit that was written.
    pub fn fits_double(&self) -> bool {
        let significant = || self.digits().skip_while(|&digit| digit == b'0');
        let zeros = self
            .digits()
            .rev()
            .take_while(|&digit| digit == b'0')
            .count();
        let nearest = self.nearest();
        match significant().count().saturating_sub(zeros) {
            0 => true,
            _ if !nearest.is_normal() => false,
            _ if self.is_plain_integer() => {
                self.integer().is_some_and(|n| n.unsigned_abs() <= 1 << 53)
            }
            1..=15 => true,
            count @ 16..=17 => {
                let printed = format!("{:.*e}", count - 1, nearest);
                printed
                    .bytes()
                    .filter(u8::is_ascii_digit)
                    .take(count)
                    .eq(significant().take(count))
            }
            _ => false,
        }
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> {
        self.whole.iter().chain(self.fraction).copied()
    }
}

/// The double nearest to a literal that is known to be a number.
#[inline]
pub fn nearest_double(literal: &[u8]) -> f64 {
    str::from_utf8(literal)
        .ok()
        .and_then(|text| text.parse().ok())
        .unwrap_or(f64::NAN)
}

/// `text` as a 64-bit integer.
#[inline]
pub fn integer(text: &[u8]) -> Option<i64> {
    if (1..=18).contains(&text.len()) && text.iter().all(u8::is_ascii_digit) {
        return Some(
            text.iter()
                .fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')),
        );
    }
    Decimal::read(text)?.integer()
}

/// `text` as a finite double.
pub fn float(text: &[u8]) -> Option<f64> {
    Some(Decimal::read(text)?.nearest()).filter(|value| value.is_finite())
}

/// `true` or `false`, in any case.
pub fn boolean(text: &[u8]) -> Option<bool> {
    let is = |word: &[u8]| text.eq_ignore_ascii_case(word);
    (is(b"true") || is(b"false")).then_some(text.len() == 4)
}

/// A number without the commas between its thousands, and how many it had.
fn ungrouped(number: &str) -> Option<(String, usize)> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut groups = whole.trim_start_matches(['+', '-']).split(',');
    let first = groups.next()?;
    let commas = number.matches(',').count();
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && !fraction.contains(',')
        && groups.all(|group| group.len() == 3)
        && !whole.contains(['e', 'E']);
    (commas == 0 || is_grouped).then(|| (number.replace(',', ""), commas))
}

/// [`integer`], and also `1,200`.
pub(crate) fn grouped_integer(text: &str) -> Option<i64> {
    integer(ungrouped(text)?.0.as_bytes())
}

/// [`float`], and also `1,200.50`. Not `1,200`, which is 1.2 in much of the world.
pub(crate) fn grouped_float(text: &str) -> Option<f64> {
    let (number, commas) = ungrouped(text)?;
    (commas != 1 || number.contains('.')).then(|| float(number.as_bytes()))?
}

/// Whether a whole number is written as `25.000` is, which is 25,000 in much of the world.
pub(crate) fn may_be_thousands(text: &str) -> bool {
    let thousands = text.trim_start_matches(['+', '-']).strip_suffix(".000");
    thousands.is_some_and(|digits| (1..=3).contains(&digits.len()) && !digits.starts_with('0'))
}

/// [`boolean`], and also `yes` and `no`.
pub(crate) fn yes_or_no(word: &str) -> Option<bool> {
    let is = |other| word.eq_ignore_ascii_case(other);
    boolean(word.as_bytes()).or((is("yes") || is("no")).then_some(word.len() == 3))
}

/// The type of a value.
#[derive(Clone, Debug)]
pub enum Kind {
    /// Any text.
    Text,
    /// A 64-bit integer.
    Integer,
    /// A finite double.
    Float,
    /// `true` or `false`.
    Boolean,
    /// One of a list.
    Choice(Box<Choices>),
}
