//! One bit for each byte of a text, set where a parser has to look.
//!
//! The hops between tags or quotes are so short that starting a vector search costs more than
//! running it. So the whole text is searched once, and each hop is then a shift and a bit count.

/// Which bytes are marked.
#[derive(Clone, Copy)]
pub enum Class {
    /// `<` and `&`.
    Markup,
    /// Quotes, backslashes and control characters: where a run of a JSON string ends.
    StringStops,
}

/// The bytes that one word of marks stands for.
pub const BLOCK: usize = 64;

/// The bits that one unaligned read is sure to hold.
const REACH: usize = 56;

/// The buffer for the marks of one text. Reuse one, and it stops allocating.
#[derive(Default)]
pub struct Marks(Vec<[u8; 8]>);

/// A text and its marks.
#[derive(Clone, Copy)]
pub struct Marked<'a> {
    pub text: &'a [u8],
    bits: &'a [u8],
}

impl Marks {
    #[inline]
    pub fn mark<'a>(&'a mut self, text: &'a [u8], class: Class) -> Marked<'a> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            unsafe { avx2::fill(&mut self.0, text, class) };
            return self.over(text);
        }
        portable::fill(&mut self.0, text, class);
        self.over(text)
    }

    fn over<'a>(&'a self, text: &'a [u8]) -> Marked<'a> {
        let bits = self.0.as_flattened();
        Marked { text, bits }
    }
}

impl Marked<'_> {
    /// The same marks, with the text ending at `end`.
    #[inline]
    pub fn until(self, end: usize) -> Self {
        let text = &self.text[..end];
        Marked { text, ..self }
    }

    /// The first mark from `at`, which may not pass the end of the text. The end counts as one.
    #[inline(always)]
    pub fn next(self, mut at: usize) -> usize {
        loop {
            let word = u64::from_le_bytes(self.bits[at / 8..at / 8 + 8].try_into().unwrap());
            match word >> (at % 8) {
                0 => at += REACH,
                bits => return at + bits.trailing_zeros() as usize,
            }
        }
    }

    /// The first `<` from `at`, in a text whose markup is marked.
    #[inline(always)]
    pub fn angle(self, mut at: usize) -> Option<usize> {
        // Tags mostly touch, or have one line break between them.
        match window(self.text, at) {
            Some([b'<', _]) => return Some(at),
            Some([_, b'<']) => return Some(at + 1),
            _ => {}
        }
        loop {
            at = self.next(at);
            if *self.text.get(at)? == b'<' {
                return Some(at);
            }
            at += 1;
        }
    }
}

/// The `N` bytes from `at`, if the text has that many.
#[inline(always)]
pub fn window<const N: usize>(text: &[u8], at: usize) -> Option<&[u8; N]> {
    // Positions fit in 32 bits. Saying so saves the check for overflow.
    let at = at as u32 as usize;
    text.get(at..at + N)?.try_into().ok()
}

/// Up to 64 bytes from `at`, filled up with spaces.
#[inline(always)]
pub fn block_at(text: &[u8], at: usize) -> [u8; BLOCK] {
    window(text, at).copied().unwrap_or_else(|| {
        let (rest, mut padded) = (&text[at..], [b' '; BLOCK]);
        padded[..rest.len()].copy_from_slice(rest);
        padded
    })
}

/// A bit for each byte of `block` from `low` to `high`.
#[inline(always)]
pub fn bytes_between(block: &[u8; BLOCK], low: u8, high: u8) -> u64 {
    let lanes = block
        .as_chunks()
        .0
        .iter()
        .rev()
        .map(|&lane| wide::u8x16::from_array(lane));
    lanes.fold(0, |bits, lane| {
        let above = lane - wide::u8x16::splat(low);
        let within = above.min(wide::u8x16::splat(high - low)).simd_eq(above);
        bits << 16 | u64::from(within.to_bitmask())
    })
}

/// Marks each block with `test`, and then every position from the end of the text on.
#[inline(always)]
fn fill(words: &mut Vec<[u8; 8]>, text: &[u8], test: impl Fn(&[u8; BLOCK]) -> u64) {
    let (blocks, rest) = text.as_chunks();
    words.resize(blocks.len() + 2, [0; 8]);
    for (word, block) in words.iter_mut().zip(blocks) {
        *word = test(block).to_le_bytes();
    }
    let last = match text.last_chunk() {
        Some(block) => test(block) >> 1 >> (BLOCK - 1 - rest.len()),
        None => {
            let mut padded = [0; BLOCK];
            padded[..rest.len()].copy_from_slice(rest);
            test(&padded)
        }
    };
    words[blocks.len()] = (last | u64::MAX << rest.len()).to_le_bytes();
    words[blocks.len() + 1] = [0xFF; 8];
}

mod portable {
    use super::{BLOCK, Class};

    pub fn fill(words: &mut Vec<[u8; 8]>, text: &[u8], class: Class) {
        let markup = |byte| matches!(byte, b'<' | b'&');
        let stop = |byte| matches!(byte, b'"' | b'\\' | ..0x20);
        match class {
            Class::Markup => super::fill(words, text, |block| hits(block, markup)),
            Class::StringStops => super::fill(words, text, |block| hits(block, stop)),
        }
    }

    /// The compiler turns the tests into vector code, and each product gathers eight of them.
    #[inline(always)]
    fn hits(block: &[u8; BLOCK], test: impl Fn(u8) -> bool) -> u64 {
        let flags: [u8; BLOCK] = std::array::from_fn(|at| u8::from(test(block[at])));
        let gather = |eight| u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let eights = flags.as_chunks().0.iter().rev();
        eights.fold(0, |bits, &eight| bits << 8 | gather(eight))
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2 {
    use std::arch::x86_64::*;

    use super::{BLOCK, Class};

    #[target_feature(enable = "avx2")]
    pub fn fill(words: &mut Vec<[u8; 8]>, text: &[u8], class: Class) {
        let all = |byte: u8| _mm256_set1_epi8(byte as i8);
        let equal = |lane, byte| _mm256_cmpeq_epi8(lane, all(byte));
        let markup = |lane| _mm256_or_si256(equal(lane, b'<'), equal(lane, b'&'));
        let stop = |lane| {
            // Flipping bit 1 turns the quote into 0x20 and keeps control characters below it.
            let flipped = _mm256_xor_si256(lane, all(2));
            let low = _mm256_cmpeq_epi8(_mm256_min_epu8(flipped, all(0x20)), flipped);
            _mm256_or_si256(low, equal(lane, b'\\'))
        };
        match class {
            Class::Markup => super::fill(words, text, |block| hits(block, markup)),
            Class::StringStops => super::fill(words, text, |block| hits(block, stop)),
        }
    }

    /// As [`super::bytes_between`].
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn bytes_between(block: &[u8; BLOCK], low: u8, high: u8) -> u64 {
        let all = |byte: u8| _mm256_set1_epi8(byte as i8);
        hits(block, |lane| {
            if low == high {
                return _mm256_cmpeq_epi8(lane, all(low));
            }
            let above = _mm256_sub_epi8(lane, all(low));
            _mm256_cmpeq_epi8(_mm256_min_epu8(above, all(high - low)), above)
        })
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn hits(block: &[u8; BLOCK], test: impl Fn(__m256i) -> __m256i) -> u64 {
        // In a column, the next reply lies just after this one. A prefetch cannot fault.
        _mm_prefetch::<_MM_HINT_T0>(block.as_ptr().wrapping_add(2048).cast());
        let half = |bytes: &[u8]| {
            // SAFETY: each half of the block is 32 readable bytes.
            let lane = unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) };
            u64::from(_mm256_movemask_epi8(test(lane)) as u32)
        };
        half(&block[..32]) | half(&block[32..]) << 32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_and_portable_code_find_the_next_mark_from_every_position() {
        let stops: Vec<u8> = (0..0x20).chain(*b"\"\\").collect();
        let classes = [(Class::Markup, &b"<&"[..]), (Class::StringStops, &stops)];
        let (mut rng, mut marks) = (fastrand::Rng::with_seed(1), Marks::default());
        for length in (0..300).rev().chain(0..300) {
            let rarity = rng.u8(1..20);
            let mut byte = || {
                if rng.u8(..rarity) == 0 {
                    rng.u8(..)
                } else {
                    b'x'
                }
            };
            let text: Vec<u8> = (0..length).map(|_| byte()).collect();
            for (class, members) in classes {
                let mut plain = Marks::default();
                portable::fill(&mut plain.0, &text, class);
                let marked = marks.mark(&text, class);
                for at in 0..=length {
                    let expected = text[at..]
                        .iter()
                        .position(|byte| members.contains(byte))
                        .map_or(length, |hop| at + hop);
                    assert_eq!(marked.next(at), expected);
                    assert_eq!(plain.over(&text).next(at), expected);
                }
            }
        }
    }
}
