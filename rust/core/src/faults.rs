//! What can be wrong with a reply, and the guard: when its row numbers cannot be trusted.

/// What was wrong with a reply, beyond rows that are missing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// It has a row id outside 1 to `m`.
    pub stray: bool,
    /// It uses some row's number twice.
    pub conflict: bool,
    /// It has a line that may be an answer with no row number.
    pub stray_line: bool,
    /// A row opens inside another.
    pub nesting: bool,
    /// It ends inside a row, a marker or the JSON document.
    pub cut: bool,
    /// Its JSON has a bad byte.
    pub damaged: bool,
    /// Its list was over, with no last row, before the text was.
    pub ended: bool,
    /// It is a list with no numbers, and not of length `m`.
    pub unnumbered: bool,
}

/// What a reply has for one row.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum RowState {
    /// Its number never comes.
    Missing,
    /// Its number is there, but its answer is unclosed or damaged.
    Broken,
    /// Its answer is not of the type that was asked for.
    Misfit,
    /// Its answer has two readings.
    Unclear,
    /// Its answer fits.
    Sound,
}

impl RowState {
    /// Whether the row has an answer to show, good or not.
    #[inline]
    pub fn is_found(self) -> bool {
        self >= RowState::Misfit
    }
}

/// A sign that a reply's numbers have slipped from their rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// As when a model counts from 0.
    Stray,
    /// As when it gives one number to two rows.
    Conflict,
    /// As when it leaves a number out, or takes an answer for one.
    StrayLine,
    /// As when it skips a row and numbers on.
    NoLastRow,
    /// As when it then makes up the count.
    Padded,
    /// As when it then finds its place again. This many rows, from the first, are in doubt.
    Gap(usize),
}

impl Faults {
    /// The one rule for runs and reparsing. `is_cut` says whether the reply is known to have been
    /// cut off, and `is_blank` whether a sound row's answer says nothing.
    #[inline]
    pub fn doubt(
        self,
        rows: &[RowState],
        is_cut: bool,
        mut is_blank: impl FnMut(usize) -> bool,
    ) -> Option<Doubt> {
        let last = *rows.last()?;
        let mut says = |row: usize| match rows[row] {
            RowState::Sound => Some(!is_blank(row)),
            _ => None,
        };
        let doubt = if self.stray {
            Doubt::Stray
        } else if self.conflict {
            Doubt::Conflict
        } else if self.stray_line {
            Doubt::StrayLine
        } else if !last.is_found() && (!is_cut || self.ended) {
            Doubt::NoLastRow
        } else if last == RowState::Misfit {
            Doubt::Padded
        } else if says(rows.len() - 1) == Some(false)
            // Blanks are this job's way only if one stands before an answer that is not.
            && let Some(said) = (0..rows.len()).rfind(|&row| says(row) == Some(true))
            && !(0..said).any(|row| says(row) == Some(false))
        {
            Doubt::Padded
        } else {
            let reached = rows.iter().rposition(|&row| row != RowState::Missing)?;
            let gap = rows[..reached]
                .iter()
                .rposition(|&row| row == RowState::Missing)?;
            // Only the last row's number shows that the rows after a gap are in their places.
            Doubt::Gap(if last == RowState::Missing {
                rows.len()
            } else {
                gap
            })
        };
        let doubted = &rows[..doubt.rows(rows.len())];
        let is_at_stake = |row: &RowState| match doubt {
            Doubt::Padded => *row > RowState::Misfit,
            _ => row.is_found(),
        };
        doubted.iter().any(is_at_stake).then_some(doubt)
    }
}

impl Doubt {
    /// How many of `m` rows, from the first, are in doubt.
    pub fn rows(self, m: usize) -> usize {
        match self {
            Doubt::Gap(rows) => rows,
            _ => m,
        }
    }

    /// What the reply does, in words.
    pub fn describe(self) -> &'static str {
        match self {
            Doubt::Stray => "has a row number that was not asked",
            Doubt::Conflict => "uses a row number twice",
            Doubt::StrayLine => "has a line that may be an answer with no row number",
            Doubt::NoLastRow => "lacks its last row",
            Doubt::Padded => "has no real answer in its last row",
            Doubt::Gap(_) => "skips a row number",
        }
    }
}
