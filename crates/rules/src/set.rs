use std::collections::BTreeMap;
use std::sync::Arc;

use inseam_expr::{Scope, Token, Tokens};
use inseam_ir::Name;
use inseam_ops::Dialect;

use crate::source::{Parsed, Source, fault};
use crate::{Error, Rule};

/// The version of the file format that this crate reads.
const FORMAT: &str = "1";

/// Rules in the order in which they were read, which is the order in which to try them.
#[derive(Clone, Debug, Default)]
pub struct RuleSet {
    rules: Vec<Rule>,
    by_root: BTreeMap<Name, Vec<usize>>,
}

impl RuleSet {
    /// Adds all the rules of a file, or none. `file_name` is for messages.
    pub fn add_file(&mut self, file_name: &str, text: &str, dialect: &dyn Dialect) -> Result<(), Error> {
        let text = text.trim_start_matches('\u{feff}').to_owned();
        let source = Arc::new(Source { name: file_name.to_owned(), text });
        let added = self.read_file(&source, dialect).map_err(|fault| source.error(&fault))?;
        self.rules.extend(added);
        self.index();
        Ok(())
    }

    /// The dialect that the header of a rule file names.
    pub fn dialect_of(text: &str) -> Option<String> {
        let tokens = &mut Tokens::new(text.trim_start_matches('\u{feff}')).ok()?;
        tokens.expect("format").and_then(|_| tokens.expect_kind(Token::Number, "a version")).ok()?;
        tokens.expect("dialect").and_then(|_| tokens.expect_kind(Token::Name, "a dialect")).ok().map(str::to_lowercase)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Rule> {
        self.iter().find(|rule| rule.name() == name)
    }

    /// The rules whose outermost op may be `op`.
    pub fn rooted_at<'a>(&'a self, op: &str) -> impl Iterator<Item = &'a Rule> + use<'a> {
        self.by_root.get(op).into_iter().flatten().map(|&position| &self.rules[position])
    }

    pub fn retain(&mut self, keep: impl FnMut(&Rule) -> bool) {
        self.rules.retain(keep);
        self.index();
    }

    /// Appends the other rules, which replace those of the same names.
    pub fn overlay(&mut self, other: RuleSet) {
        self.rules.retain(|rule| other.get(rule.name()).is_none());
        self.rules.extend(other.rules);
        self.index();
    }

    fn index(&mut self) {
        self.by_root.clear();
        for (position, rule) in self.rules.iter().enumerate() {
            for op in rule.roots() {
                self.by_root.entry(op).or_default().push(position);
            }
        }
    }

    fn read_file(&self, source: &Arc<Source>, dialect: &dyn Dialect) -> Parsed<Vec<Rule>> {
        let tokens = &mut Tokens::new(&source.text).or_else(|stray| {
            // A later format may have other tokens, and is better named as that.
            let mut before = Tokens::new(&source.text[..stray.span.start])?;
            if before.peek_at(1).is_empty() { Err(stray) } else { read_version(&mut before).and(Err(stray)) }
        })?;
        read_version(tokens)?;
        read_dialect(tokens, dialect)?;
        let (mut scope, mut added) = (Scope::default(), Vec::<Rule>::new());
        scope.set_ops(dialect.ops());
        while tokens.kind() != Token::End {
            if tokens.accept("define") {
                scope.read_definition(tokens)?;
                continue;
            }
            let Some(rule) = Rule::read(tokens, &scope, dialect, source)? else { continue };
            if let Some(other) = self.iter().chain(&added).find(|other| other.name() == rule.name()) {
                return fault(rule.span, format!("a rule at {} has this name already", other.place()));
            }
            added.push(rule);
        }
        Ok(added)
    }
}

fn read_version(tokens: &mut Tokens<'_>) -> Parsed<()> {
    if !tokens.accept("format") {
        return Err(tokens.expected(&format!("a rule file, which starts with `format {FORMAT}`")));
    }
    let (span, version) = (tokens.span(), tokens.expect_kind(Token::Number, "a version")?);
    if version != FORMAT {
        return fault(
            span,
            format!("this file has format {version}, but this inseam reads format {FORMAT}; use a newer inseam"),
        );
    }
    Ok(())
}

fn read_dialect(tokens: &mut Tokens<'_>, dialect: &dyn Dialect) -> Parsed<()> {
    tokens.expect("dialect")?;
    let (span, name) = (tokens.span(), tokens.expect_kind(Token::Name, "the name of a dialect")?);
    if !name.eq_ignore_ascii_case(dialect.name()) {
        return fault(span, format!("these rules are for `{name}`, not for `{}`", dialect.name()));
    }
    Ok(())
}
