//! What is known about single operations: their inherent attributes, custom forms and the names of their results.

mod builtin;
mod fields;
mod form;
mod hlo;
mod signature;
mod table;
mod tensorflow;

use std::collections::HashMap;
use std::sync::LazyLock;

use form::CustomForm;
pub(crate) use hlo::shorten_bounds;
pub(crate) use table::Definition;

use crate::{Attribute, Dictionary, Name, Operation, Sign, Type, Values};

static DEFINITIONS: LazyLock<HashMap<Name, Definition>> = LazyLock::new(|| {
    let tables =
        [include_str!("builtin.ops"), include_str!("hlo.ops"), include_str!("tensorflow.ops"), include_str!("tfl.ops")];
    tables.into_iter().flat_map(table::read).map(|definition| (definition.name.clone(), definition)).collect()
});

pub(crate) fn definition(op: &str) -> Option<&'static Definition> {
    DEFINITIONS.get(op)
}

/// Looks up a name that was written without quotes, and perhaps without its dialect.
pub(crate) fn custom_form(word: &str) -> Option<(&'static Definition, &'static CustomForm)> {
    let prefixed = || ["func", "builtin"].iter().find_map(|dialect| definition(&format!("{dialect}.{word}")));
    let known = definition(word).or_else(prefixed)?;
    Some((known, known.form.as_ref()?))
}

/// Whether an attribute belongs to the definition of an operation. `None` if that is not known.
pub fn is_inherent(op: &str, key: &str) -> Option<bool> {
    definition(op)?.is_inherent(key)
}

/// The inherent attributes and the discardable ones.
pub(crate) fn grouped_attributes(op: &Operation) -> (Dictionary, Dictionary) {
    let known = definition(&op.name);
    let (mut inherent, mut discardable) = (Dictionary::default(), Dictionary::default());
    for (group, written_as_inherent) in [(&op.attributes, false), (&op.properties, true)] {
        for (key, value) in group.iter() {
            let is_inherent = known.and_then(|known| known.is_inherent(key)).unwrap_or(written_as_inherent);
            if is_inherent { &mut inherent } else { &mut discardable }.insert(key.clone(), value.clone());
        }
    }
    (inherent, discardable)
}

fn dialect(op: &str) -> &str {
    op.split_once('.').map_or("", |(dialect, _)| dialect)
}

/// Whether the regions of an operation see no value from outside.
pub(crate) fn is_isolated(op: &str) -> bool {
    matches!(op, "builtin.module" | "func.func")
}

/// Whether the operations in a region run in order, so that none can use a later one's result.
pub(crate) fn is_ordered(owner: &str) -> bool {
    matches!(dialect(owner), "func" | "tfl" | "tf" | "tf_device" | "stablehlo" | "mhlo")
}

/// The dialect whose prefix is left out directly inside an operation.
pub(crate) fn default_dialect(owner: &str) -> &str {
    if is_isolated(owner) { dialect(owner) } else { "" }
}

pub(crate) fn argument_name(owner: &Operation, index: usize) -> Option<&'static str> {
    match &*owner.name {
        "stablehlo.while" | "mhlo.while" => Some("iterArg"),
        "chlo.scan" => {
            let inputs = *fields::array_values(Type::I32, owner.attribute(builtin::SEGMENTS)?)?.first()?;
            Some(if index < inputs as usize { "input" } else { "carry" })
        }
        _ => None,
    }
}

/// Names for the results, each with the number of results that share it.
pub(crate) fn result_names(op: &Operation, values: &Values) -> Option<Vec<(String, usize)>> {
    let name = match (&*op.name, op.attribute("value"), &op.results[..]) {
        ("arith.constant", Some(Attribute::Bool(value)), [_]) => value.to_string(),
        ("arith.constant", Some(Attribute::Integer(value, Type::Index)), [_]) => format!("c{value}"),
        ("arith.constant", Some(Attribute::Integer(value, ty @ Type::Integer(_, Sign::Signless))), [_]) => {
            format!("c{value}_{ty}")
        }
        ("stablehlo.constant", _, &[result]) if matches!(values[result].element(), Type::Integer(..)) => "c".into(),
        _ => return definition(&op.name)?.result_names(op.results.len()),
    };
    Some(vec![(name, 1)])
}
