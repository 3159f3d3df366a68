//! Custom forms. One template both reads and prints an operation.

use super::signature::{Bindings, Signature, Variable};
use super::{builtin, fields, hlo, tensorflow};
use crate::parse::{Draft, Parser, Result, error};
use crate::print::{Layout, Piece};
use crate::{Attribute, Dictionary, Type};

/// A piece of syntax with code of its own.
pub(super) struct Directive {
    pub(super) name: &'static str,
    pub(super) parse: for<'a> fn(&mut Parser<'a>, &mut Draft<'a>) -> Result<()>,
    /// `None` if the operation cannot be written this way.
    pub(super) lay_out: fn(&mut Layout) -> Option<()>,
}

const DIRECTIVES: &[Directive] = &[
    Directive {
        name: "attrs",
        parse: parse_other_attributes,
        lay_out: |layout| done(layout.push(Piece::OtherAttributes(" "))),
    },
    Directive {
        name: "type",
        parse: |p, draft| p.function_type().map(|types| draft.types = types),
        lay_out: |layout| done(layout.function_type()),
    },
];

fn parse_other_attributes(p: &mut Parser, draft: &mut Draft) -> Result<()> {
    let mut others = Dictionary::default();
    p.optional_entries(&mut others)?;
    others.into_iter().try_for_each(|(key, value)| fields::set(draft, &key, value))
}

/// Ends a chain of calls on a layout.
pub(super) fn done(_: &mut Layout) -> Option<()> {
    Some(())
}

enum Item {
    /// As printed, and as tokens.
    Literal(&'static str, Vec<&'static str>),
    Operand,
    Operands,
    Types(Variable),
    Field(fields::Field),
    Constant(&'static str),
    Directive(&'static Directive),
    Optional(Vec<Item>),
    Short(Vec<Item>),
}

/// The text after an operation's name. Blanks are printed as they stand, and mean nothing when reading.
///
/// | Notation | Stands for |
/// | --- | --- |
/// | `%1`, `%` | One operand; all that are left |
/// | `$A`, `$B`, `$C`; `$L`, `$M` | A type of the [`Signature`]; a list of them |
/// | `$key:kind`, `$key:kind/detail` | An attribute, as a [`fields::Field`] |
/// | `$key:constant` | An attribute with its type, which is `A` |
/// | `$attrs`, `$type`, `$name` | The other attributes; the function type; any other [`Directive`] |
/// | `(? … ?)` | What is there only if its first operand, attribute or list of types is |
/// | `(\| … \|)` | Types, or the function type where the signature does not fit |
pub(crate) struct CustomForm {
    items: Vec<Item>,
    signature: Option<Signature>,
}

fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn literal(text: &'static str) -> Item {
    let mut tokens = Vec::new();
    for mut rest in text.split_whitespace() {
        while !rest.is_empty() {
            let length =
                if rest.starts_with("->") { 2 } else { rest.find(|c| !is_word(c)).unwrap_or(rest.len()).max(1) };
            tokens.push(&rest[..length]);
            rest = &rest[length..];
        }
    }
    Item::Literal(text, tokens)
}

fn named_item(word: &'static str) -> Item {
    match (word.split_once(':'), Variable::named(word)) {
        (Some((key, "constant")), _) => Item::Constant(key),
        (Some((key, kind)), _) => Item::Field(fields::Field::new(key, kind)),
        (None, Some(variable)) => Item::Types(variable),
        (None, None) => {
            let all = [DIRECTIVES, builtin::DIRECTIVES, hlo::DIRECTIVES, tensorflow::DIRECTIVES];
            Item::Directive(all.into_iter().flatten().find(|known| known.name == word).expect("a known directive"))
        }
    }
}

/// Reads up to the end of the template or of a group.
fn items(rest: &mut &'static str) -> Vec<Item> {
    const MARKS: [&str; 7] = ["(?", "?)", "(|", "|)", "%1", "%", "$"];
    let mut found = Vec::new();
    loop {
        let next =
            (0..rest.len()).find_map(|at| Some((at, *MARKS.iter().find(|mark| rest[at..].starts_with(**mark))?)));
        let (at, mark) = next.unwrap_or((rest.len(), ""));
        found.extend((at > 0).then(|| literal(&rest[..at])));
        *rest = &rest[at + mark.len()..];
        found.push(match mark {
            "(?" => Item::Optional(items(rest)),
            "(|" => Item::Short(items(rest)),
            "%1" => Item::Operand,
            "%" => Item::Operands,
            "$" => {
                let word;
                (word, *rest) = rest.split_at(rest.find(|c| !is_word(c) && c != ':' && c != '/').unwrap_or(rest.len()));
                named_item(word)
            }
            _ => return found,
        });
    }
}

impl CustomForm {
    pub(super) fn new(mut template: &'static str, signature: Option<Signature>) -> CustomForm {
        CustomForm { items: items(&mut template), signature }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &'static str> {
        let flat = self.items.iter().flat_map(|item| match item {
            Item::Optional(items) => &items[..],
            _ => std::slice::from_ref(item),
        });
        flat.filter_map(|item| match item {
            Item::Field(field) => Some(field.key),
            Item::Constant(key) => Some(*key),
            _ => None,
        })
    }

    pub(crate) fn parse<'a>(&self, p: &mut Parser<'a>, draft: &mut Draft<'a>) -> Result<()> {
        let mut bindings = Some(Bindings::default());
        parse_items(&self.items, p, draft, &mut bindings)?;
        if let (Some(signature), Some(bindings)) = (&self.signature, &bindings) {
            let Some(types) = signature.apply(bindings, draft.operands.len()) else {
                return error(draft.op.span.offset, format!("'{}' cannot have this type", draft.op.name));
            };
            draft.types = types;
        }
        Ok(())
    }

    pub(crate) fn lay_out(&self, layout: &mut Layout) -> Option<()> {
        let bindings = self.signature.as_ref().and_then(|signature| signature.bind(&layout.types));
        let has_fallback = self.items.iter().any(|item| matches!(item, Item::Short(_)));
        if self.signature.is_some() && bindings.is_none() && !has_fallback {
            return None;
        }
        lay_out_items(&self.items, layout, bindings.as_ref())
    }
}

/// `bindings` becomes `None` where the function type was written out.
fn parse_items<'a>(
    items: &[Item],
    p: &mut Parser<'a>,
    draft: &mut Draft<'a>,
    bindings: &mut Option<Bindings>,
) -> Result<()> {
    items.iter().try_for_each(|item| match item {
        Item::Literal(_, tokens) => p.expect_all(tokens),
        Item::Operand => p.operand().map(|operand| draft.operands.push(operand)),
        Item::Operands => p.operands(&mut draft.operands),
        Item::Types(variable) => parse_types(*variable, p, bindings.get_or_insert_default()),
        Item::Field(field) => field.parse(p, draft),
        Item::Constant(key) => parse_constant(key, p, draft, bindings.get_or_insert_default()),
        Item::Directive(directive) => (directive.parse)(p, draft),
        Item::Optional(items) if !is_written(items, p) => Ok(()),
        Item::Short(_) if p.at("(") => p.function_type().map(|types| (draft.types, *bindings) = (types, None)),
        Item::Optional(items) | Item::Short(items) => parse_items(items, p, draft, bindings),
    })
}

/// Whether an optional group comes next.
fn is_written(group: &[Item], p: &mut Parser) -> bool {
    match group.first() {
        Some(Item::Literal(_, tokens)) if !tokens.is_empty() => {
            p.look_ahead(|p| tokens.iter().all(|token| p.eat(token)))
        }
        _ => p.at_operand(),
    }
}

fn parse_types(variable: Variable, p: &mut Parser, bindings: &mut Bindings) -> Result<()> {
    bindings.set(variable, if variable.is_list() { p.separated(Parser::ty)? } else { vec![p.ty()?] });
    Ok(())
}

fn parse_constant(key: &str, p: &mut Parser, draft: &mut Draft, bindings: &mut Bindings) -> Result<()> {
    let start = p.offset();
    let value = p.attribute()?;
    let Some(ty) = constant_type(&value) else { return error(start, "expected a constant with a type") };
    bindings.set(Variable::A, vec![ty]);
    fields::set(draft, key, value)
}

fn constant_type(value: &Attribute) -> Option<Type> {
    match value {
        Attribute::Opaque(text) => text.rsplit_once("> : ")?.1.parse().ok(),
        _ => value.ty(),
    }
}

fn lay_out_items(items: &[Item], layout: &mut Layout, bindings: Option<&Bindings>) -> Option<()> {
    items.iter().try_for_each(|item| match item {
        Item::Literal(text, _) => done(layout.text(*text)),
        Item::Operand => done(layout.operands(1)?),
        Item::Operands => done(layout.operands(layout.operands.len())?),
        Item::Types(variable) => {
            let types = Some(bindings?.get(*variable)).filter(|types| !types.is_empty())?;
            done(layout.push(Piece::Types(types.to_vec())))
        }
        Item::Field(field) => field.lay_out(layout),
        Item::Constant(key) => {
            let value = layout.attributes.remove(key)?;
            (bindings?.get(Variable::A) == [constant_type(&value)?]).then_some(())?;
            done(layout.push(Piece::Attribute(value)))
        }
        Item::Directive(directive) => (directive.lay_out)(layout),
        Item::Optional(items) if !is_present(items, layout) => Some(()),
        Item::Short(_) if !is_short(bindings) => done(layout.function_type()),
        Item::Optional(items) | Item::Short(items) => lay_out_items(items, layout, bindings),
    })
}

/// A first type that is a function's would be read as that of the whole operation.
fn is_short(bindings: Option<&Bindings>) -> bool {
    bindings.is_some_and(|bindings| !matches!(bindings.get(Variable::A), [Type::Function(_)]))
}

fn is_present(group: &[Item], layout: &Layout) -> bool {
    match group.iter().find(|item| !matches!(item, Item::Literal(..))) {
        Some(Item::Field(field)) => layout.attributes.get(field.key).is_some(),
        Some(Item::Types(_)) => !layout.op.operands.is_empty(),
        _ => !layout.operands.is_empty(),
    }
}
