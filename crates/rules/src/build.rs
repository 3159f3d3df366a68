//! Builds the body of a patch from a rule's right side, and folds what is constant in it.

use std::collections::HashMap;

use inseam_eval::{FoldPolicy, NotFolded};
use inseam_expr::{Expr, Value};
use inseam_ir::{Attrs, DType, Element, Graph, Name, Node, Region, Tensor, ValueId};
use inseam_ops::{Dialect, add_inferred, lower_node};

use crate::NoMatch;
use crate::bindings::{Bindings, Bound};
use crate::replacement::{Head, NewOp, Replacement, Setting, Term};

/// A folded result may be this much larger than its operands. Otherwise the op stays.
const MAX_FOLD_GROWTH: usize = 1 << 20;

type Built<T> = Result<T, NoMatch>;

/// What becomes of a new op whose operands are all constants.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Constants {
    Fold,
    Keep,
}

#[derive(Clone)]
enum Operand {
    Absent,
    /// A value of the body.
    Value(ValueId),
    /// Waits for the other operands to give it a type.
    Number(Value),
}

pub(crate) fn body(
    dialect: &dyn Dialect,
    replacement: &Replacement,
    bindings: &Bindings<'_>,
    region: &Region,
    constants: Constants,
) -> Built<Graph> {
    let graph = bindings.graph;
    let body = region.empty_body(graph);
    let copies = region.inputs.iter().copied().zip(body.inputs().iter().copied()).collect();
    let made = vec![None; replacement.made.len()];
    let mut builder = Builder { dialect, replacement, bindings: bindings.clone(), body, copies, made, constants };

    let elements: Vec<Element> = region.outputs.iter().map(|&output| graph[output].ty.element.clone()).collect();
    let mut outputs = Vec::new();
    for term in &replacement.results {
        let remaining = elements.get(outputs.len()..).unwrap_or_default();
        let own = if replacement.results.len() == 1 { remaining } else { remaining.get(..1).unwrap_or_default() };
        for result in builder.term(term, own)? {
            outputs
                .push(builder.place(result, own.first())?.ok_or_else(|| NoMatch::Build("a result is absent".into()))?);
        }
    }
    let mut body = builder.body;
    body.set_outputs(outputs);
    body.remove_dead_nodes();
    body.remove_orphans();
    Ok(body)
}

struct Builder<'a> {
    dialect: &'a dyn Dialect,
    replacement: &'a Replacement,
    bindings: Bindings<'a>,
    body: Graph,
    /// The body's value for each of the graph's that it has.
    copies: HashMap<ValueId, ValueId>,
    made: Vec<Option<Vec<Operand>>>,
    constants: Constants,
}

impl<'a> Builder<'a> {
    /// `elements` are the types that the results must have, where that is known.
    fn term(&mut self, term: &'a Term, elements: &[Element]) -> Built<Vec<Operand>> {
        match term {
            Term::Value(expr) => match self.bindings.evaluate(expr) {
                Value::List(items) if expr.ty().innermost() == inseam_expr::Type::Tensor => {
                    items.iter().map(|item| self.operand(item.clone(), expr)).collect()
                }
                value => Ok(vec![self.operand(value, expr)?]),
            },
            Term::Made(position) => {
                if self.made[*position].is_none() {
                    self.made[*position] = Some(self.term(&self.replacement.made[*position], &[])?);
                }
                Ok(self.made[*position].clone().unwrap_or_default())
            }
            Term::Result(op, position) => match self.term(op, &[])?.get(*position) {
                Some(result) => Ok(vec![result.clone()]),
                None => Err(NoMatch::Build(format!("there is no result {position}"))),
            },
            Term::If(condition, branches) => {
                self.term(&branches[usize::from(!self.bindings.truth(condition)?)], elements)
            }
            Term::Each(name, list, term) => self.each(name, list, term, elements),
            Term::Op(op) => Ok(self.op(op, elements)?.into_iter().map(Operand::Value).collect()),
        }
    }

    fn each(&mut self, name: &'a Name, list: &Expr, term: &'a Term, elements: &[Element]) -> Built<Vec<Operand>> {
        let items = self.bindings.evaluate(list);
        let mut operands = Vec::new();
        for item in items.items().ok_or_else(|| NoMatch::Unknown(list.text().clone()))? {
            self.bindings.names.push((name, Bound::Value(item.clone())));
            operands.extend(self.term(term, elements.get(operands.len()..=operands.len()).unwrap_or_default())?);
            self.bindings.names.pop();
        }
        Ok(operands)
    }

    fn operand(&mut self, value: Value, expr: &Expr) -> Built<Operand> {
        let (graph, unknown) = (self.bindings.graph, || NoMatch::Unknown(expr.text().clone()));
        Ok(match value {
            Value::Absent => Operand::Absent,
            Value::Int(_) | Value::Float(_) => Operand::Number(value),
            Value::Constant(tensor) => Operand::Value(self.body.add_constant(&tensor)),
            Value::Tensor(id) if graph.is_constant(id) || self.copies.contains_key(&id) => {
                Operand::Value(self.body.import_value(graph, id, &mut self.copies))
            }
            Value::Tensor(_) => {
                return Err(NoMatch::Build(format!("`{}` is not an operand of the pattern", expr.text())));
            }
            _ => Operand::Value(self.body.add_constant(&int32_tensor(&value).ok_or_else(unknown)?)),
        })
    }

    /// Gives a number its type.
    fn place(&mut self, operand: Operand, element: Option<&Element>) -> Built<Option<ValueId>> {
        match operand {
            Operand::Absent => Ok(None),
            Operand::Value(id) => Ok(Some(id)),
            Operand::Number(number) => match element.and_then(|element| number.to_tensor(element, Vec::new())) {
                Some(scalar) => Ok(Some(self.body.add_constant(&scalar))),
                None => Err(NoMatch::Build(format!("the other operands have no type that holds {number}"))),
            },
        }
    }

    fn op(&mut self, new: &'a NewOp, expected: &[Element]) -> Built<Vec<ValueId>> {
        let operands = new.operands.iter().map(|term| self.term(term, &[])).collect::<Built<Vec<_>>>()?.concat();
        let element = scalar_element(operands.iter().filter_map(|operand| match operand {
            Operand::Value(id) => Some(&self.body[*id].ty.element),
            _ => None,
        }));
        let inputs = operands.into_iter().map(|operand| self.place(operand, element.as_ref()));
        let mut inputs = inputs.collect::<Built<Vec<_>>>()?;

        let (op, mut elements) = match &new.head {
            Head::Op(op) => (op.clone(), expected.to_vec()),
            Head::Like(name) => {
                let like = self.matched(name)?;
                // Runtimes tell an operand that is not listed from one that is listed as absent.
                while inputs.len() > like.inputs.len() && inputs.pop_if(|input| input.is_none()).is_some() {}
                let own = like.outputs.iter().map(|&id| self.bindings.graph[id].ty.element.clone());
                (like.op.clone(), if expected.is_empty() { own.collect() } else { expected.to_vec() })
            }
        };
        if let Some(expr) = &new.element {
            let element = self.bindings.evaluate(expr).element().cloned();
            elements = vec![element.ok_or_else(|| NoMatch::Unknown(expr.text().clone()))?];
        }
        let node = Node::new(op.clone(), inputs).with_attrs(self.attrs(new, &op)?);
        let results = add_inferred(self.dialect, &mut self.body, node, &elements).map_err(NoMatch::undefined(&op))?;
        if self.constants == Constants::Fold { self.fold(results) } else { Ok(results) }
    }

    fn matched(&self, name: &Name) -> Built<&Node> {
        let node = self.bindings.node(name).ok_or_else(|| NoMatch::Unknown(name.clone()))?;
        Ok(&self.bindings.graph[node])
    }

    /// A setting of an attribute that only some of a pattern's ops have is skipped on the others.
    fn attrs(&self, new: &NewOp, op: &str) -> Built<Attrs> {
        let mut attrs = self.dialect.schema(op).map(|schema| schema.attrs).unwrap_or_default();
        let like = if let Head::Like(name) = &new.head { Some(Setting::Copy(name.clone())) } else { None };
        for setting in like.iter().chain(&new.settings) {
            match setting {
                Setting::Copy(source) => {
                    for (name, value) in self.matched(source)?.attrs.iter() {
                        if attrs.get(name).is_some() {
                            attrs.set(name.clone(), value.clone());
                        }
                    }
                }
                Setting::Set(name, expr) => {
                    let Some(kind) = attrs.get(name) else { continue };
                    let value = self.bindings.evaluate(expr).to_attr(kind);
                    attrs.set(name.clone(), value.ok_or_else(|| NoMatch::Unknown(expr.text().clone()))?);
                }
            }
        }
        Ok(attrs)
    }

    /// The results of a new op, as constants if its operands are.
    fn fold(&mut self, results: Vec<ValueId>) -> Built<Vec<ValueId>> {
        let body = &self.body;
        let Some(node) = results.first().and_then(|&result| body.producer(result)).map(|id| &body[id]) else {
            return Ok(results);
        };
        if !node.reads().all(|id| body.is_constant(id)) {
            return Ok(results);
        }
        let sizes = node.reads().map(|id| body[id].ty.byte_size().unwrap_or(usize::MAX));
        let max_bytes = sizes.fold(MAX_FOLD_GROWTH, usize::saturating_add);
        let program = lower_node(self.dialect, body, node).map_err(NoMatch::undefined(&node.op))?.program;
        match (FoldPolicy { max_bytes, dequantizes: false, non_finite: false, sub_byte: true }).fold(&program) {
            Ok(folded) => Ok(folded.iter().map(|tensor| self.body.add_constant(tensor)).collect()),
            Err(NotFolded::NotFinite(_)) => {
                Err(NoMatch::Build(format!("folding {} gives an infinity or a NaN", node.op)))
            }
            Err(NotFolded::Failed(error)) => Err(NoMatch::Build(error.to_string())),
            Err(_) => Ok(results),
        }
    }
}

/// The type that a bare number takes from the operands beside it. A condition gives none.
pub(crate) fn scalar_element<'a>(mut siblings: impl Iterator<Item = &'a Element>) -> Option<Element> {
    siblings.find(|element| element.dtype != DType::Bool).cloned()
}

/// Lists of numbers are shapes, axes and the like.
pub(crate) fn int32_tensor(list: &Value) -> Option<Tensor> {
    list.to_tensor(&DType::I32.into(), list.flattened()?.0)
}
