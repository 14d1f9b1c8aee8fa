//! What can be wrong with a reply, and when its row numbers cannot be trusted.

/// What was wrong with a reply, beyond rows that are missing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// It has a row id outside 1 to `m`.
    pub stray: bool,
    /// It answers some row twice, in different ways.
    pub conflict: bool,
    /// A row opens inside another.
    pub nesting: bool,
    /// It ends inside a row, a marker or the JSON document.
    pub cut: bool,
    /// Its JSON has a bad byte, and nothing after that was read.
    pub damaged: bool,
}

/// A sign that a reply's numbers have slipped from their rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// As when a model counts from 0.
    Stray,
    /// As when it gives one number to two rows.
    Conflict,
    /// As when it skips a row and numbers on.
    NoLastRow,
}

impl Faults {
    /// The one rule for runs and reparsing. `found` says of each row whether it was found, and
    /// `is_cut` whether the reply is known to have been cut off.
    #[inline]
    pub fn doubt(self, found: &[bool], is_cut: bool) -> Option<Doubt> {
        let doubt = if self.stray {
            Doubt::Stray
        } else if self.conflict {
            Doubt::Conflict
        } else if found.last() == Some(&false) && !is_cut {
            Doubt::NoLastRow
        } else {
            return None;
        };
        found.contains(&true).then_some(doubt)
    }
}

impl Doubt {
    /// What the reply does, in words.
    pub fn describe(self) -> &'static str {
        match self {
            Doubt::Stray => "has a row number that was not asked",
            Doubt::Conflict => "gives one row number two answers",
            Doubt::NoLastRow => "lacks its last row",
        }
    }
}
