//! Builds a target from its file and the files that it extends.

use std::collections::{BTreeMap, BTreeSet};

use inseam_expr::Type;
use inseam_ir::{Attr, DType, as_known, did_you_mean};
use inseam_ops::Dialect;
use toml::Spanned;

use crate::cost::Prices;
use crate::error::{Lines, Place, Result};
use crate::file::{self, File, Text};
use crate::form::{Effect, Form, Reason, Snippet, fault};
use crate::formula::Formula;
use crate::limits::Limits;
use crate::patterns::{Outcome, Written};
use crate::types::TypeName;
use crate::units::{Quantization, Unit};
use crate::validate::Mention;
use crate::{Target, TargetError, spelling};

const MAX_CHAIN: usize = 16;

impl Target {
    /// Reads a target. `source` gives the text for a name or a path, also for those that files extend.
    pub fn load(name_or_file: &str, source: &dyn Fn(&str) -> Option<String>) -> Result<Target> {
        Target::load_for(&[], name_or_file, source)
    }

    /// Like [`Target::load`]. If the target is for one of `dialects`, its ops may be in any letter case.
    pub fn load_for(
        dialects: &[&dyn Dialect],
        name_or_file: &str,
        source: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Target> {
        let chain = read_chain(name_or_file, source)?;
        let stated = chain.iter().find_map(|(file, _)| file.dialect.as_ref()).map(|name| name.get_ref().as_str());
        let dialect = dialects.iter().copied().find(|dialect| Some(dialect.name()) == stated);
        let start = chain[0].1.place(0..0);
        let mut target = Target::empty(stem(name_or_file), start.clone());
        let mut sets = Sets::default();
        let mut groups = Vec::new();
        for (file, lines) in chain.iter().rev() {
            Layer { target: &mut target, sets: &mut sets, lines, dialect }.apply(file, &mut groups)?;
        }
        for (ops, limits) in groups {
            for op in ops {
                target.ops.entry(op).or_insert_with(|| target.general.clone()).override_with(&limits);
            }
        }
        target.index_forms();
        check_complete(&target, &start)?;
        Ok(target)
    }
}

/// The file, then the one that it extends, and so on.
fn read_chain(name: &str, source: &dyn Fn(&str) -> Option<String>) -> Result<Vec<(File, Lines)>> {
    let text = source(name).ok_or_else(|| TargetError::NotFound(name.into()))?;
    let (mut names, mut chain) = (vec![name.to_owned()], vec![File::parse(name, &text)?]);
    while let Some((File { extends: Some(base), .. }, lines)) = chain.last() {
        let (place, written) = (lines.place(base.span()), base.get_ref());
        let base = beside(&place.file, written);
        if names.contains(&base) || names.len() == MAX_CHAIN {
            return Err(place.error(format!("targets extend each other without end: {} → {base}", names.join(" → "))));
        }
        let text = source(&base).ok_or_else(|| place.error(format!("cannot find `{written}` to extend")))?;
        chain.push(File::parse(&base, &text)?);
        names.push(base);
    }
    Ok(chain)
}

/// A path counts from the file that names it.
fn beside(file: &str, name: &str) -> String {
    let is_path = [".toml", ".rules"].iter().any(|extension| name.to_lowercase().ends_with(extension));
    match std::path::Path::new(file).parent().filter(|_| is_path) {
        Some(folder) => folder.join(name).to_string_lossy().into_owned(),
        None => name.to_owned(),
    }
}

fn stem(name_or_file: &str) -> &str {
    let name = name_or_file.rsplit(['/', '\\']).next().unwrap_or(name_or_file);
    name.rsplit_once('.').filter(|(_, extension)| extension.eq_ignore_ascii_case("toml")).map_or(name, |(stem, _)| stem)
}

fn check_complete(target: &Target, start: &Place) -> Result<()> {
    if target.dialect.is_empty() {
        return Err(start.error("the key `dialect` is missing"));
    }
    for (side, table) in [("device", &target.costs.device), ("host", &target.costs.host)] {
        if !table.iter().any(Prices::is_complete) {
            let keys = "`overhead`, `macs_per_us`, `arithmetic_per_us` and `bytes_per_us`";
            return Err(start.error(format!("one `[[cost.{side}]]` must give {keys} for all ops and types")));
        }
    }
    Ok(())
}

/// The lists that files have given names to.
#[derive(Default)]
struct Sets {
    types: BTreeMap<String, Vec<TypeName>>,
    ops: BTreeMap<String, Vec<String>>,
}

/// In the order of the file, so that a set can use those above it.
fn as_written(sets: &BTreeMap<Text, Vec<Text>>) -> Vec<(&Text, &Vec<Text>)> {
    let mut sets: Vec<_> = sets.iter().collect();
    sets.sort_by_key(|(name, _)| name.span().start);
    sets
}

/// One file, being laid over those that it extends.
struct Layer<'a> {
    target: &'a mut Target,
    sets: &'a mut Sets,
    lines: &'a Lines,
    dialect: Option<&'a dyn Dialect>,
}

fn set<T: Clone>(field: &mut T, stated: Option<&T>) {
    if let Some(stated) = stated {
        field.clone_from(stated);
    }
}

impl Layer<'_> {
    fn place<T>(&self, written: &Spanned<T>) -> Place {
        self.lines.place(written.span())
    }

    fn apply(&mut self, file: &File, groups: &mut Vec<(Vec<String>, Limits)>) -> Result<()> {
        self.header(file);
        for (name, members) in as_written(&file.type_sets) {
            let members = self.types(members)?;
            self.sets.types.insert(name.get_ref().clone(), members);
        }
        for (name, members) in as_written(&file.op_sets) {
            let members = self.ops(members);
            self.sets.ops.insert(name.get_ref().clone(), members);
        }
        for text in &file.define {
            let place = self.place(text);
            self.target.definitions.define(text.get_ref()).map_err(|error| fault(&place, text.get_ref(), error))?;
        }
        if let Some(general) = &file.all_ops {
            if !general.get_ref().ops.is_empty() || !general.get_ref().attrs.is_empty() {
                return Err(self.place(general).error("`ops` and `attrs` belong in an `[[accept]]` table"));
            }
            let limits = self.limits(general.get_ref())?;
            self.target.general.override_with(&limits);
        }
        for group in &file.accept {
            groups.push(self.group(group)?);
        }
        self.forms(file)?;
        self.policy(&file.partition)?;
        self.optimiser(&file.optimiser)?;
        self.patterns(file)?;
        self.units(file)?;
        self.costs(&file.cost)
    }

    fn header(&mut self, file: &File) {
        let target = &mut *self.target;
        set(&mut target.description, file.description.as_ref());
        set(&mut target.runtime, file.runtime.as_ref());
        set(&mut target.runtime_version, file.runtime_version.as_ref());
        set(&mut target.overview, file.overview.as_ref());
        set(&mut target.measured, file.measured.as_ref());
        set(&mut target.precision, file.precision.as_ref());
        set(&mut target.objective, file.objective.as_ref());
        set(&mut target.static_shapes, file.static_shapes.as_ref());
        set(&mut target.pinned_axes, file.pinned_axes.as_ref());
        set(&mut target.any_op, file.any_op.as_ref());
        if let Some(rules) = &file.rules {
            target.rule_files = rules.iter().map(|name| beside(&self.lines.place(0..0).file, name)).collect();
        }
        if let Some(dialect) = &file.dialect {
            (target.dialect, target.dialect_place) = (dialect.get_ref().clone(), self.lines.place(dialect.span()));
        }
    }

    fn policy(&mut self, written: &file::Partition) -> Result<()> {
        let [never_alone, host_results] =
            [&written.never_alone, &written.host_results].map(|ops| ops.as_deref().map(|ops| self.ops(ops)));
        let follows = self.condition(&written.follows)?;
        let policy = &mut self.target.policy;
        set(&mut policy.keep, written.keep.as_ref());
        set(&mut policy.absorb, written.absorb.as_ref());
        set(&mut policy.needs_input, written.needs_input.as_ref());
        set(&mut policy.never_alone, never_alone.as_ref());
        set(&mut policy.host_results, host_results.as_ref());
        policy.first = written.first.or(policy.first);
        policy.bodies = written.bodies.or(policy.bodies);
        policy.follows = follows.or(policy.follows.take());
        Ok(())
    }

    fn optimiser(&mut self, written: &file::Optimiser) -> Result<()> {
        let uninferred = self.condition(&written.uninferred)?;
        let per_reader = written.per_reader.as_deref().map(|ops| self.ops(ops));
        let optimiser = &mut self.target.optimiser;
        set(&mut optimiser.folds, written.fold.as_ref());
        set(&mut optimiser.merges, written.merge.as_ref());
        set(&mut optimiser.shared_elements, written.shared_elements.as_ref());
        set(&mut optimiser.per_reader, per_reader.as_ref());
        optimiser.uninferred = uninferred.or(optimiser.uninferred.take());
        Ok(())
    }

    fn patterns(&mut self, file: &File) -> Result<()> {
        let rewrites = file.rewrite.iter().map(|table| (&table.name, &table.rule, None, None));
        let fusions =
            file.fuse.iter().map(|table| (&table.name, &table.rule, Some(table.verdict), table.reason.clone()));
        for (name, rule, outcome, reason) in rewrites.chain(fusions) {
            let (name, text, place) = (name.as_str().into(), rule.get_ref().clone(), self.place(rule));
            if reason.is_none() && outcome.is_some_and(|outcome| outcome != Outcome::Accepted) {
                return Err(place.error("the key `reason` is missing"));
            }
            self.target.patterns.written.push(Written {
                name,
                text,
                place,
                outcome,
                reason: reason.unwrap_or_default(),
            });
        }
        Ok(())
    }

    fn units(&mut self, file: &File) -> Result<()> {
        if let Some(written) = &file.quantization {
            let (text, definitions) = (&written.element, &self.target.definitions);
            self.target.units.quantization = Some(Quantization {
                element: Snippet::parse(text.get_ref(), Type::Element, definitions, self.place(text))?,
                idle: self.condition(&written.idle)?,
                dequantize: self.ops(std::slice::from_ref(&written.dequantize)),
                quantize: self.ops(std::slice::from_ref(&written.quantize)),
                clamps: self.ops(&written.clamps),
            });
        }
        for written in &file.unit {
            let unit = Unit { plain: written.plain.clone(), when: self.condition(&written.when)? };
            if let (None, Some(op)) = (&self.target.units.quantization, written.ops.first()) {
                return Err(self.place(op).error("a `[[unit]]` needs a `[quantization]` table"));
            }
            for op in self.ops(&written.ops) {
                self.target.units.by_op.insert(op, unit.clone());
            }
        }
        Ok(())
    }

    fn condition(&self, text: &Option<Text>) -> Result<Option<Snippet>> {
        let parse =
            |text: &Text| Snippet::parse(text.get_ref(), Type::Bool, &self.target.definitions, self.place(text));
        text.as_ref().map(parse).transpose()
    }

    fn group(&mut self, written: &Spanned<file::Group>) -> Result<(Vec<String>, Limits)> {
        let group = written.get_ref();
        if group.ops.is_empty() {
            return Err(self.place(written).error("an `[[accept]]` table needs `ops`"));
        }
        let ops = self.ops(&group.ops);
        let mut limits = self.limits(group)?;
        for (typed, values) in &group.attrs {
            let (attr, place) = (spelling::attr(self.dialect, &ops, typed.get_ref()), self.place(typed));
            let mention = |op: &String| Mention { op: op.clone(), attr: Some(attr.clone()), place: place.clone() };
            self.target.mentions.extend(ops.iter().map(mention));
            limits.attrs.insert(attr, self.attrs(typed, values)?);
        }
        Ok((ops, limits))
    }

    fn ops(&mut self, names: &[Text]) -> Vec<String> {
        let (mut ops, known) = (BTreeSet::new(), self.dialect.map(|dialect| dialect.ops()).unwrap_or_default());
        for written in names {
            let name = written.get_ref();
            let op = as_known(name, known.iter().copied());
            let set =
                as_known(name, self.sets.ops.keys().map(String::as_str)).filter(|set| set == name || op.is_none());
            if let Some(set) = set {
                ops.extend(self.sets.ops[set].iter().cloned());
            } else {
                let op = op.unwrap_or(name).to_owned();
                self.target.mentions.push(Mention { op: op.clone(), attr: None, place: self.place(written) });
                ops.insert(op);
            }
        }
        ops.into_iter().collect()
    }

    fn limits(&self, group: &file::Group) -> Result<Limits> {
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

    fn types(&self, names: &[Text]) -> Result<Vec<TypeName>> {
        let mut types = Vec::new();
        for name in names {
            for member in self.members(name)? {
                if !types.contains(&member) {
                    types.push(member);
                }
            }
        }
        Ok(types)
    }

    fn members(&self, written: &Text) -> Result<Vec<TypeName>> {
        let name = written.get_ref();
        let plain = || TypeName::all().find(|ty| ty.to_string().eq_ignore_ascii_case(name)).map(|ty| vec![ty]);
        let set = as_known(name, self.sets.types.keys().map(String::as_str));
        set.map(|set| self.sets.types[set].clone()).or_else(plain).ok_or_else(|| {
            let known: Vec<String> =
                TypeName::all().map(|ty| ty.to_string()).chain(self.sets.types.keys().cloned()).collect();
            let hint = did_you_mean(name, known.iter().map(String::as_str));
            self.place(written).error(format!("unknown type `{name}`{hint}"))
        })
    }

    fn forms(&mut self, file: &File) -> Result<()> {
        for dropped in &file.without {
            let (forms, name) = (&mut self.target.forms, dropped.get_ref());
            let patterns = &mut self.target.patterns.written;
            let count = forms.extract_if(.., |form| form.name.as_ref() == Some(name)).count()
                + patterns.extract_if(.., |pattern| *pattern.name == **name).count();
            if count == 0 {
                let known = forms.iter().filter_map(|form| form.name.as_deref());
                let hint = did_you_mean(name, known.chain(patterns.iter().map(|pattern| &*pattern.name)));
                return Err(self.place(dropped).error(format!("no inherited form is named `{name}`{hint}")));
            }
        }
        for (effect, forms) in [
            (Effect::Absorb, &file.absorb),
            (Effect::Refuse, &file.refuse),
            (Effect::Miscomputed, &file.miscomputed),
            (Effect::Fatal, &file.fatal),
            (Effect::Unloadable, &file.unloadable),
            (Effect::Warn, &file.warn),
        ] {
            for form in forms {
                let form = self.form(effect, form)?;
                self.target.forms.push(form);
            }
        }
        Ok(())
    }

    fn form(&mut self, effect: Effect, written: &Spanned<file::Form>) -> Result<Form> {
        let form = written.get_ref();
        if form.any_operands && effect != Effect::Absorb {
            return Err(self.place(written).error("`any_operands` belongs in an `[[absorb]]` table"));
        }
        let ops = form.ops.as_deref().map(|ops| self.ops(ops));
        let definitions = &self.target.definitions;
        let reason = match &form.reason {
            Some(text) => Reason::parse(text.get_ref(), definitions, &self.place(text))?,
            None if effect == Effect::Absorb => Reason::default(),
            None => return Err(self.place(written).error("the key `reason` is missing")),
        };
        let (when, unless) = (self.condition(&form.when)?, self.condition(&form.unless)?);
        Ok(Form {
            name: form.name.clone(),
            effect,
            ops,
            when,
            unless,
            any_operands: form.any_operands,
            kind: form.kind,
            reason,
        })
    }

    fn costs(&mut self, cost: &file::Cost) -> Result<()> {
        let (launch, transfer) = (self.time(&cost.launch)?, self.time(&cost.transfer)?);
        let (per_byte, per_element) =
            (self.time_of_one(&cost.transfer_bytes_per_us)?, self.time_of_one(&cost.requantized_per_us)?);
        let device = cost.device.iter().map(|rates| self.prices(rates)).collect::<Result<Vec<_>>>()?;
        let host = cost.host.iter().map(|rates| self.prices(rates)).collect::<Result<Vec<_>>>()?;
        let formulas = cost.formula.iter().map(|formula| self.formula(formula)).collect::<Result<Vec<_>>>()?;
        let costs = &mut self.target.costs;
        costs.formulas.extend(formulas);
        set(&mut costs.basis, cost.basis.as_ref());
        set(&mut costs.launch, launch.as_ref());
        set(&mut costs.transfer, transfer.as_ref());
        set(&mut costs.per_transferred_byte, per_byte.as_ref());
        set(&mut costs.per_requantized_element, per_element.as_ref());
        costs.device.extend(device);
        costs.host.extend(host);
        Ok(())
    }

    fn formula(&mut self, written: &file::Formula) -> Result<Formula> {
        let ops = written.ops.as_deref().map(|ops| self.ops(ops));
        let snippet = |text: &Option<Text>, ty| {
            let parse = |text: &Text| Snippet::parse(text.get_ref(), ty, &self.target.definitions, self.place(text));
            text.as_ref().map(parse).transpose()
        };
        let (host, device) = (snippet(&written.host, Type::Number)?, snippet(&written.device, Type::Number)?);
        Ok(Formula {
            ops,
            dtypes: self.dtypes(&written.types)?,
            when: snippet(&written.when, Type::Bool)?,
            host,
            device,
        })
    }

    fn prices(&mut self, rates: &file::Rates) -> Result<Prices> {
        Ok(Prices {
            ops: rates.ops.as_deref().map(|ops| self.ops(ops)),
            dtypes: self.dtypes(&rates.types)?,
            per_op: self.time(&rates.overhead)?,
            per_mac: self.time_of_one(&rates.macs_per_us)?,
            per_addition: self.time_of_one(&rates.arithmetic_per_us)?,
            per_byte: self.time_of_one(&rates.bytes_per_us)?,
        })
    }

    /// Prices go by storage alone.
    fn dtypes(&self, names: &Option<Vec<Text>>) -> Result<Option<Vec<DType>>> {
        names.as_deref().map(|names| Ok(self.types(names)?.iter().map(|ty| ty.dtype).collect())).transpose()
    }

    fn time(&self, written: &Option<Spanned<f64>>) -> Result<Option<f64>> {
        self.microseconds(written, |time| time, "a time must be finite and not negative")
    }

    fn time_of_one(&self, rate: &Option<Spanned<f64>>) -> Result<Option<f64>> {
        self.microseconds(rate, f64::recip, "a rate must be above 0; `inf` makes the work free")
    }

    fn microseconds(&self, written: &Option<Spanned<f64>>, convert: fn(f64) -> f64, rule: &str) -> Result<Option<f64>> {
        let Some(written) = written else { return Ok(None) };
        let time = convert(*written.get_ref());
        if time.is_finite() && time >= 0.0 { Ok(Some(time)) } else { Err(self.place(written).error(rule)) }
    }
}
