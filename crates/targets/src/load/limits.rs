//! The `[all_ops]` and `[[accept]]` tables.

use std::collections::BTreeMap;

use inseam_ir::Attr;
use toml::Spanned;

use super::Layer;
use crate::error::Result;
use crate::file::{self, Text};
use crate::letter_case;
use crate::limits::Limits;
use crate::validate::Mention;

impl Layer<'_> {
    pub(super) fn group(&mut self, written: &Spanned<file::Group>) -> Result<(Vec<String>, Limits)> {
        let group = written.get_ref();
        if group.ops.is_empty() {
            return Err(self.place(written).error("an `[[accept]]` table needs `ops`"));
        }
        let ops = self.ops(&group.ops);
        let mut limits = self.limits(group)?;
        for (typed, values) in &group.attrs {
            let (attr, place) = (letter_case::attr(self.dialect, &ops, typed.get_ref()), self.place(typed));
            let mention = |op: &String| Mention { op: op.clone(), attr: Some(attr.clone()), place: place.clone() };
            self.target.mentions.extend(ops.iter().map(mention));
            limits.attrs.insert(attr, self.attrs(typed, values)?);
        }
        Ok((ops, limits))
    }

    pub(super) fn limits(&self, group: &file::Group) -> Result<Limits> {
        let types = |names: &Option<Vec<Text>>| names.as_deref().map(|names| self.types(names)).transpose();
        let operand_types =
            group.operand_types.iter().map(|(key, names)| Ok((self.position(key)?, self.types(names)?)));
        let operand_ranks = group.operand_ranks.iter().map(|(key, ranks)| Ok((self.position(key)?, ranks.clone())));
        Ok(Limits {
            types: types(&group.types)?,
            result_types: types(&group.result_types)?,
            constant_types: types(&group.constant_types)?,
            operand_types: operand_types.collect::<Result<_>>()?,
            operand_ranks: operand_ranks.collect::<Result<_>>()?,
            min_rank: group.min_rank,
            max_rank: group.max_rank,
            min_dim: group.min_dim,
            max_dim: group.max_dim,
            max_elements: group.max_elements,
            max_version: group.max_version,
            constant: group.constant.clone(),
            variable: group.variable.clone(),
            host_operands: group.host_operands.clone(),
            all_constant: group.all_constant,
            encodings: group.encodings.clone(),
            state: group.state,
            attrs: BTreeMap::new(),
        })
    }

    fn position(&self, key: &Text) -> Result<usize> {
        key.get_ref().parse().map_err(|_| self.place(key).error(format!("`{}` is no operand position", key.get_ref())))
    }

    fn attrs(&self, name: &Text, values: &[toml::Value]) -> Result<Vec<Attr>> {
        let attr = |value: &toml::Value| match value {
            toml::Value::Boolean(value) => Some(Attr::Bool(*value)),
            toml::Value::Integer(value) => Some(Attr::Int(*value)),
            toml::Value::Float(value) => Some(Attr::Float(*value)),
            toml::Value::String(value) => Some(value.as_str().into()),
            toml::Value::Array(items) => {
                items.iter().map(toml::Value::as_integer).collect::<Option<_>>().map(Attr::Ints)
            }
            _ => None,
        };
        let message = "an attribute's values are booleans, numbers, strings or lists of integers";
        values.iter().map(attr).collect::<Option<_>>().ok_or_else(|| self.place(name).error(message))
    }
}
