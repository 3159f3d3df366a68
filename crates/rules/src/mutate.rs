//! Small changes to an example. Where a rule still fires it must still be right, so these find missing conditions.

use fastrand::Rng;
use inseam_expr::Value;
use inseam_ir::{Attr, Dim, Graph};

use crate::example::{Contents, Draft, Example};

/// The numbers that identities are about.
const SPECIAL: [f64; 7] = [0.0, 1.0, -1.0, 2.0, 0.5, 3.0, 6.0];

pub(crate) struct Mutator<'a> {
    rng: Rng,
    /// One part in this many is changed.
    rarity: u32,
    /// The strings that an attribute can hold are learnt from these.
    examples: &'a [Example],
}

impl<'a> Mutator<'a> {
    pub fn new(seed: u64, examples: &'a [Example]) -> Mutator<'a> {
        let mut rng = Rng::with_seed(!seed);
        Mutator { rarity: rng.u32(2..8), rng, examples }
    }

    pub fn operand(&mut self, draft: &mut Draft) {
        if !self.changes_next() {
            return;
        }
        match (self.rng.u8(..5), &draft.data) {
            (0, Contents::Given(list @ Value::List(_))) => draft.data = Contents::Given(self.nudged(list)),
            (0, _) => draft.data = Contents::Given(SPECIAL[self.rng.usize(..SPECIAL.len())].into()),
            (1, Contents::Random) => draft.data = Contents::Input,
            (1, _) => draft.data = Contents::Random,
            _ => draft.ty = draft.ty.with_dims(self.reshaped(draft.ty.dims().to_vec())),
        }
    }

    pub fn attribute(&mut self, name: &str, value: &mut Attr, default: &Attr) {
        if !self.changes_next() {
            return;
        }
        match value {
            Attr::Bool(truth) => *truth = !*truth,
            Attr::Int(number) => *number = number.saturating_add(self.rng.i64(-2..=2)),
            Attr::Float(number) => *number = SPECIAL[self.rng.usize(..SPECIAL.len())],
            _ => {
                let settings = self.examples.iter().flat_map(|example| &example.attrs);
                let same = settings.filter(|(key, _)| key.rsplit('.').next() == Some(name));
                let known =
                    same.filter_map(|(_, expr)| expr.evaluate(&Graph::default(), &|_| Value::Unknown).to_attr(default));
                *value = self.rng.choice(Vec::from_iter(known.chain([default.clone()]))).unwrap_or(default.clone());
            }
        }
    }

    fn changes_next(&mut self) -> bool {
        self.rng.u32(..self.rarity) == 0
    }

    fn reshaped(&mut self, mut dims: Vec<Dim>) -> Vec<Dim> {
        let axis = self.rng.usize(..dims.len().max(1));
        match self.rng.u8(..if dims.is_empty() { 2 } else { 6 }) {
            0 => dims.insert(0, Dim::Fixed(1)),
            1 => dims.insert(0, self.rng.i64(2..=3).into()),
            2 => dims.push(Dim::Fixed(1)),
            3 => dims[axis] = Dim::Fixed(1),
            4 => dims[axis] = dims[axis].clone() + 1,
            _ => _ = dims.remove(axis),
        }
        dims
    }

    /// The list with one of its numbers moved by one.
    fn nudged(&mut self, value: &Value) -> Value {
        match value.items() {
            Some(items) => {
                let chosen = self.rng.usize(..items.len().max(1));
                let item = |(i, item): (usize, &Value)| if i == chosen { self.nudged(item) } else { item.clone() };
                items.iter().enumerate().map(item).collect()
            }
            None => value.number().map_or(Value::Unknown, |n| (n + if self.rng.bool() { 1.0 } else { -1.0 }).into()),
        }
    }
}
