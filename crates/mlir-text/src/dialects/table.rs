//! Reads the `.ops` tables beside this file.
//!
//! `[a b]` says which dialects the entries below it are for. An entry is a line with the names of operations, a colon
//! and their inherent attributes; `...` among those means that there may be more. A line that ends in `\` goes on
//! in the next. Indented lines add to the entry:
//!
//! | Line | Gives |
//! | --- | --- |
//! | ``form `template` `` | The custom form, in the notation of [`CustomForm`]. The attributes that it names are inherent. |
//! | `types A* -> A` | How the types in the form give those of operands and results: a [`Signature`]. |
//! | `only dialect` | The one dialect that has the form. |
//! | `unquoted` | Where the form does not fit, the generic one is used with the name unquoted. |
//! | `results a* b` | The names of the results. One with `*` stands for any number. |

use super::form::CustomForm;
use super::signature::Signature;
use crate::Name;

pub(crate) struct Definition {
    pub(crate) name: Name,
    inherent: Vec<&'static str>,
    pub(crate) form: Option<CustomForm>,
    pub(crate) unquoted: bool,
    results: Vec<&'static str>,
}

impl Definition {
    pub(super) fn is_inherent(&self, key: &str) -> Option<bool> {
        let is_listed = self.inherent.contains(&key);
        (is_listed || !self.inherent.contains(&"...")).then_some(is_listed)
    }

    pub(super) fn result_names(&self, count: usize) -> Option<Vec<(String, usize)>> {
        let single = self.results.iter().filter(|name| !name.ends_with('*')).count();
        let others = count.checked_sub(single).filter(|&others| others == 0 || single < self.results.len())?;
        let group = |name: &&str| name.strip_suffix('*').map_or((name.to_string(), 1), |name| (name.into(), others));
        Some(self.results.iter().map(group).collect())
    }
}

/// The tables are part of the program, so a mistake in one is a panic, which any test meets.
pub(super) fn read(table: &'static str) -> Vec<Definition> {
    let is_content = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
    let mut lines = table.lines().filter(is_content).peekable();
    let (mut dialects, mut definitions) = ("", Vec::new());
    while let Some(line) = lines.next() {
        if line.starts_with('[') {
            dialects = line.trim_matches(['[', ']']);
            continue;
        }
        let mut words: Vec<&str> = line.split_whitespace().collect();
        while words.pop_if(|word| *word == "\\").is_some() {
            words.extend(lines.next().unwrap_or_default().split_whitespace());
        }
        let names = words.iter().position(|word| word.ends_with(':')).expect("a colon after the names") + 1;
        let details: Vec<&str> = std::iter::from_fn(|| lines.next_if(|line| line.starts_with(' '))).collect();
        for dialect in dialects.split(' ') {
            let names_in_dialect =
                words[..names].iter().map(|name| format!("{dialect}.{}", name.trim_end_matches(':')));
            definitions.extend(names_in_dialect.map(|name| define(name, &words[names..], &details)));
        }
    }
    definitions
}

fn define(name: String, inherent: &[&'static str], details: &[&'static str]) -> Definition {
    let detail = |key: &str| details.iter().find_map(|line| line.trim().strip_prefix(key)).map(str::trim);
    let form =
        detail("form").map(|template| CustomForm::new(template.trim_matches('`'), detail("types").map(Signature::new)));
    Definition {
        inherent: inherent.iter().copied().chain(form.iter().flat_map(CustomForm::keys)).collect(),
        form: form.filter(|_| detail("only").is_none_or(|only| only == super::dialect(&name))),
        unquoted: detail("unquoted").is_some(),
        results: detail("results").unwrap_or_default().split_whitespace().collect(),
        name: name.into(),
    }
}
