//! A linear model that learns a job's answers, and picks the rows to learn from.
//!
//! Nothing here bears on a run's promise, which a test keeps for any student. A better one only
//! leaves fewer rows to pay for. Training on its own guesses, and dropping features at random, each
//! saved about one row in a hundred on one table and none on another, and were left out.

mod calibration;
mod features;
mod model;
mod parallel;

use calibration::ErrorRate;
use features::{Row, Vocabulary};
use model::Model;
use parallel::in_parallel;

/// The sureness of a label that has no rival.
const SUREST: f32 = 80.0;
/// A label is rare below this part of an even share of the rows.
const RARE: f32 = 0.5;
/// To miss the rarest label is this many times as bad as to miss a common one.
const HIGHEST_STAKE: f32 = 30.0;
/// Labels' shares are estimated from about this many guesses.
const COUNTED: usize = 2000;

/// A row of the pool, and the number of its label.
pub type Example = (usize, usize);

/// A label, and how safe it is to give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guess {
    /// Its number.
    pub label: usize,
    /// Its lead over the nearest rival, less what is at stake if that rival is rare.
    pub sureness: f32,
}

impl Guess {
    /// Whether the row may well have a rare label, and so is for the model whatever else holds.
    pub fn is_withheld(&self) -> bool {
        self.sureness < 0.0
    }
}

/// A pool of rows to learn from, and what has been learnt.
pub struct Learner {
    vocabulary: Vocabulary,
    pool: Vec<Row>,
    /// Each label's name, which is its first example.
    names: Vec<Row>,
    model: Model,
    /// The log of what it costs to miss each label.
    stakes: Vec<f32>,
}

impl Learner {
    /// One that knows only the `names` of the first labels. The pool is `texts`.
    pub fn new(texts: &[String], names: &[String]) -> Self {
        let all: Vec<_> = texts.iter().chain(names).map(String::as_str).collect();
        let (vocabulary, mut pool) = Vocabulary::of(&all);
        let mut learner = Learner {
            names: pool.split_off(texts.len()),
            model: Model::fit(&vocabulary, &[], 1),
            stakes: Vec::new(),
            vocabulary,
            pool,
        };
        learner.fit(&[]);
        learner
    }

    /// Forgets all, and learns from the names and these rows.
    pub fn learn(&mut self, taught: &[Example]) {
        self.fit(taught);
        let counts = self.counts(taught);
        let rare = RARE * counts.iter().sum::<f32>() / counts.len() as f32;
        let stake = |count: &f32| (rare / count).clamp(1.0, HIGHEST_STAKE).ln();
        self.stakes = counts.iter().map(stake).collect();
    }

    /// For each label, the `count` rows of the pool that are most surely its own.
    pub fn likeliest(&self, count: usize) -> Vec<usize> {
        let guesses = in_parallel(&self.pool, |row| self.guess_row(row));
        let mut rows: Vec<_> = (0..guesses.len()).collect();
        rows.sort_by(|&a, &b| guesses[b].sureness.total_cmp(&guesses[a].sureness));
        let mut taken = vec![0; self.stakes.len()];
        rows.retain(|&row| {
            taken[guesses[row].label] += 1;
            taken[guesses[row].label] <= count
        });
        rows
    }

    /// The `open` rows that must go to the model if the rest are to hold only so many `errors`.
    ///
    /// Each comes with the number of the table's rows that it stands for. It is an estimate, from
    /// the rows that were `held_out`. Those most worth asking come first.
    pub fn doubts(&self, open: &[(usize, f32)], held_out: &[Example], errors: f64) -> Vec<usize> {
        let rate = ErrorRate::fit(&in_parallel(held_out, |&(row, label)| {
            let guess = self.guess_row(&self.pool[row]);
            (guess.sureness, guess.label != label)
        }));
        let mut open = in_parallel(open, |&(row, weight)| {
            let guess = self.guess_row(&self.pool[row]);
            // The odds of an error times the rows that it would spoil, as a log.
            (weight.ln() - guess.sureness, row, weight, guess)
        });
        open.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut expected = 0.0;
        let doubtful = open.iter().filter(|(_, _, weight, guess)| {
            if !guess.is_withheld() {
                expected += rate.at(guess.sureness) * f64::from(*weight);
            }
            guess.is_withheld() || expected > errors
        });
        let mut rows: Vec<_> = doubtful.map(|&(_, row, ..)| row).collect();
        rows.reverse();
        rows
    }

    /// The texts need not be of the pool.
    pub fn guess(&self, texts: &[String]) -> Vec<Guess> {
        in_parallel(texts, |text| self.guess_row(&self.vocabulary.row(text)))
    }

    fn fit(&mut self, taught: &[Example]) {
        let mut examples: Vec<_> = self.names.iter().zip(0..).collect();
        examples.extend(taught.iter().map(|&(row, label)| (&self.pool[row], label)));
        let labels = examples.iter().map(|each| each.1 + 1).max().unwrap_or(1);
        self.model = Model::fit(&self.vocabulary, &examples, labels);
        self.stakes = vec![0.0; labels];
    }

    fn guess_row(&self, row: &Row) -> Guess {
        let logits = self.model.logits(&self.vocabulary, row);
        let best = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
        let label = best.unwrap_or_default();
        let rivals = (0..logits.len()).filter(|&rival| rival != label);
        let leads = rivals.map(|rival| logits[label] - logits[rival] - self.stakes[rival]);
        let sureness = leads.fold(SUREST, f32::min);
        Guess { label, sureness }
    }

    /// About how many of the pool's rows have each label. Those taught are no fair sample.
    fn counts(&self, taught: &[Example]) -> Vec<f32> {
        let mut counts = vec![1.0; self.stakes.len()];
        let mut is_taught = vec![false; self.pool.len()];
        for &(row, label) in taught {
            counts[label] += 1.0;
            is_taught[row] = true;
        }
        let stride = self.pool.len() / COUNTED + 1;
        let others = (0..self.pool.len()).step_by(stride);
        for row in others.filter(|&row| !is_taught[row]) {
            counts[self.guess_row(&self.pool[row]).label] += stride as f32;
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// More labels than one vector holds. Row `n` has the label `n % LABELS`.
    const LABELS: usize = 11;

    fn name(label: usize) -> String {
        char::from(b'a' + label as u8).to_string().repeat(5)
    }

    fn texts() -> Vec<String> {
        let text = |row| format!("about {} number {}", name(row % LABELS), row % 7);
        (0..1100).map(text).collect()
    }

    fn examples(rows: std::ops::Range<usize>) -> Vec<Example> {
        rows.map(|row| (row, row % LABELS)).collect()
    }

    #[test]
    fn it_learns_the_same_each_time() {
        let mut learner = Learner::new(&texts(), &[]);
        learner.learn(&examples(0..200));
        let guesses = learner.guess(&texts());
        assert!((0..1100).all(|row| guesses[row].label == row % LABELS));
        learner.learn(&[(0, 3), (1, 20)]);
        learner.learn(&examples(0..200));
        assert_eq!(learner.guess(&texts()), guesses);
    }

    #[test]
    fn names_lead_to_each_labels_rows() {
        let names: Vec<_> = (0..LABELS).map(name).collect();
        let rows = Learner::new(&texts(), &names).likeliest(1);
        let mut labels: Vec<_> = rows.iter().map(|row| row % LABELS).collect();
        labels.sort_unstable();
        assert!(labels.into_iter().eq(0..LABELS));
    }

    #[test]
    fn a_strange_row_and_a_heavy_one_are_doubted_first() {
        let mut texts = texts();
        texts.push("something else".into());
        let mut learner = Learner::new(&texts, &[]);
        learner.learn(&examples(0..200));
        let mut open: Vec<_> = (400..1101).map(|row| (row, 1.0)).collect();
        open[0].1 = 1e9;
        let doubts = |errors| learner.doubts(&open, &examples(200..400), errors);
        assert_eq!(doubts(0.0).len(), open.len());
        assert_eq!(doubts(0.0)[..2], [400, 1100]);
        assert_eq!(doubts(100.0), [400]);
    }

    #[test]
    fn nothing_to_learn_from_is_no_fault() {
        let mut learner = Learner::new(&[], &[]);
        learner.learn(&[]);
        assert!(learner.likeliest(2).is_empty() && learner.doubts(&[], &[], 1.0).is_empty());
        assert_eq!(learner.guess(&[String::new()])[0].sureness, SUREST);
    }
}
