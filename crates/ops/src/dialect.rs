use std::collections::HashMap;
use std::ops::RangeInclusive;

use inseam_ir::{Attrs, Dim, Element, Graph, GraphId, Location, Module, Node, NodeId, Tensor, TensorType, ValueId};

use crate::{Lowering, Op, Operand, Result, Selection, Val};

/// The name of the rewrite that replaces ops for which [`Dialect::needs_library`] holds.
pub const USE_BUILTINS: &str = "use-builtins";

/// The runtime places the tensors that have no entry.
pub type ArenaOffsets = HashMap<(GraphId, ValueId), usize>;

/// The native ops of one format: all that the engine knows about it.
pub trait Dialect: Send + Sync {
    /// As rule and target files name it: `tflite`.
    fn name(&self) -> &'static str;

    /// Which edition of the format's ops these are, if it has several.
    fn revision(&self) -> i64 {
        0
    }

    /// The edition before this one.
    fn previous_revision(&self) -> Option<&dyn Dialect> {
        None
    }

    /// Every op that has a schema.
    fn ops(&self) -> Vec<&str>;

    fn schema(&self, op: &str) -> Option<OpSchema>;

    /// Whether the op is in this revision. Those of later ones have a schema too.
    fn has(&self, op: &str) -> bool {
        self.schema(op).is_some()
    }

    /// States the meaning of `cx.node` in core ops, and returns one value for each of its outputs.
    fn define(&self, cx: &mut Lowering<'_>) -> Result<Vec<Val>>;

    /// As much as is certain of the shape of one of the node's results, while `define` waits for a value or a length.
    fn estimate(&self, _cx: &Lowering<'_>, _result: usize) -> Option<Vec<Dim>> {
        None
    }

    /// Each single native op that computes `op` and that the format's own runtime can run, the most usual first.
    fn select(&self, op: &Op, operands: &[Operand<'_>], results: &[&TensorType]) -> Vec<Selection>;

    /// Like [`Dialect::select`], for the native ops that take dynamic lengths as operands.
    fn select_with_lengths(&self, _op: &Op, _operands: &[Operand<'_>], _results: &[&TensorType]) -> Vec<Selection> {
        Vec::new()
    }

    /// A native op that gives the shape of its one operand, in int32.
    fn select_shape(&self) -> Option<Selection> {
        None
    }

    /// A native op that cuts an axis of its one operand into consecutive parts, if the format's runtimes prefer that
    /// to a slice for each.
    fn select_split(&self, _whole: &TensorType, _axis: usize, _lengths: &[i64]) -> Option<Selection> {
        None
    }

    /// A native op that gives back its one operand, and fails unless this axis has the length that it has now.
    fn select_length_check(&self, _ty: &TensorType, _axis: usize) -> Option<Selection> {
        None
    }

    /// If the node only quantizes or dequantizes, with a scale that is an operand: what its plain integers stand for.
    fn steps_of(&self, _graph: &Graph, _node: &Node) -> Option<Element> {
        None
    }

    /// In a format with no quantized types, the op that quantizes its one operand to plain integers, or the reverse.
    fn select_steps(&self, _steps: &Element, _quantizes: bool) -> Option<Selection> {
        None
    }

    /// Gives a matrix product these weights in place of its own, and this bias, if the format has an op for that.
    fn store_in_blocks(&self, _graph: &mut Graph, _node: NodeId, _weights: &BlockedWeights) -> Option<()> {
        None
    }

    /// The same native op with a clamp of its result built in, if the format has that.
    fn fuse_clamp(&self, _selection: &Selection, _low: f32, _high: f32) -> Option<Selection> {
        None
    }

    /// Whether an op's floats are the same bits in the format's runtime whatever the shapes that the data comes in.
    fn rounds_alike_in_any_shape(&self) -> bool {
        false
    }

    /// Whether the format's runtime lets an app give a static input another shape.
    fn resizes_static_inputs(&self) -> bool {
        false
    }

    /// The lowest version of its op that can express the node.
    fn required_version(&self, graph: &Graph, node: &Node) -> u32;

    /// The first release of the runtime that has this version of the op, as major, minor and patch numbers.
    fn first_release(&self, op: &str, version: u32) -> Option<[u32; 3]>;

    /// The version that the node has in a written file.
    fn version(&self, graph: &Graph, node: &Node) -> u32 {
        node.version.unwrap_or_else(|| self.required_version(graph, node))
    }

    /// The operands of a node that may be stored as int8 while its other operands stay float.
    fn weights(&self, _node: &Node) -> Option<Weights> {
        None
    }

    /// Lets the readers of weights that are dequantized from int8 compute on the int8, where that takes several ops.
    fn bypass_dequantization(&self, _graph: &mut Graph, _weights: ValueId) {}

    /// Whether the node's kernel is in a library so large that any builtin ops of the same meaning are better.
    fn needs_library(&self, _node: &Node) -> bool {
        false
    }

    /// Replaces such ops on lists of tensors, and with `in_loops` also those that loops carry. Returns the ops that went.
    fn replace_lists(&self, _module: &mut Module, _in_loops: bool) -> Vec<Location> {
        Vec::new()
    }

    /// The place of each tensor in the runtime's arena, if the module stores a plan that still holds.
    fn arena_offsets(&self, _module: &Module) -> Option<ArenaOffsets> {
        None
    }

    /// Stores such a plan, if the format has room for one. Any later change to the graphs drops it.
    fn set_arena_offsets(&self, _module: &mut Module, _offsets: &ArenaOffsets) {}

    /// Drops whatever describes the inputs and outputs of the model that this module is only a part of.
    fn forget_interface(&self, _module: &mut Module) {}
}

#[derive(Clone, Debug)]
pub struct Weights {
    /// Positions, of which some may be absent. They are quantized all or none.
    pub operands: Vec<usize>,
    pub scales: WeightScales,
    /// The attributes with which the op reads int8 weights itself. `None` if they must be dequantized for it.
    pub int8_attrs: Option<Attrs>,
}

/// The weights of a matrix product, with a row for each output, and a scale for each block of a row.
#[derive(Clone, Debug)]
pub struct BlockedWeights {
    /// Of int4.
    pub steps: Tensor,
    /// Of float32, with numbers that float16 holds.
    pub scales: Tensor,
    pub bias: Option<Tensor>,
}

impl BlockedWeights {
    /// The outputs, the inputs, and the length of a block.
    pub fn lengths(&self) -> [usize; 3] {
        let (steps, scales) = (self.steps.shape(), self.scales.shape());
        [steps[0], steps[1], steps[1] / scales[1]]
    }
}

/// The finest scales that weights may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WeightScales {
    Tensor,
    /// One for each channel along this axis. An op that reads int8 itself needs that many, even if they are equal.
    Channels(usize),
    /// One for each output of a fully connected layer, along this axis, or one for all.
    Dense(usize),
}

/// The form of a native op.
#[derive(Clone, Debug)]
pub struct OpSchema {
    /// How many operands it may list, absent ones included.
    pub operands: RangeInclusive<usize>,
    /// Every attribute, with its default.
    pub attrs: Attrs,
    /// The first two operands can be swapped.
    pub commutative: bool,
    pub has_effects: bool,
}
