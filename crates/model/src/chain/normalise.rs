//! Takes a manifest that someone has edited: keys in any letter case, and spaces around words.

use inseam_ir::{as_known, did_you_mean};
use serde_json::Value;

const MANIFEST: &[&str] = &["kind", "version", "inputs", "outputs", "signature", "parts", "state", "tensors"];
/// The keys of the objects under a key.
const INNER: [(&str, &[&str]); 5] = [
    ("signature", &["key", "inputs", "outputs"]),
    ("parts", &["file", "device", "inputs", "outputs"]),
    ("state", &["initial", "carried"]),
    ("carried", &["input", "output"]),
    ("tensors", &["dtype", "shape", "scale", "zero_point"]),
];

/// Unknown keys may come from a later release, so only one that is close to a missing key is an error.
pub(super) fn tidy(manifest: &mut Value) -> Result<(), String> {
    tidy_object(manifest, MANIFEST)
}

fn tidy_object(value: &mut Value, known: &[&str]) -> Result<(), String> {
    let Value::Object(object) = value else { return Ok(()) };
    for (key, inner) in std::mem::take(object) {
        object.insert(as_known(key.trim(), known.iter().copied()).unwrap_or(&key).into(), inner);
    }
    let missing = Vec::from_iter(known.iter().copied().filter(|&key| !object.contains_key(key)));
    let check = |key: &str| match did_you_mean(key, missing.iter().copied()) {
        hint if hint.is_empty() => Ok(()),
        hint => Err(format!("unknown key `{key}`{hint}")),
    };
    // Every key is seen to, since the kind and the version count for more than a fault elsewhere.
    let outcomes = object
        .iter_mut()
        .map(|(key, inner)| if known.contains(&&**key) { tidy_member(key, inner) } else { check(key) });
    Vec::from_iter(outcomes).into_iter().collect()
}

fn tidy_member(key: &str, value: &mut Value) -> Result<(), String> {
    let known = INNER.iter().find(|(own, _)| *own == key).map(|&(_, known)| known);
    match (key, value, known) {
        ("kind" | "dtype", Value::String(word), _) => *word = word.trim().to_lowercase(),
        ("file" | "initial" | "device", Value::String(name), _) => *name = name.trim().into(),
        ("tensors", Value::Object(named), Some(known)) => {
            named.values_mut().try_for_each(|one| tidy_object(one, known))?
        }
        (_, Value::Array(items), Some(known)) => items.iter_mut().try_for_each(|one| tidy_object(one, known))?,
        (_, one, Some(known)) => tidy_object(one, known)?,
        _ => {}
    }
    Ok(())
}
