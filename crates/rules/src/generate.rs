//! Turns a variant of a pattern and an example into a graph.

use std::collections::BTreeMap;

use fastrand::Rng;
use inseam_expr::{Expr, Value};
use inseam_ir::{Attrs, DType, Dim, Element, Graph, Name, Node, NodeId, Tensor, TensorType, ValueId};
use inseam_ops::{Dialect, add_inferred};

use crate::build::{int32_tensor, scalar_element};
use crate::example::{Contents, Data, Draft, Example, Sample};
use crate::mutate::Mutator;
use crate::pattern::{Arity, OpPattern, Pattern, PatternKind};

const MAX_ELEMENTS: usize = 1 << 20;

/// Fails with what is wrong with the example.
type Generated<T> = Result<T, String>;

/// The graph, and its root. The same seed gives the same graph.
pub(crate) fn generate(
    dialect: &dyn Dialect,
    variant: &Pattern,
    example: &Example,
    seed: u64,
    mutator: Option<Mutator<'_>>,
) -> Generated<(Graph, NodeId)> {
    let mut rng = Rng::with_seed(seed);
    // A length of 1 broadcasts, so an example has one only where it says so.
    let letters = std::array::from_fn(|_| rng.i64(2..=5));
    let (graph, named, outputs) = Default::default();
    let mut generator = Generator { dialect, example, rng, letters, mutator, graph, named, outputs };
    let result = generator.operand(variant, None)?[0];
    let Generator { mut graph, outputs, .. } = generator;
    let root = result.and_then(|result| graph.producer(result)).ok_or("the pattern has no root")?;
    // The result gets a reader. As an output of the graph, it could not be replaced by one of the inputs.
    graph.add_node(Node { has_effects: true, ..Node::new("reader", graph[root].outputs.clone()) });
    graph.set_outputs(outputs);
    Ok((graph, root))
}

/// The root of a generated graph, in whatever ops that has been written since.
pub(crate) fn root_of(graph: &Graph) -> Option<NodeId> {
    graph.nodes().find(|(_, node)| node.has_effects).and_then(|(_, reader)| graph.producer(reader.input(0)?))
}

struct Generator<'a> {
    dialect: &'a dyn Dialect,
    example: &'a Example,
    rng: Rng,
    letters: [i64; 26],
    mutator: Option<Mutator<'a>>,
    graph: Graph,
    named: BTreeMap<Name, Vec<Option<ValueId>>>,
    outputs: Vec<ValueId>,
}

impl Generator<'_> {
    fn evaluate(&self, expr: &Expr) -> Value {
        expr.evaluate(&Graph::default(), &|letter| self.letters[usize::from(letter.as_bytes()[0] - b'a')].into())
    }

    fn element(&self, expr: &Expr) -> Generated<Element> {
        self.evaluate(expr).element().cloned().ok_or_else(|| format!("`{}` is no type", expr.text()))
    }

    fn samples(&self, name: &Name) -> Option<&[Sample]> {
        self.example.operands.iter().find(|(given, _)| given == name).map(|(_, samples)| &samples[..])
    }

    fn is_bare_number(&self, pattern: &Pattern) -> bool {
        match &pattern.kind {
            PatternKind::Operand(name, _) => matches!(self.samples(name), Some([Sample::Bare(_)])),
            shape => matches!(shape, PatternKind::Number { .. }),
        }
    }

    /// `sibling` is the type for a bare number.
    fn operand(&mut self, pattern: &Pattern, sibling: Option<&Element>) -> Generated<Vec<Option<ValueId>>> {
        match &pattern.kind {
            PatternKind::Operand(name, count) => {
                let name = &if let Some([Sample::Same(other)]) = self.samples(name) { other } else { name }.clone();
                if !self.named.contains_key(name) {
                    let drafts = self.drafts(name, *count, sibling)?;
                    let values = drafts.into_iter().map(|draft| draft.map(|draft| self.add(name, draft)).transpose());
                    let values = values.collect::<Generated<_>>()?;
                    self.named.insert(name.clone(), values);
                }
                Ok(self.named[name].clone())
            }
            PatternKind::Number { value, .. } => {
                Ok(vec![Some(self.add(&pattern.text, bare((*value).into(), sibling)?)?)])
            }
            PatternKind::Op(op) => Ok(vec![Some(self.op(op)?)]),
            PatternKind::Absent | PatternKind::Either(_) => Ok(vec![None]),
        }
    }

    fn drafts(&self, name: &Name, count: Arity, sibling: Option<&Element>) -> Generated<Vec<Option<Draft>>> {
        match (self.samples(name), count) {
            (Some(samples), _) => samples.iter().map(|sample| self.draft(sample, sibling)).collect(),
            (None, Arity::Any) => Ok(Vec::new()),
            (None, Arity::Optional) => Ok(vec![None]),
            (None, Arity::One | Arity::Constant) => {
                let first = self.example.operands.first().and_then(|(_, samples)| samples.first());
                let first = first.map(|sample| self.draft(sample, sibling)).transpose()?.flatten();
                let ty = first.map_or(TensorType::new(DType::F32, self.letters[..2].to_vec()), |draft| draft.ty);
                Ok(vec![Some(Draft { ty, data: if count == Arity::One { Contents::Input } else { Contents::Random } })])
            }
        }
    }

    fn draft(&self, sample: &Sample, sibling: Option<&Element>) -> Generated<Option<Draft>> {
        let (element, dims, data) = match sample {
            Sample::Absent => return Ok(None),
            Sample::Same(other) => return Err(format!("`{other}` must be given a type before another name")),
            Sample::Bare(expr) => return bare(self.evaluate(expr), sibling).map(Some),
            Sample::Typed { element, dims, data } => (element, dims, data),
        };
        let length = |expr: &Expr| {
            let length = self.evaluate(expr).int().filter(|&length| length >= 0);
            length.map(Dim::Fixed).ok_or_else(|| format!("`{}` is no length", expr.text()))
        };
        let dims = dims.iter().map(|dim| dim.as_ref().map_or(Ok(Dim::Unknown), length));
        let data = match data {
            Data::Input => Contents::Input,
            Data::Random => Contents::Random,
            Data::Given(expr) => Contents::Given(self.evaluate(expr)),
        };
        Ok(Some(Draft { ty: TensorType::new(self.element(element)?, dims.collect::<Generated<Vec<_>>>()?), data }))
    }

    fn add(&mut self, name: &Name, mut draft: Draft) -> Generated<ValueId> {
        if let Some(mutator) = &mut self.mutator {
            mutator.operand(&mut draft);
        }
        let Draft { ty, data } = draft;
        let count = ty.dims().iter().filter_map(Dim::fixed).fold(1usize, |count, n| count.saturating_mul(n as usize));
        if count > MAX_ELEMENTS {
            return Err(format!("`{name}` has more than {MAX_ELEMENTS} elements"));
        }
        let tensor = match data {
            Contents::Input => return Ok(self.graph.add_input(name.clone(), ty)),
            Contents::Random => self.random(&ty),
            Contents::Given(numbers) => ty.shape().and_then(|shape| numbers.to_tensor(&ty.element, shape)),
        };
        Ok(self.graph.add_constant(&tensor.ok_or_else(|| format!("`{name}` cannot be such a constant of {ty}"))?))
    }

    /// Floats stay clear of zero, so that they can be divided by.
    fn random(&mut self, ty: &TensorType) -> Option<Tensor> {
        let (shape, count, rng) = (ty.shape()?, ty.element_count()?, &mut self.rng);
        if let Some((low, high)) = ty.dtype().bounds() {
            let values: Vec<i64> = (0..count).map(|_| rng.i64(low.max(-127)..=high.min(127))).collect();
            return Some(Tensor::from_ints(ty.element.clone(), shape, &values));
        }
        let values: Vec<f64> = (0..count).map(|_| (0.25 + rng.f64()) * if rng.bool() { 1.0 } else { -1.0 }).collect();
        ty.dtype().is_float().then(|| Tensor::from_floats(ty.element.clone(), shape, &values))
    }

    fn op(&mut self, op: &OpPattern) -> Generated<ValueId> {
        let mut inputs = vec![Vec::new(); op.operands.len()];
        let (numbers, tensors): (Vec<_>, Vec<_>) =
            (0..inputs.len()).partition(|&i| self.is_bare_number(&op.operands[i]));
        for position in tensors.into_iter().chain(numbers) {
            let siblings = inputs.iter().flatten().flatten().map(|&id: &ValueId| &self.graph[id].ty.element);
            inputs[position] = self.operand(&op.operands[position], scalar_element(siblings).as_ref())?;
        }
        let (known, mut inputs) = (&op.ops[0], inputs.concat());
        if known.schema.commutative && inputs.len() >= 2 && self.rng.bool() {
            inputs.swap(0, 1);
        }
        while inputs.last() == Some(&None) && inputs.len() > *known.schema.operands.end() {
            inputs.pop();
        }
        let name = op.name.as_deref().unwrap_or_default();
        let elements = self.example.elements.get(name).map(|expr| self.element(expr)).transpose()?;
        let node = Node::new(known.op.clone(), inputs).with_attrs(self.attrs(op, name)?);
        let results = add_inferred(self.dialect, &mut self.graph, node, elements.as_slice());
        let result = results.map_err(|why| format!("{}: {why}", known.op))?.get(op.result).copied();
        let result = result.ok_or_else(|| format!("{} has no result {}", known.op, op.result))?;
        self.outputs.extend((self.example.outputs.get(name) == Some(&true)).then_some(result));
        self.named.insert(name.into(), vec![Some(result)]);
        Ok(result)
    }

    fn attrs(&mut self, op: &OpPattern, op_name: &str) -> Generated<Attrs> {
        let (mut attrs, given) = (Attrs::new(), &self.example.attrs);
        for (name, default) in op.ops[0].schema.attrs.iter() {
            let mut value = match given.get(&*format!("{op_name}.{name}")).or(given.get(name)) {
                Some(expr) => self.evaluate(expr).to_attr(default).ok_or(format!("`{name}` cannot have this value"))?,
                None => op.attrs.get(name).cloned().flatten().unwrap_or_else(|| default.clone()),
            };
            if let Some(mutator) = self.mutator.as_mut().filter(|_| op.attrs.get(name) == Some(&None)) {
                mutator.attribute(name, &mut value, default);
            }
            attrs.set(name.clone(), value);
        }
        Ok(attrs)
    }
}

fn bare(value: Value, sibling: Option<&Element>) -> Generated<Draft> {
    let ty = match value.items() {
        Some(_) => int32_tensor(&value).ok_or_else(|| format!("{value} is no int32 tensor"))?.ty(),
        None => {
            TensorType::scalar(sibling.ok_or_else(|| format!("no operand beside {value} gives it a type"))?.clone())
        }
    };
    Ok(Draft { ty, data: Contents::Given(value) })
}
