use std::collections::BTreeMap;
use std::sync::Arc;

use inseam_expr::{Scope, Token, Tokens};
use inseam_ir::{Few, Name};
use inseam_ops::Dialect;

use crate::source::{Parsed, Source, fault};
use crate::{Anchor, Core, Error, Role, Rule};

/// The version of the file format that this crate reads.
const FORMAT: &str = "1";

/// Rules in the order in which they were read, which is the order in which to try them.
#[derive(Clone, Debug, Default)]
pub struct RuleSet {
    rules: Vec<Rule>,
    /// Positions in `rules`, by the name of a native op and by that of a core op.
    by_root: BTreeMap<Name, Vec<usize>>,
    by_core_root: BTreeMap<Name, Vec<usize>>,
}

impl RuleSet {
    /// Adds all the rules of a file, or none. `file_name` is for messages.
    ///
    /// The file is for `dialect` or for core ops. A native rule takes the place of an earlier core rule of its name.
    pub fn add_file(&mut self, file_name: &str, text: &str, dialect: &dyn Dialect) -> Result<(), Error> {
        let text = text.trim_start_matches('\u{feff}').to_owned();
        let source = Arc::new(Source { name: file_name.to_owned(), text });
        let added = self.read_file(&source, dialect).map_err(|fault| source.error(&fault))?;
        self.overlay(RuleSet { rules: added, ..RuleSet::default() });
        Ok(())
    }

    /// The dialect that the header of a rule file names.
    pub fn dialect_of(text: &str) -> Option<String> {
        let tokens = &mut Tokens::leading(text.trim_start_matches('\u{feff}'), 4).ok()?;
        tokens.expect("format").and_then(|_| tokens.expect_kind(Token::Number, "a version")).ok()?;
        tokens.expect("dialect").and_then(|_| tokens.expect_kind(Token::Name, "a dialect")).ok().map(str::to_lowercase)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Rule> {
        self.iter().find(|rule| rule.name() == name)
    }

    /// The rules with one of these roles that may fire at the anchor, in the order in which to try them.
    pub fn candidates<'a>(&'a self, anchor: &Anchor<'_>, roles: &[Role]) -> Vec<&'a Rule> {
        let mut positions =
            Few::from_iter(self.by_root.get(&anchor.graph[anchor.node].op).into_iter().flatten().copied());
        if !self.by_core_root.is_empty() {
            positions
                .extend(anchor.core_roots().into_iter().filter_map(|op| self.by_core_root.get(op)).flatten().copied());
        }
        positions.sort_unstable();
        positions.dedup();
        positions
            .into_iter()
            .map(|position| &self.rules[position])
            .filter(|rule| roles.contains(&rule.role()))
            .collect()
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
        (self.by_root, self.by_core_root) = Default::default();
        for (position, rule) in self.rules.iter().enumerate() {
            let index = if rule.is_core() { &mut self.by_core_root } else { &mut self.by_root };
            for op in rule.roots() {
                index.entry(op).or_default().push(position);
            }
        }
    }

    fn read_file(&self, source: &Arc<Source>, format: &dyn Dialect) -> Parsed<Vec<Rule>> {
        let tokens = &mut Tokens::new(&source.text).or_else(|stray| {
            // A later format may have other tokens, and is better named as that.
            let mut before = Tokens::new(&source.text[..stray.span.start])?;
            if before.peek_at(1).is_empty() { Err(stray) } else { read_version(&mut before).and(Err(stray)) }
        })?;
        read_version(tokens)?;
        let dialect = read_dialect(tokens, format)?;
        let (mut scope, mut added) = (Scope::default(), Vec::<Rule>::new());
        scope.set_ops(dialect.ops());
        while tokens.kind() != Token::End {
            if tokens.accept("define") {
                scope.read_definition(tokens)?;
                continue;
            }
            let Some(rule) = Rule::read(tokens, &scope, dialect, format.name(), source)? else { continue };
            let clashes = |other: &&Rule| other.name() == rule.name() && (rule.is_core() || !other.is_core());
            if let Some(other) = self.iter().chain(&added).find(clashes) {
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

fn read_dialect<'a>(tokens: &mut Tokens<'_>, dialect: &'a dyn Dialect) -> Parsed<&'a dyn Dialect> {
    tokens.expect("dialect")?;
    let (span, name) = (tokens.span(), tokens.expect_kind(Token::Name, "the name of a dialect")?);
    if name.eq_ignore_ascii_case(Core.name()) {
        return Ok(&Core);
    }
    if !name.eq_ignore_ascii_case(dialect.name()) {
        return fault(span, format!("these rules are for `{name}`, not for `{}`", dialect.name()));
    }
    Ok(dialect)
}
