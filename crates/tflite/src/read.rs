use inseam_ir::{Attrs, Bytes, Def, Graph, GraphId, Location, Module, Node, Origin, Port, Signature, ValueId};

use crate::error::{Result, damaged};
use crate::flat::{Decoder, Take, UNKNOWN_FIELDS};
use crate::operator::{self, Code};
use crate::ops::CUSTOM_OPTIONS;
use crate::schema::{IDENTIFIER, MODEL, SCHEMA_VERSION};
use crate::tensor::{self, Role};
use crate::{Error, metadata, storage, trailer};

/// In the `extra` of a value or node: its data lay after the flatbuffer.
pub const APPENDED: &str = "appended";
/// In the `extra` of a module: the file is too old to say which tensors have a rank.
pub const UNMARKED_RANKS: &str = "unmarked_ranks";

/// Whether the bytes start as a `.tflite` file does.
pub fn is_tflite(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(&IDENTIFIER)
}

/// Reads and validates a model. Its constants are slices of `bytes`.
pub fn read(bytes: Bytes) -> std::result::Result<Module, Error> {
    if !is_tflite(&bytes) {
        return Err(Error::NotTflite);
    }
    let mut decoder = Decoder::new(&bytes);
    let mut model = decoder.root(MODEL)?;
    let version = model.take_int("version").unwrap_or(0);
    if version != SCHEMA_VERSION {
        return Err(damaged!("its schema has version {version}, and runtimes read only version {SCHEMA_VERSION}"));
    }
    let mut subgraphs = model.take_tables("subgraphs");
    let mut reader = Reader::new(decoder, &mut model, &subgraphs)?;
    let lookups = metadata::read(&mut model, &|index| reader.buffer(index).map(|buffer| buffer.data))?;

    let mut drafts = Vec::new();
    for (index, table) in subgraphs.drain(..).enumerate() {
        let draft = reader.graph(table, index, lookups.get(index).map_or(&[], Vec::as_slice));
        drafts.push(draft.map_err(|error| error.within(format_args!("subgraph {index}")))?);
    }
    let mut module = assemble(drafts);
    for table in model.take_tables("signature_defs") {
        module.signatures.push(signature(table, &module)?);
    }
    module.validate()?;
    if !reader.marks_ranks {
        model.set(UNMARKED_RANKS, true);
    }
    trailer::read(bytes.slice(reader.decoder.extent()..), &mut model);
    module.extra = model;
    metadata::seal(&mut module);
    Ok(module)
}

#[derive(Clone, Default)]
struct Buffer {
    data: Bytes,
    appended: bool,
}

struct Reader<'a> {
    decoder: Decoder<'a>,
    buffers: Vec<Buffer>,
    codes: Vec<Code>,
    graph_count: usize,
    marks_ranks: bool,
}

/// A graph whose nodes are held back until it is known which graphs have effects.
struct Draft {
    graph: Graph,
    nodes: Vec<Node>,
}

impl<'a> Reader<'a> {
    fn new(decoder: Decoder<'a>, model: &mut Attrs, subgraphs: &[Attrs]) -> Result<Reader<'a>> {
        let mut tensors = subgraphs.iter().filter_map(|graph| graph.list("tensors")).flatten();
        let marks_ranks = tensors.any(|table| matches!(table, inseam_ir::Attr::Dict(t) if t.get("has_rank").is_some()));
        let codes = model.take_tables("operator_codes").into_iter().map(Code::read).collect::<Result<_>>()?;
        let mut reader = Reader { decoder, buffers: Vec::new(), codes, graph_count: subgraphs.len(), marks_ranks };
        for (index, mut table) in model.take_tables("buffers").into_iter().enumerate() {
            if table.get(UNKNOWN_FIELDS).is_some() {
                return Err(damaged!("buffer {index} has fields that are newer than this version of inseam"));
            }
            let appended = reader.appended(&mut table, "offset", "size");
            let appended = appended.map_err(|error| error.within(format_args!("buffer {index}")))?;
            reader.buffers.push(match appended {
                Some(data) => Buffer { data, appended: true },
                None => Buffer { data: table.take_bytes("data").unwrap_or_default(), appended: false },
            });
        }
        Ok(reader)
    }

    /// Data after the flatbuffer. Offsets 0 and 1 are placeholders.
    fn appended(&mut self, table: &mut Attrs, offset: &str, size: &str) -> Result<Option<Bytes>> {
        let (offset, size) = (table.take_int(offset).unwrap_or(0) as usize, table.take_int(size).unwrap_or(0) as usize);
        (offset > 1).then(|| self.decoder.part(offset, size)).transpose()
    }

    /// Buffer 0 means no data, whatever it holds.
    fn buffer(&self, index: i64) -> Result<Buffer> {
        if index == 0 { Ok(Buffer::default()) } else { pick(&self.buffers, index, "buffer").cloned() }
    }

    fn graph(&mut self, mut table: Attrs, position: usize, lookups: &[(i64, Attrs)]) -> Result<Draft> {
        let mut graph = Graph::new(if table.str("name") == Some("") { "".into() } else { table.take_text("name") });
        let (mut tensors, operators) = (table.take_tables("tensors"), table.take_tables("operators"));
        let (inputs, outputs) = (table.take_ints("inputs"), table.take_ints("outputs"));
        for (index, lookup) in lookups {
            pick(&tensors, *index, "tensor")?;
            tensors[*index as usize].set(storage::LOOKUP, lookup.clone());
        }
        let roles = roles(tensors.len(), &inputs, &operators);
        let ids = self.values(&mut graph, tensors, &roles)?;
        graph.set_inputs(pick_all(&ids, &inputs)?);
        graph.set_outputs(pick_all(&ids, &outputs)?);
        let mut nodes = Vec::new();
        for (index, operator) in operators.into_iter().enumerate() {
            let node = self.node(operator, &graph, &ids);
            let mut node = node.map_err(|error| error.within(format_args!("op {index}")))?;
            let name = node.outputs.first().map_or("".into(), |&result| graph[result].name.clone());
            let origin = Origin { graph: position as u32, index: index as u32, op: node.op.clone(), name };
            node.location = Location::original(origin);
            nodes.push(node);
        }
        graph.extra = table;
        Ok(Draft { graph, nodes })
    }

    fn values(&self, graph: &mut Graph, tables: Vec<Attrs>, roles: &[Role]) -> Result<Vec<ValueId>> {
        let mut ids = Vec::with_capacity(tables.len());
        for (index, (mut table, &role)) in tables.into_iter().zip(roles).enumerate() {
            let value = self.buffer(table.take_int("buffer").unwrap_or(0)).and_then(|buffer| {
                let table = if buffer.appended { table.with(APPENDED, true) } else { table };
                tensor::read(table, buffer.data, role, self.marks_ranks)
            });
            ids.push(graph.add_value(value.map_err(|error| error.within(format_args!("tensor {index}")))?));
        }
        for &id in &ids {
            for (_, index) in tensor::companions(&graph[id].extra) {
                let companion = *pick(&ids, index, "tensor")?;
                if !tensor::companions(&graph[companion].extra).is_empty() {
                    return Err(damaged!("the scales of `{}` have scales of their own", graph[id].name));
                }
                graph.value_mut(id).companions.push(companion);
            }
        }
        Ok(ids)
    }

    fn node(&mut self, mut table: Attrs, graph: &Graph, ids: &[ValueId]) -> Result<Node> {
        let (operands, results) = (table.take_ints("inputs"), table.take_ints("outputs"));
        let intermediates = table.take_ints("intermediates");
        if let Some(options) = self.appended(&mut table, "large_custom_options_offset", "large_custom_options_size")? {
            table = table.with(CUSTOM_OPTIONS, options).with(APPENDED, true);
        }
        let code = pick(&self.codes, table.take_int("opcode_index").unwrap_or(0), "operator code")?;
        let mut node = operator::read(table, code, self.graph_count)?;
        let input = |&index: &i64| (index != -1).then(|| pick(ids, index, "tensor").copied()).transpose();
        node.inputs = operands.iter().chain(&intermediates).map(input).collect::<Result<_>>()?;
        node.implicit_inputs = intermediates.len();
        node.outputs = pick_all(ids, &results)?;
        let reads_state = node.reads().any(|value| matches!(graph[value].def, Def::State));
        node.has_effects |= reads_state;
        Ok(node)
    }
}

/// Indices that are out of range are reported where they are used.
fn roles(count: usize, inputs: &[i64], operators: &[Attrs]) -> Vec<Role> {
    let mut roles = vec![Role::Other; count];
    let listed = |field, role| operators.iter().filter_map(move |op| Some((op.ints(field)?, role)));
    let lists = listed("intermediates", Role::Intermediate).chain([(inputs, Role::Input)]);
    for (indices, role) in lists.chain(listed("outputs", Role::Result)) {
        indices.iter().filter(|&&index| (index as usize) < count).for_each(|&index| roles[index as usize] = role);
    }
    roles
}

fn pick<'a, T>(list: &'a [T], index: i64, what: &str) -> Result<&'a T> {
    list.get(index as usize).ok_or_else(|| damaged!("there is no {what} {index}"))
}

fn pick_all(ids: &[ValueId], indices: &[i64]) -> Result<Vec<ValueId>> {
    indices.iter().map(|&index| pick(ids, index, "tensor").copied()).collect()
}

/// Adds the nodes. One that runs a graph with effects has effects itself.
fn assemble(drafts: Vec<Draft>) -> Module {
    let mut callers = vec![Vec::new(); drafts.len()];
    let mut pending = Vec::new();
    for (index, draft) in drafts.iter().enumerate() {
        draft.nodes.iter().flat_map(|node| &node.regions).for_each(|region| callers[region.position()].push(index));
        pending.extend(draft.nodes.iter().any(|node| node.has_effects).then_some(index));
    }
    let mut has_effects = vec![false; drafts.len()];
    while let Some(index) = pending.pop() {
        has_effects[index] = true;
        pending.append(&mut callers[index]);
    }
    let mut module = Module::default();
    for Draft { mut graph, nodes } in drafts {
        for mut node in nodes {
            node.has_effects |= node.regions.iter().any(|region| has_effects[region.position()]);
            graph.add_node(node);
        }
        module.add_graph(graph);
    }
    module
}

fn signature(mut table: Attrs, module: &Module) -> Result<Signature> {
    let key = table.take_text("signature_key");
    let missing = |what: &str| damaged!("signature `{key}` refers to a {what} that is missing");
    let index = table.take_int("subgraph_index").unwrap_or(0) as usize;
    let graph: GraphId = module.graph_ids().nth(index).ok_or_else(|| missing("subgraph"))?;
    let mut ports = |field: &str| -> Result<Vec<Port>> {
        let port = |mut entry: Attrs| {
            let index = entry.int("tensor_index").unwrap_or(0).min(i32::MAX.into());
            if entry.get(UNKNOWN_FIELDS).is_some() {
                return Err(damaged!("signature `{key}` has fields that are newer than this version of inseam"));
            }
            // The values of a graph that has just been read are numbered as in the file.
            let value = Some(ValueId::from_u32(index as u32)).filter(|&value| module[graph].has_value(value));
            Ok(Port { name: entry.take_text("name"), value: value.ok_or_else(|| missing("tensor"))? })
        };
        table.take_tables(field).into_iter().map(port).collect()
    };
    let (inputs, outputs) = (ports("inputs")?, ports("outputs")?);
    Ok(Signature { key, graph, inputs, outputs, extra: table })
}
