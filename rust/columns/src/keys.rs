//! Finding several members of a JSON object in one walk.

use std::collections::HashMap;

use rowpack_core::Literal;
use rowpack_core::json::{Surrogates, TokenIndex, Type, Value};

/// Up to this many keys are compared in turn, which is quicker than hashing.
const FEW: usize = 8;

#[derive(Default)]
pub struct Keys {
    names: Vec<Literal>,
    by_name: HashMap<Vec<u8>, usize>,
    /// `None` where two names differ only in case.
    by_lower_case: HashMap<Vec<u8>, Option<usize>>,
    found: Vec<Option<TokenIndex>>,
    /// The object last searched has one of the keys twice.
    pub has_repeat: bool,
    scratch: Vec<u8>,
}

impl Keys {
    /// Adds a key, if it is new, and returns its number.
    pub fn add(&mut self, name: &str) -> usize {
        *self.by_name.entry(name.into()).or_insert_with(|| {
            self.names.push(Literal::new(name.as_bytes()));
            let lower = self.by_lower_case.entry(name.to_ascii_lowercase().into());
            lower
                .and_modify(|number| *number = None)
                .or_insert(Some(self.found.len()));
            self.found.push(None);
            self.found.len() - 1
        })
    }

    /// Where `object` has each key's value, by the key's number. The last of repeats wins.
    /// With `any_case`, a key that is absent may be there in another case.
    #[inline(always)]
    pub fn find(&mut self, object: Value, any_case: bool) -> &[Option<TokenIndex>] {
        self.found.fill(None);
        self.has_repeat = false;
        let mut next = 0;
        for (key, value) in object.members() {
            let span = key.span();
            let is = |name: &Literal| name.fills(key.source(), span);
            let plain = key.kind() == Type::String;
            let number = if plain && self.names.get(next).is_some_and(is) {
                Some(next)
            } else if plain && self.names.len() <= FEW {
                self.names.iter().position(is)
            } else {
                self.look_up(key)
            };
            if let Some(number) = number {
                self.has_repeat |= self.found[number].replace(value.token_index()).is_some();
                next = number + 1;
            }
        }
        if any_case && self.found.contains(&None) {
            self.find_in_other_cases(object);
        }
        &self.found
    }

    #[inline(never)]
    fn find_in_other_cases(&mut self, object: Value) {
        for (key, value) in object.members() {
            if !self.by_name.contains_key(key.raw())
                && let Some(&Some(number)) = self.by_lower_case.get(&key.raw().to_ascii_lowercase())
            {
                self.found[number].get_or_insert(value.token_index());
            }
        }
    }

    #[inline(never)]
    fn look_up(&mut self, key: Value) -> Option<usize> {
        self.by_name
            .get(key.content(Surrogates::Keep, &mut self.scratch))
            .copied()
    }
}
