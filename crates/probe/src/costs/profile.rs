//! Reads the profile of one model, and scales a target's prices to it.
//!
//! A model has too few ops of a kind to fit a formula to, so the target keeps the shape of its prices.

use std::collections::{BTreeMap, HashMap, HashSet};

use inseam_ir::{Graph, Module, Node};
use inseam_ops::{Dialect, Work};
use inseam_plan::PlacedOp;
use inseam_targets::Target;
use serde::Deserialize;

use super::fit::list;
use super::{Calibration, figure, median};
use crate::{Failure, Result, Side, quoted};

/// Profiles count whole microseconds, and show less as none.
const LEAST_TIME: f64 = 0.25;

/// The time of each op, or each partition, in one call of a model.
#[derive(Clone, Debug)]
pub struct Profile {
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    op: String,
    /// The node's name, or the list of its results' names.
    name: String,
    side: Side,
    microseconds: f64,
}

#[derive(Deserialize)]
struct Event {
    #[serde(default)]
    name: String,
    #[serde(default)]
    dur: f64,
    #[serde(default)]
    args: Arguments,
}

#[derive(Default, Deserialize)]
struct Arguments {
    op_name: Option<String>,
    provider: Option<String>,
}

impl Profile {
    /// Reads a JSON trace of ONNX Runtime, or what LiteRT's `benchmark_model` prints, as a table or as CSV.
    pub fn parse(dialect: &dyn Dialect, text: &str) -> Result<Profile> {
        let is_trace = text.trim_start().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'));
        let entries = if is_trace { trace(text)? } else { run_order(dialect, text) };
        if entries.is_empty() {
            let how = "benchmark_model --enable_op_profiling=true, or ONNX Runtime's enable_profiling";
            return Err(Failure(format!("the file has no timings of ops; a profile comes from {how}")));
        }
        match entries.iter().find(|entry| !(0.0..1e15).contains(&entry.microseconds)) {
            Some(entry) => Err(Failure(format!("`{}` cannot take {} microseconds", entry.name, entry.microseconds))),
            None => Ok(Profile { entries }),
        }
    }
}

/// The median over the calls, of which the first is slow.
fn trace(text: &str) -> Result<Vec<Entry>> {
    let events: Vec<Event> =
        serde_json::from_str(text).map_err(|error| Failure(format!("the trace is damaged: {error}")))?;
    let mut times: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for Event { name, dur, args } in &events {
        if let (Some(name), Some(op), Some(provider)) =
            (name.strip_suffix("_kernel_time"), &args.op_name, &args.provider)
        {
            let side = if provider == "CPUExecutionProvider" { Side::Host } else { Side::Device };
            times.entry((name, op, side)).or_default().push(*dur);
        }
    }
    let entry = |((name, op, side), times): ((&str, &String, _), _)| {
        Some(Entry { op: op.clone(), name: name.into(), side, microseconds: median(times)? })
    };
    Ok(times.into_iter().filter_map(entry).collect())
}

/// The tables headed "Run Order", but for those of the start-up and of a delegate's insides.
fn run_order(dialect: &dyn Dialect, text: &str) -> Vec<Entry> {
    let calls = text.split_once("Regular Benchmark Runs").map_or(text, |(_, calls)| calls);
    let outer = calls.split_once("Delegate internal").map_or(calls, |(outer, _)| outer);
    let rows = outer.split("Run Order").skip(1).flat_map(|table| {
        let mut lines = table.lines().skip(1).take_while(|line| !line.trim().is_empty() && !line.contains("====="));
        let column = fields(lines.next().unwrap_or_default()).skip(1).position(|heading| heading.contains("avg"));
        lines.filter_map(move |line| row(dialect, line, column?))
    });
    rows.collect()
}

fn fields(line: &str) -> impl Iterator<Item = &str> + Clone {
    line.split(['\t', ',']).map(str::trim).filter(|field| !field.is_empty())
}

/// A row is a type, some numbers and a name. The first and the last may hold separators themselves.
fn row(dialect: &dyn Dialect, line: &str, column: usize) -> Option<Entry> {
    let number = |field: &str| field.trim_end_matches('%').parse::<f64>().ok();
    let rest = fields(line).skip_while(|field| number(field).is_none());
    let microseconds = 1e3 * number(rest.clone().nth(column)?)?;
    let name = Vec::from_iter(rest.skip_while(|field| number(field).is_some())).join(", ");
    let kind = fields(line).next()?.split('/').next()?;
    let Some((results, _)) = name.strip_prefix('[').and_then(|name| name.rsplit_once(']')) else {
        return name.starts_with("Delegate/").then(|| Entry {
            op: kind.into(),
            name,
            side: Side::Device,
            microseconds,
        });
    };
    // A partition is listed as an op that is named after its delegate.
    let is_partition =
        dialect.schema(kind).is_none() && ["elegate", "Dispatch", "LITERT"].iter().any(|it| kind.contains(it));
    let side = if is_partition { Side::Device } else { Side::Host };
    Some(Entry { op: kind.into(), name: results.into(), side, microseconds })
}

/// Measured and estimated microseconds.
#[derive(Clone, Copy, Default)]
struct Tally(f64, f64);

impl Tally {
    fn factor(self) -> Option<f64> {
        (self.0 > 0.0 && self.1 > 0.0).then(|| self.0 / self.1)
    }
}

/// What a profile may call a node. One without a name of its own also answers to none.
fn names(graph: &Graph, node: &Node) -> Vec<String> {
    let own = node.location.origins().first().map_or("", |origin| &origin.name);
    let results = Vec::from_iter(node.outputs.iter().map(|&id| &*graph[id].name));
    let nameless = results.contains(&own).then(String::new);
    [results.join(", "), own.into()].into_iter().chain(nameless).collect()
}

impl Entry {
    /// ONNX Runtime calls a node without a name by its type and a number.
    fn number(&self) -> Option<u64> {
        self.name.strip_prefix(&self.op)?.strip_prefix('_')?.parse().ok()
    }
}

impl Calibration {
    /// `ops` are those of `module` as `target` places them, and `estimate` is the time that it gives the model.
    pub fn scale(
        dialect: &dyn Dialect,
        target: &Target,
        profile: &Profile,
        module: &Module,
        ops: &[PlacedOp],
        estimate: f64,
    ) -> Result<Calibration> {
        let mut left: HashMap<(String, String), Vec<&Entry>> = HashMap::new();
        let nodes = module.graphs().flat_map(|(_, graph)| graph.nodes().map(move |(_, node)| (graph, node)));
        let known = HashSet::<_>::from_iter(nodes.flat_map(|(graph, node)| names(graph, node)));
        let mut entries = Vec::from_iter(&profile.entries);
        entries.sort_by_key(|entry| entry.number());
        for entry in entries.into_iter().rev() {
            let is_nameless = entry.number().is_some() && !known.contains(&entry.name);
            let name = if is_nameless { String::new() } else { entry.name.clone() };
            left.entry((entry.op.clone(), name)).or_default().push(entry);
        }
        let has = |side| profile.entries.iter().any(|entry| entry.side == side);
        // Ops that the profile does not name are tallied together, under no name.
        let mut tallies: BTreeMap<(Side, Option<&str>), Tally> = BTreeMap::new();
        let crossings = estimate - ops.iter().map(|placed| placed.microseconds).sum::<f64>();
        for placed in ops {
            let (graph, node) = (&module[placed.graph], &module[placed.graph][placed.node]);
            let (names, op) = (names(graph, node), node.op.rsplit('.').next().unwrap_or_default());
            let entry = names.into_iter().find_map(|name| left.get_mut(&(op.to_owned(), name))?.pop());
            let is_on_device = entry.map_or(placed.device.is_some() && has(Side::Device), |it| it.side == Side::Device);
            let cost = target.op_cost(dialect, graph, placed.node, Work::of_node(dialect, graph, placed.node));
            let (side, price) = match is_on_device {
                true if placed.device.is_some() => (Side::Device, placed.microseconds),
                true => (Side::Device, cost.device),
                false => (Side::Host, cost.host),
            };
            let tally = tallies.entry((side, entry.map(|_| &*node.op))).or_default();
            *tally = Tally(tally.0 + entry.map_or(0.0, |entry| entry.microseconds.max(LEAST_TIME)), tally.1 + price);
        }
        if has(Side::Host) && tallies.keys().all(|(_, op)| op.is_none()) {
            return Err(Failure("the profile names none of the model's ops, so it is that of another model".into()));
        }
        let mut unnamed = Vec::from_iter(left.into_values().flatten());
        unnamed.sort_by(|a, b| a.microseconds.total_cmp(&b.microseconds));
        unnamed.iter().for_each(|entry| tallies.entry((entry.side, None)).or_default().0 += entry.microseconds);
        // The time of a whole partition includes its start and its transfers.
        let partitions = tallies.get_mut(&(Side::Device, None)).filter(|tally| tally.factor().is_some());
        let crossing_factor = partitions.and_then(|tally| {
            tally.1 += crossings;
            tally.factor()
        });
        let toml = crossing_factor.map(|factor| scaled_crossing(target, factor)).unwrap_or_default();
        let formulas = [Side::Device, Side::Host].into_iter().flat_map(|side| formulas(&tallies, side));
        Ok(Calibration { toml: toml + &list("formula", formulas), timings: profile.entries.len(), median_error: None })
    }
}

fn scaled_crossing(target: &Target, factor: f64) -> String {
    let [launch, fixed, per_byte, per_element] = target.crossing_prices().map(|price| price * factor);
    let [launch, fixed, bytes, elements] = [launch, fixed, per_byte.recip(), per_element.recip()].map(figure);
    format!("launch = {launch}\ntransfer = {fixed}\ntransfer_bytes_per_us = {bytes}\nrequantized_per_us = {elements}\n")
}

/// One factor for all ops of a side, and a further one for each that was timed by itself.
fn formulas(tallies: &BTreeMap<(Side, Option<&str>), Tally>, side: Side) -> Vec<String> {
    let named = || tallies.iter().filter_map(|(&(own, op), tally)| Some((op.filter(|_| own == side)?, *tally)));
    let total = named().fold(Tally::default(), |sum, (_, tally)| Tally(sum.0 + tally.0, sum.1 + tally.1));
    let general = tallies.get(&(side, None)).and_then(|rest| rest.factor()).or(total.factor());
    let Some(general) = general else { return Vec::new() };
    let scaled = |factor: f64| format!("{0} = \"{0} * {1}\"", side.key(), figure(factor));
    let each = named()
        .filter_map(|(op, tally)| Some(format!("ops = {}, {}", quoted(vec![op]), scaled(tally.factor()? / general))));
    [scaled(general)].into_iter().chain(each).collect()
}
