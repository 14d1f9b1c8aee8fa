//! Searches for the next byte of interest, tuned for the short hops between tags.
//!
//! Most hops are under 64 bytes, where a call to `memchr` costs more than the search. So on
//! x86-64 one window is tested inline, and only longer hops go to `memchr`, which picks the
//! widest instructions at run time. Other processors use the portable twins alone.

/// The number of bytes that `either` tests at once.
pub const WINDOW: usize = 64;

/// The first `<` from `at`.
#[inline(always)]
pub fn angle(text: &[u8], at: usize) -> Option<usize> {
    // Tags mostly touch, or have one line break between them.
    match text.get(at..at + 2) {
        Some([b'<', _]) => Some(at),
        Some([_, b'<']) => Some(at + 1),
        _ => either(text, at, b'<', b'<'),
    }
}

/// The first `one` or `other` from `at`.
#[inline(always)]
pub fn either(text: &[u8], at: usize, one: u8, other: u8) -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    if let Some(window) = text.get(at..).and_then(<[u8]>::first_chunk) {
        return match sse2::either(window, one, other) {
            0 => portable::either(text, at + window.len(), one, other),
            hits => Some(at + hits.trailing_zeros() as usize),
        };
    }
    portable::either(text, at, one, other)
}

/// The first quote, backslash or control character from `at`: where a JSON string's run ends.
#[inline(always)]
pub fn string_stop(text: &[u8], at: usize) -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    let mut at = at;
    #[cfg(target_arch = "x86_64")]
    while let Some(window) = text.get(at..).and_then(<[u8]>::first_chunk) {
        match sse2::string_stops(window) {
            0 => at += window.len(),
            hits => return Some(at + hits.trailing_zeros() as usize),
        }
    }
    portable::string_stop(text, at)
}

mod portable {
    #[inline(never)]
    pub fn either(text: &[u8], at: usize, one: u8, other: u8) -> Option<usize> {
        memchr::memchr2(one, other, text.get(at..)?).map(|hop| at + hop)
    }

    pub fn string_stop(text: &[u8], mut at: usize) -> Option<usize> {
        const ONES: u64 = u64::MAX / 255;
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
        while let Some(bytes) = text.get(at..)?.first_chunk() {
            let word = u64::from_le_bytes(*bytes);
            let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
            match below(word, 0x20) | equal(b'"') | equal(b'\\') {
                0 => at += 8,
                hits => return Some(at + hits.trailing_zeros() as usize / 8),
            }
        }
        let stops = |byte: &u8| matches!(byte, b'"' | b'\\' | ..0x20);
        text[at..].iter().position(stops).map(|hop| at + hop)
    }
}

#[cfg(target_arch = "x86_64")]
mod sse2 {
    use std::arch::x86_64::*;

    /// One bit for each byte of `window` that `test` marks.
    #[inline(always)]
    fn hits<const N: usize>(window: &[u8; N], test: impl Fn(__m128i) -> __m128i) -> u64 {
        let mut hits = 0;
        for (index, lane) in window.as_chunks::<16>().0.iter().enumerate() {
            // SAFETY: every x86-64 processor has SSE2, and `lane` is 16 readable bytes.
            let marks = unsafe { _mm_movemask_epi8(test(_mm_loadu_si128(lane.as_ptr().cast()))) };
            hits |= u64::from(marks as u16) << (16 * index);
        }
        hits
    }

    #[inline(always)]
    pub fn either(window: &[u8; super::WINDOW], one: u8, other: u8) -> u64 {
        // SAFETY: every x86-64 processor has SSE2.
        hits(window, |lane| unsafe {
            _mm_or_si128(
                _mm_cmpeq_epi8(lane, _mm_set1_epi8(one as i8)),
                _mm_cmpeq_epi8(lane, _mm_set1_epi8(other as i8)),
            )
        })
    }

    #[inline(always)]
    pub fn string_stops(window: &[u8; 32]) -> u64 {
        // SAFETY: every x86-64 processor has SSE2.
        hits(window, |lane| unsafe {
            // Flipping bit 1 turns the quote into 0x20 and keeps control characters below it.
            let flipped = _mm_xor_si128(lane, _mm_set1_epi8(2));
            _mm_or_si128(
                _mm_cmpeq_epi8(_mm_min_epu8(flipped, _mm_set1_epi8(0x20)), flipped),
                _mm_cmpeq_epi8(lane, _mm_set1_epi8(b'\\' as i8)),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_search_finds_every_byte_at_every_offset() {
        for byte in 0..=255 {
            for place in 0..140 {
                let mut text = [b'x'; 140];
                text[place] = byte;
                for at in [0, 1, 70, 139, 140] {
                    let wanted = |hit: bool| (hit && place >= at).then_some(place);
                    let stop = wanted(byte < 0x20 || byte == b'"' || byte == b'\\');
                    assert_eq!(string_stop(&text, at), stop);
                    assert_eq!(portable::string_stop(&text, at), stop);
                    let mark = wanted(byte == b'<' || byte == b'&');
                    assert_eq!(either(&text, at, b'<', b'&'), mark);
                    assert_eq!(portable::either(&text, at, b'<', b'&'), mark);
                    assert_eq!(angle(&text, at), wanted(byte == b'<'));
                }
            }
        }
    }
}
