//! Making Python strings.

use pyo3::ffi;
use pyo3::prelude::*;
use rowpack_core::Span;

use crate::arguments::Text;

pub type Object<'py> = PyResult<Bound<'py, PyAny>>;

/// A string from UTF-8 that may hold lone surrogates.
#[inline]
pub fn string<'py>(py: Python<'py>, bytes: &[u8]) -> Object<'py> {
    let (start, length) = (bytes.as_ptr().cast(), bytes.len() as isize);
    // SAFETY: the pointer and length are a live slice's, and the call returns a new reference.
    unsafe {
        let made = ffi::PyUnicode_DecodeUTF8(start, length, c"surrogatepass".as_ptr());
        Bound::from_owned_ptr_or_err(py, made)
    }
}

/// The string at `span` of `source`, which must be a slice of `text`.
#[inline(always)]
pub fn substring<'py>(py: Python<'py>, text: &Text, source: &[u8], span: Span) -> Object<'py> {
    let Some(whole) = text.aligned else {
        return string(py, span.of(source));
    };
    let start = source.as_ptr().addr() - text.bytes.as_ptr().addr() + span.start();
    let (start, end) = (start as isize, (start + span.len()) as isize);
    // SAFETY: `whole` is a live string, the call checks the range, and it returns a new reference.
    unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyUnicode_Substring(whole.as_ptr(), start, end))
    }
}

/// Short strings seen lately, by their bytes. Keys and labels recur, and need be made only once.
pub struct RecentStrings([Option<(u128, Py<PyAny>)>; 256]);

/// For each length, the bits of that many bytes. A table is quicker than a 128-bit shift.
const MASKS: [u128; 16] = {
    let (mut masks, mut length) = ([0; 16], 0);
    while length < 16 {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

const NOT_ASCII: u128 = u128::MAX / 255 * 0x80;

impl Default for RecentStrings {
    fn default() -> Self {
        RecentStrings([const { None }; 256])
    }
}

impl RecentStrings {
    /// As [`substring`].
    #[inline(always)]
    pub fn get<'py>(
        &mut self,
        py: Python<'py>,
        text: &Text,
        source: &[u8],
        span: Span,
    ) -> Object<'py> {
        let window = source.get(span.start()..span.start() + 16);
        let (Some(mask), Some(window)) = (MASKS.get(span.len()), window) else {
            return substring(py, text, source, span);
        };
        let bytes = u128::from_le_bytes(window.try_into().expect("the window has 16 bytes"));
        if text.is_narrowed && bytes & mask & NOT_ASCII != 0 {
            return substring(py, text, source, span); // narrowed bytes do not tell strings apart
        }
        let key = bytes & mask | (span.len() as u128) << 120;
        let hash = (key as u64 ^ (key >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        match &mut self.0[(hash >> 56) as usize] {
            Some((known, made)) if *known == key => Ok(made.bind(py).clone()),
            entry => {
                let made = substring(py, text, source, span)?;
                if let Some((_, old)) = entry.replace((key, made.clone().unbind())) {
                    old.drop_ref(py);
                }
                Ok(made)
            }
        }
    }
}
