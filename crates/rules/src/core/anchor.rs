//! The native node at which rules are tried, and the search for the nodes above it that a core pattern may cover.

use std::cell::RefCell;
use std::rc::Rc;

use inseam_ir::{Few, Graph, IdMap, NodeId, ValueId};
use inseam_ops::{Dialect, Instr, Lowered, Op, Program, Source, Unary, Val, lower_node};

use super::dialect::name_of;
use crate::NoMatch;
use crate::matcher::is_pure;
use crate::pattern::{Arity, OpPattern, Pattern, PatternKind};

/// A deep pattern can reach the nodes of a graph along very many paths.
const MAX_STEPS: usize = 1 << 16;

/// The node of a graph at which rules are tried. It keeps the lowerings that they ask for.
pub struct Anchor<'a> {
    pub(crate) dialect: &'a dyn Dialect,
    pub(crate) graph: &'a Graph,
    pub(crate) node: NodeId,
    cached: Option<&'a dyn Fn(NodeId) -> Option<&'a Lowered>>,
    fresh: RefCell<IdMap<NodeId, Option<Rc<Lowered>>>>,
}

impl<'a> Anchor<'a> {
    pub fn new(dialect: &'a dyn Dialect, graph: &'a Graph, node: NodeId) -> Anchor<'a> {
        Anchor { dialect, graph, node, cached: None, fresh: RefCell::default() }
    }

    /// Uses lowerings that the caller has already. They must include that of the anchor itself, and those of the nodes
    /// before it that lower to elementwise ops.
    pub fn with_lowerings(self, cached: &'a dyn Fn(NodeId) -> Option<&'a Lowered>) -> Anchor<'a> {
        Anchor { cached: Some(cached), ..self }
    }

    /// Calls `read` with a node's lowering. `cache_suffices` says that a node outside the caller's cache is of no use.
    pub(super) fn lowered<T>(
        &self,
        node: NodeId,
        cache_suffices: bool,
        read: impl FnOnce(&Lowered) -> Option<T>,
    ) -> Option<T> {
        match self.cached.map(|cached| cached(node)) {
            Some(Some(lowered)) => read(lowered),
            Some(None) if cache_suffices => None,
            _ => {
                let lower = || lower_node(self.dialect, self.graph, &self.graph[node]).ok().map(Rc::new);
                let lowered = self.fresh.borrow_mut().entry(node).or_insert_with(lower).clone()?;
                read(&lowered)
            }
        }
    }

    /// The names of the core ops at which a pattern may have its root.
    pub(crate) fn core_roots(&self) -> Few<&'static str> {
        let names = |lowered: &Lowered| Some(roots(&lowered.program).filter_map(|root| name_of(&root.op)).collect());
        self.lowered(self.node, true, names).unwrap_or_default()
    }

    /// The native nodes that a match may cover, the anchor first.
    ///
    /// This looks only at the kinds of ops and allocates little, so most attempts end here at a low cost.
    pub(crate) fn reach(&self, pattern: &Pattern, is_elementwise: bool) -> Result<Vec<NodeId>, NoMatch> {
        let mut walk = Walk { anchor: self, is_elementwise, nodes: Few::from_slice(&[self.node]), steps: 0 };
        let fits = self.lowered(self.node, true, |lowered| {
            let fits = |root: &Instr| walk.fits(pattern, self.node, lowered, root.results[0]);
            (roots(&lowered.program).map(fits).filter(|&fits| fits).count() > 0).then_some(())
        });
        if walk.steps > MAX_STEPS {
            return Err(NoMatch::Budget);
        }
        fits.ok_or_else(|| NoMatch::Pattern(pattern.text.clone()))?;
        walk.nodes[1..].sort_unstable();
        walk.nodes.dedup();
        Ok(walk.nodes.into_vec())
    }
}

/// The op that gives a lowering's one result. If that is a fused activation, also the op before it.
pub(super) fn roots(program: &Program) -> impl Iterator<Item = &Instr> {
    let last = if let [result] = program.outputs[..] { program.producer(result) } else { None };
    let is_activation = |clamp: &&Instr| {
        matches!(clamp.op, Op::Unary(Unary::Clamp { .. }))
            && program.ty(clamp.operands[0]).element == program.ty(clamp.results[0]).element
    };
    last.into_iter().chain(last.filter(is_activation).and_then(|clamp| program.producer(clamp.operands[0])))
}

/// The operand of a native node for which a value of its lowering stands.
pub(super) fn operand_for(graph: &Graph, node: NodeId, lowered: &Lowered, val: Val) -> Option<ValueId> {
    let Source::Input(position) = *lowered.program.source(val) else { return None };
    graph[node].input(lowered.operands[position])
}

struct Walk<'w, 'a> {
    anchor: &'w Anchor<'a>,
    is_elementwise: bool,
    nodes: Few<NodeId>,
    steps: usize,
}

impl Walk<'_, '_> {
    /// Whether the pattern may match at a value of a node's lowering. Every choice is followed, to collect its nodes.
    fn fits(&mut self, pattern: &Pattern, node: NodeId, lowered: &Lowered, val: Val) -> bool {
        self.steps += 1;
        let (graph, program) = (self.anchor.graph, &lowered.program);
        let operand = || operand_for(graph, node, lowered, val);
        match &pattern.kind {
            _ if self.steps > MAX_STEPS => false,
            PatternKind::Either(choices) => {
                choices.iter().filter(|choice| self.fits(choice, node, lowered, val)).count() > 0
            }
            PatternKind::Number { .. } | PatternKind::Operand(_, Arity::Constant) => {
                program.tensor(val).is_some() || operand().is_some_and(|value| graph.is_constant(value))
            }
            PatternKind::Operand(..) | PatternKind::Absent => true,
            PatternKind::Op(op) => match program.producer(val) {
                Some(instr) => self.op_fits(op, node, lowered, instr),
                None => operand().and_then(|value| graph.producer(value)).is_some_and(|node| self.node_fits(op, node)),
            },
        }
    }

    fn node_fits(&mut self, pattern: &OpPattern, node: NodeId) -> bool {
        let anchor = self.anchor;
        // It has no root, and each reader of a wide split would lower all of it to see that.
        if anchor.graph[node].outputs.len() != 1 {
            return false;
        }
        let fits = anchor.lowered(node, self.is_elementwise, |lowered| {
            let last = roots(&lowered.program).next()?;
            (self.op_fits(pattern, node, lowered, last) && can_view(anchor.graph, node, lowered)).then_some(())
        });
        self.nodes.extend(fits.map(|()| node));
        fits.is_some()
    }

    /// The positions of operands are left to the matcher.
    fn op_fits(&mut self, pattern: &OpPattern, node: NodeId, lowered: &Lowered, instr: &Instr) -> bool {
        let (name, before) = (name_of(&instr.op), self.nodes.len());
        let fits = pattern.ops.iter().any(|known| Some(&*known.op) == name)
            && pattern.operands.iter().all(|operand| {
                instr.operands.iter().filter(|&&val| self.fits(operand, node, lowered, val)).count() > 0
            });
        if !fits {
            self.nodes.truncate(before);
        }
        fits
    }
}

/// Whether the node is no more than its lowering, and rules know each op of that.
pub(super) fn can_view(graph: &Graph, id: NodeId, lowered: &Lowered) -> bool {
    let node = &graph[id];
    // A lowering may rest on what its caller knows about a computed operand, which a patch cannot rely on.
    is_pure(graph, node)
        && lowered.operands.iter().filter(|&&at| node.input(at).is_some_and(|id| !graph.is_constant(id))).count()
            == node.reads().filter(|&value| !graph.is_constant(value)).count()
        && lowered.program.instrs().iter().all(|instr| name_of(&instr.op).is_some())
}
