/// `"; did you mean `x`?"` for the closest of `known`, or nothing if none is close. Ends an "unknown name" message.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name))
        .filter(|(similarity, _)| *similarity > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}

/// The one of `known` that is `typed`, or else the first that differs from it only in letter case.
pub fn as_known<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    known.into_iter().filter(|name| name.eq_ignore_ascii_case(typed)).min_by_key(|name| *name != typed)
}
