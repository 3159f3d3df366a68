use std::ops::{Deref, DerefMut};

use inseam_ir::{Constant, Dim, Element, Few, Graph, Node, Tensor, TensorType, Value};

use crate::{Dialect, Program, Result, Undefined, Val, require};

/// A list of integers that is longer is data, and not a shape or a list of axes.
const MAX_SETTINGS: usize = 64;
const MAX_GUESSED_RANK: usize = 6;

/// What is known of an operand.
#[derive(Clone, Debug)]
pub struct Fact {
    pub ty: TensorType,
    pub known: Known,
}

#[derive(Clone, Debug)]
pub enum Known {
    Nothing,
    Constant(Constant),
    /// The elements of a small integer tensor, in terms of lengths.
    Dims(Vec<Dim>),
}

impl From<&Value> for Fact {
    fn from(value: &Value) -> Fact {
        Fact { ty: value.ty.clone(), known: value.constant().cloned().map_or(Known::Nothing, Known::Constant) }
    }
}

impl From<&Tensor> for Fact {
    fn from(tensor: &Tensor) -> Fact {
        Fact { ty: tensor.ty(), known: Known::Constant(tensor.into()) }
    }
}

/// The meaning of one node.
#[derive(Clone, Debug)]
pub struct Lowered {
    /// Has one output for each of the node's.
    pub program: Program,
    /// For each input of the program, its position among the node's inputs. Constants are not inputs.
    pub operands: Vec<usize>,
}

/// What a [`Dialect`] sees while it defines a node. It dereferences to the program that is being built.
pub struct Lowering<'a> {
    pub node: &'a Node,
    facts: &'a [Option<Fact>],
    declared: &'a [TensorType],
    vals: Few<Option<Val>>,
    may_vary: bool,
    lowered: Lowered,
}

/// Lowers a node with what its graph says of the operands.
pub fn lower_node(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> Result<Lowered> {
    let facts: Few<_> = node.inputs.iter().map(|input| input.map(|id| Fact::from(&graph[id]))).collect();
    let declared: Few<_> = node.outputs.iter().map(|&id| graph[id].ty.clone()).collect();
    lower(dialect, node, &facts, &declared)
}

/// Lowers a node only to learn which core ops it has. An operand of unknown rank gets the least that the op takes, and
/// shapes, axes or bounds that are computed are taken to be ones.
pub fn lower_for_ops(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> Option<Lowered> {
    let greatest = if node.reads().all(|value| graph[value].ty.is_ranked()) { 0 } else { MAX_GUESSED_RANK };
    (0..=greatest).find_map(|rank| lower_at_rank(dialect, graph, node, rank))
}

fn lower_at_rank(dialect: &dyn Dialect, graph: &Graph, node: &Node, rank: usize) -> Option<Lowered> {
    let fact = |value: &Value| match value.ty.is_ranked() {
        true => Fact::from(value),
        false => Fact { ty: value.ty.with_dims(vec![Dim::Unknown; rank]), known: Known::Nothing },
    };
    let mut facts: Few<_> = node.inputs.iter().map(|input| input.map(|id| fact(&graph[id]))).collect();
    let declared: Few<_> = node.outputs.iter().map(|&id| graph[id].ty.clone()).collect();
    match lower(dialect, node, &facts, &declared) {
        Err(Undefined::NeedsValue(1..)) => {}
        lowered => return lowered.ok(),
    }
    let (data, settings) = facts.split_first_mut()?;
    let data = &mut data.as_mut()?.ty;
    *data = data.with_dims(vec![Dim::Unknown; data.rank()]);
    for setting in settings.iter_mut().flatten().filter(|fact| !matches!(fact.known, Known::Constant(_))) {
        let shape = setting.ty.shape().filter(|shape| shape.len() <= 1 && shape.iter().all(|&n| n <= MAX_SETTINGS));
        if let Some(shape) = shape.filter(|_| setting.ty.dtype().is_integer()) {
            *setting = Fact::from(&Tensor::filled(setting.ty.element.clone(), shape, 1.0));
        }
    }
    lower(dialect, node, &facts, &declared).ok()
}

/// Lowers a node, given a fact for each input and the declared types of its results, if it has any yet.
///
/// Result shapes are worked out anew, as runtimes do. Declared ones count only where nothing else tells.
pub fn lower(dialect: &dyn Dialect, node: &Node, facts: &[Option<Fact>], declared: &[TensorType]) -> Result<Lowered> {
    define(dialect, Lowering::new(node, facts, declared))
}

/// Like [`lower`], but where a length depends on the data, the meaning has [`Op::Varying`](crate::Op::Varying) ops and
/// does not wait for the values.
pub fn lower_for_any_values(
    dialect: &dyn Dialect,
    node: &Node,
    facts: &[Option<Fact>],
    declared: &[TensorType],
) -> Result<Lowered> {
    define(dialect, Lowering { may_vary: true, ..Lowering::new(node, facts, declared) })
}

fn define(dialect: &dyn Dialect, mut cx: Lowering<'_>) -> Result<Lowered> {
    let declared = cx.declared;
    cx.outputs = dialect.define(&mut cx)?;
    if !declared.is_empty() {
        require!(declared.len() == cx.outputs.len(), "it has {} results, not {}", cx.outputs.len(), declared.len());
    }
    for (ty, &val) in declared.iter().zip(&cx.outputs) {
        if ty.element != cx.ty(val).element {
            return Err(Undefined::Unsupported(format!(
                "a result of {} where {} is usual",
                ty.element,
                cx.ty(val).element
            )));
        }
    }
    Ok(cx.lowered)
}

/// See [`Dialect::estimate`].
pub fn estimate(dialect: &dyn Dialect, node: &Node, facts: &[Option<Fact>], result: usize) -> Option<Vec<Dim>> {
    dialect.estimate(&Lowering::new(node, facts, &[]), result)
}

impl<'a> Lowering<'a> {
    fn new(node: &'a Node, facts: &'a [Option<Fact>], declared: &'a [TensorType]) -> Lowering<'a> {
        let lowered = Lowered { program: Program::new(), operands: Vec::new() };
        Lowering { node, facts, declared, vals: Few::from_elem(None, facts.len()), may_vary: false, lowered }
    }

    pub fn has(&self, position: usize) -> bool {
        self.fact(position).is_ok()
    }

    /// Whether the meaning may have ops whose lengths depend on the data.
    pub fn may_vary(&self) -> bool {
        self.may_vary
    }

    /// Whether it may, and the value of one of these inputs is not known.
    pub fn varies_with(&self, positions: impl IntoIterator<Item = usize>) -> bool {
        let is_unknown = |position| matches!(self.operand_tensor(position), Err(Undefined::NeedsValue(_)));
        self.may_vary && positions.into_iter().any(is_unknown)
    }

    /// The type of an input, without making the meaning depend on its data.
    pub fn operand_type(&self, position: usize) -> Result<&'a TensorType> {
        Some(&self.fact(position)?.ty).filter(|ty| ty.is_ranked()).ok_or(Undefined::NeedsShape)
    }

    /// The element type of an input, whose rank may be unknown.
    pub fn operand_element(&self, position: usize) -> Result<&'a Element> {
        Ok(&self.fact(position)?.ty.element)
    }

    /// An input as data.
    pub fn operand(&mut self, position: usize) -> Result<Val> {
        let ty = self.operand_type(position)?.clone();
        if let Some(val) = self.vals[position] {
            return Ok(val);
        }
        let val = match &self.fact(position)?.known {
            Known::Constant(_) => {
                let tensor = self.operand_tensor(position)?;
                self.constant_operand(tensor)
            }
            known => {
                self.lowered.operands.push(position);
                self.input_holding(ty, if let Known::Dims(dims) = known { Some(dims.clone()) } else { None })
            }
        };
        self.vals[position] = Some(val);
        Ok(val)
    }

    pub fn optional(&mut self, position: usize) -> Result<Option<Val>> {
        self.has(position).then(|| self.operand(position)).transpose()
    }

    /// All the operands as data. None may be absent.
    pub fn operands(&mut self) -> Result<Vec<Val>> {
        (0..self.node.operands().len()).map(|position| self.operand(position)).collect()
    }

    /// The contents of an input on which the meaning depends.
    pub fn operand_tensor(&self, position: usize) -> Result<Tensor> {
        let Fact { ty, known } = self.fact(position)?;
        match known {
            Known::Constant(constant) => constant.to_tensor(ty).map_err(|error| Undefined::Unsupported(error.0)),
            Known::Dims(dims) => (dims.iter().map(Dim::fixed).collect::<Option<Vec<_>>>().zip(ty.shape()))
                .map(|(values, shape)| Tensor::from_ints(ty.element.clone(), shape, &values))
                .ok_or(Undefined::NeedsValue(position)),
            Known::Nothing => Err(Undefined::NeedsValue(position)),
        }
    }

    /// The contents of an integer input, such as axes.
    pub fn operand_ints(&self, position: usize) -> Result<Vec<i64>> {
        let tensor = self.operand_tensor(position)?;
        tensor.to_ints().ok_or_else(|| Undefined::Invalid(format!("operand {position} cannot be {}", tensor.dtype())))
    }

    /// The contents of an input that holds lengths, which may be symbolic.
    pub fn operand_dims(&self, position: usize) -> Result<Vec<Dim>> {
        match &self.fact(position)?.known {
            Known::Dims(dims) if !dims.contains(&Dim::Unknown) => Ok(dims.clone()),
            _ => Ok(self.operand_ints(position)?.into_iter().map(Dim::Fixed).collect()),
        }
    }

    /// Like [`Lowering::operand_dims`], for a meaning that can do with some lengths unknown.
    pub fn operand_partial_dims(&self, position: usize) -> Result<Vec<Dim>> {
        match &self.fact(position)?.known {
            Known::Dims(dims) => Ok(dims.clone()),
            _ => self.operand_dims(position),
        }
    }

    /// The meaning of another node, which reads the first few of this one's inputs and gives its results.
    pub fn define_as(&mut self, dialect: &dyn Dialect, other: &Node) -> Result<Vec<Val>> {
        let lowered = lower(dialect, other, &self.facts[..other.inputs.len()], self.declared)?;
        let arguments = lowered.operands.iter().map(|&position| self.operand(position)).collect::<Result<Vec<_>>>()?;
        self.inline(&lowered.program, &arguments)
    }

    /// The declared types of the results. Empty for a node that is being created without any.
    pub fn declared(&self) -> &'a [TensorType] {
        self.declared
    }

    /// The element type declared for the first result, or else that of `like`.
    pub fn result_element(&self, like: Val) -> Element {
        self.declared.first().map_or_else(|| self.element(like), |ty| ty.element.clone())
    }

    fn fact(&self, position: usize) -> Result<&'a Fact> {
        let fact = self.facts.get(position).and_then(Option::as_ref);
        fact.ok_or_else(|| Undefined::Invalid(format!("operand {position} is missing")))
    }
}

impl Deref for Lowering<'_> {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.lowered.program
    }
}

impl DerefMut for Lowering<'_> {
    fn deref_mut(&mut self) -> &mut Program {
        &mut self.lowered.program
    }
}
