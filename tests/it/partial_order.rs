//! A notation for partial orders, after the one in Go's `internal/dag`.
//!
//! `a, b < c, d;` puts `c` and `d` after both `a` and `b`, and `a < b < c;` is two such rules. A name is defined by
//! standing on the right of `<`, once, before any use on the left. `NONE` is the bottom. `a !< b;` asserts that `a`
//! does not precede `b`, even indirectly. `#` starts a comment.

use std::collections::BTreeSet;

const BOTTOM: &str = "NONE";

/// Each name in order of definition, with all that precede it.
#[derive(Debug)]
pub struct PartialOrder(Vec<(String, BTreeSet<String>)>);

#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    line: usize,
}

struct Rule<'a> {
    earlier: Vec<Token<'a>>,
    later: Vec<Token<'a>>,
    is_denial: bool,
}

impl PartialOrder {
    /// A syntax error is reported alone. Others are reported together, one on a line.
    pub fn parse(text: &str) -> Result<PartialOrder, String> {
        let rules = rules(tokens(text))?;
        let (mut order, mut errors) = (PartialOrder(Vec::new()), Vec::new());
        rules.iter().filter(|rule| !rule.is_denial).for_each(|rule| order.define(rule, &mut errors));
        order.close();
        for rule in &rules {
            for (a, b) in rule.earlier.iter().flat_map(|a| rule.later.iter().map(move |b| (a.text, b))) {
                if rule.is_denial && order.precedes(a, b.text) {
                    errors.push((b.line, format!("`{a}` precedes `{}`", b.text)));
                } else if !rule.is_denial && order.precedes(b.text, a) {
                    errors.push((b.line, format!("`{a} < {}` is part of a cycle", b.text)));
                }
            }
        }
        errors.sort_by_key(|(line, _)| *line);
        let errors: Vec<String> = errors.iter().map(|(line, message)| format!("line {line}: {message}")).collect();
        if errors.is_empty() { Ok(order) } else { Err(errors.join("\n")) }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn precedes(&self, earlier: &str, later: &str) -> bool {
        self.0.iter().any(|(name, before)| name == later && before.contains(earlier))
    }

    fn define(&mut self, rule: &Rule<'_>, errors: &mut Vec<(usize, String)>) {
        let earlier = || rule.earlier.iter().filter(|token| token.text != BOTTOM);
        for Token { text, line } in earlier().filter(|token| !self.names().any(|name| name == token.text)) {
            errors.push((*line, format!("`{text}` is used before it is defined")));
        }
        for &Token { text, line } in &rule.later {
            let before = earlier().map(|token| token.text.to_string());
            match self.0.iter_mut().find(|(name, _)| name == text) {
                _ if text == BOTTOM => errors.push((line, format!("nothing can precede `{BOTTOM}`"))),
                Some((_, known)) => {
                    errors.push((line, format!("`{text}` is defined twice")));
                    known.extend(before);
                }
                None => self.0.push((text.into(), before.collect())),
            }
        }
    }

    /// Warshall's transitive closure.
    fn close(&mut self) {
        for through in 0..self.0.len() {
            let (middle, inherited) = self.0[through].clone();
            for (_, before) in self.0.iter_mut().filter(|(_, before)| before.contains(&middle)) {
                before.extend(inherited.iter().cloned());
            }
        }
    }
}

fn is_mark(c: char) -> bool {
    "!;,<".contains(c)
}

fn tokens(text: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    for (line, content) in (1..).zip(text.lines()) {
        let mut rest = content.split('#').next().unwrap_or_default().trim();
        while !rest.is_empty() {
            let name = rest.find(|c: char| c.is_whitespace() || is_mark(c)).unwrap_or(rest.len());
            let (text, after) = rest.split_at(if rest.starts_with("!<") { 2 } else { name.max(1) });
            tokens.push(Token { text, line });
            rest = after.trim_start();
        }
    }
    tokens
}

fn rules(tokens: Vec<Token<'_>>) -> Result<Vec<Rule<'_>>, String> {
    let (mut rules, mut list, mut last_name) = (Vec::new(), Vec::new(), None::<Token<'_>>);
    // The list before this one in the statement, and whether `!<` joins the two.
    let mut previous: Option<(Vec<Token<'_>>, bool)> = None;
    let mut wants_name = true;
    let fail = |line: usize, last: Option<Token<'_>>, message: &str| {
        Err(format!("line {line}: {message}{}", last.map(|name| format!(" after `{}`", name.text)).unwrap_or_default()))
    };
    for &token in &tokens {
        let is_name = !token.text.starts_with(is_mark);
        match token.text {
            "!" => return fail(token.line, last_name, "a stray `!`"),
            _ if wants_name && !is_name => return fail(token.line, last_name, "a name is missing"),
            _ if wants_name => (last_name, list) = (Some(token), [list, vec![token]].concat()),
            _ if is_name => return fail(token.line, last_name, "`<` is missing"),
            ";" if previous.is_none() => return fail(token.line, last_name, "`<` is missing"),
            "," => {}
            mark => {
                let later = std::mem::take(&mut list);
                let next = (mark != ";").then(|| (later.clone(), mark == "!<"));
                let earlier = std::mem::replace(&mut previous, next);
                rules.extend(earlier.map(|(earlier, is_denial)| Rule { earlier, later, is_denial }));
            }
        }
        wants_name = !is_name;
    }
    match tokens.last().filter(|last| last.text != ";") {
        Some(last) => fail(last.line, last_name, "`;` is missing"),
        None => Ok(rules),
    }
}

#[test]
fn the_order_is_transitive_and_says_nothing_within_a_list() {
    let order = PartialOrder::parse("x !< a; NONE<z<b,a # a comment; with marks <\n < é/c;\r\na !< b;").unwrap();
    assert_eq!(Vec::from_iter(order.names()), ["z", "b", "a", "é/c"]);
    assert!(order.precedes("z", "é/c") && order.precedes("b", "é/c"));
    assert!(!order.precedes("a", "b") && !order.precedes("é/c", "z") && !order.precedes("a", "a"));
}

#[test]
fn a_syntax_error_gives_the_line_and_the_last_name() {
    for (text, message) in [
        ("NONE < a,\n, b;", "line 2: a name is missing after `a`"),
        ("< a;", "line 1: a name is missing"),
        ("NONE < a;\na b;", "line 2: `<` is missing after `a`"),
        ("a, b;", "line 1: `<` is missing after `b`"),
        ("NONE < a;\n\na ! < b;", "line 3: a stray `!` after `a`"),
        ("NONE < a;\na < b\n", "line 2: `;` is missing after `b`"),
    ] {
        assert_eq!(PartialOrder::parse(text).unwrap_err(), message);
    }
}

#[test]
fn other_errors_are_reported_together() {
    let errors = PartialOrder::parse("a !< c;\nNONE < a < b < c;\nNONE < b;\nc < NONE;\ne < d;\nd < e;").unwrap_err();
    let expected = [
        "line 1: `a` precedes `c`",
        "line 3: `b` is defined twice",
        "line 4: nothing can precede `NONE`",
        "line 5: `e` is used before it is defined",
        "line 5: `e < d` is part of a cycle",
        "line 6: `d < e` is part of a cycle",
    ];
    assert_eq!(Vec::from_iter(errors.lines()), expected);
}
