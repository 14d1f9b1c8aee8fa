//! The student's linear model. `rowpack_student` says what each method does.

use pyo3::prelude::*;
use rowpack_student::Example;

/// A pool of rows to learn from, and what has been learnt.
#[pyclass(module = "rowpack._core")]
pub struct Learner(rowpack_student::Learner);

#[pymethods]
impl Learner {
    #[new]
    fn new(py: Python, texts: Vec<String>, names: Vec<String>) -> Self {
        Learner(py.detach(|| rowpack_student::Learner::new(&texts, &names)))
    }

    fn learn(&mut self, py: Python, taught: Vec<Example>) {
        py.detach(|| self.0.learn(&taught));
    }

    fn likeliest(&self, py: Python, count: usize) -> Vec<usize> {
        py.detach(|| self.0.likeliest(count))
    }

    fn doubts(
        &self,
        py: Python,
        open: Vec<(usize, f32)>,
        held_out: Vec<Example>,
        errors: f64,
    ) -> Vec<usize> {
        py.detach(|| self.0.doubts(&open, &held_out, errors))
    }

    /// Each text's label and sureness, or None where it is withheld.
    fn guess(&self, py: Python, texts: Vec<String>) -> Vec<Option<(usize, f32)>> {
        let guesses = py.detach(|| self.0.guess(&texts)).into_iter();
        guesses
            .map(|guess| (!guess.is_withheld()).then_some((guess.label, guess.sureness)))
            .collect()
    }
}
