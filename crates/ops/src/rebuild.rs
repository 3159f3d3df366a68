//! Copies of a program, with changes.

use inseam_ir::{EntitySet, IdMap};

use crate::{Instr, Program, Result, Undefined, Val};

/// Copies a program, letting `replace` append something else for each instruction, given its operands in the copy.
pub fn rebuild(
    program: &Program,
    mut replace: impl FnMut(&mut Program, &Instr, &[Val]) -> Result<Vec<Val>>,
) -> Result<Program> {
    let mut out = Program::new();
    let mut copies: IdMap<Val, Val> =
        program.inputs().iter().map(|&val| (val, out.input(program.ty(val).clone()))).collect();
    let translate = |out: &mut Program, copies: &mut IdMap<Val, Val>, vals: &[Val]| -> Result<Vec<Val>> {
        let copy = |&val: &Val| match (copies.get(&val), program.tensor(val)) {
            (Some(&copy), _) => Ok(copy),
            (None, Some(tensor)) => Ok(*copies.entry(val).or_insert(out.constant(tensor.clone()))),
            (None, None) => Err(Undefined::Invalid("a value is read that nothing computes".into())),
        };
        vals.iter().map(copy).collect()
    };
    for instr in program.instrs() {
        let operands = translate(&mut out, &mut copies, &instr.operands)?;
        copies.extend(instr.results.iter().copied().zip(replace(&mut out, instr, &operands)?));
    }
    out.outputs = translate(&mut out, &mut copies, &program.outputs)?;
    Ok(out)
}

/// Drops the instructions that no output needs.
pub fn prune(program: &Program) -> Result<Program> {
    let needed = needed_for(program, &program.outputs);
    rebuild(program, |out, instr, operands| match (is_needed(&needed, instr), operands.first()) {
        (false, Some(&placeholder)) => Ok(vec![placeholder; instr.results.len()]),
        _ => out.emit_copy(program, instr, operands),
    })
}

/// What computes these values, as a program of its own. `None` if they depend on an input.
pub fn constant_part(program: &Program, vals: &[Val]) -> Option<Program> {
    let (needed, mut part) = (needed_for(program, vals), Program::new());
    let constants = program.vals().filter(|&val| needed.contains(val));
    let mut copies =
        IdMap::from_iter(constants.filter_map(|val| Some((val, part.constant(program.tensor(val)?.clone())))));
    let copied = |copies: &IdMap<Val, Val>, vals: &[Val]| -> Option<Vec<Val>> {
        vals.iter().map(|val| copies.get(val).copied()).collect()
    };
    for instr in program.instrs().iter().filter(|instr| is_needed(&needed, instr)) {
        let results = part.emit_copy(program, instr, &copied(&copies, &instr.operands)?).ok()?;
        copies.extend(instr.results.iter().copied().zip(results));
    }
    part.outputs = copied(&copies, vals)?;
    Some(part)
}

/// Whether [`prune`] would drop nothing.
pub fn is_pruned(program: &Program) -> bool {
    let needed = needed_for(program, &program.outputs);
    program.instrs().iter().all(|instr| is_needed(&needed, instr))
        && program.vals().all(|val| program.tensor(val).is_none() || needed.contains(val))
}

fn needed_for(program: &Program, vals: &[Val]) -> EntitySet<Val> {
    let mut needed = EntitySet::new();
    needed.extend(vals.iter().copied());
    for instr in program.instrs().iter().rev() {
        if is_needed(&needed, instr) {
            needed.extend(instr.operands.iter().copied());
        }
    }
    needed
}

fn is_needed(needed: &EntitySet<Val>, instr: &Instr) -> bool {
    instr.results.iter().any(|&result| needed.contains(result))
}
