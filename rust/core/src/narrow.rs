//! A text with one byte for each character, so that a position in it counts characters.

use wide::{i16x8, i32x8, u8x16};

/// What stands for every character that is not ASCII.
const OTHER: u8 = 0x80;
const LANES: usize = 16;

/// The buffers for one text. Reuse one, and it stops allocating.
#[derive(Default)]
pub struct Narrowed {
    points: Vec<[u32; LANES]>,
    bytes: Vec<[u8; LANES]>,
    length: usize,
}

impl Narrowed {
    /// Takes the `length` code points that `write` gives it.
    #[inline]
    pub fn fill<E>(
        &mut self,
        length: usize,
        write: impl FnOnce(&mut [u32]) -> Result<(), E>,
    ) -> Result<(), E> {
        let groups = length.div_ceil(LANES);
        if self.points.len() < groups {
            self.points.resize(groups, [0; LANES]);
            self.bytes.resize(groups, [0; LANES]);
        }
        self.length = length;
        write(&mut self.points.as_flattened_mut()[..length])?;
        for (bytes, points) in self.bytes.iter_mut().zip(&self.points[..groups]) {
            let half = |from: usize| {
                let eight: [i32; 8] = std::array::from_fn(|at| points[from + at] as i32);
                i16x8::from_i32x8_saturate(i32x8::from(eight))
            };
            let narrow = u8x16::narrow_i16x8(half(0), half(8));
            *bytes = narrow.min(u8x16::splat(OTHER)).to_array();
        }
        Ok(())
    }

    /// The ASCII characters as they are, and one and the same byte for each of the others.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes.as_flattened()[..self.length]
    }

    /// Whether it lost no character that matters to rows, tags or thinking: the long s, the Kelvin
    /// sign, the triangle of `◁think▷` and the wide spaces. None matters in a regular reply.
    pub fn is_faithful(&self) -> bool {
        let matters = |point: u32| {
            let is_one = [
                0x17F, 0x212A, 0x25C1, 0x1680, 0x2028, 0x2029, 0x205F, 0x3000,
            ];
            is_one
                .iter()
                .fold(point.wrapping_sub(0x2000) <= 0xA, |any, &one| {
                    any | (one == point)
                })
        };
        let points = &self.points.as_flattened()[..self.length];
        !points
            .iter()
            .fold(false, |any, &point| any | matters(point))
    }
}
