//! How often a student is wrong at each sureness.

/// The curve that is assumed until held-out rows say otherwise, and how firmly.
const USUAL: [f64; 2] = [0.0, -1.0];
const STIFFNESS: f64 = 2.0;
const STEPS: usize = 50;

/// A logistic curve: its offset and its slope.
pub struct ErrorRate([f64; 2]);

impl ErrorRate {
    /// From held-out rows: each one's sureness, and whether the student got it wrong.
    pub fn fit(rows: &[(f32, bool)]) -> Self {
        let mut curve = ErrorRate(USUAL);
        for _ in 0..STEPS {
            // Newton's method. `a`, `b` and `c` are the second derivatives.
            let mut slopes = [0, 1].map(|at| STIFFNESS * (USUAL[at] - curve.0[at]));
            let (mut a, mut b, mut c) = (STIFFNESS, 0.0, STIFFNESS);
            for &(sureness, is_wrong) in rows {
                let (x, rate) = (f64::from(sureness), curve.at(sureness));
                let (miss, spread) = (f64::from(is_wrong) - rate, rate * (1.0 - rate));
                slopes = [slopes[0] + miss, slopes[1] + miss * x];
                (a, b, c) = (a + spread, b + spread * x, c + spread * x * x);
            }
            let step = [c * slopes[0] - b * slopes[1], a * slopes[1] - b * slopes[0]];
            let step = step.map(|each| each / (a * c - b * b));
            // A whole step can overshoot where the curve is flat.
            let damping = 1.0 + 2.0 * step[0].hypot(step[1]);
            curve.0 = [0, 1].map(|at| curve.0[at] + step[at] / damping);
        }
        curve
    }

    pub fn at(&self, sureness: f32) -> f64 {
        1.0 / (1.0 + (-self.0[0] - self.0[1] * f64::from(sureness)).exp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_curve_follows_the_held_out_rows() {
        // Of each 1,000 rows, 500 are wrong at 0, 200 at 4 and 59 at 8: a logistic curve.
        let at = |sureness, wrong| (0..1000).map(move |row| (sureness, row < wrong));
        let rows: Vec<_> = at(0.0, 500)
            .chain(at(4.0, 200))
            .chain(at(8.0, 59))
            .collect();
        let rate = ErrorRate::fit(&rows);
        assert!((rate.at(4.0) - 0.2).abs() < 0.01 && (rate.at(8.0) - 0.059).abs() < 0.01);
    }

    #[test]
    fn a_student_that_is_sure_and_wrong_is_found_out() {
        let rows: Vec<_> = (0..200).map(|row| (12.0, row % 2 == 0)).collect();
        assert!((ErrorRate::fit(&rows).at(12.0) - 0.5).abs() < 0.05);
    }
}
