//! Cases for the ops that select no core op. Likely operands are tried until the op's own meaning accepts some.

use inseam_ir::{Attr, Attrs, DType, Name, Tensor};
use inseam_ops::{Dialect, OpSchema};

use super::{Case, Role, Slot, Typing};

/// A meaning may accept what no runtime does, so several are kept.
const MAX_FINDS: usize = 6;
/// Further operands repeat the last of these.
const MAX_DISTINCT: usize = 3;

/// Makes an operand to go with data of a shape.
type Maker = fn(&[usize], Typing) -> Option<Slot>;

fn ints(dtype: DType, shape: &[usize], values: &[usize]) -> Option<Slot> {
    let values = Vec::from_iter(values.iter().map(|&value| value as i64));
    Some(Slot::Constant(Tensor::from_ints(dtype, shape.into(), &values)))
}

fn halves(length: usize) -> Option<Slot> {
    ints(DType::I32, &[2], &[length / 2, length - length / 2])
}

/// The first makes the data.
const MAKERS: &[Maker] = &[
    |shape, typing| Some(Role::Data(shape.into()).slot(typing)),
    |shape, _| ints(DType::I32, &[], &[shape.len().checked_sub(1)?]),
    |shape, _| halves(*shape.last()?),
    |shape, typing| Some(Role::Constant(vec![*shape.last()?]).slot(typing)),
    |shape, typing| Some(Role::Constant(vec![*shape.get(1)?]).slot(typing)),
    |_, _| ints(DType::I64, &[1], &[0]),
    |_, _| ints(DType::I64, &[1], &[2]),
    |_, _| ints(DType::I32, &[], &[1]),
    |_, _| ints(DType::I32, &[2], &[2, 2]),
    |_, _| ints(DType::I32, &[2, 2], &[0; 4]),
    |_, _| Some(Role::Scalar(0.5).slot(Typing::FLOAT)),
    |shape, _| Some(Role::Indices(shape.into(), DType::I64, true).slot(Typing::FLOAT)),
];

/// Operands with which an op had a meaning.
#[derive(Clone, Debug)]
pub(super) struct Recipe {
    op: Name,
    makers: Vec<usize>,
}

impl Recipe {
    /// `shapes` and `typings` are tried in turn, until one gives a find.
    pub fn search(dialect: &dyn Dialect, op: &str, shapes: &[&[usize]], typings: &[Typing]) -> Vec<Recipe> {
        let Some(schema) = dialect.schema(op).filter(|schema| !schema.has_effects) else { return Vec::new() };
        let least = (*schema.operands.start()).max(1);
        let counts = (least..=least + 1).filter(|count| schema.operands.contains(count));
        let recipes = Vec::from_iter(counts.flat_map(choices).map(|makers| Recipe { op: op.into(), makers }));
        let settings = typings.iter().flat_map(|&typing| shapes.iter().map(move |&shape| (shape, typing)));
        let mut finds = settings.map(|(shape, typing)| {
            let works = |recipe: &&Recipe| recipe.cases_with(dialect, &schema, shape, typing).next().is_some();
            Vec::from_iter(recipes.iter().filter(works).take(MAX_FINDS).cloned())
        });
        finds.find(|recipes| !recipes.is_empty()).unwrap_or_default()
    }

    pub fn cases(&self, dialect: &dyn Dialect, shape: &[usize], typing: Typing) -> Vec<Case> {
        let schema = dialect.schema(&self.op);
        schema.iter().flat_map(|schema| self.cases_with(dialect, schema, shape, typing).take(2)).collect()
    }

    fn cases_with<'a>(
        &'a self,
        dialect: &'a dyn Dialect,
        schema: &'a OpSchema,
        shape: &[usize],
        typing: Typing,
    ) -> impl Iterator<Item = Case> + 'a {
        let operands: Option<Vec<Slot>> = self.makers.iter().map(|&maker| MAKERS[maker](shape, typing)).collect();
        let counts = [2, self.makers.len(), shape.first().copied().unwrap_or(1)];
        attr_choices(&schema.attrs, counts).filter_map(move |attrs| {
            Case { op: self.op.clone(), attrs, operands: operands.clone()?, results: Vec::new() }.inferred(dialect)
        })
    }
}

/// Each way to fill this many operands that has the data first or second.
fn choices(count: usize) -> Vec<Vec<usize>> {
    let mut all = vec![vec![0]];
    for _ in 1..count.min(MAX_DISTINCT) {
        let longer = |start: Vec<usize>| (0..MAKERS.len()).map(move |maker| [&start[..], &[maker]].concat());
        all = all.into_iter().flat_map(longer).collect();
    }
    all.iter_mut().for_each(|makers| makers.resize(count, makers[makers.len() - 1]));
    if count == 2 {
        all.extend((1..MAKERS.len()).map(|maker| vec![maker, 0]));
    }
    all
}

/// The defaults, and each with a count in place of a zero that stands for "not given".
fn attr_choices(defaults: &Attrs, counts: [usize; 3]) -> impl Iterator<Item = Attrs> {
    let unset = defaults.iter().filter(|(_, value)| **value == Attr::Int(0));
    let counted =
        unset.flat_map(move |(name, _)| counts.map(|count| defaults.clone().with(name.clone(), count as i64)));
    [defaults.clone()].into_iter().chain(counted)
}
