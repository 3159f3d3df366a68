//! A target file as it is written. `docs/targets.md` says what each key means.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroUsize};

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use crate::error::{Lines, Result};
use crate::partition::{Absorb, CpuCall, Keep, Order, Side};
use crate::patterns::Outcome;
use crate::{Objective, Precision, RefusalKind, letter_case};

const FORMAT: u32 = 1;

pub type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    #[serde(rename = "format")]
    _format: u32,
    pub extends: Option<Text>,
    #[serde(default)]
    pub without: Vec<Text>,
    pub description: Option<String>,
    pub dialect: Option<Text>,
    pub runtime: Option<String>,
    pub runtime_version: Option<String>,
    pub overview: Option<bool>,
    pub measured: Option<bool>,
    pub precision: Option<Precision>,
    pub quantized_in_floats: Option<bool>,
    pub rounds_halves_away: Option<bool>,
    pub widen_constant_outputs: Option<bool>,
    pub objective: Option<Objective>,
    pub static_shapes: Option<bool>,
    pub pinned_axes: Option<usize>,
    pub distinct_outputs: Option<bool>,
    pub any_op: Option<bool>,
    pub host: Option<Text>,
    pub partition_op: Option<String>,
    pub rules: Option<Vec<String>>,
    #[serde(default)]
    pub runtime_options: BTreeMap<String, String>,
    #[serde(default)]
    pub partition: Partition,
    #[serde(default)]
    pub split: Split,
    #[serde(default)]
    pub type_sets: BTreeMap<Text, Vec<Text>>,
    #[serde(default)]
    pub op_sets: BTreeMap<Text, Vec<Text>>,
    #[serde(default)]
    pub define: Vec<Text>,
    pub all_ops: Option<Spanned<Group>>,
    #[serde(default)]
    pub accept: Vec<Spanned<Group>>,
    #[serde(default)]
    pub absorb: Vec<Spanned<SpecialCaseTable>>,
    #[serde(default)]
    pub refuse: Vec<Spanned<SpecialCaseTable>>,
    #[serde(default)]
    pub miscomputed: Vec<Spanned<SpecialCaseTable>>,
    #[serde(default)]
    pub fatal: Vec<Spanned<SpecialCaseTable>>,
    #[serde(default)]
    pub unloadable: Vec<Spanned<SpecialCaseTable>>,
    #[serde(default)]
    pub unloadable_in_body: Vec<Spanned<SpecialCaseTable>>,
    #[serde(default)]
    pub warn: Vec<Spanned<SpecialCaseTable>>,
    #[serde(default)]
    pub optimiser: Optimiser,
    #[serde(default)]
    pub rewrite: Vec<Rewrite>,
    #[serde(default)]
    pub fuse: Vec<Fuse>,
    pub quantization: Option<Quantization>,
    #[serde(default)]
    pub unit: Vec<Unit>,
    #[serde(default)]
    pub cost: Cost,
    #[serde(default)]
    pub memory: Memory,
    #[serde(default)]
    pub registration: BTreeMap<Text, Text>,
    #[serde(default)]
    pub quantize: Quantize,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quantize {
    pub narrow: Option<Text>,
    pub wide: Option<Text>,
    pub wide_bias: Option<Text>,
    pub symmetric: Option<Vec<Text>>,
    pub shared: Option<Vec<Text>>,
    pub absorbed: Option<Vec<Text>>,
    pub per_tensor: Option<Vec<Text>>,
    pub plain: BTreeMap<Text, Vec<usize>>,
    pub fixed: BTreeMap<Text, (f64, f64)>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    pub basis: Option<String>,
    pub scarce: Option<bool>,
    pub alignment: Option<u32>,
    pub fixed: Option<u32>,
    pub per_graph: Option<u32>,
    pub per_tensor: Option<u32>,
    pub per_op: Option<u32>,
    pub planning_per_tensor: Option<u32>,
    pub offline_plan: Option<bool>,
    pub in_place: Option<Vec<Text>>,
    pub compiler: Option<Compiler>,
    pub formula: Vec<MemoryFormula>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Compiler {
    pub brick: Option<NonZeroU16>,
    pub reshapes: Vec<Text>,
    pub slices: Vec<Text>,
    pub joins: Vec<Text>,
    pub pads: Vec<Text>,
    pub pad_readers: Vec<Text>,
    pub activations: Vec<Text>,
    pub cascades: Vec<Text>,
    pub linear: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MemoryFormula {
    pub ops: Option<Vec<Text>>,
    pub types: Option<Vec<Text>>,
    pub when: Option<Text>,
    pub persistent: Option<Text>,
    pub scratch: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    pub keep: Option<Keep>,
    pub absorb: Option<Absorb>,
    pub order: Option<Order>,
    pub first: Option<Side>,
    pub bodies: Option<Side>,
    pub never_alone: Option<Vec<Text>>,
    pub needs_input: Option<bool>,
    pub fails_without_input: Option<bool>,
    pub host_results: Option<Vec<Text>>,
    pub follows: Option<Text>,
    pub stops: Option<Vec<Text>>,
    pub cpu_call: Option<CpuCall>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Split {
    pub above: Option<NonZeroUsize>,
    pub max_part: Option<NonZeroUsize>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Optimiser {
    pub fold: Option<bool>,
    pub merge: Option<bool>,
    pub shared_elements: Option<usize>,
    pub per_reader: Option<Vec<Text>>,
    pub uninferred: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rewrite {
    pub name: String,
    pub rule: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fuse {
    pub name: String,
    pub rule: Text,
    #[serde(default)]
    pub verdict: Outcome,
    pub reason: Option<String>,
    pub inner_results: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quantization {
    pub dequantize: Text,
    pub quantize: Text,
    pub element: Text,
    #[serde(default)]
    pub clamps: Vec<Text>,
    pub idle: Option<Text>,
    #[serde(default)]
    pub integer_ops: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unit {
    pub ops: Vec<Text>,
    #[serde(default)]
    pub plain: Vec<usize>,
    pub when: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Group {
    pub ops: Vec<Text>,
    pub types: Option<Vec<Text>>,
    pub result_types: Option<Vec<Text>>,
    pub constant_types: Option<Vec<Text>>,
    pub operand_types: BTreeMap<Text, Vec<Text>>,
    pub operand_ranks: BTreeMap<Text, Vec<usize>>,
    pub min_rank: Option<usize>,
    pub max_rank: Option<usize>,
    pub min_dim: Option<i64>,
    pub max_dim: Option<i64>,
    pub max_elements: Option<usize>,
    pub max_version: Option<u32>,
    pub constant: Option<Vec<usize>>,
    pub variable: Option<Vec<usize>>,
    pub host_operands: Option<Vec<usize>>,
    pub all_constant: Option<bool>,
    pub encodings: Option<Vec<String>>,
    pub state: Option<bool>,
    pub attrs: BTreeMap<Text, Vec<toml::Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpecialCaseTable {
    pub name: Option<String>,
    pub ops: Option<Vec<Text>>,
    pub when: Option<Text>,
    pub unless: Option<Text>,
    #[serde(default)]
    pub any_operands: bool,
    #[serde(default)]
    pub whole_unit: bool,
    #[serde(default)]
    pub kind: RefusalKind,
    pub reason: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cost {
    pub basis: Option<String>,
    pub launch: Option<Spanned<f64>>,
    pub transfer: Option<Spanned<f64>>,
    pub transfer_bytes_per_us: Option<Spanned<f64>>,
    pub requantized_per_us: Option<Spanned<f64>>,
    pub device: Vec<Rates>,
    pub host: Vec<Rates>,
    pub formula: Vec<Formula>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Formula {
    pub ops: Option<Vec<Text>>,
    pub types: Option<Vec<Text>>,
    pub when: Option<Text>,
    pub host: Option<Text>,
    pub device: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rates {
    pub ops: Option<Vec<Text>>,
    pub types: Option<Vec<Text>>,
    pub overhead: Option<Spanned<f64>>,
    pub macs_per_us: Option<Spanned<f64>>,
    pub arithmetic_per_us: Option<Spanned<f64>>,
    pub bytes_per_us: Option<Spanned<f64>>,
}

/// Read first, so that a file of a later format is named as that, and not by its first unknown key.
#[derive(Deserialize)]
struct Header {
    format: Option<Spanned<u32>>,
}

impl File {
    pub fn parse(name: &str, text: &str) -> Result<(File, Lines)> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let lines = Lines::new(name, text);
        let located = |error: toml::de::Error| lines.place(error.span().unwrap_or(0..0)).error(error.message());
        let mut table = DeTable::parse(text).map_err(located)?;
        letter_case::tidy(table.get_mut(), false);
        match Header::deserialize(Deserializer::from(table.clone())).map_err(located)?.format {
            None => Err(lines.place(0..0).error(format!("a target file starts with `format = {FORMAT}`"))),
            Some(format) if *format.get_ref() != FORMAT => {
                let message = format!(
                    "the file has format {}, and this inseam reads format {FORMAT}; use a newer inseam",
                    format.get_ref()
                );
                Err(lines.place(format.span()).error(message))
            }
            Some(_) => Ok((File::deserialize(Deserializer::from(table)).map_err(located)?, lines)),
        }
    }
}
