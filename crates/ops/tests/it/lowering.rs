//! What a dialect sees while it defines a node, and what comes out.

use inseam_ir::{Attrs, DType, Dim, Graph, Node, Tensor, TensorType};
use inseam_ops::{
    Binary, Dialect, Fact, Known, Lowering, Op, OpSchema, Operand, Result, Selection, Undefined, Val, add_inferred,
    lower, lower_node,
};

use crate::floats;

/// `scale(x, factor?)` and `reshape(x, shape)`.
struct Toy;

impl Dialect for Toy {
    fn name(&self) -> &'static str {
        "toy"
    }

    fn ops(&self) -> Vec<&str> {
        vec!["scale", "reshape"]
    }

    fn schema(&self, op: &str) -> Option<OpSchema> {
        let attrs = Attrs::new().with("mode", "usual");
        self.ops().contains(&op).then_some(OpSchema { operands: 1..=2, attrs, commutative: false, has_effects: false })
    }

    fn define(&self, cx: &mut Lowering<'_>) -> Result<Vec<Val>> {
        if &*cx.node.op == "reshape" {
            let (x, dims) = (cx.operand(0)?, cx.operand_dims(1)?);
            return Ok(vec![cx.reshape(x, dims)?]);
        }
        let (factor, x) = (cx.optional(1)?, cx.operand(0)?);
        Ok(vec![factor.map_or(Ok(x), |factor| cx.binary(Binary::Mul, x, factor))?])
    }

    fn select(&self, _: &Op, _: &[Operand<'_>], _: &[&TensorType]) -> Vec<Selection> {
        Vec::new()
    }

    fn required_version(&self, _: &Graph, _: &Node) -> u32 {
        1
    }

    fn first_release(&self, _: &str, _: u32) -> Option<[u32; 3]> {
        None
    }
}

fn input(ty: TensorType) -> Option<Fact> {
    Some(Fact { ty, known: Known::Nothing })
}

fn node(op: &str) -> Node {
    Node::new(op, [None, None])
}

#[test]
fn inputs_are_listed_as_they_are_read_and_constants_are_no_inputs() {
    let operands = |factor| lower(&Toy, &node("scale"), &[input(floats([2])), factor], &[]).unwrap().operands;
    assert_eq!(operands(input(floats([1]))), [1, 0]);
    assert_eq!(operands(Some(Fact::from(&Tensor::filled(DType::F32, vec![], 2.0)))), [0]);
    assert_eq!(operands(None), [0]);
}

#[test]
fn a_lowering_says_what_it_waits_for() {
    let why = |x, shape| lower(&Toy, &node("reshape"), &[x, shape], &[]).unwrap_err();
    let shape = || input(TensorType::new(DType::I32, [2]));
    assert_eq!(why(input(floats([6])), shape()), Undefined::NeedsValue(1));
    assert_eq!(why(input(TensorType::unranked(DType::F32)), shape()), Undefined::NeedsShape);
    assert!(matches!(why(input(floats([6])), None), Undefined::Invalid(_)));
}

#[test]
fn symbolic_contents_serve_as_a_shape() {
    let dims = vec![Dim::symbol("n"), 2.into()];
    let shape = Fact { ty: TensorType::new(DType::I32, [2]), known: Known::Dims(dims.clone()) };
    let facts = [input(floats([Dim::symbol("n") * 2])), Some(shape)];
    let program = lower(&Toy, &node("reshape"), &facts, &[]).unwrap().program;
    assert_eq!(program.dims(program.outputs[0]), dims);
}

#[test]
fn declared_shapes_are_inferred_again_but_declared_elements_must_agree() {
    let lowered = |declared: &[TensorType]| lower(&Toy, &node("scale"), &[input(floats([2])), None], declared);
    let program = lowered(&[floats([7])]).unwrap().program;
    assert_eq!(*program.ty(program.outputs[0]), floats([2]));
    assert!(matches!(lowered(&[TensorType::new(DType::I32, [2])]), Err(Undefined::Unsupported(_))));
    assert!(matches!(lowered(&[floats([2]), floats([2])]), Err(Undefined::Invalid(_))));
}

#[test]
fn a_new_node_gets_defaults_and_types_or_is_not_added() {
    let mut graph = Graph::default();
    let (x, shape) = (graph.add_input("x", floats([6])), graph.add_constant(&Tensor::int32s(&[2, 3])));
    let faulty = [
        Node::new("transpose", [x]),
        Node::new("scale", [x, x, x]),
        Node::new("scale", [x]).with_attrs(Attrs::new().with("size", 1)),
    ];
    assert!(faulty.into_iter().all(|node| add_inferred(&Toy, &mut graph, node, &[]).is_err()));
    assert_eq!(graph.node_count(), 0);

    let result = add_inferred(&Toy, &mut graph, Node::new("reshape", [x, shape]), &[]).unwrap()[0];
    let added = &graph[graph.producer(result).unwrap()];
    assert_eq!((&graph[result].ty, added.attrs.get("mode")), (&floats([2, 3]), Some(&"usual".into())));
    assert_eq!(lower_node(&Toy, &graph, added).unwrap().program.instrs().len(), 1);
}
