use std::collections::{BTreeMap, BTreeSet};

use inseam_ir::{DType, Name};
use inseam_ops::{Dialect, Op};
use rayon::prelude::*;

use super::search::Recipe;
use super::{Case, Sketch, Typing};

/// The cases of a dialect, for any shape and types.
pub(crate) struct Catalogue<'a> {
    pub dialect: &'a dyn Dialect,
    /// Empty for all.
    ops: &'a [String],
    recipes: Vec<Recipe>,
}

impl<'a> Catalogue<'a> {
    /// An image whose lengths many numbers divide.
    pub const SHAPE: &'static [usize] = &[1, 12, 12, 24];
    /// The same, for the ops that need a batch.
    pub const BATCH: &'static [usize] = &[4, 12, 12, 24];

    pub fn new(dialect: &'a dyn Dialect, ops: &'a [String]) -> Catalogue<'a> {
        let catalogue = Catalogue { dialect, ops, recipes: Vec::new() };
        let selected = [Typing::FLOAT, Typing::INT8, Typing::plain(DType::I32), Typing::plain(DType::Bool)]
            .into_par_iter()
            .flat_map_iter(|typing| catalogue.cases(Catalogue::SHAPE, typing).into_keys());
        let selected: BTreeSet<Name> = selected.collect();
        let others = dialect.ops().into_iter().filter(|&op| catalogue.has(op) && !selected.contains(op));
        let (shapes, typings) = (
            [Catalogue::SHAPE, Catalogue::BATCH],
            [Typing::FLOAT, Typing::plain(DType::I32), Typing::plain(DType::I8)],
        );
        let search = |op| Recipe::search(dialect, op, &shapes, &typings);
        Catalogue { recipes: Vec::from_iter(others).into_par_iter().flat_map_iter(search).collect(), ..catalogue }
    }

    pub fn has(&self, op: &str) -> bool {
        self.ops.is_empty() || self.ops.iter().any(|wanted| wanted == op)
    }

    /// The cases of each op on data of this shape, the plainest first.
    pub fn cases(&self, shape: &[usize], typing: Typing) -> BTreeMap<Name, Vec<Case>> {
        self.cases_of(shape, typing, |_| true)
    }

    /// The same, without convolutions and matrix products.
    pub fn cases_without_products(&self, shape: &[usize], typing: Typing) -> BTreeMap<Name, Vec<Case>> {
        self.cases_of(shape, typing, |sketch| !sketch.has_weights() && !matches!(sketch.op, Op::MatMul { .. }))
    }

    fn cases_of(&self, shape: &[usize], typing: Typing, is_wanted: fn(&Sketch) -> bool) -> BTreeMap<Name, Vec<Case>> {
        let is_for_weights = typing.is_for_weights();
        let sketches =
            Sketch::all(shape).into_iter().filter(is_wanted).filter(|it| !is_for_weights || it.has_weights());
        let found = self.recipes.iter().filter(|_| !is_for_weights);
        let found = found.flat_map(|recipe| recipe.cases(self.dialect, shape, typing));
        let mut by_op: BTreeMap<Name, Vec<Case>> = BTreeMap::new();
        for case in sketches.flat_map(|sketch| sketch.selected(self.dialect, typing)).chain(found) {
            if self.has(&case.op) {
                by_op.entry(case.op.clone()).or_default().push(case);
            }
        }
        by_op
    }
}
