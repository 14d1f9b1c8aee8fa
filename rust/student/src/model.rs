//! Softmax regression, fitted from zero by stochastic gradient descent.

use crate::features::{Row, Vocabulary, mix};

/// The labels that one vector instruction takes.
const LANES: usize = 8;
/// With very many labels, the rarest features get no weights.
const MOST_WEIGHTS: usize = 1 << 25;
const PASSES: usize = 4;
/// The first steps. Each falls evenly to zero.
const STEP: f32 = 4.0;
const BIAS_STEP: f32 = 0.05;
/// A smaller gradient is not worth a pass over the weights.
const SLIGHT: f32 = 0.01;

type Lanes = [f32; LANES];

pub struct Model {
    labels: usize,
    /// For each feature in turn, as many blocks as `bias` has.
    weights: Vec<Lanes>,
    bias: Vec<Lanes>,
}

impl Model {
    /// The same examples in the same order always give the same model.
    pub fn fit(vocabulary: &Vocabulary, examples: &[(&Row, usize)], labels: usize) -> Self {
        let blocks = labels.div_ceil(LANES).max(1);
        let features = vocabulary.size().min(MOST_WEIGHTS / LANES / blocks);
        let mut model = Model {
            labels,
            weights: vec![[0.0; LANES]; features * blocks],
            bias: vec![[0.0; LANES]; blocks],
        };
        let mut order: Vec<_> = (0..PASSES * examples.len()).collect();
        // Each pass in a shuffled order of its own.
        order.sort_by_cached_key(|&at| (at / examples.len(), mix(mix(1, at as u64), 0)));
        let mut values = Vec::new();
        for (done, &at) in order.iter().enumerate() {
            let (row, label) = examples[at % examples.len()];
            values.clear();
            values.extend(vocabulary.values(row));
            let left = 1.0 - done as f32 / order.len() as f32;
            vectorised(
                #[inline(always)]
                || model.step(&values, label, left),
            );
        }
        model
    }

    /// Each label's score. Their softmax is its probability.
    pub fn logits(&self, vocabulary: &Vocabulary, row: &Row) -> Vec<f32> {
        let sums = vectorised(
            #[inline(always)]
            || self.sums(vocabulary.values(row)),
        );
        let mut logits = sums.into_flattened();
        logits.truncate(self.labels);
        logits
    }

    #[inline(always)]
    fn sums(&self, values: impl Iterator<Item = (usize, f32)>) -> Vec<Lanes> {
        let (mut sums, blocks) = (self.bias.clone(), self.bias.len());
        for (number, value) in values {
            let own = self.weights.get(number * blocks..).unwrap_or_default();
            for (sum, weights) in sums.iter_mut().zip(own) {
                add(sum, weights, value);
            }
        }
        sums
    }

    /// Learns from one example. `left` falls from 1 to 0 as the fit goes on.
    #[inline(always)]
    fn step(&mut self, values: &[(usize, f32)], label: usize, left: f32) {
        let mut gradient = self.sums(values.iter().copied());
        let (own, spare) = gradient.as_flattened_mut().split_at_mut(self.labels);
        softmax(own);
        own[label] -= 1.0;
        spare.fill(0.0);
        for (block, slopes) in gradient.iter().enumerate() {
            if slopes.iter().all(|slope| slope.abs() < SLIGHT) {
                continue;
            }
            add(&mut self.bias[block], slopes, -BIAS_STEP * left);
            for &(number, value) in values {
                if let Some(weights) = self.weights.get_mut(number * gradient.len() + block) {
                    add(weights, slopes, -STEP * left * value);
                }
            }
        }
    }
}

#[inline(always)]
fn softmax(logits: &mut [f32]) {
    let top = logits.iter().copied().fold(f32::MIN, f32::max);
    logits.iter_mut().for_each(|z| *z = (*z - top).exp());
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|share| *share /= total);
}

#[inline(always)]
fn add(sum: &mut Lanes, terms: &Lanes, factor: f32) {
    *sum = std::array::from_fn(|lane| sum[lane] + terms[lane] * factor);
}

/// Runs inlined code with AVX2, where there is that. The results are the same to the bit.
#[inline(always)]
fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}
