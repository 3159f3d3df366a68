//! Finds the rates and the formulas that explain the timings of each op.
//!
//! A price is a sum of terms. Where an op has kernels that cost very differently, its timings are first divided by a
//! condition. Terms and conditions are expressions of a target file, so what is fitted is exactly what is written.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use inseam_ir::{DType, Graph, Name};
use inseam_ops::{Dialect, Work, working_dtype};
use inseam_targets::{Measure, Measured};
use rayon::prelude::*;

use super::least_squares::{self, Fit, PENALTY};
use super::{figure, median};
use crate::{Side, quoted};

const MAX_DEPTH: usize = 3;
const MIN_SAMPLES: usize = 5;

/// The time of the one op of a graph.
pub struct Sample {
    pub side: Side,
    pub graph: Graph,
    pub time: f64,
    /// What an error is measured against.
    pub scale: f64,
}

const ONE: &str = "1";
/// The terms that rates price, each with its key.
const RATES: [(&str, &str); 4] = [
    (ONE, "overhead"),
    ("work.macs", "macs_per_us"),
    ("work.arithmetic", "arithmetic_per_us"),
    ("work.bytes", "bytes_per_us"),
];

/// For every op. Arithmetic comes late, since a fused activation adds to it and costs next to nothing.
const TERMS: &[&str] = &[
    ONE,
    "work.results",
    "work.elements",
    "work.bytes",
    "max(0, work.bytes - 500000)",
    "work.macs",
    "work.runs",
    "(len(inputs) + len(outputs))",
    "work.results * rank(out)",
    "work.results / product(open_shape(out)[-1:])",
    "work.arithmetic",
    "work.runs * work.arithmetic / work.results",
];

/// For convolutions and matrix products, besides those of [`tiled`].
const PRODUCT_TERMS: &[&str] = &[
    "work.matrices",
    "work.rows",
    "work.rows * work.taps",
    "work.matrices * work.columns * work.taps * work.depth",
    "work.matrices * work.rows * work.taps * work.depth",
];

const GATES: &[&str] = &[
    "is_float(x)",
    "is_float(y)",
    "is_quantized(x)",
    "work.runs == 1",
    "work.runs == work.results",
    "work.runs * 8 > work.results",
    "open_shape(x) == open_shape(y)",
    "work.elements == work.results",
    "work.rows == 1",
    "work.columns == 1",
    "work.matrices == 1",
    "work.taps == 1",
    "work.taps <= 9",
    "work.taps <= 25",
];

/// Kernels work on whole tiles of rows, columns and depth, or on whole vectors of the channels of a depthwise filter.
fn tiled() -> Vec<String> {
    let tiles = |name: &str, size: usize| {
        if size == 1 { format!("work.{name}") } else { format!("ceil(work.{name} / {size})") }
    };
    let mut terms = Vec::new();
    for width in [8, 16, 32, 64] {
        let vectors = format!("work.rows * {}", tiles("matrices", width));
        terms.extend([format!("{vectors} * work.taps"), vectors]);
        for height in [1, 4, 6] {
            let outputs = format!("work.matrices * {} * {}", tiles("rows", height), tiles("columns", width));
            terms.extend([1, 8].map(|depth| format!("{outputs} * work.taps * {}", tiles("depth", depth))));
            terms.extend([format!("{outputs} * work.taps"), outputs].into_iter().filter(|_| height == 1));
        }
    }
    terms
}

fn parsed(texts: impl IntoIterator<Item = impl Into<String>>) -> Vec<(String, Measure)> {
    let parse = |text: String| (text.clone(), Measure::parse(&text).expect("a valid expression"));
    texts.into_iter().map(Into::into).map(parse).collect()
}

static ALL_TERMS: LazyLock<Vec<(String, Measure)>> =
    LazyLock::new(|| parsed([TERMS, PRODUCT_TERMS].concat().into_iter().map(String::from).chain(tiled())));
static ALL_GATES: LazyLock<Vec<(String, Measure)>> = LazyLock::new(|| parsed(GATES.iter().copied()));

/// A sample in numbers. Its terms and its time are divided by its scale.
struct Row {
    terms: Vec<f64>,
    gates: Vec<Option<bool>>,
    time: f64,
}

impl Row {
    fn of(dialect: &dyn Dialect, sample: &Sample) -> ((Side, Name, DType), Row) {
        let (graph, (id, node)) = (&sample.graph, sample.graph.nodes().next().expect("one op"));
        let work = Work::of_node(dialect, graph, id);
        let measured = Measured::new(dialect, graph, id, work);
        let count = if work.macs > 0.0 { ALL_TERMS.len() } else { TERMS.len() };
        let term = |(_, term): &(_, Measure)| measured.value(term).number().unwrap_or(0.0) / sample.scale;
        let mut terms = Vec::from_iter(ALL_TERMS[..count].iter().map(term));
        terms.resize(ALL_TERMS.len(), 0.0);
        let gates = ALL_GATES.iter().map(|(_, gate)| measured.value(gate).truth()).collect();
        (
            (sample.side, node.op.clone(), working_dtype(graph, node)),
            Row { terms, gates, time: sample.time / sample.scale },
        )
    }
}

/// The rows that meet some conditions, and their price.
struct Branch<'a> {
    conditions: Vec<String>,
    rows: Vec<&'a Row>,
    fit: Fit,
}

impl<'a> Branch<'a> {
    fn new(conditions: Vec<String>, rows: Vec<&'a Row>) -> Branch<'a> {
        let is_product = rows.iter().any(|row| row.terms[TERMS.len()] > 0.0);
        let width = if is_product { ALL_TERMS.len() } else { TERMS.len() };
        let fit = least_squares::fit(&Vec::from_iter(rows.iter().map(|row| (&row.terms[..width], row.time))));
        Branch { conditions, rows, fit }
    }

    fn divided_by(&self, gate: usize) -> Option<[Branch<'a>; 2]> {
        let part = |truth| Vec::from_iter(self.rows.iter().copied().filter(|row| row.gates[gate] == Some(truth)));
        let (inside, outside, text) = (part(true), part(false), &ALL_GATES[gate].0);
        let is_fair = inside.len().min(outside.len()) >= MIN_SAMPLES && inside.len() + outside.len() == self.rows.len();
        let branch = |(condition, rows)| Branch::new([&self.conditions[..], &[condition]].concat(), rows);
        is_fair.then(|| [(text.clone(), inside), (format!("not ({text})"), outside)].map(branch))
    }

    fn leaves(self) -> Vec<Branch<'a>> {
        let score = |parts: &[Branch<'_>; 2]| parts[0].fit.score + parts[1].fit.score + 3.0 * PENALTY;
        let divisions =
            (0..GATES.len()).filter(|_| self.conditions.len() < MAX_DEPTH).filter_map(|it| self.divided_by(it));
        match divisions.min_by(|a, b| score(a).total_cmp(&score(b))) {
            Some(parts) if score(&parts) < self.fit.score => parts.into_iter().flat_map(Branch::leaves).collect(),
            _ => vec![self],
        }
    }

    fn errors(&self) -> impl Iterator<Item = f64> {
        let price = |row: &Row| self.fit.terms.iter().map(|&(term, price)| price * row.terms[term]).sum::<f64>();
        self.rows.iter().map(move |row| (price(row) - row.time).abs())
    }

    fn keys(&self, side: Side) -> String {
        let term = |&(term, price): &(usize, f64)| match &*ALL_TERMS[term].0 {
            ONE => figure(price),
            text => format!("{} * {text}", figure(price)),
        };
        let sum = Some(Vec::from_iter(self.fit.terms.iter().map(term)).join(" + ")).filter(|sum| !sum.is_empty());
        let when = (!self.conditions.is_empty()).then(|| format!("when = {}, ", quoted(self.conditions.join(" and "))));
        format!("{}{} = {}", when.unwrap_or_default(), side.key(), quoted(sum.unwrap_or("0".into())))
    }
}

/// The microseconds for one unit of each of [`RATES`].
fn prices(rows: &[&Row]) -> [f64; 4] {
    let columns = RATES.map(|(term, _)| TERMS.iter().position(|own| *own == term).expect("a term"));
    let values = Vec::from_iter(rows.iter().map(|row| columns.map(|column| row.terms[column])));
    let fit = least_squares::fit(&Vec::from_iter(values.iter().zip(rows).map(|(values, row)| (&values[..], row.time))));
    std::array::from_fn(|at| fit.terms.iter().find(|(column, _)| *column == at).map_or(0.0, |(_, price)| *price))
}

fn rate_keys(prices: [f64; 4]) -> String {
    let key = |(&(term, key), price): (&(&str, &str), f64)| {
        format!("{key} = {}", figure(if term == ONE { price } else { price.recip() }))
    };
    Vec::from_iter(RATES.iter().zip(prices).map(key)).join(", ")
}

/// The keys `device`, `host` and `formula`, and the median error. `is_complete` lets the ops that were timed stand
/// for those that were not.
pub fn tables(dialect: &dyn Dialect, samples: &[Sample], is_complete: bool) -> (String, Option<f64>) {
    let rows: Vec<_> = samples.par_iter().map(|sample| Row::of(dialect, sample)).collect();
    let mut groups: BTreeMap<(Side, &Name), BTreeMap<DType, Vec<&Row>>> = BTreeMap::new();
    for ((side, op, dtype), row) in &rows {
        groups.entry((*side, op)).or_default().entry(*dtype).or_default().push(row);
    }
    let fit_types = |((side, op), types): ((Side, &Name), BTreeMap<DType, Vec<_>>)| {
        // The type with most timings stands for those that have none.
        let mut types = Vec::from_iter(types);
        types.sort_by_key(|(dtype, rows)| std::cmp::Reverse((*dtype == DType::F32, rows.len())));
        let fits = types.into_iter().enumerate().map(move |(position, (dtype, rows))| {
            let types = (position > 0).then(|| format!("types = {}, ", quoted(vec![dtype.name()])));
            let scope = format!("ops = {}, {}", quoted(vec![&**op]), types.unwrap_or_default());
            (side, scope, prices(&rows), Branch::new(Vec::new(), rows).leaves())
        });
        Vec::from_iter(fits)
    };
    let fits: Vec<_> = groups.into_par_iter().flat_map_iter(fit_types).collect();
    let mut text = String::new();
    for side in [Side::Device, Side::Host] {
        let own = || fits.iter().filter(move |(own, ..)| *own == side);
        let typical =
            |at: usize| median(own().map(|(_, _, prices, _)| prices[at]).filter(|&price| price > 0.0).collect());
        let general =
            typical(0).filter(|_| is_complete).map(|_| rate_keys([0, 1, 2, 3].map(|at| typical(at).unwrap_or(0.0))));
        text += &list(
            side.key(),
            general.into_iter().chain(own().map(|(_, scope, prices, _)| scope.clone() + &rate_keys(*prices))),
        );
    }
    let leaves =
        || fits.iter().flat_map(|(side, scope, _, leaves)| leaves.iter().map(move |leaf| (*side, scope, leaf)));
    text += &list("formula", leaves().map(|(side, scope, leaf)| scope.clone() + &leaf.keys(side)));
    (text, median(leaves().flat_map(|(.., leaf)| leaf.errors()).collect()))
}

/// A key with a list of inline tables.
pub fn list(key: &str, tables: impl Iterator<Item = String>) -> String {
    format!("{key} = [\n{}]\n", String::from_iter(tables.map(|keys| format!("  {{ {keys} }},\n"))))
}
