use std::collections::BTreeSet;

use inseam_expr::{Scope, Token, Tokens};
use inseam_ir::{Exactness, Graph, Name, NodeId, Patch, Region};
use inseam_ops::Dialect;

use crate::pattern::{Names, Pattern};
use crate::replacement::Replacement;
use crate::rule::{Step, read_steps, run_steps};
use crate::{NoMatch, build, matcher, safety};

/// The body of a rule, as a description of what some other program looks for and what it puts there.
///
/// Nothing holds the replacement to the same results, so it serves to predict and never to change a model.
#[derive(Clone, Debug)]
pub struct RuntimePattern {
    pattern: Pattern,
    steps: Vec<Step>,
    replacement: Option<Replacement>,
    ops: OpSet,
    /// Those of `ops` that may be the outermost.
    roots: OpSet,
    depth: usize,
}

/// Every pattern is asked about every node, and few have its op. A bit for each name turns most others away at once.
#[derive(Clone, Debug)]
struct OpSet {
    bits: u128,
    names: BTreeSet<Name>,
}

impl OpSet {
    fn bit(op: &str) -> u128 {
        let ends = op.bytes().next().zip(op.bytes().next_back());
        1 << ends.map_or(0, |(first, last)| (op.len() * 37 + usize::from(first) * 11 + usize::from(last)) % 128)
    }

    fn contains(&self, op: &Name) -> bool {
        self.bits & OpSet::bit(op) != 0 && self.names.contains(op)
    }
}

impl FromIterator<Name> for OpSet {
    fn from_iter<I: IntoIterator<Item = Name>>(names: I) -> OpSet {
        let names = BTreeSet::from_iter(names);
        OpSet { bits: names.iter().fold(0, |bits, name| bits | OpSet::bit(name)), names }
    }
}

/// One place where a [`RuntimePattern`] fits.
#[derive(Clone, Debug)]
pub struct Occurrence {
    pub region: Region,
    /// The replacement, if the runtime pattern has one.
    pub body: Option<Graph>,
}

impl Occurrence {
    pub fn into_patch(self, name: Name) -> Option<Patch> {
        Some(Patch { name, exactness: Exactness::Approximate, region: self.region, body: self.body? })
    }
}

impl RuntimePattern {
    /// Reads `match … when …`, which `make … into …` follow if the runtime pattern `replaces`.
    pub fn parse(
        text: &str,
        replaces: bool,
        definitions: &Scope,
        dialect: &dyn Dialect,
    ) -> Result<RuntimePattern, inseam_expr::Error> {
        let (tokens, mut names) = (&mut Tokens::new(text)?, Names::new(definitions, dialect));
        tokens.expect("match")?;
        let pattern = Pattern::read_root(tokens, &mut names)?;
        let ops = names.ops.iter().map(|known| known.op.clone()).collect();
        let roots = pattern.roots().into_iter().flat_map(|root| &root.ops).map(|known| known.op.clone()).collect();
        let steps = read_steps(tokens, &mut names)?;
        let replacement = replaces.then(|| Replacement::read(tokens, &mut names)).transpose()?;
        tokens.expect_kind(Token::End, "the end of the rule")?;
        Ok(RuntimePattern { depth: pattern.depth(), pattern, steps, replacement, ops, roots })
    }

    /// The occurrence whose outermost op is `root`.
    pub fn at(&self, dialect: &dyn Dialect, graph: &Graph, root: NodeId) -> Option<Occurrence> {
        self.roots.contains(&graph[root].op).then_some(())?;
        let found = matcher::search(&self.pattern, graph, root, |bindings| {
            run_steps(&self.steps, bindings)?;
            let region = safety::enclosed(bindings)?;
            let body = self
                .replacement
                .as_ref()
                .map(|terms| build::body(dialect, terms, bindings, &region, build::Constants::Fold));
            Ok::<_, NoMatch>(Occurrence { body: body.transpose()?, region })
        });
        found.ok()
    }

    /// The nearest occurrence of which `node` is a part.
    pub fn around(&self, dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> Option<Occurrence> {
        let is_part = |id: &NodeId| self.ops.contains(&graph[*id].op);
        let mut roots = vec![Some(node).filter(is_part)?];
        for _ in 0..self.depth {
            if roots.is_empty() {
                break;
            }
            let mut found = roots.iter().filter_map(|&root| self.at(dialect, graph, root));
            if let Some(found) = found.find(|found| found.region.nodes.contains(&node)) {
                return Some(found);
            }
            let results = roots.iter().flat_map(|&root| &graph[root].outputs);
            roots = results.flat_map(|&value| graph.users(value)).filter(is_part).collect();
            roots.sort_unstable();
            roots.dedup();
        }
        None
    }
}
