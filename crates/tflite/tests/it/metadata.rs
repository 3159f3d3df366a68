use inseam_ir::{Attr, Attrs, Bytes, GraphId, Module, Node};
use inseam_tflite::read;

use crate::files::refusal;
use crate::support::*;

const ENTRIES: [(&str, &[u8]); 4] = [
    ("min_runtime_version", b"2.20.0\0\0\0\0\0\0\0\0\0\0"),
    ("OfflineMemoryAllocation", b"plan"),
    ("model_control_dependencies", &[1, 1, 0]),
    ("TFLITE_METADATA", b"labels"),
];

fn described() -> Module {
    let mut module = op("RANDOM_UNIFORM").list(&[1]).declared([ramp(&[1]).ty()]);
    let entries =
        ENTRIES.map(|(name, data)| Attr::Dict(Attrs::new().with("name", name).with("data", Bytes::from(data))));
    module.extra.set("metadata", entries.to_vec());
    module
}

fn entries(module: &Module) -> Vec<(&str, &[u8])> {
    let tables = module.extra.list("metadata").unwrap().iter();
    let tables = tables.filter_map(|entry| if let Attr::Dict(table) = entry { Some(table) } else { None });
    tables.map(|table| (table.str("name").unwrap(), &table.bytes("data").unwrap()[..])).collect()
}

#[test]
fn an_untouched_model_keeps_all_its_metadata() {
    let mut module = reread(&described());
    module.extra.set("metadata", described().extra.get("metadata").unwrap().clone());
    assert_eq!(entries(&reread(&module)), ENTRIES);
}

#[test]
fn a_change_updates_or_drops_what_it_makes_stale() {
    let mut module = reread(&described());
    module.extra.set("metadata", described().extra.get("metadata").unwrap().clone());
    let graph = &mut module[GraphId::MAIN];
    let gelu = graph.add_op(Node::new("GELU", graph.outputs().to_vec()), [ramp(&[1]).ty()]);
    graph.add_node(Node { has_effects: true, ..Node::new("custom.Log", gelu) });
    let release = b"2.9.0\0\0\0\0\0\0\0\0\0\0\0";
    // One graph, with one edge from op 0 to op 2.
    let expected = [(ENTRIES[0].0, &release[..]), (ENTRIES[2].0, &[1, 1, 1, 0, 4]), ENTRIES[3]];
    assert_eq!(entries(&reread(&module)), expected);
}

/// An archive of one empty file, for a place that is `start` bytes into its file.
fn archive(start: usize) -> Vec<u8> {
    let record = |kind: &[u8], size: usize, fields: &[(usize, usize)]| {
        let mut bytes = [kind, &vec![0; size - 4]].concat();
        fields.iter().for_each(|&(at, value)| bytes[at..at + 4].copy_from_slice(&(value as u32).to_le_bytes()));
        bytes
    };
    let (file, entry) = (record(b"PK\x03\x04", 30, &[(26, 1)]), record(b"PK\x01\x02", 46, &[(28, 1), (42, start)]));
    let end = record(b"PK\x05\x06", 22, &[(8, 0x10001), (12, 47), (16, start + 31)]);
    [&file[..], b"a", &entry, b"a", &end].concat()
}

fn followed_by(trailer: impl Fn(usize) -> Vec<u8>) -> Module {
    let model = bytes_of(&described());
    let mut module = read([&model[..], &trailer(model.len())].concat().into()).unwrap();
    module[GraphId::MAIN].add_constant(&ramp(&[100]));
    module
}

#[test]
fn attached_files_follow_the_model_when_it_grows() {
    for module in [followed_by(archive), followed_by(|_| archive(0))] {
        let bytes = bytes_of(&module);
        assert!(bytes.ends_with(&archive(bytes.len() - archive(0).len())));
    }
    assert!(bytes_of(&followed_by(|_| b"signed".to_vec())).ends_with(b"signed"));
    assert!(refusal(&followed_by(|start| archive(start)[40..].to_vec())).contains("zip archive"));
}
