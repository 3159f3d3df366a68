//! Makes one program of a graph, in float32 where the graph has narrower floats.

use std::collections::HashMap;

use inseam_ir::{DType, Dim, Element, Graph, GraphId, Module, Node, Tensor, TensorType, ValueId};
use inseam_ops::{Binary, Dialect, Instr, Lowered, Op, Program, Result, Undefined, Val, unsupported};

use super::resizes::as_one_resize;
use super::wide_steps::{Count, WideSteps};
use super::{Draft, Obstacle, Rounding, infinities, weights};
use crate::core::signed;
use crate::shapes::Facts;

pub(super) struct Lifter<'a> {
    pub from: &'a dyn Dialect,
    pub source: &'a Module,
    /// One for each graph of the result.
    pub drafts: Vec<Draft>,
    obstacles: Vec<Obstacle>,
    rounding: Rounding,
}

pub(super) fn module(from: &dyn Dialect, source: &Module, rounding: Rounding) -> (Vec<Draft>, Vec<Obstacle>) {
    let mut lifter = Lifter { from, source, drafts: vec![Draft::default()], obstacles: Vec::new(), rounding };
    let (mut graph, mut draft) = (source.main().clone(), Draft::default());
    let facts = Facts::shared_with(from, &mut graph).for_any_values();
    let input = |&value: &ValueId| {
        let given = graph[value].ty.is_ranked().then(|| draft.program.input(graph[value].ty.clone()))?;
        draft.program.cast(given, widened(&graph[value].ty.element)).ok()
    };
    let inputs = Vec::from_iter(graph.inputs().iter().map(input));
    for (&value, _) in graph.inputs().iter().zip(&inputs).filter(|(_, input)| input.is_none()) {
        let reason = format!("input `{}` has no rank", graph[value].name);
        lifter.obstacles.push(Obstacle { location: Default::default(), reason, is_dynamic: true });
    }
    let outputs = lifter.walk(&mut draft, &mut graph, facts, &inputs);
    for (val, &value) in outputs.into_iter().zip(graph.outputs()) {
        let declared = val.and_then(|val| draft.program.cast(val, graph[value].ty.element.clone()).ok());
        draft.program.outputs.extend(declared);
    }
    draft.attribute(&Default::default());
    lifter.drafts[0] = draft;
    (lifter.drafts, lifter.obstacles)
}

pub(super) fn widened(element: &Element) -> Element {
    if matches!(element.dtype, DType::F16 | DType::BF16) { DType::F32.into() } else { element.clone() }
}

/// Gives a length that depends on the data the name by which the meanings of later ops know it.
fn named(out: &mut Program, val: Val, ty: &TensorType) -> Result<Val> {
    let dims = out.dims(val);
    match dims.iter().filter(|dim| dim.fixed().is_none()).eq([&Dim::Unknown]) && ty.rank() == dims.len() {
        true => out.reshape(val, dims.iter().zip(ty.dims()).map(|(own, name)| own.refined_by(name))),
        false => Ok(val),
    }
}

/// The program's values for those of a graph. One that could not be lifted has none.
#[derive(Default)]
struct Values {
    plain: HashMap<ValueId, Val>,
    /// For integers that an op has quantized: the same with their scale in their type.
    steps: HashMap<ValueId, Val>,
    /// The same for 16-bit steps that floats count.
    counts: HashMap<ValueId, (Element, Count)>,
}

impl Lifter<'_> {
    /// Appends a body that reads these arguments, and returns its results.
    pub fn inline(&mut self, draft: &mut Draft, id: GraphId, arguments: &[Val]) -> Result<Vec<Val>> {
        let mut graph = self.source[id].clone();
        inseam_ops::require!(graph.inputs().len() == arguments.len(), "its body takes other arguments");
        for (input, &argument) in graph.inputs().to_vec().into_iter().zip(arguments) {
            graph.set_type(input, draft.program.ty(argument).with_element(graph[input].ty.element.clone()));
        }
        let facts = Facts::shared_with(self.from, &mut graph).for_any_values();
        let results = self.walk(draft, &mut graph, facts, &Vec::from_iter(arguments.iter().copied().map(Some)));
        results.into_iter().collect::<Option<_>>().ok_or_else(|| Undefined::Unsupported("its body".into()))
    }

    fn walk(
        &mut self,
        draft: &mut Draft,
        graph: &mut Graph,
        mut facts: Facts,
        inputs: &[Option<Val>],
    ) -> Vec<Option<Val>> {
        let mut values = Values::default();
        values.plain.extend(graph.inputs().iter().zip(inputs).filter_map(|(&value, val)| Some((value, (*val)?))));
        for id in graph.order() {
            let node = graph.shared_node(id);
            let lowered = facts.visit(self.from, graph, &node, false);
            let is_known = node.reads().all(|value| graph.is_constant(value) || values.plain.contains_key(&value));
            let lifted = is_known.then(|| {
                let results = self.node(draft, graph, &node, lowered, &mut values)?.into_iter().zip(&node.outputs);
                results
                    .map(|(val, &value)| named(&mut draft.program, val, &graph[value].ty))
                    .collect::<Result<Vec<_>>>()
            });
            draft.attribute(&node.location);
            match lifted {
                Some(Ok(results)) => values.plain.extend(node.outputs.iter().copied().zip(results)),
                Some(Err(why)) => self.refuse(graph, &node, why),
                None => {}
            }
            // What follows is looked at too, so that all obstacles are told at once.
            for &value in node.outputs.iter().filter(|&&value| graph[value].ty.is_ranked()) {
                let ty = graph[value].ty.with_element(widened(&graph[value].ty.element));
                values.plain.entry(value).or_insert_with(|| draft.program.input(ty));
            }
        }
        graph.outputs().iter().map(|&output| values.of(&mut draft.program, graph, output).ok()).collect()
    }

    fn refuse(&mut self, graph: &Graph, node: &Node, why: Undefined) {
        let is_dynamic = graph.inputs().iter().any(|&input| !graph[input].ty.is_static())
            && matches!(why, Undefined::NeedsShape | Undefined::NeedsValue(_));
        let reason = match why {
            Undefined::NeedsShape => "it needs a length that is known only when the model runs".into(),
            Undefined::NeedsValue(position) => format!("its operand {position} is known only when the model runs"),
            Undefined::Unsupported(what) => format!("inseam cannot convert {what}"),
            Undefined::Invalid(why) => why,
        };
        self.obstacles.push(Obstacle { location: node.location.clone(), reason, is_dynamic });
    }

    fn node(
        &mut self,
        draft: &mut Draft,
        graph: &Graph,
        node: &Node,
        lowered: Result<Lowered>,
        values: &mut Values,
    ) -> Result<Vec<Val>> {
        if let Some(result) = self.conversion(&mut draft.program, graph, node, values)? {
            return Ok(vec![result]);
        }
        if !node.regions.is_empty() {
            return self.control(draft, graph, node, values);
        }
        let Lowered { program, operands } = lowered?;
        let operand =
            |&position: &usize| values.of(&mut draft.program, graph, node.input(position).expect("it was read"));
        let arguments = operands.iter().map(operand).collect::<Result<Vec<_>>>()?;
        self.copy(draft, &as_one_resize(&program).unwrap_or(program), &arguments, node)
    }

    /// The types of a body's results come from the body, so the op is lowered with any in their place.
    fn control(&mut self, draft: &mut Draft, graph: &Graph, node: &Node, values: &mut Values) -> Result<Vec<Val>> {
        let facts =
            Vec::from_iter(node.inputs.iter().map(|input| input.map(|value| inseam_ops::Fact::from(&graph[value]))));
        let declared =
            Vec::from_iter(node.outputs.iter().map(|&value| TensorType::scalar(graph[value].ty.element.clone())));
        let Lowered { program, operands } = inseam_ops::lower(self.from, node, &facts, &declared)?;
        let operand =
            |&position: &usize| values.of(&mut draft.program, graph, node.input(position).expect("it was read"));
        let arguments = operands.iter().map(operand).collect::<Result<Vec<_>>>()?;
        self.copy(draft, &program, &arguments, node)
    }

    fn copy(&mut self, draft: &mut Draft, program: &Program, arguments: &[Val], node: &Node) -> Result<Vec<Val>> {
        let mut copies: HashMap<Val, Val> = program.inputs().iter().copied().zip(arguments.iter().copied()).collect();
        for (val, tensor) in program.vals().filter_map(|val| Some((val, program.tensor(val)?))) {
            copies.insert(val, weights::constant(&mut draft.program, tensor)?);
        }
        let first = draft.program.instrs().len();
        for instr in program.instrs() {
            let operands = Vec::from_iter(instr.operands.iter().map(|val| copies[val]));
            let results = match instr.results[..] {
                _ if instr.op.needs_module() => self.run(draft, &instr.op, &operands, &node.location)?,
                [result] => {
                    vec![append(&mut draft.program, instr, &operands, widened(&program.element(result)), first)?]
                }
                _ => draft.program.emit_all(instr.op.clone(), &operands)?,
            };
            copies.extend(instr.results.iter().copied().zip(results));
        }
        let result = |val: &Val| {
            copies.get(val).copied().ok_or_else(|| Undefined::Invalid("its body gives too few results".into()))
        };
        program.outputs.iter().map(result).collect()
    }

    /// An op that quantizes or dequantizes activations with one scale, as a conversion between types if it can be.
    fn conversion(&self, out: &mut Program, graph: &Graph, node: &Node, values: &mut Values) -> Result<Option<Val>> {
        let is_usual = |element: &Element| {
            element.dtype.bits() == 8
                || element.per_tensor().is_some_and(|(_, zero)| (element.dtype, zero) == (DType::I16, 0))
        };
        let (Some(element), Some(x)) = (self.from.steps_of(graph, node), node.input(0)) else { return Ok(None) };
        let (has_kernels, wide) = (self.rounding == Rounding::InKernels && is_usual(&element), WideSteps::of(&element));
        if !has_kernels && wide.is_none() {
            return Ok(None);
        }
        let (inner, operand) = (signed(&element).unwrap_or(element.clone()), values.of(out, graph, x)?);
        if weights::is_known(out, operand) {
            return Ok(None);
        }
        if let Some(wide) = wide.filter(|_| !has_kernels) {
            if graph[x].ty.dtype().is_float() {
                let count = wide.count_reals(out, operand)?;
                values.counts.insert(node.outputs[0], (element, count));
                return wide.integers(out, count).map(Some);
            }
            let count = match values.counts.get(&x) {
                Some((quantized, count)) if *quantized == element => *count,
                _ => wide.count_integers(out, operand)?,
            };
            return wide.reals(out, count).map(Some);
        }
        if graph[x].ty.dtype().is_float() {
            let steps = out.convert(operand, inner)?;
            values.steps.insert(node.outputs[0], steps);
            return out.convert(steps, element.clone()).and_then(|stored| out.cast(stored, element.dtype)).map(Some);
        }
        let steps = match values.steps.get(&x).filter(|&&steps| out.element(steps) == inner) {
            Some(&steps) => steps,
            None if graph[x].ty.dtype() == element.dtype => {
                out.cast(operand, element).and_then(|it| out.convert(it, inner))?
            }
            None => return Ok(None),
        };
        out.convert(steps, DType::F32).map(Some)
    }
}

impl Values {
    fn of(&self, out: &mut Program, graph: &Graph, value: ValueId) -> Result<Val> {
        match (self.plain.get(&value), graph[value].tensor()) {
            (Some(&val), _) => Ok(val),
            (_, Some(tensor)) => weights::constant(out, &tensor),
            _ => unsupported!("a value of type {}", graph[value].ty),
        }
    }
}

/// `first` is the position of the first instruction of the native op that is being lifted.
fn append(out: &mut Program, instr: &Instr, operands: &[Val], element: Element, first: usize) -> Result<Val> {
    if matches!(instr.op, Op::Cast | Op::Convert) && out.element(operands[0]) == element {
        return Ok(operands[0]);
    }
    // Runtimes cope badly with empty tensors, and such a one is as well known as a constant.
    let known = |val: Val| match out.ty(val).shape() {
        Some(shape) if shape.contains(&0) => Tensor::from_bytes(out.element(val), shape, Default::default()),
        _ => None,
    };
    let empties = Vec::from_iter(operands.iter().map(|&val| known(val)));
    let or_empty = |(&val, empty): (&Val, Option<Tensor>)| empty.map_or(val, |tensor| out.constant(tensor));
    let operands = &Vec::from_iter(operands.iter().zip(empties).map(or_empty))[..];
    if let Some(folded) = weights::folded(out, &instr.op, operands, &element)? {
        return Ok(folded);
    }
    if let Some(test) = infinities::tested_earlier(out, &instr.op, operands)? {
        return Ok(test);
    }
    // A quantized product must know its bias.
    if let (Op::Binary(Binary::Add), &[sum, bias]) = (&instr.op, operands)
        && let inseam_ops::Source::Instr(position) = *out.source(sum)
        && let Instr { op: op @ Op::MatMul { .. }, operands: factors, .. } = out.instrs()[position].clone()
        && (position >= first && factors.len() == 2 && element.dtype.is_float() && weights::is_known(out, bias))
        && out.ty(bias).dims() == &out.ty(sum).dims()[out.rank(sum) - 1..]
    {
        return out.emit(op, &[factors[0], factors[1], bias]);
    }
    // Between plain types, the legalizer takes a `Convert` for one that can be undone.
    let is_plain = instr.op == Op::Convert && !element.is_quantized() && !out.element(operands[0]).is_quantized();
    out.emit_as(if is_plain { Op::Cast } else { instr.op.clone() }, operands, element)
}
