//! An operator's table and the [`Node`] that stands for it. Tensor indices are the caller's business.

use inseam_ir::{Attr, Attrs, GraphId, Name, Node};

use crate::error::{Result, damaged, unwritable};
use crate::flat::{Take, UNKNOWN_FIELDS};
use crate::ops::{self, CUSTOM_CODE, CUSTOM_OPTIONS, CUSTOM_PREFIX, OpDef};

/// Runs code that was compiled for an NPU, which its options find by position in the file.
const DISPATCH: &str = "custom.DISPATCH_OP";
const UNKNOWN_PREFIX: &str = "builtin.";

/// The last code that fits the field which old runtimes read.
const LAST_SHORT_CODE: i64 = 127;

/// An entry in the model's list of operator codes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Code {
    pub op: Name,
    pub version: u32,
}

impl Code {
    pub fn read(mut table: Attrs) -> Result<Code> {
        if table.get(UNKNOWN_FIELDS).is_some() {
            return Err(damaged!("an operator code has fields that are newer than this version of inseam"));
        }
        let code = table.int("builtin_code").unwrap_or(0).max(table.int("deprecated_builtin_code").unwrap_or(0));
        let op = match ops::with_code(code) {
            _ if code == CUSTOM_CODE => format!("{CUSTOM_PREFIX}{}", table.take_text("custom_code")).into(),
            Some(def) => def.name.into(),
            None => format!("{UNKNOWN_PREFIX}{code}").into(),
        };
        let version = table.int("version").unwrap_or(1);
        Ok(Code { version: version.try_into().map_err(|_| damaged!("{op} has version {version}"))?, op })
    }

    pub fn write(&self) -> Result<Attrs> {
        let mut table = Attrs::new().with("version", i64::from(self.version));
        let code = if let Some(name) = self.op.strip_prefix(CUSTOM_PREFIX) {
            table.set("custom_code", name);
            CUSTOM_CODE
        } else {
            let unknown = || self.op.strip_prefix(UNKNOWN_PREFIX)?.parse().ok();
            let code = ops::named(&self.op).map(|def| def.code).or_else(unknown);
            code.ok_or_else(|| unwritable!("{} is no TFLite op", self.op))?
        };
        Ok(table.with("builtin_code", code).with("deprecated_builtin_code", code.min(LAST_SHORT_CODE)))
    }
}

/// A node without its tensors. What is not understood of `table` becomes its `extra`.
pub fn read(mut table: Attrs, code: &Code, graph_count: usize) -> Result<Node> {
    let def = ops::named(&code.op);
    let mut node = Node { op: code.op.clone(), version: Some(code.version), ..Node::default() };
    if code.op.starts_with(CUSTOM_PREFIX) {
        node.attrs.set(CUSTOM_OPTIONS, table.take_bytes(CUSTOM_OPTIONS).unwrap_or_default());
    } else if let Some(def) = def {
        read_options(&mut node, def, &mut table, graph_count)?;
    }
    let is_understood = node.attrs.get(UNKNOWN_FIELDS).is_none() && table.get(UNKNOWN_FIELDS).is_none();
    node.has_effects = !is_understood || def.is_none_or(|def| def.has_effects);
    node.extra = table;
    Ok(node)
}

/// Options that are absent, or of another op, leave their tag in `table`, so that they are written as they were.
fn read_options(node: &mut Node, def: &OpDef, table: &mut Attrs, graph_count: usize) -> Result<()> {
    let (tag_field, options_field, tag) = def.tag.fields();
    let mut options = Attrs::new();
    if table.int(tag_field) == Some(tag) && table.get(options_field).is_some() {
        table.remove(tag_field);
        options = table.take_table(options_field).unwrap_or_default();
    } else if tag != 0 && table.get(tag_field).is_none() {
        table.set(tag_field, 0);
    }
    for field in def.regions {
        let indices = match options.remove(field) {
            Some(Attr::Ints(indices)) => indices,
            Some(Attr::Int(index)) => vec![index],
            _ if def.lists_regions() => Vec::new(),
            _ => vec![0],
        };
        for index in indices {
            let region = u32::try_from(index).ok().filter(|&index| (index as usize) < graph_count);
            node.regions.push(GraphId::from_u32(region.ok_or_else(|| damaged!("there is no subgraph {index}"))?));
        }
    }
    node.attrs = def.defaults.clone();
    options.iter().for_each(|(name, value)| node.attrs.set(name.clone(), value.clone()));
    Ok(())
}

/// The table of a node, without its code and its tensors.
pub fn write(node: &Node) -> Result<Attrs> {
    if &*node.op == DISPATCH {
        return Err(unwritable!("it is compiled for an NPU, and holds positions in its file"));
    }
    let mut table = node.extra.clone();
    let is_custom = node.op.starts_with(CUSTOM_PREFIX);
    let def = ops::named(&node.op).filter(|_| !is_custom);
    let is_known = |name: &str| match def {
        Some(def) => name == UNKNOWN_FIELDS || def.defaults.get(name).is_some(),
        None => is_custom && name == CUSTOM_OPTIONS,
    };
    if let Some((name, _)) = node.attrs.iter().find(|(name, _)| !is_known(name)) {
        return Err(unwritable!("{} has no attribute `{name}`", node.op));
    }
    let fields = def.map_or(&[][..], |def| def.regions);
    if !def.is_some_and(OpDef::lists_regions) && fields.len() != node.regions.len() {
        return Err(unwritable!("{} runs {} subgraphs, not {}", node.op, fields.len(), node.regions.len()));
    }
    match (def, node.attrs.get(CUSTOM_OPTIONS)) {
        (Some(def), _) => write_options(node, def, &mut table),
        (None, Some(options)) => table.set(CUSTOM_OPTIONS, options.clone()),
        (None, None) => {}
    }
    Ok(table)
}

fn write_options(node: &Node, def: &OpDef, table: &mut Attrs) {
    let (tag_field, options_field, tag) = def.tag.fields();
    let mut options = def.defaults.clone();
    node.attrs.iter().for_each(|(name, value)| options.set(name.clone(), value.clone()));
    let regions: Vec<i64> = node.regions.iter().map(|region| region.position() as i64).collect();
    for (position, &field) in def.regions.iter().enumerate() {
        options
            .set(field, if def.lists_regions() { Attr::Ints(regions.clone()) } else { Attr::Int(regions[position]) });
    }
    if tag != 0 && (table.get(tag_field).is_none() || options != def.defaults) {
        table.set(tag_field, tag);
        table.set(options_field, options);
    }
}
