//! Explains a survey with the tables of a target file.
//!
//! For each op, tables are added one by one until they cover all that was refused. None may cover what was taken.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use inseam_ir::{Graph, Name, NodeId, ValueId};
use inseam_ops::{Dialect, Work};
use inseam_targets::{Measured, TypeName};

use super::conditions::{Condition, conditions};
use super::context::prepares_weights;
use super::{Outcome, Survey, Topic};
use crate::quoted;

/// One op of one model.
#[derive(Clone, Copy)]
struct Observation<'a> {
    graph: &'a Graph,
    node: NodeId,
    outcome: Outcome,
}

impl Observation<'_> {
    /// The runtime offers a fatal op to the device too.
    fn is_refused(&self) -> bool {
        matches!(self.outcome, Outcome::Loads(1..))
    }

    fn operand(&self, position: usize) -> Option<ValueId> {
        self.graph[self.node].input(position)
    }

    fn results(&self) -> Vec<ValueId> {
        self.graph[self.node].outputs.clone()
    }

    fn tensors(&self) -> Vec<ValueId> {
        self.graph[self.node].reads().chain(self.results()).collect()
    }

    fn computed(&self) -> Vec<ValueId> {
        self.tensors().into_iter().filter(|&id| !self.graph.is_constant(id)).collect()
    }
}

/// A key of an `[[accept]]` table.
enum Limit {
    Line(String),
    OperandTypes(String),
    Constant(usize),
}

/// The bodies of tables, each with the ops that it is for, by the name of the table.
type Tables = BTreeMap<(usize, &'static str), BTreeMap<String, BTreeSet<Name>>>;

const ACCEPT: (usize, &str) = (0, "accept");
const ABSORB: (usize, &str) = (1, "absorb");
const REFUSE: (usize, &str) = (2, "refuse");
const FATAL: (usize, &str) = (3, "fatal");

impl Survey {
    /// The part of a target file that says what the device takes. It starts with keys of the top level.
    pub fn to_toml(&self, dialect: &dyn Dialect) -> String {
        let (mut by_op, mut tables) = (BTreeMap::<&Name, Vec<Observation<'_>>>::new(), Tables::new());
        for finding in &self.findings {
            let (graph, outcome) = (&finding.graph, finding.outcome);
            for (node, contents) in graph.nodes() {
                if finding.topic == Topic::Ops {
                    by_op.entry(&contents.op).or_default().push(Observation { graph, node, outcome });
                } else if finding.topic == Topic::Weights && outcome == Outcome::TAKEN && prepares_weights(graph, node)
                {
                    let stored = contents.input(0).map(|id| format!("dtype(x) == {}", graph[id].ty.dtype()));
                    let body = stored.map(|when| format!("when = {}\n", quoted(when))).unwrap_or_default();
                    tables.entry(ABSORB).or_default().entry(body).or_default().insert(contents.op.clone());
                }
            }
        }
        for (op, seen) in by_op.iter().filter(|(_, seen)| !seen.iter().all(Observation::is_refused)) {
            for (table, body) in explain(dialect, op, seen) {
                tables.entry(table).or_default().entry(body).or_default().insert(Name::clone(op));
            }
        }
        let mut text = format!(
            "static_shapes = {}\npinned_axes = 0\n\n[partition]\nkeep = {}\nabsorb = {}\n",
            self.needs_static_shapes,
            quoted(if self.keeps_largest { "largest" } else { "all" }),
            quoted(if self.absorbs_if_whole { "if-whole" } else { "with-readers" }),
        );
        for ((_, table), bodies) in tables {
            let mut bodies = Vec::from_iter(bodies);
            bodies.sort_by(|a, b| a.1.cmp(&b.1));
            for (body, ops) in bodies {
                let ops = quoted(Vec::from_iter(ops.iter().map(|op| &**op)));
                write!(text, "\n[[{table}]]\nops = {ops}\n{body}").ok();
            }
        }
        text
    }
}

fn explain(dialect: &dyn Dialect, op: &str, seen: &[Observation<'_>]) -> Vec<((usize, &'static str), String)> {
    let operands = seen.iter().map(|one| one.graph[one.node].operands().len()).max().unwrap_or(0);
    let refused = Vec::from_iter(seen.iter().map(Observation::is_refused));
    let mut open = refused.clone();
    let mut tables = vec![(ACCEPT, accept_table(seen, operands, &mut open))];
    let nodes = Vec::from_iter(seen.iter().map(|one| Measured::new(dialect, one.graph, one.node, Work::default())));
    let conditions = conditions(&dialect.schema(op).map(|schema| schema.attrs).unwrap_or_default(), operands, &nodes);
    let admitted = Vec::from_iter(refused.iter().map(|is_refused| !is_refused));
    let refusals = cover(&conditions, open, &admitted);
    tables.extend(refusals.iter().map(|all| (REFUSE, form(all, "the device does not take this op"))));
    let with = |outcome| Vec::from_iter(seen.iter().map(|one| one.outcome == outcome));
    let (failed, taken) = (with(Outcome::Fails), with(Outcome::TAKEN));
    let failures = if taken.contains(&true) { cover(&conditions, failed, &taken) } else { vec![Vec::new()] };
    tables.extend(failures.iter().map(|all| (FATAL, form(all, "the runtime fails on this op"))));
    tables
}

/// States the types that were taken, and each other limit that explains one of the `open` refusals.
fn accept_table(seen: &[Observation<'_>], operands: usize, open: &mut [bool]) -> String {
    let (types, breaks_types) = type_limit(seen, Observation::computed);
    let (mut lines, mut typed, mut constant) = (format!("types = {types}\n"), Vec::new(), Vec::new());
    for (limit, breaks) in limits(seen, operands) {
        // An operand's own types would lift the general ones, so those cannot say that it must be constant.
        if !matches!(limit, Limit::Constant(_)) {
            close(open, &breaks_types);
        }
        let is_sound = seen.iter().zip(&breaks).all(|(one, breaks)| one.is_refused() || !breaks);
        match limit {
            _ if !is_sound || !close(open, &breaks) => {}
            Limit::Line(line) => lines += &line,
            Limit::OperandTypes(entry) => typed.push(entry),
            Limit::Constant(position) => constant.push(position),
        }
    }
    if !typed.is_empty() {
        writeln!(lines, "operand_types = {{ {} }}", typed.join(", ")).ok();
    }
    if !constant.is_empty() {
        writeln!(lines, "constant = {constant:?}").ok();
    }
    lines
}

/// Marks the cases as explained, and says whether any was open.
fn close(open: &mut [bool], explained: &[bool]) -> bool {
    let closed = open.iter_mut().zip(explained).filter(|(_, is_explained)| **is_explained);
    closed.fold(false, |any, (is_open, _)| std::mem::take(is_open) || any)
}

/// Each limit, with the cases that break it.
fn limits(seen: &[Observation<'_>], operands: usize) -> Vec<(Limit, Vec<bool>)> {
    let mut all = Vec::new();
    for position in 0..operands {
        let is_computed = |one: &Observation<'_>| one.operand(position).is_some_and(|id| !one.graph.is_constant(id));
        if seen.iter().any(|one| !one.is_refused() && one.operand(position).is_some()) {
            let (types, breaks) = type_limit(seen, |one| Vec::from_iter(one.operand(position)));
            all.insert(0, (Limit::Constant(position), seen.iter().map(is_computed).collect()));
            all.push((Limit::OperandTypes(format!("{position} = {types}")), breaks));
        }
    }
    let (types, breaks) = type_limit(seen, Observation::results);
    all.push((Limit::Line(format!("result_types = {types}\n")), breaks));
    let rank = |one: &Observation<'_>| one.tensors().iter().map(|&id| one.graph[id].ty.rank()).max().unwrap_or(0);
    let highest = seen.iter().filter(|one| !one.is_refused()).map(rank).max().unwrap_or(0);
    all.push((Limit::Line(format!("max_rank = {highest}\n")), seen.iter().map(|one| rank(one) > highest).collect()));
    all
}

/// The list of the types that these tensors had where the op was not refused, and the cases that have others.
fn type_limit<'a>(seen: &[Observation<'a>], tensors: impl Fn(&Observation<'a>) -> Vec<ValueId>) -> (String, Vec<bool>) {
    let types = |one: &Observation<'a>| {
        Vec::from_iter(tensors(one).into_iter().map(|id| TypeName::of(&one.graph[id].ty.element).to_string()))
    };
    let taken: BTreeSet<String> = seen.iter().filter(|one| !one.is_refused()).flat_map(types).collect();
    let breaks = seen.iter().map(|one| types(one).iter().any(|ty| !taken.contains(ty))).collect();
    (quoted(Vec::from_iter(taken)), breaks)
}

/// Conjunctions that together hold on the `open` cases, as far as possible, and that hold on none of `spared`.
fn cover<'a>(conditions: &'a [Condition], mut open: Vec<bool>, spared: &[bool]) -> Vec<Vec<&'a Condition>> {
    let mut found = Vec::new();
    while let Some(case) = open.iter().position(|&is_open| is_open) {
        let fitting = Vec::from_iter(conditions.iter().filter(|condition| condition.holds[case]));
        let holds = |all: &[&Condition], case: usize| all.iter().all(|condition| condition.holds[case]);
        let best = |candidates: Vec<Vec<&'a Condition>>| {
            let sound = candidates.into_iter().filter(|all| !(0..open.len()).any(|at| spared[at] && holds(all, at)));
            sound.rev().max_by_key(|all| (0..open.len()).filter(|&at| open[at] && holds(all, at)).count())
        };
        let pairs = || fitting.iter().enumerate().flat_map(|(at, &b)| fitting[..at].iter().map(move |&a| vec![a, b]));
        let chosen = best(fitting.iter().map(|&one| vec![one]).collect()).or_else(|| best(pairs().collect()));
        open[case] = false;
        if let Some(all) = chosen {
            (0..open.len()).for_each(|at| open[at] &= !holds(&all, at));
            found.push(all);
        }
    }
    found
}

fn form(all: &[&Condition], what: &str) -> String {
    let Some(last) = all.last() else { return format!("reason = {}\n", quoted(what)) };
    let joined = |part: fn(&Condition) -> &str| Vec::from_iter(all.iter().map(|one| part(one))).join(" and ");
    let (when, reason) = (joined(|one| &one.text), format!("{what} where {}", joined(|one| &one.words)));
    format!("when = {}\nkind = {}\nreason = {}\n", quoted(when), quoted(last.kind.name()), quoted(reason))
}
